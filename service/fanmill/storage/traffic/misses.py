"""Which logged rewards are counted as unmatched, so that each is counted and taken back once."""

from collections.abc import Collection
from functools import cache
from typing import NamedTuple

from sqlalchemy import Connection, Executable, Integer, Subquery, func, select, tuple_

from fanmill.domain.metrics import REWARD
from fanmill.domain.values import Millis
from fanmill.storage.sql.dialect import given, pack, upsert
from fanmill.storage.sql.tables import NO_ARM, event_log, misses
from fanmill.storage.traffic.counts import Deltas
from fanmill.storage.traffic.event_log import KEY, id_of

# Only this many of the latest misses are searched for recent ones.
LATEST_MISSES = 10_000

# A row of the log, by the columns of `event_log.KEY`.
LogKey = tuple[str, str, int, str, int]


class Miss(NamedTuple):
    """A row of the log, an experiment in which it found no decision, and NO_ARM or MISSPELT."""

    unit: str
    event: str
    experiment_id: int
    token: str
    scope: int
    missed_in: int
    arm: int


def count(
    connection: Connection, missed: Collection[Miss], changes: Deltas, *, logged: bool
) -> None:
    """Count the misses. If their rewards have been `logged`, a repeat is not counted again."""
    if logged:
        _change(connection, _adding(connection.dialect.name), missed, changes, +1)
    else:
        for one in missed:
            changes[one.missed_in, REWARD, one.arm, 0].unmatched += 1


def take_back(connection: Connection, matched: Collection[Miss], changes: Deltas) -> None:
    """Stop counting the misses, if they were counted, since their rewards have found decisions."""
    _change(connection, _removing(connection.dialect.name), matched, changes, -1)


def recent(connection: Connection, experiment_id: int, *, since: Millis) -> int:
    """How many of the experiment's unmatched rewards have arrived since then."""
    latest = select(misses).order_by(misses.c.log_id.desc()).limit(LATEST_MISSES).subquery()
    arrived_at = select(event_log.c.arrived_at).filter_by(id=latest.c.log_id).scalar_subquery()
    own = select(func.count()).where(
        latest.c.experiment_id == experiment_id, latest.c.arm == NO_ARM, arrived_at > since
    )
    return connection.execute(own).scalar_one()


def _change(
    connection: Connection,
    statement: Executable,
    listed: Collection[Miss],
    changes: Deltas,
    sign: int,
) -> None:
    if listed:
        for experiment_id, arm in connection.execute(statement, pack(sorted(listed))).all():
            changes[experiment_id, REWARD, arm, 0].unmatched += sign


def _given_misses(dialect: str) -> Subquery:
    """The given misses, with the id of each one's row in the log in place of its other columns."""
    wanted = given(dialect, **KEY, missed_in=Integer(), arm=Integer())
    return select(id_of(wanted), wanted.c.missed_in, wanted.c.arm).subquery()


@cache
def _adding(dialect: str) -> Executable:
    new = _given_misses(dialect)
    return (
        upsert(dialect, misses)
        .from_select(list(misses.c), select(new).where(new.c.log_id.is_not(None)))
        .on_conflict_do_nothing()
        .returning(misses.c.experiment_id, misses.c.arm)
    )


@cache
def _removing(dialect: str) -> Executable:
    theirs = tuple_(*misses.c).in_(select(_given_misses(dialect)))
    return misses.delete().where(theirs).returning(misses.c.experiment_id, misses.c.arm)
