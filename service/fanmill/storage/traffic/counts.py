"""Live counts: writers append deltas, and the analyser compacts them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from operator import itemgetter
from typing import Any

from msgspec import Struct, structs
from sqlalchemy import (
    Connection,
    Executable,
    Integer,
    Row,
    Table,
    bindparam,
    func,
    select,
    union_all,
)

from fanmill.domain.metrics import REWARD
from fanmill.domain.values import Millis
from fanmill.storage.sql.dialect import Lock, among, insert_rows, take_lock, upsert
from fanmill.storage.sql.tables import counts, deltas, pending
from fanmill.storage.state import schedule

COMPACTION_ROWS = 5000


class Counts(Struct):
    """The counts of one arm on one metric.

    `answered`, `late` and `clipped` count decisions, however many rewards each has had. `total`
    sums the clipped outcomes so far of the answered decisions.
    """

    decisions: int = 0
    rewards: int = 0
    answered: int = 0
    late: int = 0
    clipped: int = 0
    unmatched: int = 0
    total: float = 0.0


class Delta(Counts):
    """A change to the counts, and to the totals of one epoch's unfolded decisions.

    `pending_total` and `pending_squares` sum the answered decisions' outcomes so far, on the
    evidence's `Scale`.
    """

    pending: int = 0
    pending_answered: int = 0
    pending_total: float = 0.0
    pending_squares: float = 0.0


# By experiment id, metric, arm and epoch. `decisions` are counted under the reward alone.
Deltas = defaultdict[tuple[int, int, int, int], Delta]
# One experiment's counts, by metric and arm.
LiveCounts = defaultdict[tuple[int, int], Counts]

_COLUMNS = ("at", "experiment_id", "metric", "arm", "epoch", *Delta.__struct_fields__)


def add(connection: Connection, changes: Deltas, *, now: Millis) -> None:
    rows = [(now, *key, *structs.astuple(change)) for key, change in changes.items()]
    insert_rows(connection, deltas, _COLUMNS, rows)


def live(connection: Connection, experiment_id: int) -> LiveCounts:
    rows = summed(connection, counts, experiment_id)
    return defaultdict(Counts, {(metric, arm): Counts(*rest) for metric, arm, *rest in rows})


def summed(connection: Connection, table: Table, experiment_id: int) -> Sequence[Sequence[Any]]:
    """An experiment's rows of `counts` or `pending`, plus the deltas not yet compacted."""
    return connection.execute(_summing(table), {"experiment_id": experiment_id}).all()


@cache
def _summing(table: Table) -> Executable:
    (_, *key), sums = _key_and_sums(table)
    wanted = bindparam("experiment_id", type_=Integer)
    parts = (
        select(*one.c[(*key, *sums)]).filter_by(experiment_id=wanted) for one in (table, deltas)
    )
    both = union_all(*parts).subquery()
    totals = (func.sum(both.c[name]).cast(table.c[name].type) for name in sums)
    return select(*both.c[tuple(key)], *totals).group_by(*key)


def decisions(of_experiment: LiveCounts) -> int:
    return sum(one.decisions for (metric, _), one in of_experiment.items() if metric == REWARD)


def by_arm(of_experiment: LiveCounts, *, arms: int) -> list[int]:
    return [of_experiment[REWARD, arm].decisions for arm in range(arms)]


def oldest_delta(connection: Connection) -> Millis | None:
    """When the oldest write that no analyser has seen was made."""
    return connection.execute(select(deltas.c.at).order_by(deltas.c.id).limit(1)).scalar()


def compact(connection: Connection, *, now: Millis) -> bool:
    """Move deltas into the sums, and make their experiments due. True if more may be waiting."""
    take_lock(connection, Lock.COUNTS)
    oldest = select(deltas.c.id).order_by(deltas.c.id).limit(COMPACTION_ROWS)
    taking = deltas.delete().where(deltas.c.id.in_(oldest)).returning(*deltas.c[_COLUMNS])
    if taken := connection.execute(taking).all():
        for table in (counts, pending):
            _add_up(connection, table, taken)
        owners = {row.experiment_id for row in taken}
        folded = pending.delete().filter_by(pending=0)
        connection.execute(folded.where(among(connection, pending.c.experiment_id, owners)))
        schedule.mark_due(connection, owners, now=now)
    return len(taken) == COMPACTION_ROWS


def _key_and_sums(table: Table) -> tuple[list[str], list[str]]:
    key = [column.name for column in table.primary_key]
    return key, [name for name in Delta.__struct_fields__ if name in table.c]


def _add_up(connection: Connection, table: Table, taken: Iterable[Row[Any]]) -> None:
    key, names = _key_and_sums(table)
    key_of, sums_of = (itemgetter(*map(_COLUMNS.index, columns)) for columns in (key, names))
    groups = defaultdict(list)
    for row in taken:
        groups[key_of(row)].append(sums_of(row))
    adding = upsert(connection.dialect.name, table)
    added = {name: table.c[name] + adding.excluded[name] for name in names}
    sums = ((*group, *map(sum, zip(*rows, strict=True))) for group, rows in groups.items())
    connection.execute(
        adding.on_conflict_do_update(index_elements=key, set_=added),
        [dict(zip(key + names, row, strict=True)) for row in sums],
    )
