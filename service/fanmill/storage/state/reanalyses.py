"""Re-analyses: a queue of those that wait, and the results of the latest."""

from collections.abc import Collection
from typing import Literal, NamedTuple

from sqlalchemy import BigInteger, Connection, Update, literal, select

from fanmill.domain.values import Millis
from fanmill.storage.sql.dialect import among
from fanmill.storage.sql.tables import PURGED, reanalyses

# How many re-analyses are kept for each experiment.
KEPT = 20

ReanalysisState = Literal["running", "done", "failed"]


class StoredReanalysis(NamedTuple):
    id: int
    experiment_id: int
    created_at: Millis
    actor: str | None
    question: str
    state: ReanalysisState
    attempts: int
    progress: float
    result: str | None
    segments: str | None


_COLUMNS = tuple(reanalyses.c[StoredReanalysis._fields])
_HAS_BREAKDOWNS = reanalyses.c.segments != ""


def add(
    connection: Connection,
    experiment_id: int,
    question: str,
    *,
    segmented: bool,
    actor: str | None,
    now: Millis,
) -> StoredReanalysis:
    """Queue a re-analysis, and delete the experiment's oldest beyond `KEPT`."""
    row = {"experiment_id": experiment_id, "created_at": now, "actor": actor, "question": question}
    row |= {"segments": "" if segmented else None}
    adding = reanalyses.insert().values(**row, state="running", attempts=0, due_at=0, progress=0)
    added = StoredReanalysis(*connection.execute(adding.returning(*_COLUMNS)).one())
    own = select(reanalyses.c.id).filter_by(experiment_id=experiment_id)
    old = connection.scalars(own.order_by(reanalyses.c.id.desc()).offset(KEPT)).all()
    connection.execute(reanalyses.delete().where(among(connection, reanalyses.c.id, old)))
    return added


def of_experiment(connection: Connection, experiment_id: int) -> list[StoredReanalysis]:
    """The experiment's re-analyses, newest first."""
    own = select(*_COLUMNS).filter_by(experiment_id=experiment_id)
    return [StoredReanalysis(*r) for r in connection.execute(own.order_by(reanalyses.c.id.desc()))]


def find(connection: Connection, experiment_id: int, number: int) -> StoredReanalysis | None:
    own = select(*_COLUMNS).filter_by(experiment_id=experiment_id)
    row = connection.execute(own.where(reanalyses.c.id == literal(number, BigInteger))).first()
    return StoredReanalysis(*row) if row else None


def claim(connection: Connection, *, now: Millis, until: Millis) -> StoredReanalysis | None:
    """Lease the oldest re-analysis that is due."""
    due = select(*_COLUMNS).filter_by(state="running").where(reanalyses.c.due_at <= now)
    if (row := connection.execute(due.order_by(reanalyses.c.id).limit(1)).first()) is None:
        return None
    taking = _leased(StoredReanalysis(*row)).values(attempts=row.attempts + 1, due_at=until)
    taken = connection.execute(taking.returning(*_COLUMNS)).first()
    return StoredReanalysis(*taken) if taken else None


def leased(connection: Connection, *, now: Millis) -> set[int]:
    """The ids of the re-analyses that analysers are working on."""
    running = select(reanalyses.c.id).filter_by(state="running")
    return set(connection.scalars(running.where(reanalyses.c.due_at > now)))


def update(connection: Connection, leased: StoredReanalysis, **values: object) -> bool:
    """Set columns. False if the lease has passed to another analyser, or the row is gone."""
    return connection.execute(_leased(leased).values(**values)).rowcount > 0


def forget_segments(connection: Connection, experiment_ids: Collection[int]) -> None:
    """Drop the stored breakdowns. A running re-analysis checks its own before it stores them."""
    theirs = among(connection, reanalyses.c.experiment_id, experiment_ids)
    connection.execute(reanalyses.update().where(theirs, _HAS_BREAKDOWNS).values(segments=""))


def purged_with_breakdowns(connection: Connection) -> list[int]:
    """The experiments that have lost their decisions, but have a re-analysis with breakdowns."""
    found = select(reanalyses.c.experiment_id).where(reanalyses.c.experiment_id.in_(PURGED))
    return list(connection.scalars(found.where(_HAS_BREAKDOWNS).distinct()))


def _leased(one: StoredReanalysis) -> Update:
    return reanalyses.update().filter_by(id=one.id, state="running", attempts=one.attempts)
