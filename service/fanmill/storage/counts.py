"""Live counts: writers append deltas, and the analyser compacts them."""

from collections import defaultdict
from functools import cache

from msgspec import Struct, structs
from sqlalchemy import (
    BigInteger,
    Connection,
    Double,
    Executable,
    Integer,
    bindparam,
    func,
    select,
    union_all,
)

from fanmill.domain.values import Millis
from fanmill.storage import schedule
from fanmill.storage.dialect import Lock, insert_rows, take_lock, upsert
from fanmill.storage.tables import counts, deltas

COMPACTION_ROWS = 5000


class Counts(Struct):
    """One arm on one metric. `total` sums the clipped outcomes so far of the `answered`."""

    decisions: int = 0
    rewards: int = 0
    answered: int = 0
    late: int = 0
    clipped: int = 0
    unmatched: int = 0
    total: float = 0.0


# By experiment id, metric and arm. Decisions are counted under the reward alone.
Deltas = defaultdict[tuple[int, int, int], Counts]
# One experiment's, by metric and arm.
LiveCounts = defaultdict[tuple[int, int], Counts]

_KEY = ("experiment_id", "metric", "arm")
_FIELDS = Counts.__struct_fields__


def add(connection: Connection, changes: Deltas, *, now: Millis) -> None:
    rows = [(now, *key, *structs.astuple(change)) for key, change in changes.items()]
    insert_rows(connection, deltas, ("at", *_KEY, *_FIELDS), rows)


def live(connection: Connection, experiment_id: int) -> LiveCounts:
    rows = connection.execute(_summing(), {"experiment_id": experiment_id})
    return defaultdict(Counts, {(metric, arm): Counts(*rest) for metric, arm, *rest in rows})


@cache
def _summing() -> Executable:
    wanted = bindparam("experiment_id", type_=Integer)
    parts = (
        select(*table.c[("metric", "arm", *_FIELDS)]).filter_by(experiment_id=wanted)
        for table in (counts, deltas)
    )
    both = union_all(*parts).subquery()
    sums = (func.sum(both.c[f]).cast(Double if f == "total" else BigInteger) for f in _FIELDS)
    return select(both.c.metric, both.c.arm, *sums).group_by("metric", "arm")


def decisions(of_experiment: LiveCounts) -> int:
    return sum(arm.decisions for arm in of_experiment.values())


def oldest_delta(connection: Connection) -> Millis | None:
    """When the oldest write that no analyser has seen was made."""
    return connection.execute(select(deltas.c.at).order_by(deltas.c.id).limit(1)).scalar()


def compact(connection: Connection, *, now: Millis) -> bool:
    """Move deltas into the counts, and make their experiments due. True if more may be waiting."""
    take_lock(connection, Lock.COUNTS)
    oldest = select(deltas.c.id).order_by(deltas.c.id).limit(COMPACTION_ROWS)
    taking = deltas.delete().where(deltas.c.id.in_(oldest)).returning(*deltas.c[_KEY + _FIELDS])
    taken = connection.execute(taking).all()
    groups = defaultdict(list)
    for row in taken:
        groups[row[: len(_KEY)]].append(row[len(_KEY) :])
    if groups:
        adding = upsert(connection.dialect.name, counts)
        added = {name: counts.c[name] + adding.excluded[name] for name in _FIELDS}
        sums = ((*key, *map(sum, zip(*rows, strict=True))) for key, rows in groups.items())
        connection.execute(
            adding.on_conflict_do_update(index_elements=_KEY, set_=added),
            [dict(zip(_KEY + _FIELDS, row, strict=True)) for row in sums],
        )
        schedule.mark_due(connection, {key[0] for key in groups}, now=now)
    return len(taken) == COMPACTION_ROWS
