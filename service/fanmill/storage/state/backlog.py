"""How much work is waiting for the background process."""

from msgspec import Struct
from sqlalchemy import Connection, func, select

from fanmill.domain.values import Millis
from fanmill.storage.sql.tables import outbox, schedule
from fanmill.storage.traffic import counts


class Backlog(Struct, frozen=True, kw_only=True):
    """`lag` is the age of the oldest work that is waiting for an analyser."""

    lag: Millis
    notifications: int


def measure(connection: Connection, *, now: Millis) -> Backlog:
    due = connection.execute(select(func.min(schedule.c.due_at))).scalar()
    waiting = [since for since in (due, counts.oldest_delta(connection)) if since is not None]
    return Backlog(
        lag=now - min([now, *waiting]),
        notifications=connection.execute(select(func.count()).select_from(outbox)).scalar_one(),
    )
