"""One metric's outcomes in one experiment, as the analyser reads and stamps them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, func, select

from fanmill.domain.batches import Rows
from fanmill.domain.documents import BATCH
from fanmill.domain.metrics import REWARD
from fanmill.domain.values import Millis
from fanmill.inference.totals import Batch
from fanmill.storage.sql.dialect import among, insert_rows, update_groups
from fanmill.storage.sql.json_text import dump, load
from fanmill.storage.sql.tables import LEFT_OUT, batches, decisions, in_order, outcomes


class Raced(Exception):
    """What was read has changed since, so the work done on it must be thrown away."""


class Folded(NamedTuple):
    """A batch, its rows, and the arms that were in."""

    rows: Rows
    batch: Batch
    active: list[int]


class OutcomeTable:
    def __init__(self, experiment_id: int, metric: int) -> None:
        self.metric = metric
        self._key = {"experiment_id": experiment_id, "metric": metric}
        self._table = table = decisions if metric == REWARD else outcomes
        self._of_metric: list[ColumnElement[bool]] = (
            [] if metric == REWARD else [table.c.metric == metric]
        )
        self._unfolded = [
            table.c.experiment_id == experiment_id,
            *self._of_metric,
            table.c.batch.is_(None),
        ]

    def unfolded(self, connection: Connection, *, after: int, limit: int) -> Rows:
        table = self._table
        rows = select(*table.c[Rows.__struct_fields__]).where(*self._unfolded, table.c.id > after)
        return Rows.of(connection.execute(rows.order_by(table.c.id).limit(limit)).all())

    def oldest_unfolded(self, connection: Connection) -> Millis | None:
        first = select(self._table.c.at).where(*self._unfolded).order_by(self._table.c.id).limit(1)
        return connection.execute(first).scalar()

    def latest_batch(self, connection: Connection) -> int:
        return connection.scalar(select(func.max(batches.c.number)).filter_by(**self._key)) or 0

    def batches(
        self, connection: Connection, numbers: range
    ) -> list[tuple[Batch, list[int] | None]]:
        """The numbered batches, each with the arms that were active, if those were recorded."""
        own = select(batches.c.totals, batches.c.active).filter_by(**self._key)
        wanted = own.where(batches.c.number >= numbers.start, batches.c.number < numbers.stop)
        return [
            (BATCH.read(totals, Batch), load(active, list[int]) if active else None)
            for totals, active in connection.execute(wanted.order_by(batches.c.number))
        ]

    def stamp(self, connection: Connection, folded: Sequence[Folded], left_out: Rows) -> None:
        """Store batches and mark their rows, unless a reward or a fold reached one meanwhile."""
        if not folded and not left_out:
            return
        self._lock(connection, sum((one.rows for one in folded), left_out))
        numbered = list(enumerate(folded, self.latest_batch(connection) + 1))
        key = self._key.values()
        stored = [(*key, n, BATCH.text(one.batch), dump(one.active)) for n, one in numbered]
        insert_rows(connection, batches, (*self._key, "number", "totals", "active"), stored)
        marks = [(LEFT_OUT, left_out), *((number, one.rows) for number, one in numbered)]
        rest = () if self.metric == REWARD else (self.metric,)
        groups = [(number, rows.id.tolist()) for number, rows in marks]
        update_groups(connection, self._table, "batch", groups, rest_of_key=rest)

    def _lock(self, connection: Connection, rows: Rows) -> None:
        """Lock the rows, and raise Raced if any has changed since it was read.

        Comparing sums is enough: an outcome changes only with its count of rewards, which never
        falls.
        """
        table = self._table
        locked = (
            select(table.c.rewards, table.c.batch)
            .where(among(connection, table.c.id, rows.id.tolist()), *self._of_metric)
            .order_by(table.c.id)
            .with_for_update()
            .subquery()
        )
        check = select(func.count(), func.count(locked.c.batch), func.sum(locked.c.rewards))
        if tuple(connection.execute(check).one()) != (len(rows), 0, int(rows.rewards.sum())):
            raise Raced


def attributes(connection: Connection, rows: Rows) -> dict[int, dict[str, Any]]:
    """The attributes of those decisions that have any, by id."""
    found = select(decisions.c.id, decisions.c.attributes)
    stored = connection.execute(found.where(among(connection, decisions.c.id, rows.id.tolist())))
    return {row_id: load(document, dict) for row_id, document in stored if document}


def nth_latest(connection: Connection, experiment_id: int, n: int) -> Millis | None:
    """When the experiment's n-th latest decision was made."""
    return _nth(connection, experiment_id, n, decisions.c.id.desc())


def nth_earliest(connection: Connection, experiment_id: int, n: int) -> Millis | None:
    """When the experiment's n-th decision was made."""
    return _nth(connection, experiment_id, n, decisions.c.id)


def _nth(
    connection: Connection, experiment_id: int, n: int, order: ColumnElement[Any]
) -> Millis | None:
    nth = (
        select(decisions.c.id).where(in_order(experiment_id)).order_by(order).offset(n - 1).limit(1)
    )
    at = select(decisions.c.at).where(decisions.c.id == nth.correlate(None).scalar_subquery())
    return connection.execute(at).scalar()
