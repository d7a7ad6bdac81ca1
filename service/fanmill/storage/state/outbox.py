"""Notifications that have yet to be delivered. They enter with their event, in its transaction."""

from msgspec import Struct
from sqlalchemy import Connection, func, select

from fanmill.domain.values import Millis
from fanmill.storage.sql.tables import events, outbox
from fanmill.storage.state.audit import Event, from_row


class Delivery(Struct, frozen=True, kw_only=True):
    """`token` is the same at every attempt. `attempt` counts from 1."""

    event: Event
    token: str
    attempt: int


def claim(connection: Connection, *, now: Millis, until: Millis) -> Delivery | None:
    """Take the oldest due notification. If its sender dies, it falls due again at `until`."""
    due = (
        select(events, outbox.c.token, outbox.c.attempts)
        .join_from(outbox, events, events.c.id == outbox.c.event_id)
        .where(outbox.c.due_at <= now)
        .order_by(outbox.c.event_id)
        .limit(1)
    )
    while row := connection.execute(due).first():
        unclaimed = outbox.update().filter_by(event_id=row.id, attempts=row.attempts)
        if connection.execute(unclaimed.values(attempts=row.attempts + 1, due_at=until)).rowcount:
            return Delivery(event=from_row(row), token=row.token, attempt=row.attempts + 1)
    return None


def depth(connection: Connection) -> int:
    return connection.execute(select(func.count()).select_from(outbox)).scalar_one()


def postpone(connection: Connection, delivery: Delivery, *, until: Millis) -> None:
    ours = outbox.update().filter_by(event_id=delivery.event.id, attempts=delivery.attempt)
    connection.execute(ours.values(due_at=until))


def remove(connection: Connection, delivery: Delivery) -> None:
    connection.execute(outbox.delete().filter_by(event_id=delivery.event.id))
