"""Which experiments the analyser should look at, so that idle ones cost nothing."""

from collections.abc import Collection

from msgspec import Struct
from sqlalchemy import Connection, case, select

from fanmill.domain.values import Millis
from fanmill.storage.dialect import among, upsert
from fanmill.storage.json_text import dump, load
from fanmill.storage.tables import schedule

# Among an experiment's announced warnings, this one stands only for as long as it is true.
_SET_ASIDE = "now: rewards_set_aside"
# The row of no experiment, which is never due. It holds the clock's note.
_INSTALLATION = 0


class DueExperiment(Struct, frozen=True):
    experiment_id: int
    due_at: Millis
    pokes: int


def add(connection: Connection, experiment_id: int, *, now: Millis) -> None:
    row = {"experiment_id": experiment_id, "due_at": now, "pokes": 0, "warned": "[]"}
    connection.execute(schedule.insert().values(row))


def mark_due(connection: Connection, experiment_ids: Collection[int], *, now: Millis) -> None:
    """Make these due, now at the latest."""
    sooner = case((schedule.c.due_at < now, schedule.c.due_at), else_=now)
    connection.execute(
        schedule.update()
        .where(among(connection, schedule.c.experiment_id, experiment_ids))
        .values(due_at=sooner, pokes=schedule.c.pokes + 1)
    )


def due(connection: Connection, *, now: Millis) -> list[DueExperiment]:
    waiting = select(*schedule.c[DueExperiment.__struct_fields__]).where(schedule.c.due_at <= now)
    return [DueExperiment(*row) for row in connection.execute(waiting)]


def due_at(connection: Connection, experiment_id: int) -> Millis | None:
    found = select(schedule.c.due_at).filter_by(experiment_id=experiment_id)
    return connection.execute(found).scalar()


def postpone(
    connection: Connection, due: DueExperiment, until: Millis | None, *, now: Millis
) -> None:
    """Finish a look. If the experiment was marked due again meanwhile, it stays due."""
    later = case((schedule.c.pokes == due.pokes, until), else_=now)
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
    return _SET_ASIDE in warned(connection, experiment_id)


def with_rewards_set_aside(connection: Connection) -> set[int]:
    noted = schedule.c.warned.contains(_SET_ASIDE, autoescape=True)
    return set(connection.scalars(select(schedule.c.experiment_id).where(noted)))


def note_rewards_set_aside(connection: Connection, *, ids: set[int], now: Millis) -> None:
    """Say which experiments have any, so that a status needs no word from Redis."""
    for experiment_id in sorted(changed := ids ^ with_rewards_set_aside(connection)):
        codes = warned(connection, experiment_id, lock=True) - {_SET_ASIDE}
        set_warned(
            connection, experiment_id, codes | {_SET_ASIDE} if experiment_id in ids else codes
        )
    mark_due(connection, changed & ids, now=now)


def clock_note(connection: Connection) -> str | None:
    found = select(schedule.c.warned).filter_by(experiment_id=_INSTALLATION)
    return connection.execute(found).scalar()


def write_clock_note(connection: Connection, note: str) -> None:
    row = upsert(connection.dialect.name, schedule).values(
        experiment_id=_INSTALLATION, pokes=0, warned=note
    )
    connection.execute(
        row.on_conflict_do_update(index_elements=["experiment_id"], set_={"warned": note})
    )
