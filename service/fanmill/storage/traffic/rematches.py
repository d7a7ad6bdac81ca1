"""The units whose logged rewards may count after all, once they gain a decision or an id."""

from collections.abc import Collection, Sequence
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import Connection, Integer, Select, bindparam, func, select
from sqlalchemy.dialects.postgresql import JSONB

from fanmill.domain.rewards import EARLY_MILLIS, Reward
from fanmill.domain.values import Millis
from fanmill.storage.sql.dialect import among, insert_rows, update_rows
from fanmill.storage.sql.json_text import dump
from fanmill.storage.sql.tables import aliases, decisions, rematches

# How long after its own time a decision may be committed, allowing for nodes' clocks too.
COMMIT_MILLIS = 5000


class Rematch(NamedTuple):
    """A new row. See the table for its columns."""

    unit: str
    ids: int
    awaited: str
    at: Millis
    until: Millis

    @classmethod
    def of_reward(cls, reward: Reward, ids: int, awaited: Collection[int]) -> "Rematch":
        """With no decision to wait for, one look finds any alias that the reward crossed."""
        until = reward.at + EARLY_MILLIS + COMMIT_MILLIS if awaited else 0
        return cls(reward.unit, ids, dump(sorted(awaited)), reward.arrived_at, until)

    @classmethod
    def of_alias(cls, unit: str, now: Millis) -> "Rematch":
        """No unit has 0 ids, so the row is due at once."""
        return cls(unit, 0, "[]", now, 0)


class Due(NamedTuple):
    """A row whose unit has changed, or whose wait is over, with the unit's present state."""

    id: int
    unit: str
    at: Millis
    ids: int
    found: int
    changed: bool
    expired: bool


def add(connection: Connection, new: Sequence[Rematch]) -> None:
    insert_rows(connection, rematches, Rematch._fields, new)


def due(
    connection: Connection,
    *,
    now: Millis,
    after: int,
    limit: int | None = None,
    units: Collection[str] = (),
) -> list[Due]:
    """The next rows that are due: of these units, or else of any."""
    found = _finding_due(connection.dialect.name).where(rematches.c.id > after).limit(limit)
    if units:
        found = found.where(among(connection, rematches.c.unit, units))
    return [Due(*row) for row in connection.execute(found, {"now": now})]


def finish(connection: Connection, done: Sequence[Due]) -> None:
    """Drop the rows whose wait is over. The others fall due again when their units next change."""
    waiting = [(one.ids, one.found, one.id) for one in done if not one.expired]
    update_rows(connection, rematches, ("ids", "found"), waiting)
    expired = among(connection, rematches.c.id, [one.id for one in done if one.expired])
    connection.execute(rematches.delete().where(expired))


def oldest(connection: Connection, *, after: int) -> Millis | None:
    earliest = select(func.min(rematches.c.at)).where(rematches.c.id > after)
    return connection.execute(earliest).scalar()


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
    # A new decision is stored under the root. One under another id comes with a change of `ids`.
    decision = select(decisions.c.id).filter_by(
        experiment_id=awaited.c.value.cast(Integer), unit=func.coalesce(root, row.unit)
    )
    each = func.count(decision.correlate_except(decisions).scalar_subquery())
    found = select(each).select_from(awaited).correlate(rematches).scalar_subquery()
    ids = func.coalesce(size, 1)
    changed, expired = (ids != row.ids) | (found != row.found), row.until < bindparam("now")
    return (
        select(row.id, row.unit, row.at, ids, found, changed, expired)
        .where(expired | changed)
        .order_by(row.id)
    )
