"""Finding and adding decisions, for a whole group of units at a time."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import BigInteger, Connection, Executable, Integer, Text, func, select

from fanmill.domain.rewards import Decision
from fanmill.domain.values import Millis
from fanmill.engine.participation import Unit
from fanmill.storage.dialect import given, insert_rows, pack, upsert
from fanmill.storage.tables import aliases, decisions, outcomes


class NewDecision(NamedTuple):
    experiment_id: int
    unit: str
    ids: int
    arm: int
    epoch: int
    at: Millis
    attributes: str | None


def find(connection: Connection, wanted: Sequence[tuple[int, str]]) -> list[Unit]:
    """What is known of each (experiment id, unit)."""
    units = [Unit(unit) for _, unit in wanted]
    numbered = [(index, *pair) for index, pair in enumerate(wanted)]
    rows = connection.execute(_finding(connection.dialect.name), pack(numbered)).all()
    for index, root, ids, *decision in rows:
        unit = units[index]
        if root is not None:
            unit.root, unit.ids = root, ids
        if decision[0] is not None:
            unit.decisions.append(Decision(*decision))
            unit.decisions.sort(key=lambda made: (made.at, made.id))
    return units


def add(connection: Connection, new: Sequence[NewDecision]) -> dict[tuple[int, str], int]:
    """Store those whose unit still has no decision and no more ids; give their row ids.

    Writers all insert in one order, so that they cannot deadlock on the unique index.
    """
    rows = connection.execute(_adding(connection.dialect.name), pack(sorted(new))).all()
    return {(experiment_id, unit): row_id for row_id, experiment_id, unit in rows}


def add_outcomes(connection: Connection, opened: Sequence[tuple[int, int, NewDecision]]) -> None:
    """Open an outcome for each (decision id, further metric, decision)."""
    columns = ("id", "metric", "experiment_id", "arm", "epoch", "at")
    rows = [(i, metric, new.experiment_id, new.arm, new.epoch, new.at) for i, metric, new in opened]
    insert_rows(connection, outcomes, columns, rows)


@cache
def _finding(dialect: str) -> Executable:
    wanted = given(dialect, position=Integer(), experiment_id=Integer(), unit=Text())
    own, other = aliases.alias("own"), aliases.alias("other")
    # A subquery must probe by both columns. In a join, PostgreSQL may use only the experiment.
    probed = decisions.alias("probed")
    theirs = select(probed.c.id).filter_by(
        experiment_id=wanted.c.experiment_id, unit=func.coalesce(other.c.unit, wanted.c.unit)
    )
    joined = (
        wanted.outerjoin(own, own.c.unit == wanted.c.unit)
        .outerjoin(other, other.c.root == own.c.root)
        .outerjoin(decisions, decisions.c.id == theirs.correlate(wanted, other).scalar_subquery())
    )
    return (
        select(wanted.c.position, own.c.root, own.c.size, *decisions.c[Decision.__struct_fields__])
        .select_from(joined)
        .where(func.coalesce(decisions.c.unit, other.c.unit).is_not(None))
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
