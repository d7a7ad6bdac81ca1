"""What one reward callback does to one decision."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from msgspec import Struct, field

from fanmill.domain.errors import Invalid
from fanmill.domain.metrics import Metric
from fanmill.domain.values import Millis, to_datetime

RewardStatus = Literal[
    "queued", "not_enrolled", "ignored", "duplicate", "conflict", "closed", "late", "recorded"
]

# Senders' clocks differ from ours, so a reward's time may be somewhat in the future (AHEAD), or
# somewhat before its decision (EARLY).
AHEAD_MILLIS = 300_000
EARLY_MILLIS = 10_000


class Reward(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A callback as it arrived, for an `experiment` or by `event`.

    `token` makes writing the reward twice harmless. It is the caller's idempotency key if `keyed`.
    Otherwise it is random, and made before the first attempt, since a commit that timed out may
    still land.
    """

    unit: str
    arrived_at: Millis = field(name="at")
    # When the reward happened, if its sender said.
    happened_at: Millis | None = None
    token: str
    keyed: bool = False
    experiment: str | None = None
    event: str | None = None
    value: bool | float | None = None
    # The sender's `Caller.scope_id`.
    scope: int = 0
    queued: bool = False
    currency: str | None = None
    # Whether a repeat of this reward takes the time of its first arrival.
    undated: bool = False

    @property
    def at(self) -> Millis:
        return self.arrived_at if self.happened_at is None else self.happened_at


class Sent(NamedTuple):
    """A reward's value and currency, as they were sent."""

    value: float | None
    currency: str | None

    def contradicts(self, earlier: "Sent") -> bool:
        """Whether this cannot be a repeat of the earlier reward.

        No value is the same as 1. A sender may begin to name its currency between two tries.
        """
        values = {1.0 if one.value is None else one.value for one in (self, earlier)}
        return len(values) > 1 or len({self.currency, earlier.currency} - {None}) > 1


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


def time_of(at: Millis, *, sent_at: Millis | None, now: Millis) -> Millis:
    """When a reward happened. `sent_at` shows by how much its sender's clock is wrong."""
    if sent_at is not None:
        if sent_at > 100 * now:
            raise Invalid(
                f"`sent_at` looks like milliseconds: send seconds, such as {sent_at / 1e6:.3f}.",
                path="sent_at",
            )
        at -= sent_at - now
    if at > now + AHEAD_MILLIS:
        if 0.5 * now < at / 1000 < now + AHEAD_MILLIS:
            cure = f"It looks like milliseconds: send seconds, such as {at / 1e6:.3f}"
        else:
            cure = "Check its time zone, and the sender's clock"
        raise Invalid(
            f"`at` is more than 5 minutes ahead of the service's time, which is"
            f" {to_datetime(now):%Y-%m-%dT%H:%M:%SZ}. {cure}.",
            path="at",
        )
    if at < 0:
        raise Invalid("`at` is before 1970. Give the time at which the reward happened.", path="at")
    return min(at, now)


def addressed_value(metric: Metric, value: bool | float | None) -> float:
    """What a reward sent to one experiment is worth."""
    if metric.type == "binary":
        if value not in (None, 0, 1):
            raise Invalid(
                "`value` must be 0, 1, true or false: this experiment's reward is binary",
                path="value",
            )
        return 1.0 if value is None else float(value)
    if value is None or isinstance(value, bool):
        raise Invalid(
            f"`value` must be a number: this experiment's reward is {metric.type}", path="value"
        )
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


def rewarded(reward: Metric, made: Sequence[Decision], at: Millis) -> Decision:
    """The decision that a reward is for: the one whose arm /choose was serving when it happened."""
    before = [one for one in made if one.at <= at + EARLY_MILLIS] if len(made) > 1 else made
    return deciding(reward, before or made, at)


def judge(
    metric: Metric,
    decision: Decision,
    outcome: Outcome,
    *,
    at: Millis,
    arrived_at: Millis,
    seen: bool,
    closed: bool = False,
) -> RewardStatus:
    """The status of a reward that has a decision and a value."""
    if at < decision.at - EARLY_MILLIS:
        return "ignored"
    if seen or (metric.aggregation == "first" and outcome.rewards > 0):
        return "duplicate"
    if closed:
        return "closed"
    in_window = window_is_open(metric, decided_at=decision.at, at=at)
    awaited = arrived_at < decision.at + metric.wait_millis and not outcome.folded
    return "recorded" if in_window and awaited else "late"


def aggregate(metric: Metric, outcome: Outcome, value: float, *, at: Millis) -> None:
    """Make a recorded reward part of the outcome."""
    if metric.aggregation == "sum" or metric.averages:
        outcome.value = (outcome.value or 0.0) + metric.score(value)
    elif at >= (outcome.rewarded_at or 0):
        outcome.value = value
    outcome.rewards += 1
    outcome.rewarded_at = max(at, outcome.rewarded_at or 0)
