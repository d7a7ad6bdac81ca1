"""Erasing ids from `overrides`: in the experiments, and in every stored copy of them.

The documents are changed as plain JSON, so that this also reaches deleted experiments and those
that only a newer release can read, and each document stays in its own version.
"""

from collections.abc import Collection, Iterator
from itertools import count
from typing import Any, NamedTuple

from sqlalchemy import Column, Connection, select

from fanmill.storage.sql.json_text import dump, load
from fanmill.storage.sql.tables import events, experiments, reanalyses

PAGE_ROWS = 50

Overrides = dict[str, Any]


class Place(NamedTuple):
    """A column of documents, and the paths at which a document may hold overrides."""

    column: Column[str]
    paths: tuple[str, ...]
    # History keeps each entry under a stand-in for the id, so that it still shows what changed.
    is_history: bool = False


DEFINITIONS = Place(experiments.c.definition, ("overrides", "spec.overrides"))
COPIES = (
    Place(reanalyses.c.question, ("definition.overrides",)),
    Place(
        events.c.detail,
        (
            "settings.overrides",
            *("overrides.from", "overrides.to"),
            *("changes.overrides.from", "changes.overrides.to"),
        ),
        is_history=True,
    ),
)


def search(
    connection: Connection, place: Place, ids: Collection[str], *, after: int
) -> tuple[list[int], int | None]:
    """The next few rows that pin one of the ids, and the row after which to go on, if any."""
    row_id = place.column.table.c.id
    pinning = select(row_id, place.column).where(place.column.contains('"overrides":{"'))
    page = connection.execute(pinning.where(row_id > after).order_by(row_id).limit(PAGE_ROWS)).all()
    found = [
        number
        for number, text in page
        if any(table.keys() & ids for table in _tables(load(text, dict), place))
    ]
    return found, page[-1].id if len(page) == PAGE_ROWS else None


def forget(connection: Connection, place: Place, number: int, ids: Collection[str]) -> Overrides:
    """Take the ids out of one row, and give what they were pinned to."""
    row = place.column.table.c.id == number
    if (text := connection.scalar(select(place.column).where(row).with_for_update())) is None:
        return {}
    document = load(text, dict)
    tables = list(_tables(document, place))
    present = {unit for table in tables for unit in table}
    stand_ins = (f"(erased {n})" if n > 1 else "(erased)" for n in count(1))
    unused = (name for name in stand_ins if name not in present)
    pins: Overrides = {}
    for unit, stand_in in zip(sorted(present.intersection(ids)), unused, strict=False):
        for table in (one for one in tables if unit in one):
            pins.setdefault(unit, arm := table.pop(unit))
            if place.is_history:
                table[stand_in] = arm
    connection.execute(
        place.column.table.update().where(row).values({place.column: dump(document)})
    )
    return {unit: arm for unit, arm in pins.items() if arm is not None}


def _tables(document: dict[str, Any], place: Place) -> Iterator[Overrides]:
    for path in place.paths:
        found: Any = document
        for name in path.split("."):
            found = found.get(name) if isinstance(found, dict) else None
        if isinstance(found, dict):
            yield found
