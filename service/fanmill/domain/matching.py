"""Which decision a logged reward is for, in whatever order it, the decision and an alias came."""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

from fanmill.domain.identity import Joins
from fanmill.domain.metrics import Metric
from fanmill.domain.rewards import EARLY_MILLIS, Decision, rewarded, window_is_open
from fanmill.domain.values import Millis


class Match(NamedTuple):
    decision: Decision
    # When the last of the reward, the decision and the alias between them arrived. The outcome must
    # not have settled by then.
    reached_at: Millis


def falls_within(metric: Metric, decision: Decision, at: Millis) -> bool:
    """Whether a reward that happened at this time is inside the decision's window."""
    is_early = at < decision.at - EARLY_MILLIS
    return not is_early and window_is_open(metric, decided_at=decision.at, at=at)


def match(
    reward: Metric,
    metric: Metric,
    made: Sequence[Decision],
    joins: Joins,
    *,
    unit: str,
    at: Millis,
    arrived_at: Millis,
) -> Match | None:
    """The decision, among all of a unit's, that takes a reward on `metric`.

    A reward stays with the first decision that it reached inside that decision's window. So a later
    alias never moves a reward that was counted. `reward` is the experiment's own reward.
    """
    reached = [
        Match(one, max(arrived_at, one.at, joined_at))
        for one in made
        if one.at <= arrived_at + EARLY_MILLIS
        and (joined_at := joins.joined_at(unit, one.unit)) is not None
    ]
    if len(reached) < 2:
        return reached[0] if reached else None
    moments = sorted({one.reached_at for one in reached})
    # A placeholder id may have a thousand decisions, so skip the moments at which none can fit.
    fitting = (one.reached_at for one in reached if falls_within(metric, one.decision, at))
    earliest = min(fitting, default=inf)
    outside = []
    for moment in [moments[0], *(one for one in moments[1:] if one >= earliest)]:
        known = [one.decision for one in reached if one.reached_at <= moment]
        found = Match(rewarded(reward, known, at), moment)
        if falls_within(metric, found.decision, at):
            return found
        outside.append(found)
    return outside[0]
