"""Which experiments the analyser should look at, so that idle ones cost nothing."""

from collections.abc import Collection

from msgspec import Struct
from sqlalchemy import Connection, case, func, select

from fanmill.domain.values import Millis
from fanmill.storage.sql.dialect import among
from fanmill.storage.sql.json_text import dump, load
from fanmill.storage.sql.tables import schedule


class DueExperiment(Struct, frozen=True):
    experiment_id: int
    due_at: Millis
    # How often the experiment had been marked due when it was read.
    marks: int


def add(connection: Connection, experiment_id: int, *, now: Millis) -> None:
    row = {"experiment_id": experiment_id, "due_at": now, "pokes": 0, "warned": "[]"}
    connection.execute(schedule.insert().values(row))


def mark_due(connection: Connection, experiment_ids: Collection[int], *, now: Millis) -> None:
    """Make the experiments due, now at the latest."""
    sooner = case((schedule.c.due_at < now, schedule.c.due_at), else_=now)
    connection.execute(
        schedule.update()
        .where(among(connection, schedule.c.experiment_id, experiment_ids))
        .values(due_at=sooner, pokes=schedule.c.pokes + 1)
    )


def due(connection: Connection, *, now: Millis) -> list[DueExperiment]:
    waiting = select(*schedule.c["experiment_id", "due_at", "pokes"]).where(
        schedule.c.due_at <= now
    )
    return [DueExperiment(*row) for row in connection.execute(waiting)]


def due_at(connection: Connection, experiment_id: int) -> Millis | None:
    found = select(schedule.c.due_at).filter_by(experiment_id=experiment_id)
    return connection.execute(found).scalar()


def earliest(connection: Connection) -> Millis | None:
    return connection.execute(select(func.min(schedule.c.due_at))).scalar()


def postpone(
    connection: Connection, due: DueExperiment, until: Millis | None, *, now: Millis
) -> None:
    """Finish a look. If the experiment was marked due again meanwhile, it stays due."""
    later = case((schedule.c.pokes == due.marks, until), else_=now)
    connection.execute(
        schedule.update().filter_by(experiment_id=due.experiment_id).values(due_at=later)
    )


def warned(connection: Connection, experiment_id: int, *, lock: bool = False) -> set[str]:
    """The codes of the warnings that have been announced."""
    found = select(schedule.c.warned).filter_by(experiment_id=experiment_id)
    codes = connection.execute(found.with_for_update() if lock else found).scalar()
    return load(codes or "[]", set[str])


def set_warned(connection: Connection, experiment_id: int, codes: set[str]) -> None:
    change = schedule.update().filter_by(experiment_id=experiment_id)
    connection.execute(change.values(warned=dump(sorted(codes))))


def has_rewards_set_aside(connection: Connection, experiment_id: int) -> bool:
    found = select(schedule.c.rewards_set_aside).filter_by(experiment_id=experiment_id)
    return bool(connection.scalar(found))


def with_rewards_set_aside(connection: Connection) -> set[int]:
    return set(
        connection.scalars(select(schedule.c.experiment_id).where(schedule.c.rewards_set_aside))
    )


def note_rewards_set_aside(connection: Connection, *, ids: set[int], now: Millis) -> None:
    """Record which experiments have rewards set aside, so that a status need not ask Redis."""
    changed = ids ^ with_rewards_set_aside(connection)
    for experiment_id in sorted(changed):
        change = schedule.update().filter_by(experiment_id=experiment_id)
        connection.execute(change.values(rewards_set_aside=experiment_id in ids))
    mark_due(connection, changed & ids, now=now)
