"""Counting the rewards that arrived before their decision or their alias.

A reward that finds no open window leaves a row in `rematches`, in its own commit, and so does an
alias. The analyser watches those rows, and puts a unit's logged rewards through the code of
/reward again whenever the unit gains a decision or an id. Storing a reward twice is harmless, so a
row goes only after its work is committed, and any number of analysers may do this at once.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from math import inf

from msgspec import Struct
from sqlalchemy import Connection

from fanmill.app.call import Call
from fanmill.app.catalog import View
from fanmill.app.decisions.reward_records import Arrival, Claim, apply, claims_on, convert
from fanmill.app.decisions.spool_drain import HOLD_MILLIS
from fanmill.app.service import Service
from fanmill.domain.errors import Invalid, Overloaded, Unavailable
from fanmill.domain.identity import Joins
from fanmill.domain.matching import falls_within, match
from fanmill.domain.metrics import REWARD
from fanmill.domain.rewards import EARLY_MILLIS, Decision, Reward
from fanmill.domain.values import Millis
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
    rematches,
    rewards,
)
from fanmill.storage.traffic.event_log import BY_EVENT, Logged
from fanmill.storage.traffic.misses import Miss
from fanmill.storage.traffic.rematches import Due

log = logging.getLogger(__name__)

PAGE_ROWS = 2000
# How long a pass goes on before folding gets its turn.
PASS_SECONDS = 1.0
# These keep each read and each transaction short.
UNITS_AT_ONCE = 100
CLAIMS_AT_ONCE = 500

# Claims, each with all its unit's decisions in the experiment.
_Matched = list[tuple[Claim, list[Decision]]]


class Unfinished(Struct, frozen=True):
    # The arrival time of the oldest reward or alias still to be matched, which windows wait for.
    since: Millis | None = None
    # Whether there is more to do at once.
    more: bool = False


def rematch(service: Service, *, now: Millis) -> Unfinished:
    """Count the logged rewards whose decisions or aliases have been stored by now."""
    database, deadline = service.database, time.monotonic() + PASS_SECONDS
    waiting: list[Millis] = []
    after, more = 0, False
    while page := database.run(partial(rematches.due, now=now, after=after, limit=PAGE_ROWS)):
        done, failed = _work_through(service, page, deadline)
        database.write(partial(rematches.finish, done=done))
        # A row that keeps failing is tried for ever, but must not switch off guardrails for ever.
        waiting += [one.at for one in failed if one.at > now - HOLD_MILLIS]
        after = max(one.id for one in done + failed)
        if after == page[-1].id and len(page) < PAGE_ROWS:
            break
        if more := time.monotonic() > deadline:
            waiting.append(database.run(partial(rematches.oldest, after=after)) or now)
            break
    return Unfinished(min(waiting, default=None), more)


def _work_through(
    service: Service, page: Sequence[Due], deadline: float
) -> tuple[list[Due], list[Due]]:
    """The rows that are done and those that failed. The page's last ones may be left for later."""
    done: list[Due] = []
    failed: list[Due] = []
    for start in range(0, len(page), UNITS_AT_ONCE):
        rows = page[start : start + UNITS_AT_ONCE]
        troubled = _failing(service, {one.unit for one in rows if one.changed})
        for one in rows:
            (failed if one.unit in troubled else done).append(one)
        if time.monotonic() > deadline:
            break
    return done, failed


def _failing(service: Service, units: set[str]) -> set[str]:
    """Match the units' rewards, and give the units for which that failed."""
    try:
        if units:
            service.database.run(partial(_match_units, service, units))
    except (Unavailable, Overloaded):
        raise
    except Exception:
        if len(units) > 1:
            return {unit for unit in units if _failing(service, {unit})}
        log.exception("Matching a unit's logged rewards failed, and will be tried again.")
        return units
    return set()


def _match_units(service: Service, units: Collection[str], connection: Connection) -> None:
    view, joins = service.catalog.sync(connection), aliases.joins(connection, units)
    # An id that returns during its erasure is a new unit, and must not get the old one's rewards.
    ids = {*units, *joins.ids}.difference(*(one.ids for one in erasures.under_way(connection)))
    logged = event_log.of_units(connection, ids, list(view.listeners))
    claims = list(_claims(Call(service, None), view, logged))
    wanted = list({(claim.experiment.id, joins.root(claim.reward.unit)) for claim in claims})
    found = dict(zip(wanted, decisions.find(connection, wanted), strict=True)) if wanted else {}
    matched = [
        (claim, made)
        for claim in claims
        for made in [found[claim.experiment.id, joins.root(claim.reward.unit)].decisions]
        if _give_decision(claim, made, joins)
    ]
    for start in range(0, len(matched), CLAIMS_AT_ONCE):
        some = matched[start : start + CLAIMS_AT_ONCE]
        _withdraw(service, connection, [(claim, made) for claim, made in some if len(made) > 1])
        _store(service, connection, view, some)


def _claims(call: Call, view: View, logged: Sequence[Logged]) -> Iterator[Claim]:
    """The rows' claims on the experiments that were listening when each row arrived."""
    live = {one.id: one for listeners in view.listeners.values() for one, _ in listeners}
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


def _withdraw(service: Service, connection: Connection, matched: _Matched) -> None:
    """Take uncounted rewards from the decisions whose windows they missed, if another has room.

    A customer's purchase may be `late` for last month's decision, until an alias brings today's.
    """
    tokens: defaultdict[rewards.Token, list[int]] = defaultdict(list)
    for claim, made in matched:
        tokens[claim.metric, claim.reward.token] += [one.id for one in made]
    stored = rewards.seen(connection, tokens)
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


def _store(service: Service, connection: Connection, view: View, matched: _Matched) -> None:
    claims = [claim for claim, _ in matched]
    changes: counts.Deltas = defaultdict(counts.Delta)
    unrated = convert(service, connection, view, [one.arrival for one in claims], claims, changes)
    found = [
        Miss(*claim.arrival.key, claim.experiment.id, arm)
        for claim in claims
        if claim.metric == REWARD
        for arm in (NO_ARM, MISSPELT)
    ]
    with transaction(connection):
        apply(connection, matched, changes)
        misses.mark_matched(connection, {one.arrival.key for one in claims if one.arrival.matched})
        misses.take_back(connection, found, changes)
        counts.add(connection, changes, now=service.clock.now())
        currencies.note_missed(connection, unrated)
