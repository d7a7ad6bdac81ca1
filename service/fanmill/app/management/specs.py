"""An experiment as its owners write it, and a change to one."""

from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any

import msgspec
from msgspec import UNSET, Meta, UnsetType

from fanmill.app.decisions.requests import AttributeName
from fanmill.domain.arms import Arm, ArmKey, as_arm
from fanmill.domain.errors import Invalid
from fanmill.domain.layers import Layer
from fanmill.domain.metrics import ExtraMetricSpec, MetricSpec
from fanmill.domain.stop import StopRules
from fanmill.domain.values import (
    LAST_MILLIS,
    MAX_ARMS,
    NO_NUL_PATTERN,
    Count,
    Identifier,
    Input,
    Key,
    Moment,
    Positive,
    Share,
    to_datetime,
    to_millis,
)
from fanmill.engine.audience import Rules
from fanmill.engine.design import why_not_steer_early
from fanmill.engine.experiment import Definition
from fanmill.policies import DEFAULT_POLICY, AnyPolicy

MAX_METRICS = 10

Description = Annotated[str, Meta(max_length=10_000, pattern=NO_NUL_PATTERN)]
Arms = Annotated[tuple[Arm | ArmKey, ...], Meta(min_length=2, max_length=MAX_ARMS)]
Metrics = Annotated[tuple[ExtraMetricSpec, ...], Meta(max_length=MAX_METRICS)]
Segments = Annotated[tuple[AttributeName, ...], Meta(max_length=3)]
Delta = Annotated[float, Meta(ge=1e-12, le=0.5)]
# An arm's key by unit. One that is null is left out.
Overrides = Annotated[dict[Identifier, ArmKey | None], Meta(max_length=1000)]
Tag = Annotated[str, Meta(min_length=1, max_length=50, pattern=NO_NUL_PATTERN)]
Tags = Annotated[tuple[Tag, ...], Meta(max_length=20)]


class ExperimentSpec(Input, frozen=True, kw_only=True):
    """A new experiment. The first arm is the control."""

    key: Key
    description: Description = ""
    arms: Arms
    policy: AnyPolicy = DEFAULT_POLICY
    reward: MetricSpec = MetricSpec()
    metrics: Metrics = ()
    segments: Segments = ()
    delta: Delta = 0.05
    stop: StopRules = StopRules()
    traffic: Share = 1.0
    # On unless the policy or the reward rules it out.
    steer_early: bool | UnsetType = UNSET
    overrides: Overrides = msgspec.field(default_factory=dict)
    # A draft enrols nobody until it is started, and all of it may change until then.
    draft: bool | UnsetType = UNSET
    start_at: Moment | None = None
    holdout: Key | None = None
    audience: Rules | None = None
    layer: Layer | None = None
    tags: Tags = ()
    hypothesis: Description = ""
    learning: Description = ""

    def __post_init__(self) -> None:
        _require_distinct("arms", (as_arm(arm).key for arm in self.arms), "rename one")
        _require_distinct("metrics", (m.key or m.event for m in self.metrics), "give one a `key`")
        _require_distinct("segments", self.segments, "name it once")

    def resolve(self) -> Definition:
        reward = self.reward.resolve(event=self.key)
        possible = why_not_steer_early(self.policy, reward) is None
        resolved: dict[str, Any] = {
            "arms": tuple(as_arm(arm) for arm in self.arms),
            "reward": reward,
            "steer_early": possible if self.steer_early is UNSET else self.steer_early,
            "metrics": tuple(metric.beside(reward) for metric in self.metrics),
        }
        fields = {name: normal(name, getattr(self, name)) for name in Definition.__struct_fields__}
        return Definition(**fields | resolved).checked()


def normal(field: str, value: Any) -> Any:
    """A field as a definition holds it, where there are several ways to write it."""
    if field == "overrides":
        return {unit: arm for unit, arm in value.items() if arm is not None}
    if field == "start_at" and value is not None:
        if not 0 <= (at := to_millis(value)) <= LAST_MILLIS:
            raise Invalid("`start_at`: expected a time from 1970 to 9999. Unix time is in seconds.")
        return to_datetime(at)
    if field == "tags":
        return tuple(dict.fromkeys(value))
    return None if field == "audience" and value == {} else value


class StopChange(Input, frozen=True, kw_only=True):
    """A rule that is left out stays, and null switches one off."""

    tolerance: Positive | UnsetType | None = UNSET
    relative_tolerance: Positive | UnsetType | None = UNSET
    min_seconds: Positive | UnsetType | None = UNSET
    max_seconds: Positive | UnsetType | None = UNSET
    max_decisions: Count | UnsetType | None = UNSET
    sign_off: bool | UnsetType | None = UNSET


class Change(Input, frozen=True, kw_only=True):
    """The fields that may change, and a fixed policy's `weights`, are merged in.

    The other fields may be sent as they are, so an experiment can be read, edited and sent back.
    In a draft, they may change too.
    """

    description: Description | UnsetType = UNSET
    stop: StopChange | UnsetType = UNSET
    traffic: Share | UnsetType = UNSET
    steer_early: bool | UnsetType = UNSET
    overrides: Overrides | UnsetType = UNSET
    start_at: Moment | UnsetType | None = UNSET
    audience: Rules | UnsetType | None = UNSET
    tags: Tags | UnsetType = UNSET
    hypothesis: Description | UnsetType = UNSET
    learning: Description | UnsetType = UNSET
    weights: dict[ArmKey, Positive] | UnsetType = UNSET
    key: Key | UnsetType = UNSET
    arms: Arms | UnsetType = UNSET
    policy: dict[str, Any] | UnsetType = UNSET
    reward: dict[str, Any] | UnsetType = UNSET
    metrics: Metrics | UnsetType = UNSET
    segments: Segments | UnsetType = UNSET
    delta: Delta | UnsetType = UNSET
    holdout: Key | UnsetType | None = UNSET
    layer: Layer | UnsetType | None = UNSET
    draft: bool | UnsetType = UNSET
    run: Count | UnsetType = UNSET
    state: str | UnsetType = UNSET
    winner: str | UnsetType | None = UNSET
    created_at: str | UnsetType = UNSET
    started_at: str | UnsetType | None = UNSET


class Restart(Change, frozen=True, kw_only=True):
    """`run` is the present one, so a repeat changes nothing. Any field but `key` may change."""

    run: Count


class NewArm(Arm, frozen=True):
    """`weight` is for a `fixed` policy. Without one, the arm gets the mean of the others'."""

    weight: Positive | None = None


class Verdict(Input, frozen=True):
    """On the proposed winner, this signs the proposal off."""

    winner: ArmKey
    note: Description | None = None


def _require_distinct(field: str, names: Iterable[str], cure: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise Invalid(f"`{field}` holds `{name}` {count} times: {cure}")
