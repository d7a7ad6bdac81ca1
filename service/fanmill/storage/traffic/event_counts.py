"""How many events of each name have arrived lately. They are counted from the log, by the hour."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from sqlalchemy import BigInteger, Connection, case, func, literal_column, select, tuple_, union

from fanmill.domain.values import DAY_MILLIS, Millis
from fanmill.storage.sql.dialect import insert_rows
from fanmill.storage.sql.tables import event_counts, event_log, installation
from fanmill.storage.traffic.event_log import BY_EVENT

# Clients choose the names, so only the busiest are kept.
MAX_NAMES = 1000
STEP_ROWS = 10_000
HOUR_MILLIS = 3_600_000

_ADDING = (
    "ON CONFLICT (event, scope, hour) DO UPDATE SET events = event_counts.events + excluded.events,"
    " last_at = CASE WHEN excluded.last_at > event_counts.last_at THEN excluded.last_at"
    " ELSE event_counts.last_at END"
)


class Hour(NamedTuple):
    event: str
    scope: int
    hour: int
    events: int
    last_at: Millis


class Tally(NamedTuple):
    """The counts of the log's rows with ids above `after`, up to `through`."""

    after: int
    through: int
    hours: Sequence[Hour]


def uncounted(connection: Connection, *, arrived_before: Millis | None = None) -> Tally:
    """Count the log's next uncounted rows, up to the last that came before `arrived_before`."""
    log = event_log.c
    after = connection.execute(select(installation.c.log_counted)).scalar_one()
    step = select(log.id, log.arrived_at).where(log.id > after).order_by(log.id).limit(STEP_ROWS)
    rows = step.subquery().c
    last = select(func.max(rows.id))
    through = connection.scalar(
        last.where(rows.arrived_at < arrived_before) if arrived_before else last
    )
    hour = log.arrived_at.op("/")(literal_column(str(HOUR_MILLIS)))
    counted = (
        select(log.event, log.scope, hour, func.count(), func.max(log.arrived_at))
        .where(log.id > after, log.id <= (through or after), log.experiment_id == BY_EVENT)
        .group_by(log.event, log.scope, hour)
    )
    return Tally(after, through or after, [Hour(*row) for row in connection.execute(counted)])


def add(connection: Connection, tally: Tally, *, now: Millis, kept_since: Millis) -> None:
    """Store the tally, unless another node has counted the same rows."""
    moving = installation.update().filter_by(log_counted=tally.after)
    if connection.execute(moving.values(log_counted=tally.through)).rowcount:
        insert_rows(connection, event_counts, Hour._fields, tally.hours, on_conflict=_ADDING)
        _trim(connection, now=now, kept_since=kept_since)


def stored(connection: Connection, *, now: Millis) -> list[Hour]:
    """One row for each name and scope, with its events of the last day."""
    rows = event_counts.c
    found = select(
        rows.event, rows.scope, func.max(rows.hour), _recent(now), func.max(rows.last_at)
    )
    return [Hour(*row) for row in connection.execute(found.group_by(rows.event, rows.scope))]


def ever_seen(
    connection: Connection, events: Collection[str], *, scopes: Collection[int]
) -> set[str]:
    """Which of these events have come from any of the `scopes`, as far back as counts are kept."""
    log, counted = event_log.c, event_counts.c
    after = select(installation.c.log_counted).scalar_subquery()
    lately = select(log.event).where(log.id > after, log.event.in_(events), log.scope.in_(scopes))
    earlier = select(counted.event).where(counted.event.in_(events), counted.scope.in_(scopes))
    return set(connection.scalars(union(lately, earlier)))


def _recent(now: Millis) -> Any:
    rows = event_counts.c
    events = case((rows.last_at > now - DAY_MILLIS, rows.events), else_=0)
    return func.sum(events).cast(BigInteger)


def _trim(connection: Connection, *, now: Millis, kept_since: Millis) -> None:
    rows = event_counts.c
    latest = select(rows.event, rows.scope, func.max(rows.hour)).group_by(rows.event, rows.scope)
    superseded = tuple_(*event_counts.primary_key).not_in(latest.correlate(None))
    busiest = (
        select(rows.event)
        .group_by(rows.event)
        .order_by(_recent(now).desc(), func.max(rows.last_at).desc())
        .limit(MAX_NAMES)
    )
    old = (rows.last_at < kept_since) | ((rows.last_at <= now - DAY_MILLIS) & superseded)
    connection.execute(
        event_counts.delete().where(old | rows.event.not_in(busiest.correlate(None)))
    )
