"""Experiments, their epochs, and the revision by which workers learn of changes."""

from collections.abc import Collection
from functools import cache
from typing import Any

from sqlalchemy import ColumnElement, Connection, Executable, Integer, Row, func, select

from fanmill.domain.errors import NotFound
from fanmill.domain.standing import Standing
from fanmill.domain.values import Millis
from fanmill.policies.experiment import Definition, Experiment
from fanmill.storage.dialect import among, given, matching, pack
from fanmill.storage.documents import dump, load
from fanmill.storage.tables import DELETED, epochs, experiments, installation

_REVISION = select(installation.c.revision)
_PRESENT = experiments.c.state != DELETED


def revision(connection: Connection) -> int:
    found: int = connection.execute(_REVISION).scalar_one()
    return found


def raise_revision(connection: Connection) -> int:
    """The row stays locked until the commit, so revisions become visible in their order."""
    raised = installation.update().values(revision=installation.c.revision + 1)
    found: int = connection.execute(raised.returning(installation.c.revision)).scalar_one()
    return found


def revisions(connection: Connection) -> dict[int, int]:
    """Each experiment's latest revision, by id."""
    rows = connection.execute(select(experiments.c.id, experiments.c.revision).where(_PRESENT))
    return {row.id: row.revision for row in rows}


def unknown(key: str) -> NotFound:
    return NotFound(
        f"There is no experiment `{key}`. Check the key, or create it at POST /admin/experiments.",
        code="unknown_experiment",
    )


def with_ids(connection: Connection, ids: Collection[int]) -> list[Experiment]:
    return _select(connection, among(connection, experiments.c.id, ids))


def with_key(connection: Connection, key: str) -> Experiment:
    found = [] if "\0" in key else _select(connection, experiments.c.key == key)
    if not found:
        raise unknown(key)
    return found[0]


def is_taken(connection: Connection, key: str) -> bool:
    return connection.execute(select(experiments.c.id).filter_by(key=key)).first() is not None


def add(
    connection: Connection, definition: Definition, standing: Standing, *, salt: str, now: Millis
) -> Experiment:
    """The caller has raised the revision, and found the key free."""
    statement = experiments.insert().values(
        key=definition.key,
        revision=_REVISION.scalar_subquery(),
        state="running",
        salt=salt,
        created_at=now,
        definition=dump(definition),
        standing=dump(standing),
    )
    experiment = _experiment(connection.execute(statement.returning(experiments)).one())
    add_epoch(connection, experiment, now=now)
    return experiment


def save(connection: Connection, experiment: Experiment, *, now: Millis) -> None:
    connection.execute(
        experiments.update()
        .filter_by(id=experiment.id)
        .values(
            revision=raise_revision(connection),
            state=experiment.state,
            ended_at=func.coalesce(experiments.c.ended_at, now) if experiment.ended else None,
            definition=dump(experiment.definition),
            standing=dump(experiment.standing),
        )
    )


def mark_deleted(connection: Connection, experiment: Experiment, *, now: Millis) -> None:
    """Free the key at once. The rows are dropped in the background, a few at a time."""
    gone = {"key": None, "state": DELETED, "ended_at": now, "revision": raise_revision(connection)}
    connection.execute(experiments.update().filter_by(id=experiment.id).values(gone))


def add_epoch(connection: Connection, experiment: Experiment, *, now: Millis) -> None:
    standing = experiment.standing
    connection.execute(
        epochs.insert().values(
            experiment_id=experiment.id,
            number=standing.epoch,
            at=now,
            allocation=dump(standing.allocation),
        )
    )


def allocations(
    connection: Connection, wanted: Collection[tuple[int, int]]
) -> dict[tuple[int, int], list[float]]:
    """The probabilities by arm in each (experiment id, epoch)."""
    rows = connection.execute(_allocations(connection.dialect.name), pack(list(wanted))).all()
    return {(owner, epoch): load(allocation, list[float]) for owner, epoch, allocation in rows}


@cache
def _allocations(dialect: str) -> Executable:
    wanted = given(dialect, experiment_id=Integer(), number=Integer())
    return select(wanted, epochs.c.allocation).join(epochs, matching(epochs, wanted))


def _select(connection: Connection, condition: ColumnElement[bool]) -> list[Experiment]:
    rows = connection.execute(select(experiments).where(condition, _PRESENT))
    return [_experiment(row) for row in rows]


def _experiment(row: Row[Any]) -> Experiment:
    return Experiment(
        id=row.id,
        salt=row.salt,
        state=row.state,
        created_at=row.created_at,
        definition=load(row.definition, Definition),
        standing=load(row.standing, Standing),
    )
