"""A reward on its way in, and its claims on the metrics that listen to it."""

from typing import Literal

from msgspec import Struct

from fanmill.app.call import Call
from fanmill.app.catalog import View
from fanmill.domain.matching import Match
from fanmill.domain.metrics import REWARD
from fanmill.domain.rewards import (
    Reward,
    RewardStatus,
    Sent,
    addressed_value,
    event_value,
)
from fanmill.engine.experiment import Experiment
from fanmill.storage.traffic import (
    misses,
)
from fanmill.storage.traffic.event_log import BY_EVENT, Logged


class RewardResult(Struct, omit_defaults=True, gc=False):
    """What became of a reward on one metric of one experiment."""

    experiment: str | None
    """The experiment's key. Null for an event that is `queued`, or is a `conflict` with no
    decision.
    """
    arm: str | None
    """The arm of the unit's decision. Null for `queued`, and if there is no decision."""
    status: RewardStatus
    """Only `recorded` is counted. A `queued` reward waits in Redis, and is judged later."""
    metric: str | None = None
    """The key of a further metric. Left out for the experiment's reward."""
    warning: Literal["unknown_currency"] | None = None
    """`unknown_currency` if the amount was `ignored` because its currency has no rate."""


class Arrival(Struct):
    """One reward, and what has become of it. `event` is None for one that is not to be logged."""

    reward: Reward
    results: list[RewardResult]
    event: str | None = None
    experiment_id: int = BY_EVENT
    matched: bool = False
    # How many ids the unit had when its decisions were looked up.
    ids: int = 1
    # The ids of the experiments in which the unit had no decision.
    awaited: set[int] = set()
    # Whether the reward fell outside a decision's window. An alias may bring a decision that fits.
    outside: bool = False

    @property
    def key(self) -> misses.LogKey:
        one = self.reward
        return one.unit, self.event or one.event or "", self.experiment_id, one.token, one.scope

    def logged(self) -> Logged:
        one, value = self.reward, self.reward.value
        sent = None if value is None else float(value), isinstance(value, bool)
        times = one.at, one.arrived_at
        return Logged(*self.key, one.keyed, *sent, *times, self.matched, one.currency)


class Claim(Struct):
    """One reward's claim on one metric of one experiment."""

    arrival: Arrival
    experiment: Experiment
    metric: int
    value: float | None
    has_rate: bool = True
    # The decision of a reward that is being matched again, from the log.
    match: Match | None = None
    # The earlier send of the reward's idempotency key, counted or not.
    first: Logged | None = None

    @property
    def reward(self) -> Reward:
        return self.arrival.reward

    @property
    def event(self) -> str:
        return self.experiment.definition.metric(self.metric).event

    @property
    def sent(self) -> Sent:
        one = self.reward
        return Sent(None if one.value is None else float(one.value), one.currency)

    @property
    def conflicts(self) -> bool:
        first = self.first
        return bool(first and self.value is not None and self.sent.contradicts(first.amount))


def claims_on(call: Call, view: View, arrival: Arrival) -> list[Claim]:
    """The metrics that a reward is for.

    A reward with both an event and an experiment is a copy that `pass_on` made for that experiment
    alone.
    """
    one = arrival.reward
    if one.event is not None:
        listeners = view.listeners.get(one.event, [])
        if one.scope:
            listeners = [(e, n) for e, n in listeners if view.reaches(one.scope, e.key)]
        if one.experiment is None:
            arrival.event = one.event
        else:
            named = call.cached(view, one.experiment)
            listeners = [(e, n) for e, n in listeners if e.id == named.id]
        return [
            Claim(arrival, e, n, event_value(e.definition.metric(n), one.value))
            for e, n in listeners
        ]
    experiment = call.cached(view, one.experiment or "")
    value = addressed_value(experiment.definition.reward, one.value)
    arrival.event, arrival.experiment_id = experiment.definition.reward.event, experiment.id
    return [Claim(arrival, experiment, REWARD, value)]
