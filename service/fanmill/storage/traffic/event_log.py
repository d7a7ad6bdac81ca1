"""The log of every accepted reward, from which outcomes can be worked out again."""

from collections.abc import Collection, Sequence
from functools import cache
from operator import attrgetter, itemgetter
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, Executable, Text, func, select

from fanmill.domain.values import Millis
from fanmill.engine.experiment import Experiment
from fanmill.storage.sql.dialect import among, given, insert_rows, pack
from fanmill.storage.sql.tables import event_log, installation, misses

# The `experiment_id` of a reward that was sent by its event.
BY_EVENT = 0
STEP_ROWS = 500

# A reward's unit, event and token.
Name = tuple[str, str, str]


class Logged(NamedTuple):
    """A row of the log. `matched` says whether the reward found a decision in any experiment."""

    unit: str
    event: str
    experiment_id: int
    token: str
    scope: int
    keyed: bool
    value: float | None
    is_boolean: bool
    at: Millis
    arrived_at: Millis
    matched: bool
    currency: str | None

    @property
    def sent(self) -> bool | float | None:
        return bool(self.value) if self.is_boolean else self.value


_UNIQUE = 5
# A reward that found no decision counts if it is sent again after the decision, so the repeat
# replaces the logged row.
_ONCE = (
    f"ON CONFLICT ({', '.join(Logged._fields[:_UNIQUE])}) DO UPDATE SET "
    + ", ".join(f"{name} = excluded.{name}" for name in Logged._fields[_UNIQUE:])
    + " WHERE excluded.matched AND NOT event_log.matched"
)
_ROWS = select(event_log.c.id, *event_log.c[Logged._fields])


def append(connection: Connection, rows: Sequence[Logged]) -> None:
    """Log the rows, sorted by unit so that writers cannot deadlock. A unit's keep their order."""
    first: dict[tuple[object, ...], Logged] = {}
    for row in sorted(rows, key=attrgetter("unit")):
        if row.matched > first.setdefault(row[:_UNIQUE], row).matched:
            first[row[:_UNIQUE]] = row
    insert_rows(connection, event_log, Logged._fields, list(first.values()), on_conflict=_ONCE)


def of_units(
    connection: Connection,
    ids: Collection[str],
    events: Collection[str],
    *,
    scopes: Collection[int] | None = None,
) -> list[Logged]:
    """The ids' rows for these events, from these scopes or else all, in order of arrival."""
    theirs = _ROWS.where(among(connection, event_log.c.unit, ids), event_log.c.event.in_(events))
    rows = sorted(connection.execute(theirs).all(), key=itemgetter(0))
    logged = (Logged(*row[1:]) for row in rows)
    heard = (row for row in logged if scopes is None or row.scope in scopes)
    return sorted(heard, key=attrgetter("arrived_at"))


def first_times(connection: Connection, rewards: Collection[Name]) -> dict[Name, Millis]:
    """When each of these rewards happened, if it was logged before, for whatever experiment."""
    rows = connection.execute(_first_times(connection.dialect.name), pack(list(rewards)))
    return {(unit, event, token): at for unit, event, token, at in rows if at is not None}


@cache
def _first_times(dialect: str) -> Executable:
    wanted = given(dialect, unit=Text(), event=Text(), token=Text())
    earliest = select(func.min(event_log.c.at)).filter_by(**wanted.c).correlate(wanted)
    return select(wanted, earliest.scalar_subquery())


def latest_of(
    connection: Connection, ids: Collection[str], condition: ColumnElement[bool], *, limit: int
) -> list[Logged]:
    """The ids' latest rows that meet the condition, newest first."""
    theirs = _ROWS.where(among(connection, event_log.c.unit, ids), condition)
    newest = theirs.order_by(event_log.c.arrived_at.desc(), event_log.c.id.desc()).limit(limit)
    return [Logged(*row[1:]) for row in connection.execute(newest)]


def latest_id(connection: Connection) -> int:
    return connection.scalar(select(func.max(event_log.c.id))) or 0


def earliest_id(connection: Connection) -> int:
    return connection.scalar(select(func.min(event_log.c.id))) or 0


def heard_by(listeners: Collection[Experiment], scopes: Collection[int]) -> ColumnElement[bool]:
    """The condition for rows that the experiments listen to, since the oldest was created."""
    events = {m.event for e in listeners for m in (e.definition.reward, *e.definition.metrics)}
    return (
        event_log.c.event.in_(events)
        & event_log.c.experiment_id.in_([BY_EVENT, *(one.id for one in listeners)])
        & event_log.c.scope.in_(scopes)
        & (event_log.c.arrived_at >= min((one.created_at for one in listeners), default=0))
    )


def between(
    connection: Connection, first: int, last: int, condition: ColumnElement[bool]
) -> list[Logged]:
    """The rows with ids from `first` to `last` that meet the condition."""
    found = _ROWS.where(event_log.c.id.between(first, last), condition).order_by(event_log.c.id)
    return [Logged(*row[1:]) for row in connection.execute(found)]


def complete_since(connection: Connection) -> Millis | None:
    """The time from which the log is complete. None while the log is switched off."""
    since: Millis | None = connection.scalar(select(installation.c.log_since))
    return since


def set_complete_since(connection: Connection, since: Millis | None) -> None:
    connection.execute(installation.update().values(log_since=since))


def expired(connection: Connection, *, before: Millis) -> dict[int, Millis]:
    """The arrival times, by id, of a few of the oldest rows that arrived before `before`."""
    oldest = select(event_log.c.id, event_log.c.arrived_at).order_by(event_log.c.id)
    return {i: at for i, at in connection.execute(oldest.limit(STEP_ROWS)) if at < before}


def drop(connection: Connection, rows: dict[int, Millis]) -> None:
    since = max(rows.values()) + 1
    later = installation.update().where(installation.c.log_since < since)
    connection.execute(event_log.delete().where(among(connection, event_log.c.id, rows)))
    connection.execute(misses.delete().where(misses.c.log_id <= max(rows)))
    connection.execute(later.values(log_since=since))
