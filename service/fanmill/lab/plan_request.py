"""The experiment that a plan is asked for."""

from collections.abc import Collection
from math import copysign, inf
from typing import Annotated, Self

from msgspec import Meta
from msgspec.structs import replace

from fanmill.domain.checks import check_all, wrong
from fanmill.domain.errors import Invalid
from fanmill.domain.metrics import SMALLEST_SCALE, Goal, Window
from fanmill.domain.stop import StopRules
from fanmill.domain.values import MAX_ARMS, Number, Positive
from fanmill.engine.design import check_clock, check_numeric_policy
from fanmill.lab.endings import as_new
from fanmill.lab.numeric import NumericShape
from fanmill.policies import DEFAULT_POLICY, AnyPolicy, ExploreThenCommit, Fixed

LARGEST_LIFT = 1000


class PlanRequest(NumericShape, frozen=True, kw_only=True):
    """An experiment to plan, in which one arm is better than all the others by `lift`."""

    baseline: Number
    """The control's rate between 0 and 1 or, for any other reward, its mean.

    A mean comes with `sigma`, with `min` and `max`, or with `sd`, `buyers` or both.
    """
    lift: Annotated[float, Meta(ge=-LARGEST_LIFT, le=LARGEST_LIFT)] | None = None
    """The smallest change worth finding, as a share of `baseline`. Negative for a fall.

    With `per_day` and a duration it may be left out, and is then the smallest that would be found.
    """
    goal: Goal = "maximize"
    """Without `lift`: whether to look for a rise or a fall."""
    arms: Annotated[int, Meta(ge=2, le=MAX_ARMS)] = 2
    """How many arms there are, with the control."""
    per_day: Annotated[float, Meta(ge=0.001, le=1e15)] | None = None
    """New units a day. Without it, lengths are in decisions only, and times play no part."""
    delta: Annotated[float, Meta(ge=1e-12, le=0.5)] = 0.05
    """The chance of error allowed."""
    sigma: Positive | None = None
    """Plans for a `sub_gaussian` reward with this σ."""
    min: Number | None = None
    """With `max`, plans for a `bounded` reward, at the most variance that its mean allows."""
    max: Number | None = None
    """The upper end of a `bounded` reward's range."""
    traffic: Annotated[float, Meta(ge=1e-9, le=1)] = 1.0
    """The share of new units that takes part."""
    window_seconds: Window | None = None
    """The reward's window, or a guardrail's if that is longer. The days then include it."""
    policy: AnyPolicy = DEFAULT_POLICY
    """As in an experiment. The first of a `fixed` policy's weights is the control's.

    The lift is taken to be on the variant with the least weight.
    """
    stop: StopRules = StopRules()
    """The stop rules, as in an experiment. With `per_day`, they get a new experiment's defaults.

    Any `default_arm` is taken to be the control.
    """

    def __post_init__(self) -> None:
        check_all(
            self._check_means, self._check_policy, lambda: check_clock(self.policy, self.stop)
        )

    def with_defaults(
        self, written: Collection[str], *, window_seconds: float | None = None
    ) -> Self:
        """Fill in the stop rules that are not among those `written`, given the reward's window."""
        stop = as_new(
            self.stop,
            written,
            policy=self.policy,
            control="control",
            has_calendar=bool(self.per_day),
            window_seconds=window_seconds or self.window_seconds,
        )
        return replace(self, stop=stop)

    def _check_policy(self) -> None:
        if self.numeric:
            check_numeric_policy(self.policy)
        keys = list(self.policy.weights or ()) if isinstance(self.policy, Fixed) else []
        if keys and len(keys) != self.arms:
            raise wrong("policy", "expected a weight for each arm, and `arms` is {}.", self.arms)
        self.policy.check(keys, first_arms=self.arms)

    def _check_means(self) -> None:
        bounded = (self.min, self.max) != (None, None)
        if self.numeric and (bounded or self.sigma):
            raise Invalid("`sd` and `buyers` do not go with `sigma`, `min` or `max`")
        if bounded and (self.min is None or self.max is None or self.sigma):
            words = "a range needs both ends (give both `min` and `max`, or else `sigma`)."
            raise wrong("min" if self.min is None else "max", words)
        low, high = self.bounds
        if high - low < SMALLEST_SCALE:
            raise wrong("max", "expected more than the lowest (`min`), {}.", low)
        if self.baseline == 0 or self.lift == 0:
            words = "it is a share of the present mean, so neither may be 0 (write 0.1 for 10%)."
            raise wrong("lift", words)
        if not low < self.baseline < high:
            words = (
                "expected a mean between the reward's lowest and highest, {} and {}."
                if bounded
                else "expected a rate above {} and below {}"
                " (write 0.05 for 5%, or give `sigma`, `sd` or `buyers` for a mean)."
            )
            raise wrong("baseline", words, low, high)
        if not low <= (lifted := self.baseline * (1 + (self.lift or 0))) <= high:
            beyond = f"mean to {lifted:g}, outside {low:g} to {high:g}"
            beyond = beyond if bounded else f"rate to {lifted * 100:g}%, outside 0% to 100%"
            raise wrong("lift", "it takes the {} (write 0.1 for 10%).", beyond)
        self.check_shape(self.baseline, lifted)

    @property
    def bounds(self) -> tuple[float, float]:
        if self.min is not None and self.max is not None:
            return self.min, self.max
        return (-inf, inf) if self.sigma or self.numeric else (0.0, 1.0)

    @property
    def is_timed(self) -> bool:
        return bool(self.per_day and self.stop.duration_seconds)

    @property
    def largest_lift(self) -> float:
        """The furthest that the mean can go in the direction of `lift`, or else of `goal`."""
        sign = copysign(1, self.lift or self.baseline * (1 if self.goal == "maximize" else -1))
        ends = (0, self.baseline / self.buyers) if self.buyers else self.bounds
        return sign * min(max(sign * (end / self.baseline - 1) for end in ends), LARGEST_LIFT)

    @property
    def ending(self) -> str:
        """What the planned length leads up to."""
        if self.is_timed or self.stop.tolerance or self.stop.relative_tolerance:
            return "until it concludes"
        if isinstance(self.policy, ExploreThenCommit):
            return "until it commits"
        return "until one arm is left" if self.policy.eliminates else "until it is confident"
