"""Notifications that have yet to be delivered. They enter with their event, in its transaction.

Each webhook has a queue of its own, which is named by its team's key or is `MAIN`.
"""

import secrets

from msgspec import Struct
from sqlalchemy import ColumnElement, Connection, Table, func, select, true

from fanmill.domain.values import Millis
from fanmill.storage.sql.dialect import upsert
from fanmill.storage.sql.tables import alarms, outbox, team_outbox

# The queue of FANMILL_WEBHOOK_URL. No team's key is empty.
MAIN = ""


class Delivery(Struct, frozen=True, kw_only=True):
    """`token` is the same at every attempt. `attempt` counts from 1."""

    queue: str
    event_id: int
    token: str
    attempt: int


def add(connection: Connection, queue: str, event_id: int, *, now: Millis) -> None:
    row = {"event_id": event_id, "token": secrets.token_hex(16), "due_at": now, "attempts": 0}
    table, _ = _rows_of(queue)
    connection.execute(table.insert().values(row if queue == MAIN else row | {"team": queue}))


def may_raise_alarm(
    connection: Connection, queue: str, code: str, *, now: Millis, quiet_since: Millis
) -> bool:
    """Record that a queue is told of a fault now, unless it was told after `quiet_since`."""
    adding = upsert(connection.dialect.name, alarms).values(code=code, team=queue, at=now)
    raising = adding.on_conflict_do_update(
        index_elements=["code", "team"], set_={"at": now}, where=alarms.c.at <= quiet_since
    )
    return connection.execute(raising.returning(alarms.c.at)).first() is not None


def due_queues(connection: Connection, *, now: Millis) -> list[str]:
    main = connection.scalar(select(outbox.c.event_id).where(outbox.c.due_at <= now).limit(1))
    teams = select(team_outbox.c.team).where(team_outbox.c.due_at <= now).distinct()
    return [MAIN] * (main is not None) + list(connection.scalars(teams))


def claim(connection: Connection, queue: str, *, now: Millis, until: Millis) -> Delivery | None:
    """Take the oldest due notification. If its sender dies, it falls due again at `until`."""
    table, queued = _rows_of(queue)
    due = select(table).where(queued, table.c.due_at <= now).order_by(table.c.event_id).limit(1)
    while row := connection.execute(due).first():
        attempt = row.attempts + 1
        ours = table.update().where(queued).filter_by(event_id=row.event_id, attempts=row.attempts)
        if connection.execute(ours.values(attempts=attempt, due_at=until)).rowcount:
            return Delivery(queue=queue, event_id=row.event_id, token=row.token, attempt=attempt)
    return None


def depth(connection: Connection) -> int:
    counting = (select(func.count()).select_from(table) for table in (outbox, team_outbox))
    return sum(connection.execute(one).scalar_one() for one in counting)


def postpone(connection: Connection, delivery: Delivery, *, until: Millis) -> None:
    table, queued = _rows_of(delivery.queue)
    ours = table.update().filter_by(event_id=delivery.event_id, attempts=delivery.attempt)
    connection.execute(ours.where(queued).values(due_at=until))


def remove(connection: Connection, delivery: Delivery) -> None:
    table, queued = _rows_of(delivery.queue)
    connection.execute(table.delete().where(queued).filter_by(event_id=delivery.event_id))


def make_due(connection: Connection, queue: str, *, now: Millis) -> None:
    table, queued = _rows_of(queue)
    connection.execute(table.update().where(queued).values(due_at=now))


def clear(connection: Connection, queue: str) -> None:
    table, queued = _rows_of(queue)
    connection.execute(table.delete().where(queued))


def _rows_of(queue: str) -> tuple[Table, ColumnElement[bool]]:
    return (outbox, true()) if queue == MAIN else (team_outbox, team_outbox.c.team == queue)
