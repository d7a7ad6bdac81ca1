"""Finding and adding decisions, for a whole group of units at a time."""

from bisect import insort
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from more_itertools import sliced
from sqlalchemy import (
    BigInteger,
    Connection,
    Engine,
    Executable,
    Integer,
    Text,
    case,
    func,
    literal_column,
    select,
)

from fanmill.domain.rewards import Decision
from fanmill.domain.values import Millis
from fanmill.engine.participation import Unit
from fanmill.storage.sql.dialect import given, insert_rows, pack, upsert
from fanmill.storage.sql.tables import aliases, decisions, outcomes
from fanmill.storage.sql.writer import SLICE_WORK, take_turns

# A unit with more ids than this is wide: looking up each of them every time would be slow.
FEW_IDS = 16
# Reading this many ids, or this many of a unit's decisions, costs as much as a plain look-up and
# its write.
IDS_PER_LOOK_UP = 10
REMEMBERED_DECISIONS = 100_000
_IN_ORDER = attrgetter("at", "id")


class _WideUnit(NamedTuple):
    """The cache key of a wide unit in one experiment. An alias or an erasure changes the key."""

    experiment_id: int
    root: str
    ids: int
    since: Millis


# A cache of the decisions stored under a wide unit's other ids. They never change, because new
# decisions go under the root.
_former: WeakKeyDictionary[Engine, dict[_WideUnit, list[Decision]]] = WeakKeyDictionary()


class NewDecision(NamedTuple):
    experiment_id: int
    unit: str
    ids: int
    arm: int
    epoch: int
    at: Millis
    attributes: str | None


def find(
    connection: Connection,
    wanted: Sequence[tuple[int, str]],
    weigh: Callable[[list[int]], None] | None = None,
) -> list[Unit]:
    """The ids and decisions of each (experiment id, unit).

    If any unit is wide, `weigh` is first told the work of each unit, in plain look-ups. Given
    `weigh`, the writer may also abort this call and repeat it, so write nothing before calling.
    """
    units = [Unit(unit) for _, unit in wanted]
    numbered = [(index, *pair) for index, pair in enumerate(wanted)]
    rows = connection.execute(_finding(connection.dialect.name), pack(numbered)).all()
    wide: dict[int, _WideUnit] = {}
    for index, root, ids, since, *decision in rows:
        unit = units[index]
        if root is not None:
            unit.root, unit.ids = root, ids
            if ids > FEW_IDS:
                wide[index] = _WideUnit(wanted[index][0], root, ids, since)
        if decision[0] is not None:
            insort(unit.decisions, Decision(*decision), key=_IN_ORDER)
    if wide:
        remembered = _former.setdefault(connection.engine, {})
        known = {one: made for one in wide.values() if (made := remembered.get(one)) is not None}
        if weigh:
            sizes = {i: len(known[one]) if one in known else one.ids for i, one in wide.items()}
            weigh([1 + sizes.get(index, 0) // IDS_PER_LOOK_UP for index in range(len(wanted))])
        for number, some in enumerate(_pieces(set(wide.values()) - known.keys())):
            if number and weigh:
                take_turns(connection)
            known |= _read_former(connection, some)
        for index, one in wide.items():
            units[index].decisions = sorted(known[one] + units[index].decisions, key=_IN_ORDER)
    return units


def _pieces(wide: set[_WideUnit]) -> Iterator[list[_WideUnit]]:
    """Split the units into lists that are each about as much work as a slice of the writer."""
    listed = list(wide)
    size = max(1, SLICE_WORK * IDS_PER_LOOK_UP // max((one.ids for one in wide), default=1))
    return sliced(listed, size)


def _read_former(
    connection: Connection, listed: list[_WideUnit]
) -> dict[_WideUnit, list[Decision]]:
    numbered = [(index, one.experiment_id, one.root) for index, one in enumerate(listed)]
    found: dict[_WideUnit, list[Decision]] = {one: [] for one in listed}
    rows = connection.execute(_finding_former(connection.dialect.name), pack(numbered)).all()
    for index, *decision in rows:
        insort(found[listed[index]], Decision(*decision), key=_IN_ORDER)
    remembered = _former[connection.engine] | found
    if sum(len(made) + FEW_IDS for made in remembered.values()) > REMEMBERED_DECISIONS:
        remembered = found
    _former[connection.engine] = remembered
    return found


def add(connection: Connection, new: Sequence[NewDecision]) -> dict[tuple[int, str], int]:
    """Store each decision, unless its unit has gained a decision or an id. Give the row ids.

    Writers all insert in one order, so that they cannot deadlock on the unique index.
    """
    rows = connection.execute(_adding(connection.dialect.name), pack(sorted(new))).all()
    return {(experiment_id, unit): row_id for row_id, experiment_id, unit in rows}


def add_outcomes(connection: Connection, opened: Sequence[tuple[int, int, NewDecision]]) -> None:
    """Open an outcome for each (decision id, further metric, decision)."""
    columns = ("id", "metric", "experiment_id", "arm", "epoch", "at")
    rows = [(i, metric, new.experiment_id, new.arm, new.epoch, new.at) for i, metric, new in opened]
    insert_rows(connection, outcomes, columns, rows)


def _decision_of(experiment_id: Any, unit: Any) -> Any:
    """A subquery must probe by both columns. In a join, PostgreSQL may use only the experiment."""
    probed = decisions.alias("probed")
    theirs = select(probed.c.id).filter_by(experiment_id=experiment_id, unit=unit)
    return decisions.c.id == theirs.correlate_except(probed).scalar_subquery()


@cache
def _finding(dialect: str) -> Executable:
    """The statement behind `find`. For a wide unit, it finds only the root's decision."""
    wanted = given(dialect, position=Integer(), experiment_id=Integer(), unit=Text())
    own, other = aliases.alias("own"), aliases.alias("other")
    narrow = case((own.c.size <= literal_column(str(FEW_IDS)), own.c.root))
    unit = func.coalesce(other.c.unit, own.c.root, wanted.c.unit)
    joined = (
        wanted.outerjoin(own, own.c.unit == wanted.c.unit)
        .outerjoin(other, other.c.root == narrow)
        .outerjoin(decisions, _decision_of(wanted.c.experiment_id, unit))
    )
    made = decisions.c[Decision.__struct_fields__]
    return (
        select(wanted.c.position, own.c.root, own.c.size, own.c.at, *made)
        .select_from(joined)
        .where(func.coalesce(decisions.c.unit, own.c.unit).is_not(None))
    )


@cache
def _finding_former(dialect: str) -> Executable:
    wanted = given(dialect, position=Integer(), experiment_id=Integer(), root=Text())
    own, other = aliases.alias("own"), aliases.alias("other")
    # Start from the root's own row, since the root may just have been joined to an older unit.
    # Outer joins keep their order, so neither database starts from a whole table.
    joined = (
        wanted.outerjoin(own, own.c.unit == wanted.c.root)
        .outerjoin(other, other.c.root == own.c.root)
        .outerjoin(decisions, _decision_of(wanted.c.experiment_id, other.c.unit))
    )
    return (
        select(wanted.c.position, *decisions.c[Decision.__struct_fields__])
        .select_from(joined)
        .where(func.coalesce(decisions.c.unit, wanted.c.root) != wanted.c.root)
    )


@cache
def _adding(dialect: str) -> Executable:
    types: list[Any] = [Integer(), Text(), Integer(), Integer(), Integer(), BigInteger(), Text()]
    new = given(dialect, **dict(zip(NewDecision._fields, types, strict=True)))
    ids_now = select(aliases.c.size).where(aliases.c.unit == new.c.unit).scalar_subquery()
    columns = tuple(name for name in NewDecision._fields if name != "ids")
    unchanged = select(*new.c[columns]).where(func.coalesce(ids_now, 1) == new.c.ids)
    return (
        upsert(dialect, decisions)
        .from_select(columns, unchanged)
        .on_conflict_do_nothing()
        .returning(decisions.c.id, decisions.c.experiment_id, decisions.c.unit)
    )
