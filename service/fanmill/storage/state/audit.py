"""The audit trail: who changed what, and what the policy decided."""

import secrets
from collections.abc import Collection
from datetime import datetime
from itertools import zip_longest
from typing import Annotated, Any

from msgspec import Meta, Struct
from sqlalchemy import Connection, Row, select

from fanmill.domain import audit
from fanmill.domain.audit import Entry
from fanmill.domain.values import Millis, to_datetime
from fanmill.engine.experiment import Experiment
from fanmill.storage.sql.json_text import dump, load
from fanmill.storage.sql.tables import events, outbox


class Event(Struct, frozen=True, kw_only=True):
    """One entry of the audit trail."""

    id: int
    at: datetime
    type: Annotated[str, Meta(extra_json_schema={"enum": audit.TYPES})]
    experiment: str | None
    """The experiment's key. Null for an event of the whole installation."""
    actor: str | None
    """The name of the key that acted. Null for Fanmill's own doing."""
    detail: dict[str, Any]
    """The fields of this `type` of event."""

    @property
    def entry(self) -> Entry | None:
        return audit.entry_of(self.type, self.detail)


class AuditTrail(Struct, frozen=True, kw_only=True):
    """Writes events in one actor's name. With `webhooks`, `notify` also queues a notification."""

    connection: Connection
    now: Millis
    actor: str | None
    webhooks: bool

    def add(self, experiment: Experiment | None, entry: Entry, *, notify: bool = False) -> None:
        kind, detail = audit.flatten(entry)
        adding = events.insert().values(
            experiment_id=experiment.id if experiment else None,
            experiment=experiment.key if experiment else None,
            at=self.now,
            type=kind,
            actor=self.actor,
            detail=dump(detail),
        )
        event_id = self.connection.execute(adding.returning(events.c.id)).scalar_one()
        if self.webhooks and notify:
            row = {"event_id": event_id, "token": secrets.token_hex(16), "due_at": self.now}
            self.connection.execute(outbox.insert().values(**row, attempts=0))


def page(
    connection: Connection,
    experiment_ids: Collection[int] | None,
    *,
    after: int | None,
    limit: int,
    newest_first: bool = False,
) -> list[Event]:
    """The events after the id `after`, of the given experiments or, with None, of all."""
    found = select(events).order_by(events.c.id.desc() if newest_first else events.c.id)
    if experiment_ids is not None:
        found = found.where(events.c.experiment_id.in_(experiment_ids))
    if after is not None:
        found = found.where(events.c.id < after if newest_first else events.c.id > after)
    return [from_row(row) for row in connection.execute(found.limit(limit))]


def pauses(connection: Connection, experiment_id: int) -> tuple[tuple[Millis, Millis | None], ...]:
    """When each of an experiment's pauses began and ended. One that goes on has no end."""
    moves = select(events.c.at).filter_by(experiment_id=experiment_id).order_by(events.c.id)
    times = connection.scalars(moves.where(events.c.type.in_(("paused", "resumed")))).all()
    return tuple(zip_longest(times[::2], times[1::2]))


def reword_warnings(connection: Connection, experiment_id: int, code: str, message: str) -> None:
    """Replace the message of the experiment's warnings that have this code."""
    found = select(events.c.id, events.c.detail).filter_by(experiment_id=experiment_id)
    for event_id, text in connection.execute(found.filter_by(type="warning")).all():
        if (detail := load(text, dict[str, Any]))["code"] == code:
            reworded = dump(detail | {"message": message})
            connection.execute(events.update().filter_by(id=event_id).values(detail=reworded))


def from_row(row: Row[Any]) -> Event:
    return Event(
        id=row.id,
        at=to_datetime(row.at),
        type=row.type,
        experiment=row.experiment,
        actor=row.actor,
        detail=load(row.detail, dict[str, Any]),
    )
