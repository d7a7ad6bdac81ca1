"""The event log: who changed what, and what the policy decided."""

import secrets
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct
from sqlalchemy import Connection, Row, select

from fanmill.domain.values import Millis, moment
from fanmill.policies.experiment import Experiment
from fanmill.storage.documents import dump, load
from fanmill.storage.tables import events, outbox

EventType = Literal[
    "created",
    "changed",
    "paused",
    "resumed",
    "arm_added",
    "arm_removed",
    "eliminated",
    "concluded",
    "archived",
    "deleted",
    "warning",
    "purged",
    "unit_erased",
    "key_created",
    "key_revoked",
]
ANNOUNCED: tuple[EventType, ...] = ("eliminated", "concluded", "warning")


class Event(Struct, frozen=True, kw_only=True):
    """`actor` is the name of the key that made the change; null for Fanmill's own doing."""

    id: int
    at: datetime
    type: EventType
    experiment: str | None
    actor: str | None
    detail: dict[str, Any]


class Journal(Struct, frozen=True, kw_only=True):
    """Writes events in one actor's name. With `announce`, the notable ones enter the outbox."""

    connection: Connection
    now: Millis
    actor: str | None
    announce: bool

    def add(self, experiment: Experiment | None, kind: EventType, **detail: Any) -> None:
        adding = events.insert().values(
            experiment_id=experiment.id if experiment else None,
            experiment=experiment.key if experiment else None,
            at=self.now,
            type=kind,
            actor=self.actor,
            detail=dump(detail),
        )
        event_id = self.connection.execute(adding.returning(events.c.id)).scalar_one()
        if self.announce and kind in ANNOUNCED:
            row = {"event_id": event_id, "token": secrets.token_hex(16), "due_at": self.now}
            self.connection.execute(outbox.insert().values(**row, attempts=0))


def page(
    connection: Connection,
    experiment_id: int | None,
    *,
    after: int | None,
    limit: int,
    newest_first: bool = False,
) -> list[Event]:
    """The events that follow the one with id `after`: one experiment's, or with None all."""
    found = select(events).order_by(events.c.id.desc() if newest_first else events.c.id)
    if experiment_id is not None:
        found = found.filter_by(experiment_id=experiment_id)
    if after is not None:
        found = found.where(events.c.id < after if newest_first else events.c.id > after)
    return [from_row(row) for row in connection.execute(found.limit(limit))]


def from_row(row: Row[Any]) -> Event:
    return Event(
        id=row.id,
        at=moment(row.at),
        type=row.type,
        experiment=row.experiment,
        actor=row.actor,
        detail=load(row.detail, dict[str, Any]),
    )
