"""The rewards that may count once their units gain a decision or an id, and the new aliases."""

from collections.abc import Collection, Sequence
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import Connection, Integer, Select, bindparam, func, select
from sqlalchemy.dialects.postgresql import JSONB

from fanmill.domain.rewards import EARLY_MILLIS
from fanmill.domain.values import Millis
from fanmill.storage.sql.dialect import among, insert_rows, update_rows
from fanmill.storage.sql.json_text import dump
from fanmill.storage.sql.tables import aliases, decisions, rematches
from fanmill.storage.traffic.event_log import Logged

# How long after its own time a decision may be committed, allowing for nodes' clocks too.
COMMIT_MILLIS = 5000
# In `awaited`, this stands for every experiment.
EVERY = 0


class Rematch(NamedTuple):
    """A new row. See the table for its columns."""

    unit: str
    ids: int
    awaited: str
    at: Millis
    until: Millis
    reward: str | None
    read_through: int

    @classmethod
    def of_reward(cls, row: Logged, ids: int, awaited: Collection[int]) -> "Rematch":
        """With no decision to wait for, one look finds any alias that the reward crossed."""
        until = row.at + EARLY_MILLIS + COMMIT_MILLIS if awaited else 0
        return cls(row.unit, ids, dump(sorted(awaited)), row.arrived_at, until, dump(row), 0)

    @classmethod
    def of_alias(
        cls, unit: str, at: Millis, awaited: Collection[int] = (EVERY,), read_through: int = 0
    ) -> "Rematch":
        """No unit has 0 ids, so the row is due at once."""
        return cls(unit, 0, dump(sorted(awaited)), at, 0, None, read_through)


class Due(NamedTuple):
    """A row whose unit has changed, or whose wait is over, with the unit's present state."""

    id: int
    awaited: str
    at: Millis
    reward: str | None
    read_through: int
    root: str
    ids: int
    found: int
    changed: bool
    expired: bool


def add(connection: Connection, new: Sequence[Rematch]) -> None:
    insert_rows(connection, rematches, Rematch._fields, new)


def due(connection: Connection, *, now: Millis, after: int, limit: int) -> list[Due]:
    found = _finding_due(connection.dialect.name).where(rematches.c.id > after).limit(limit)
    return [Due(*row) for row in connection.execute(found, {"now": now})]


def finish(connection: Connection, done: Sequence[Due], rest: Sequence[Rematch]) -> None:
    """Drop the rows whose wait is over, and queue the `rest` of their work behind all other rows.

    The rows that stay fall due again when their units next change.
    """
    waiting = [(one.ids, one.found, one.id) for one in done if not one.expired]
    update_rows(connection, rematches, ("ids", "found"), waiting)
    expired = among(connection, rematches.c.id, [one.id for one in done if one.expired])
    connection.execute(rematches.delete().where(expired))
    add(connection, rest)


def oldest(connection: Connection, *, after: int) -> list[tuple[str, Millis]]:
    """Each `awaited` of the rows after this id, with the time of its oldest row."""
    row = rematches.c
    earliest = select(row.awaited, func.min(row.at)).where(row.id > after).group_by(row.awaited)
    return [(awaited, at) for awaited, at in connection.execute(earliest)]


def forget(connection: Connection, ids: Collection[str]) -> None:
    connection.execute(rematches.delete().where(among(connection, rematches.c.unit, ids)))


@cache
def _finding_due(dialect: str) -> Select[*tuple[Any, ...]]:
    # Only subqueries probe the big tables. Given a join, PostgreSQL may read all of one.
    row = rematches.c
    size, root = (
        select(column).where(aliases.c.unit == row.unit).correlate(rematches).scalar_subquery()
        for column in (aliases.c.size, aliases.c.root)
    )
    if dialect == "postgresql":
        awaited = func.jsonb_array_elements_text(row.awaited.cast(JSONB)).table_valued("value")
    else:
        awaited = func.json_each(row.awaited).table_valued("value")
    ids, unit = func.coalesce(size, 1), func.coalesce(root, row.unit)
    # A new decision is stored under the root. One under another id comes with a change of `ids`.
    experiment_id = awaited.c.value.cast(Integer)
    decision = select(decisions.c.id).filter_by(experiment_id=experiment_id, unit=unit)
    each = func.count(decision.correlate_except(decisions).scalar_subquery())
    found = select(each).select_from(awaited).correlate(rematches).scalar_subquery()
    changed, expired = (ids != row.ids) | (found != row.found), row.until < bindparam("now")
    return (
        select(*row[Due._fields[:5]], unit, ids, found, changed, expired)
        .where(expired | changed)
        .order_by(row.id)
    )
