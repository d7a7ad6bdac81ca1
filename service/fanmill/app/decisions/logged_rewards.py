"""Putting logged rewards through the code of /reward again. `rematch.py` says which, and when."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from math import inf

from more_itertools import sliced
from sqlalchemy import Connection

from fanmill.app.call import Call
from fanmill.app.catalog import View
from fanmill.app.decisions.claims import Arrival, Claim, claims_on
from fanmill.app.decisions.judging import apply
from fanmill.app.decisions.reward_records import convert
from fanmill.app.service import Service
from fanmill.domain.errors import Invalid
from fanmill.domain.identity import Joins
from fanmill.domain.matching import falls_within, match
from fanmill.domain.metrics import REWARD
from fanmill.domain.rewards import EARLY_MILLIS, Decision, Reward
from fanmill.storage.sql.dialect import transaction
from fanmill.storage.sql.tables import MISSPELT, NO_ARM
from fanmill.storage.state import erasures
from fanmill.storage.traffic import (
    aliases,
    counts,
    currencies,
    decisions,
    event_log,
    misses,
    rewards,
)
from fanmill.storage.traffic.event_log import BY_EVENT, Logged
from fanmill.storage.traffic.misses import Miss

# This keeps each transaction short.
CLAIMS_AT_ONCE = 500

# Claims, each with all its unit's decisions in the experiment.
_Matched = list[tuple[Claim, list[Decision]]]
# By metric and token, the ids of the decisions that have such a reward.
_Stored = Mapping[rewards.Token, Collection[int]]


def match_again(service: Service, connection: Connection, logged: Sequence[Logged]) -> None:
    """Count the rewards that have a decision by now, in this order."""
    view = service.catalog.sync(connection)
    joins = aliases.joins(connection, {row.unit for row in logged})
    # An id that returns during its erasure is a new unit, and must not get the old one's rewards.
    erased = {unit for one in erasures.under_way(connection) for unit in one.ids}
    claims = list(_claims(Call(service, None), view, [r for r in logged if r.unit not in erased]))
    wanted = list({(claim.experiment.id, joins.root(claim.reward.unit)) for claim in claims})
    found = dict(zip(wanted, decisions.find(connection, wanted), strict=True)) if wanted else {}
    matched = [
        (claim, made)
        for claim in claims
        for made in [found[claim.experiment.id, joins.root(claim.reward.unit)].decisions]
        if _give_decision(claim, made, joins)
    ]
    for some in sliced(matched, CLAIMS_AT_ONCE):
        began = time.monotonic()
        stored = _stored(connection, some)
        _withdraw(service, connection, some, stored)
        _store(service, connection, view, some, stored)
        if len(some) == CLAIMS_AT_ONCE:
            # Rest for as long again, which leaves SQLite's lock to the requests.
            time.sleep(time.monotonic() - began)


def _claims(call: Call, view: View, logged: Sequence[Logged]) -> Iterator[Claim]:
    """The rows' claims on the experiments that were listening when each row arrived."""
    live = view.listening
    heard_since = cache(lambda experiment_id: view.heard_since(live[experiment_id]))
    for row in logged:
        addressed = live.get(row.experiment_id)
        if addressed is None and row.experiment_id != BY_EVENT:
            continue
        reward = Reward(
            unit=row.unit,
            arrived_at=row.arrived_at,
            happened_at=row.at,
            token=row.token,
            keyed=row.keyed,
            experiment=addressed.key if addressed else None,
            event=None if addressed else row.event,
            value=row.sent,
            currency=row.currency,
            scope=row.scope,
        )
        # A reward that was sent to a draft may not suit the metric that the draft started with.
        with suppress(Invalid):
            for claim in claims_on(call, view, Arrival(reward, [])):
                if row.arrived_at >= heard_since(claim.experiment.id).get(row.scope, inf):
                    yield claim


def _give_decision(claim: Claim, made: Sequence[Decision], joins: Joins) -> bool:
    """Set the claim's `match`. False if the unit has no decision that the reward can be for."""
    one, definition = claim.reward, claim.experiment.definition
    # A decision in an arm that is newer than our view makes its row due again.
    known = [decision for decision in made if decision.arm < len(definition.arms)]
    metric = definition.metric(claim.metric)
    claim.match = match(
        definition.reward, metric, known, joins, unit=one.unit, at=one.at, arrived_at=one.arrived_at
    )
    return claim.match is not None and one.at >= claim.match.decision.at - EARLY_MILLIS


def _stored(connection: Connection, matched: _Matched) -> _Stored:
    tokens: defaultdict[rewards.Token, set[int]] = defaultdict(set)
    for claim, made in matched:
        tokens[claim.metric, claim.reward.token].update(one.id for one in made)
    return rewards.seen(connection, {token: list(ids) for token, ids in tokens.items()})


def _withdraw(service: Service, connection: Connection, matched: _Matched, stored: _Stored) -> None:
    """Take uncounted rewards from the decisions whose windows they missed, if another has room.

    A customer's purchase may be `late` for last month's decision, until an alias brings today's.
    """
    misplaced = [
        (claim, one)
        for claim, made in matched
        for metric in [claim.experiment.definition.metric(claim.metric)]
        if claim.match and falls_within(metric, claim.match.decision, claim.reward.at)
        for one in made
        if one.id in stored[claim.metric, claim.reward.token]
        and not falls_within(metric, one, claim.reward.at)
    ]
    if not misplaced:
        return
    counted_in = {
        (claim.metric, one.id): (claim.experiment.id, claim.metric, one.arm, one.epoch)
        for claim, one in misplaced
    }
    keys = [(one.id, claim.metric, claim.reward.token, claim.reward.at) for claim, one in misplaced]
    changes: counts.Deltas = defaultdict(counts.Delta)
    with transaction(connection):
        rewards.lock_outcomes(connection, counted_in)
        were_late = rewards.withdraw(connection, keys)
        for slot in were_late - rewards.with_a_late_one(connection, were_late):
            changes[counted_in[slot]].late -= 1
        counts.add(connection, changes, now=service.clock.now())


def _store(
    service: Service, connection: Connection, view: View, matched: _Matched, stored: _Stored
) -> None:
    """Store the claims that their decisions do not have yet. None of them is unmatched any more."""
    new = [
        (claim, made)
        for claim, made in matched
        if claim.match and claim.match.decision.id not in stored[claim.metric, claim.reward.token]
    ]
    claims = [claim for claim, _ in new]
    changes: counts.Deltas = defaultdict(counts.Delta)
    unrated = convert(service, connection, view, [one.arrival for one in claims], claims, changes)
    found = [
        Miss(*claim.arrival.key, claim.experiment.id, arm)
        for claim, _ in matched
        if claim.metric == REWARD
        for arm in (NO_ARM, MISSPELT)
    ]
    with transaction(connection):
        apply(connection, new, changes)
        event_log.mark_matched(
            connection, [c.arrival.logged() for c in claims if c.arrival.matched]
        )
        misses.take_back(connection, found, changes)
        counts.add(connection, changes, now=service.clock.now())
        currencies.note_missed(connection, unrated)
