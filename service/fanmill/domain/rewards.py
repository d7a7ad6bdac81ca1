"""What one reward callback does to one decision."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from fanmill.domain.errors import Invalid
from fanmill.domain.metrics import Metric
from fanmill.domain.values import Millis

RewardStatus = Literal[
    "queued", "not_enrolled", "ignored", "duplicate", "closed", "late", "recorded"
]


class Reward(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A callback as it arrived, for an `experiment` or by `event`.

    `token` makes writing it twice harmless. It is the caller's idempotency key if `keyed`, and
    otherwise random, made before the first attempt: a commit that timed out may still land.
    """

    unit: str
    at: Millis
    token: str
    keyed: bool = False
    experiment: str | None = None
    event: str | None = None
    value: bool | float | None = None
    queued: bool = False


class Decision(Struct, frozen=True):
    id: int
    unit: str
    arm: int
    epoch: int
    at: Millis


class Outcome(Struct, kw_only=True):
    """One decision's rewards so far on one metric. `value` is their aggregate, not yet clipped."""

    value: float | None = None
    rewards: int = 0
    rewarded_at: Millis | None = None
    folded: bool = False


def addressed_value(metric: Metric, value: bool | float | None) -> float:
    """What a reward sent to one experiment is worth."""
    if metric.type == "binary":
        if value not in (None, 0, 1):
            raise Invalid("`value` must be 0, 1, true or false: this experiment's reward is binary")
        return 1.0 if value is None else float(value)
    if value is None or isinstance(value, bool):
        raise Invalid(f"`value` must be a number: this experiment's reward is {metric.type}")
    return value


def event_value(metric: Metric, value: bool | float | None) -> float | None:
    """What an event is worth to one metric; None where it says nothing to that metric."""
    if metric.type == "binary":
        if value is None or value > 0:
            return 1.0
        # Unless silence means 0, an explicit "no" must count, or every arm's mean would be 1.
        return 0.0 if value == 0 and metric.default != 0 else None
    return None if isinstance(value, bool) else value


def window_is_open(metric: Metric, *, decided_at: Millis, at: Millis) -> bool:
    return at < decided_at + metric.window_millis


def deciding(metric: Metric, made: Sequence[Decision], at: Millis) -> Decision:
    """Of a unit's decisions, the earliest whose window is open; the earliest if none is."""
    if len(made) > 1:
        for decision in made:
            if window_is_open(metric, decided_at=decision.at, at=at):
                return decision
    return made[0]


def judge(
    metric: Metric, outcome: Outcome, *, seen: bool, closed: bool, in_window: bool
) -> RewardStatus:
    """The status of a reward that has a decision and a value."""
    if seen or (metric.aggregation == "first" and outcome.rewards > 0):
        return "duplicate"
    if closed:
        return "closed"
    return "recorded" if in_window and not outcome.folded else "late"


def aggregate(metric: Metric, outcome: Outcome, value: float, reward: Reward) -> None:
    """Make a recorded reward part of the outcome."""
    overtaken = reward.queued and reward.at < (outcome.rewarded_at or 0)
    if metric.aggregation == "sum":
        outcome.value = (outcome.value or 0.0) + value
    elif not overtaken:
        outcome.value = value
    outcome.rewards += 1
    outcome.rewarded_at = max(reward.at, outcome.rewarded_at or 0)
