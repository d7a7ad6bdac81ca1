"""What an experiment measures: its reward, and any further metrics."""

from typing import Annotated, Literal

import numpy as np
from msgspec import UNSET, Meta, UnsetType, structs
from numpy.typing import NDArray

from fanmill.domain.covariates import MAX_COVARIATES, Covariate
from fanmill.domain.errors import Invalid
from fanmill.domain.values import Input, Key, Number, Positive, Strict

MetricType = Literal["binary", "bounded", "sub_gaussian", "numeric"]
Goal = Literal["maximize", "minimize"]
Aggregation = Literal["first", "last", "sum", "mean", "per_event"]
Window = Annotated[float, Meta(ge=1, le=90 * 86400)]
Grace = Annotated[float, Meta(ge=0, le=30 * 86400)]

# An experiment's metrics are numbered: the reward is 0, and `metrics[i]` is i + 1.
REWARD = 0
DEFAULT_WINDOW_SECONDS = 3600.0
# Keeps the squares of scaled outcomes finite.
SMALLEST_SCALE = 1e-12
_CLIPPED = ("bounded", "numeric")


class Metric(Strict, frozen=True, kw_only=True):
    """A definition of reward, with every default filled in."""

    type: MetricType = "binary"
    goal: Goal = "maximize"
    event: str = "reward"
    window_seconds: float = DEFAULT_WINDOW_SECONDS
    grace_seconds: float = 0.0
    default: float | None = 0.0
    aggregation: Aggregation = "first"
    min: float | None = None
    max: float | None = None
    sigma: float | None = None
    covariates: tuple[Covariate, ...] = ()

    @property
    def window_millis(self) -> int:
        return round(self.window_seconds * 1000)

    @property
    def wait_millis(self) -> int:
        """How long after its decision an outcome takes rewards that happened inside its window."""
        return self.window_millis + round(self.grace_seconds * 1000)

    @property
    def bounds(self) -> tuple[float, float]:
        """The range that rewards are clipped to. An end that is not set is infinite."""
        if self.type == "binary":
            return 0.0, 1.0
        return -np.inf if self.min is None else self.min, np.inf if self.max is None else self.max

    @property
    def spread(self) -> float:
        """The declared σ: `sigma`, or half its range. A `numeric` metric declares none, so 0."""
        if self.type == "numeric":
            return 0.0
        low, high = self.bounds
        return (high - low) / 2 if self.sigma is None else self.sigma

    @property
    def averages(self) -> bool:
        """Whether the sum of a unit's rewards is divided by their number."""
        return self.aggregation in ("mean", "per_event")

    def clip(self, value: float) -> float:
        low, high = self.bounds
        return min(max(value, low), high)

    def clips(self, value: float, rewards: int) -> bool:
        """Whether the outcome of these rewards lies outside the range."""
        level = value / rewards if self.averages else value
        return self.clip(level) != level

    def outcome(self, value: float | None, rewards: int) -> float | None:
        """A decision's outcome from its aggregated rewards and their number; None to leave it out.

        Under `mean` and `per_event`, `value` is their sum, and it is their mean that is clipped.
        A `per_event` outcome stays a sum, since the arm's total is divided by its events.
        """
        if value is None:
            return self.default
        if not self.averages:
            return self.clip(value)
        mean = self.clip(value / rewards)
        return mean * rewards if self.aggregation == "per_event" else mean

    def outcomes(
        self, values: NDArray[np.float64], rewards: NDArray[np.int64] | int = 1
    ) -> NDArray[np.float64]:
        """`outcome` for many decisions, with NaN for None on the way in and out."""
        counted = np.clip(
            values / np.maximum(rewards, 1) if self.averages else values, *self.bounds
        )
        if self.aggregation == "per_event":
            counted *= rewards
        return np.where(np.isnan(values), np.nan if self.default is None else self.default, counted)


class Guardrail(Input, frozen=True):
    margin: Positive


class ExtraMetric(Metric, frozen=True, kw_only=True):
    """A metric that is reported beside the reward, and may guard against harm."""

    key: str
    guardrail: Guardrail | None = None


class MetricSpec(Input, frozen=True, kw_only=True):
    """A definition of reward as users write it."""

    type: MetricType = "binary"
    goal: Goal = "maximize"
    event: Key | None = None
    window_seconds: Window | None = None
    grace_seconds: Grace | None = None
    default: Number | UnsetType | None = UNSET
    aggregation: Aggregation | None = None
    min: Number | None = None
    max: Number | None = None
    sigma: Positive | None = None
    covariates: Annotated[tuple[Covariate, ...], Meta(max_length=MAX_COVARIATES)] = ()

    def __post_init__(self) -> None:
        self._check_range()
        self._aggregation()
        self._default()
        self._check_covariates()
        self._check_role()

    def resolve(
        self,
        *,
        event: str,
        window_seconds: float = DEFAULT_WINDOW_SECONDS,
        grace_seconds: float = 0.0,
    ) -> Metric:
        """Fill in the defaults. The arguments apply where the definition sets none."""
        return Metric(
            type=self.type,
            goal=self.goal,
            event=self.event or event,
            window_seconds=self.window_seconds or window_seconds,
            grace_seconds=grace_seconds if self.grace_seconds is None else self.grace_seconds,
            default=self._default(),
            aggregation=self._aggregation(),
            min=self.min,
            max=self.max,
            sigma=self.sigma,
            covariates=self.covariates,
        )

    def _check_role(self) -> None:
        if self.aggregation == "per_event":
            raise Invalid(
                "the reward's `aggregation` cannot be `per_event`, since an arm could win by "
                "losing its small events: use `sum`, and add this under `metrics`"
            )

    def _check_covariates(self) -> None:
        if self.covariates and self.type != "numeric":
            raise Invalid('`covariates` need `"type": "numeric"`')
        if len(set(self.covariates)) < len(self.covariates):
            raise Invalid("`covariates` lists one twice")
        if self.covariates and self.aggregation == "per_event":
            raise Invalid("`covariates` do not go with `per_event`: leave them out")

    def _check_range(self) -> None:
        if self.min is None or self.max is None:
            if self.type == "bounded":
                raise Invalid("a bounded reward needs `min` and `max`")
        elif self.type in _CLIPPED and self.max - self.min < SMALLEST_SCALE:
            raise Invalid(f"`max` must be above `min`, by {SMALLEST_SCALE:g} at least")
        if self.type not in _CLIPPED and (self.min, self.max) != (None, None):
            raise Invalid('`min` and `max` need `"type": "bounded"` or `"type": "numeric"`')
        if self.type != "sub_gaussian":
            if self.sigma is not None:
                raise Invalid('`sigma` needs `"type": "sub_gaussian"`')
        elif self.sigma is None or self.sigma < SMALLEST_SCALE:
            raise Invalid(f"a sub_gaussian reward needs a `sigma` of {SMALLEST_SCALE:g} or more")

    def _default(self) -> float | None:
        if self.aggregation == "per_event":
            if self.default not in (UNSET, None, 0):
                raise Invalid(
                    "`default` does not go with `per_event`, where a unit with no event adds "
                    "nothing: leave it out"
                )
            return 0.0
        # A numeric metric's range only clips rewards, so silence may be 0 outside it.
        if self.type == "numeric" and self.default in (UNSET, 0):
            return 0.0
        if self.default is UNSET:
            if self.type == "binary" or self.min == 0:
                return 0.0
            raise Invalid(
                "`default` is required: the outcome if no reward comes, "
                "or null to leave such decisions out"
            )
        if self.default is None:
            return None
        if self.type == "binary" and self.default not in (0, 1):
            raise Invalid("a binary reward's `default` must be 0, 1 or null")
        if self.default != Metric(type=self.type, min=self.min, max=self.max).clip(self.default):
            raise Invalid("`default` must lie between `min` and `max`, or be null")
        return self.default

    def _aggregation(self) -> Aggregation:
        if self.type == "binary":
            if self.aggregation not in (None, "first", "last"):
                raise Invalid("a binary reward's `aggregation` must be `first` or `last`")
            return self.aggregation or "first"
        if self.type == "numeric":
            return self.aggregation or "sum"
        if self.aggregation == "per_event":
            raise Invalid('the `aggregation` `per_event` needs `"type": "numeric"`')
        if self.aggregation is None:
            raise Invalid(
                f"a {self.type} reward needs an `aggregation`: `first`, `last`, `sum` or `mean`"
            )
        return self.aggregation


class ExtraMetricSpec(MetricSpec, frozen=True, kw_only=True):
    """A further metric as users write it. Its `key` is its `event` unless set."""

    event: Key
    key: Key | None = None
    guardrail: Guardrail | None = None

    def _check_role(self) -> None:
        if self.guardrail and self.type == "numeric":
            raise Invalid(
                "a numeric metric cannot be a `guardrail`, since harm that is rare and large "
                'would be cleared before it was seen: use `"type": "bounded"` with a range'
            )

    def beside(self, reward: Metric) -> ExtraMetric:
        metric = self.resolve(
            event=self.event,
            window_seconds=reward.window_seconds,
            grace_seconds=reward.grace_seconds,
        )
        key = self.key or self.event
        return ExtraMetric(**structs.asdict(metric), key=key, guardrail=self.guardrail)
