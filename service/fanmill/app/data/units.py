"""Showing and erasing all that identifies one unit."""

from contextlib import suppress
from typing import Any

from msgspec import Struct, structs
from sqlalchemy import Connection, and_, true

from fanmill.app.call import Call
from fanmill.app.catalog import View
from fanmill.app.data.records import (
    DecisionRecord,
    LoggedRecord,
    RewardRecord,
    decision_records,
    logged_records,
    reward_records,
)
from fanmill.app.decisions import placement
from fanmill.domain.audit import UnitErased
from fanmill.domain.errors import Unreadable
from fanmill.domain.values import Identifier, Input, Millis
from fanmill.engine.experiment import Experiment
from fanmill.engine.participation import Visitor
from fanmill.inference.segments import SegmentEvidence, label
from fanmill.storage.sql.dialect import Lock, take_lock, transaction
from fanmill.storage.sql.json_text import load
from fanmill.storage.sql.tables import LEFT_OUT
from fanmill.storage.state import evidence, experiments, reanalyses
from fanmill.storage.traffic import event_log, records, units
from fanmill.storage.traffic.records import StoredDecision

MOST_EVENTS = 1000


class UnitQuery(Input, frozen=True):
    """`unit` is any one of the unit's ids."""

    unit: Identifier


class Enrolment(Struct, frozen=True, kw_only=True):
    """One decision, and its rewards in the order in which they came.

    `current_arm` is what `/choose` gives the unit now: another, once its own is out or has lost.
    """

    experiment: str
    current_arm: str
    decision: DecisionRecord
    rewards: list[RewardRecord]


class UnitReport(Struct, frozen=True, kw_only=True):
    """`ids` holds the unit and its aliases. An unknown unit has one id and no enrolments.

    `events` is its latest 1,000 rows in the event log, oldest first.
    """

    unit: str
    ids: list[str]
    enrolments: list[Enrolment]
    events: list[LoggedRecord] = []
    more_events: bool = False


class Erasure(Struct, frozen=True, kw_only=True):
    """How many ids and logged events were dropped, and how many decisions are now nameless."""

    ids: int
    decisions: int
    events: int = 0


def look_up(call: Call, query: UnitQuery) -> UnitReport:
    now, view, visible = call.service.clock.now(), call.service.catalog.refresh(), and_(true())
    if call.is_scoped:
        own = call.readable(view)
        visible = event_log.heard_by(own, view.scopes_reaching(*(one.key for one in own)))

    def read(connection: Connection) -> UnitReport:
        ids = units.ids(connection, query.unit)
        made = units.decisions_of(connection, ids)
        logged = event_log.latest_of(connection, ids, visible, limit=MOST_EVENTS + 1)
        named = {one.experiment_id for one in made} | {one.experiment_id for one in logged}
        found = [one for one in experiments.with_ids(connection, named) if call.sees(one.key)]
        owners = {experiment.id: experiment for experiment in found}
        enrolments = [
            _enrolment(connection, view, owners[one.experiment_id], one, query.unit, now=now)
            for one in made
            if one.experiment_id in owners
        ]
        return UnitReport(
            unit=query.unit,
            ids=ids,
            enrolments=enrolments,
            events=logged_records(
                call, reversed(logged[:MOST_EVENTS]), {e.id: e.key for e in found}
            ),
            more_events=len(logged) > MOST_EVENTS,
        )

    return call.service.database.read(read)


def erase(call: Call, query: UnitQuery) -> Erasure:
    """The outcomes stay, so reports do not change. If the unit returns, it is a new one."""

    def write(connection: Connection) -> Erasure:
        with transaction(connection):
            # Waits for the decisions and aliases that are being stored, and holds up new ones.
            take_lock(connection, Lock.ALIASES)
            ids = units.ids(connection, query.unit)
            made = units.decisions_of(connection, ids)
            described = {one.experiment_id for one in made if one.attributes}
            _forget_segments(connection, ids, described)
            reanalyses.forget_segments(connection, described)
            units.forget(connection, ids, [one.id for one in made])
            # After the outcomes' locks, which a reward in flight holds until it is logged.
            events = event_log.forget(connection, ids)
            if not (made or events or len(ids) > 1):
                return Erasure(ids=0, decisions=0)
            erasure = Erasure(ids=len(ids), decisions=len(made), events=events)
            call.audit_trail(connection).add(None, UnitErased(**structs.asdict(erasure)))
        units.empty_write_ahead_log(connection)
        return erasure

    return call.service.database.run(write)


def _forget_segments(connection: Connection, ids: list[str], experiment_ids: set[int]) -> None:
    """An attribute's value names a segment's row, until the last unit to have it is erased."""
    found = experiments.with_ids(connection, experiment_ids)
    named = {one.id: one.definition.segments for one in found if one.definition.segments}
    evidence.outdate(connection, named)
    # Read again, since an analyser may have folded one while we waited for the claims.
    for made in units.decisions_of(connection, ids):
        if made.batch in (None, LEFT_OUT) or not made.attributes:
            continue
        attributes = load(made.attributes, dict[str, Any])
        for number, name in enumerate(named.get(made.experiment_id, ())):
            if (value := label(attributes.get(name))) is None:
                continue
            # A newer release's evidence must not stand in the way of the rest of the erasure.
            with suppress(Unreadable):
                stored = evidence.segment_evidence(connection, made.experiment_id, number)
                segment = SegmentEvidence.load(stored)
                segment.forget(value)
                evidence.save_segment(connection, made.experiment_id, number, segment.dump())


def _enrolment(
    connection: Connection,
    view: View,
    experiment: Experiment,
    made: StoredDecision,
    unit: str,
    *,
    now: Millis,
) -> Enrolment:
    (decision,) = decision_records(connection, experiment, [made])
    case = placement.Case.of(view, experiment, Visitor(unit, decision.attributes))
    placement.look_up(connection, view, [case])
    current = experiment.definition.arms[case.place(now).arm]
    stored = sorted(records.rewards_of(connection, [made.id]), key=lambda reward: reward.at)
    rewards = reward_records(experiment.definition, stored, {made.id: made})
    return Enrolment(
        experiment=experiment.key, current_arm=current.key, decision=decision, rewards=rewards
    )
