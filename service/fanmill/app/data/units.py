"""Showing and erasing all that identifies one unit."""

from msgspec import Struct
from sqlalchemy import Connection

from fanmill.app.call import Call
from fanmill.app.data.records import DecisionRecord, RewardRecord, decision_records, reward_records
from fanmill.domain.audit import UnitErased
from fanmill.domain.values import Identifier, Input
from fanmill.engine.experiment import Experiment
from fanmill.storage import experiments, records, units
from fanmill.storage.dialect import Lock, take_lock, transaction
from fanmill.storage.records import StoredDecision


class UnitQuery(Input, frozen=True):
    """`unit` is any one of the unit's ids."""

    unit: Identifier


class Enrolment(Struct, frozen=True, kw_only=True):
    """One decision, and its rewards in the order in which they came."""

    experiment: str
    decision: DecisionRecord
    rewards: list[RewardRecord]


class UnitReport(Struct, frozen=True, kw_only=True):
    """`ids` holds the unit and its aliases. An unknown unit has one id and no enrolments."""

    unit: str
    ids: list[str]
    enrolments: list[Enrolment]


class Erasure(Struct, frozen=True, kw_only=True):
    """How many ids were forgotten, and how many decisions are now nameless."""

    ids: int
    decisions: int


def look_up(call: Call, query: UnitQuery) -> UnitReport:
    def read(connection: Connection) -> UnitReport:
        ids = units.ids(connection, query.unit)
        made = units.decisions_of(connection, ids)
        found = experiments.with_ids(connection, {one.experiment_id for one in made})
        owners = {experiment.id: experiment for experiment in found}
        enrolments = [
            _enrolment(connection, owners[one.experiment_id], one)
            for one in made
            if one.experiment_id in owners
        ]
        return UnitReport(unit=query.unit, ids=ids, enrolments=enrolments)

    return call.service.database.read(read)


def erase(call: Call, query: UnitQuery) -> Erasure:
    """The outcomes stay, so reports do not change. If the unit returns, it is a new one."""

    def write(connection: Connection) -> Erasure:
        with transaction(connection):
            # Waits for the decisions and aliases that are being stored, and holds up new ones.
            take_lock(connection, Lock.ALIASES)
            ids = units.ids(connection, query.unit)
            made = [one.id for one in units.decisions_of(connection, ids)]
            if not made and len(ids) == 1:
                return Erasure(ids=0, decisions=0)
            units.forget(connection, ids, made)
            audit_trail = call.audit_trail(connection)
            audit_trail.add(None, UnitErased(ids=len(ids), decisions=len(made)))
        units.empty_the_log(connection)
        return Erasure(ids=len(ids), decisions=len(made))

    return call.service.database.run(write)


def _enrolment(connection: Connection, experiment: Experiment, made: StoredDecision) -> Enrolment:
    (decision,) = decision_records(connection, experiment, [made])
    stored = sorted(records.rewards_of(connection, [made.id]), key=lambda reward: reward.at)
    rewards = reward_records(experiment.definition, stored, {made.id: made})
    return Enrolment(experiment=experiment.key, decision=decision, rewards=rewards)
