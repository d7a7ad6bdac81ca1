"""Dropping an experiment's rows, in transactions so small that no decision waits long for one."""

from collections.abc import Iterator
from functools import partial

from sqlalchemy import ColumnElement, Connection, Select, Table, exists, func, or_, select, tuple_

from fanmill.domain.values import Millis
from fanmill.storage.sql import tables
from fanmill.storage.sql.database import Database
from fanmill.storage.sql.dialect import Lock, is_postgres, take_lock
from fanmill.storage.sql.tables import DELETED, decisions, experiments, in_order, outcomes, rewards

STEP_DECISIONS = 200
STEP_ROWS = 1000

# What remains of an experiment once its decisions are gone. Its events are kept for the audit.
_GROWING = (tables.batches, tables.history, tables.epochs)
_SMALL = (
    tables.deltas,
    tables.counts,
    tables.pending,
    tables.turned_away,
    tables.breakdowns,
    tables.evidence,
    tables.reanalyses,
    tables.schedule,
    tables.currencies,
    tables.missed_currencies,
)


def expired(connection: Connection, *, ended_before: Millis) -> list[int]:
    found = select(experiments.c.id).filter_by(purged_at=None)
    old = (experiments.c.ended_at < ended_before, experiments.c.state != DELETED)
    return list(connection.scalars(found.where(*old)))


def begin(connection: Connection, experiment_id: int, *, now: Millis) -> bool:
    """Mark the experiment's raw rows for dropping. False if another node just has."""
    marking = experiments.update().filter_by(id=experiment_id, purged_at=None)
    return connection.execute(marking.values(purged_at=now)).rowcount > 0


def unfinished(connection: Connection, *, ended_before: Millis) -> dict[int, bool]:
    """The experiments that have rows to drop, and whether each was deleted outright."""
    deleted = experiments.c.state == DELETED
    remain = exists().where(in_order(experiments.c.id))
    found = select(experiments.c.id, deleted.label("deleted")).where(
        experiments.c.ended_at < ended_before,
        or_(deleted, experiments.c.purged_at.is_not(None) & remain),
    )
    return {row.id: row.deleted for row in connection.execute(found)}


def drop_raw_rows(database: Database, experiment_id: int) -> Iterator[None]:
    """Drop the experiment's decisions, outcomes and rewards. Yields after each transaction."""
    after = 0
    while through := database.run(partial(_end_of_step, experiment_id, after)):
        if database.write(partial(_drop_decisions, _between(experiment_id, after, through))):
            after = through
        yield


def drop_the_rest(database: Database, experiment_id: int) -> Iterator[None]:
    """Drop a deleted experiment's remaining rows. Yields after each transaction."""
    for table in _GROWING:
        while database.write(partial(_drop_some, table, table.c.experiment_id == experiment_id)):
            yield
    database.write(partial(_drop_experiment, experiment_id))
    yield


def _end_of_step(experiment_id: int, after: int, connection: Connection) -> int | None:
    later = select(decisions.c.id).where(in_order(experiment_id))
    step = later.where(decisions.c.id > after).order_by(decisions.c.id).limit(STEP_DECISIONS)
    return connection.execute(select(func.max(step.subquery().c.id))).scalar()


def _between(experiment_id: int, after: int, through: int) -> ColumnElement[bool]:
    return in_order(experiment_id) & decisions.c.id.between(after + 1, through)


def _drop_decisions(these: ColumnElement[bool], connection: Connection) -> bool:
    """Drop the decisions. False if they have so many rewards that only some could be dropped."""
    ids = select(decisions.c.id).where(these)
    further = outcomes.c.id.in_(ids)
    # Lock in the writers' order. A reward in flight commits first, or finds its outcome gone.
    _lock(connection, ids.order_by(decisions.c.id))
    _lock(connection, select(outcomes.c.id).where(further).order_by(*outcomes.c["metric", "id"]))
    if _drop_some(rewards, rewards.c.decision_id.in_(ids), connection) == STEP_ROWS:
        return False
    connection.execute(outcomes.delete().where(further))
    connection.execute(decisions.delete().where(these))
    return True


def _lock(connection: Connection, rows: Select[int]) -> None:
    if is_postgres(connection):
        connection.execute(select(func.count()).select_from(rows.with_for_update().subquery()))


def _drop_some(table: Table, condition: ColumnElement[bool], connection: Connection) -> int:
    some = select(*table.primary_key).where(condition).limit(STEP_ROWS).correlate(None)
    return connection.execute(table.delete().where(tuple_(*table.primary_key).in_(some))).rowcount


def _drop_experiment(experiment_id: int, connection: Connection) -> None:
    # Without the lock, a compaction could move the last deltas into counts that were just dropped.
    take_lock(connection, Lock.COUNTS)
    for table in _SMALL:
        connection.execute(table.delete().filter_by(experiment_id=experiment_id))
    connection.execute(experiments.delete().filter_by(id=experiment_id))
