"""Finding the earlier send of a reward's idempotency key, counted yet or not."""

from collections import defaultdict
from collections.abc import Callable
from functools import cache
from operator import attrgetter

from msgspec import structs
from sqlalchemy import Connection

from fanmill.app.catalog import View
from fanmill.app.decisions.claims import Arrival, Claim
from fanmill.domain.access import present_key
from fanmill.domain.metrics import REWARD
from fanmill.domain.rewards import (
    event_value,
)
from fanmill.engine.participation import Unit
from fanmill.storage.traffic import (
    event_log,
    misses,
)
from fanmill.storage.traffic.event_log import BY_EVENT, Logged


def find_repeats(connection: Connection, view: View, claims: list[tuple[Claim, Unit]]) -> None:
    """Set `first` on the claims whose idempotency key was sent before, and date the undated.

    An earlier send may still wait for its decision or its alias, so only the log shows them all.
    """
    keyed: defaultdict[int, list[tuple[Claim, Unit]]] = defaultdict(list)
    for claim, unit in claims:
        if claim.reward.keyed:
            keyed[id(claim.arrival)].append((claim, unit))
    if not keyed:
        return
    groups = list(keyed.values())
    runs_of = cache(lambda key: [e.id for e in view.entries.values() if present_key(e.key) == key])
    wanted = [send for n, own in enumerate(groups) for send in _sends(n, own, runs_of)]
    logged: defaultdict[int, list[Logged]] = defaultdict(list)
    for n, row in event_log.earlier_sends(connection, wanted):
        logged[n].append(row)
    in_group: dict[misses.LogKey, Arrival] = {}
    for n, own in enumerate(groups):
        arrival, rows = own[0][0].arrival, sorted(logged[n], key=attrgetter("arrived_at"))
        if (before := in_group.setdefault(arrival.key, arrival)) is not arrival:
            rows.append(before.logged())
        if rows and arrival.reward.undated:
            arrival.reward = structs.replace(arrival.reward, happened_at=min(r.at for r in rows))
        for claim, _ in own if rows else ():
            claim.first = next((row for row in rows if _is_for(view, claim, row)), None)


def _sends(
    position: int, own: list[tuple[Claim, Unit]], runs_of: Callable[[str], list[int]]
) -> list[event_log.Send]:
    """Where the log may have an earlier send of the reward that makes these claims."""
    arrival = own[0][0].arrival
    unit, event, addressed, token, _ = arrival.key
    ids = {BY_EVENT, addressed, *(claim.experiment.id for claim, its in own if its.decisions)}
    if arrival.reward.undated and (key := arrival.reward.experiment):
        ids.update(runs_of(key))
    return [(position, unit, event, experiment_id, token) for experiment_id in ids]


def _is_for(view: View, claim: Claim, row: Logged) -> bool:
    """Whether a logged reward gives the claim's metric a value, if it finds a decision."""
    experiment = claim.experiment
    is_addressed = row.experiment_id == experiment.id and claim.metric == REWARD
    return (
        (row.experiment_id == BY_EVENT or is_addressed)
        and row.arrived_at >= experiment.started_at
        and (not row.scope or view.reaches(row.scope, experiment.key))
        and event_value(experiment.definition.metric(claim.metric), row.sent) is not None
    )
