"""Looking up a unit, and erasing all that identifies it."""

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
    """The unit to look up or erase."""

    unit: Identifier
    """Any one of the unit's ids."""


class Enrolment(Struct, frozen=True, kw_only=True):
    """A unit's part in one experiment."""

    experiment: str
    """The experiment's key."""
    current_arm: str
    """What `/choose` gives the unit now: another arm, once its own is out or has lost."""
    decision: DecisionRecord
    rewards: list[RewardRecord]
    """The decision's rewards, oldest first."""


class UnitReport(Struct, frozen=True, kw_only=True):
    """All that is stored about a unit. An unknown unit has one id and no enrolments."""

    unit: str
    """The id that was asked for."""
    ids: list[str]
    """The unit's id and all its aliases."""
    enrolments: list[Enrolment]
    """One for each of the unit's decisions."""
    events: list[LoggedRecord] = []
    """The unit's latest 1,000 rows in the event log, oldest first."""
    more_events: bool = False
    """Whether the log also holds older events of the unit."""


class Erasure(Struct, frozen=True, kw_only=True):
    """How much was erased."""

    ids: int
    """How many ids were dropped, aliases included."""
    decisions: int
    """How many decisions no longer name a unit. Their outcomes stay in the reports."""
    events: int = 0
    """How many rows were dropped from the event log."""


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
    """Erase a unit but keep its outcomes, so reports do not change. If it returns, it is new."""

    def write(connection: Connection) -> Erasure:
        with transaction(connection):
            # This lock waits for decisions and aliases being stored, and holds up new ones.
            take_lock(connection, Lock.ALIASES)
            ids = units.ids(connection, query.unit)
            made = units.decisions_of(connection, ids)
            described = {one.experiment_id for one in made if one.attributes}
            _forget_segments(connection, ids, described)
            reanalyses.forget_segments(connection, described)
            units.forget(connection, ids, [one.id for one in made])
            # Erase the log last. A reward in flight holds its outcome's lock until it is logged,
            # and the step above has waited for those locks.
            events = event_log.forget(connection, ids)
            if not (made or events or len(ids) > 1):
                return Erasure(ids=0, decisions=0)
            erasure = Erasure(ids=len(ids), decisions=len(made), events=events)
            call.audit_trail(connection).add(None, UnitErased(**structs.asdict(erasure)))
        units.empty_write_ahead_log(connection)
        return erasure

    return call.service.database.run(write)


def _forget_segments(connection: Connection, ids: list[str], experiment_ids: set[int]) -> None:
    """Take the unit out of the segments' counts, so that a value goes with its last unit."""
    found = experiments.with_ids(connection, experiment_ids)
    named = {one.id: one.definition.segments for one in found if one.definition.segments}
    evidence.outdate(connection, named)
    # Read the decisions again: an analyser may have folded some while `outdate` waited for its
    # locks.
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
