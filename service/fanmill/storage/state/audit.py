"""The audit trail: who changed what, and what the policy decided."""

from collections.abc import Collection, Iterator
from datetime import datetime
from itertools import zip_longest
from typing import Annotated, Any

from msgspec import Meta, Struct
from sqlalchemy import Connection, Row, select

from fanmill.domain import audit
from fanmill.domain.audit import Entry
from fanmill.domain.values import Millis, to_datetime
from fanmill.engine.experiment import Experiment
from fanmill.storage.access import teams
from fanmill.storage.sql.json_text import dump, load
from fanmill.storage.sql.tables import events
from fanmill.storage.state import outbox

# After telling a webhook of a fault of the installation, wait this long before telling it again.
ALARM_QUIET_MILLIS = 6 * 3_600_000


class Event(Struct, frozen=True, kw_only=True):
    """One entry of the audit trail."""

    id: int
    """Grows with each event."""
    at: datetime
    """When it happened."""
    type: Annotated[str, Meta(extra_json_schema={"enum": audit.TYPES})]
    """What happened."""
    experiment: str | None
    """The experiment's key. Null for an event of the whole installation."""
    actor: str | None
    """The person who acted, or the name of the key. Null for Fanmill's own doing."""
    detail: dict[str, Any]
    """The fields of this `type` of event."""

    @property
    def entry(self) -> Entry | None:
        return audit.entry_of(self.type, self.detail)


class AuditTrail(Struct, frozen=True, kw_only=True):
    """Writes events in one actor's name. `has_webhook` says whether there is a main webhook."""

    connection: Connection
    now: Millis
    actor: str | None
    has_webhook: bool

    def add(self, experiment: Experiment | None, entry: Entry, *, notify: bool = False) -> None:
        """`notify` queues a notification for the main webhook and for the experiment's teams."""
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
        for queue in self._queues(experiment) if notify else ():
            if self._is_news(queue, entry):
                outbox.add(self.connection, queue, event_id, now=self.now)

    def _queues(self, experiment: Experiment | None) -> Iterator[str]:
        if self.has_webhook:
            yield outbox.MAIN
        for team in teams.everyone(self.connection).values():
            if experiment and team.has_webhook and team.has(experiment.key):
                yield team.key

    def _is_news(self, queue: str, entry: Entry) -> bool:
        """A fault of the installation shows in every experiment, and each webhook hears it once."""
        if not (isinstance(entry, audit.Warned) and entry.is_about_installation):
            return True
        since = self.now - ALARM_QUIET_MILLIS
        return outbox.may_raise_alarm(
            self.connection, queue, entry.code, now=self.now, quiet_since=since
        )


def with_id(connection: Connection, event_id: int) -> Event | None:
    row = connection.execute(select(events).filter_by(id=event_id)).first()
    return from_row(row) if row else None


def page(
    connection: Connection,
    experiment_ids: Collection[int] | None,
    *,
    after: int | None,
    limit: int,
    newest_first: bool = False,
    installation_only: bool = False,
) -> list[Event]:
    """The events after the id `after`, of the given experiments or, with None, of all."""
    found = select(events).order_by(events.c.id.desc() if newest_first else events.c.id)
    if experiment_ids is not None:
        found = found.where(events.c.experiment_id.in_(experiment_ids))
    if installation_only:
        found = found.where(events.c.experiment_id.is_(None) | (events.c.type == "deleted"))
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
