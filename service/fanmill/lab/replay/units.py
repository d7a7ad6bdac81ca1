"""Files with several rows for one user, which would pass for more evidence than they hold."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from math import fsum
from operator import itemgetter
from statistics import fmean
from typing import Literal

from msgspec.structs import replace

from fanmill.domain.errors import Invalid
from fanmill.files.sheet import MISSING, loose, quoted
from fanmill.lab.replay.rows import Caution, Outcome, Rows

Aggregation = Literal["first", "last", "sum", "mean", "max"]

# Following this many of a column's values through the file is enough to see whether they repeat.
FOLLOWED_VALUES = 10_000
# A column with no telling name is an id once this many values repeat, nearly all within one arm.
FEWEST_REPEATED, MOST_SHARED = 20, 0.1
ROWS_BETWEEN_CHECKS = 1000

_ID_NAME = re.compile(
    r"(.*\.)?((user|visitor|customer|unit)|(u|uu|gu)?id|.*"
    r"(user|visitor|customer|unit|client|member|account|player|person|device|cookie|session"
    r"|anonymous|distinct)(pseudo)?(uu)?id)"
)
_AGGREGATE: dict[Aggregation, Callable[[list[float]], float]] = {
    "first": itemgetter(0),
    "last": itemgetter(-1),
    "sum": fsum,
    "mean": fmean,
    "max": max,
}


def once_each(
    rows: Sequence[Outcome], *, column: str, aggregation: Aggregation | None
) -> list[Outcome]:
    """One outcome for each unit. By default, a yes on any of a unit's rows is a yes."""
    units: defaultdict[str, list[Outcome]] = defaultdict(list)
    for row in rows:
        own = units[row.unit]
        own.append(row)
        if MISSING.fullmatch(row.unit):
            raise Invalid(
                f"{_cell(row, column)} is an empty value. Give the id, or delete the row."
            )
        if row.arm != own[0].arm:
            raise Invalid(
                f"{_cell(row, column)} has arm {quoted(row.arm)}, but {quoted(own[0].arm)} on line "
                f"{own[0].line}. A unit has one arm: keep the rows of the one that it got first."
            )
    if aggregation is None:
        aggregation = "max" if all(row.value in (0, 1) for row in rows) else _sum(units, column)
    aggregate = _AGGREGATE[aggregation]
    return [replace(own[0], value=aggregate([row.value for row in own])) for own in units.values()]


def _sum(units: dict[str, list[Outcome]], column: str) -> Aggregation:
    """Choose `sum`, unless a unit has two amounts, which may be one total written twice."""
    for own in units.values():
        if len(amounts := [row for row in own if row.value]) > 1:
            raise Invalid(
                f"{_cell(amounts[1], column)} has an amount here and on line {amounts[0].line}. "
                "Give --aggregation sum to add them up, or first, last or max to take one."
            )
    return "sum"


def _cell(row: Outcome, column: str) -> str:
    return f"line {row.line}: {quoted(row.unit)} in {quoted(column)}"


class Repeats:
    """Watches the unused columns for an id that repeats.

    An id is known by its name or, in any language, by its values: rows that were randomised one
    by one would not keep each repeated value within one arm.
    """

    def __init__(self, rows: Rows, *, reward: str) -> None:
        # Under an adaptive policy, each of an export's probabilities belongs to one arm too.
        used = set(map(loose, (rows.source.arm, reward, "probability")))
        self._columns = [
            _Column(name, position)
            for position, name in enumerate(rows.names)
            if name and loose(name) not in used
        ]
        self._rows = 0

    def add(self, arm: str, cells: Sequence[str]) -> None:
        for column in self._columns:
            column.add(cells[column.position].strip(), arm)
        self._rows += 1
        if self._rows % ROWS_BETWEEN_CHECKS == 0:
            self._columns = [column for column in self._columns if column.may_be_id]

    def caution(self) -> Caution | None:
        found = [column for column in self._columns if column.is_repeated_id]
        if not found:
            return None
        # Of a user's id and a session's, the user's repeats more.
        column = max(found, key=lambda column: (column.named, column.again.total()))
        values = len(column.again)
        return Caution(
            code="repeated_units",
            message=f"{quoted(column.name)} repeats: {values + column.again.total():,} rows share "
            f"{values:,} of its values. Each row was counted as a user, so if this column is the "
            "user's id, the verdicts overstate the evidence. "
            f"Give --unit {quoted(column.name)} to count each user once.",
        )


class _Column:
    def __init__(self, name: str, position: int) -> None:
        self.name = name
        self.position = position
        self.named = bool(_ID_NAME.fullmatch(loose(name)))
        # By value: the rows after its first.
        self.again: Counter[str] = Counter()
        self._first_arm: dict[str, str] = {}
        self._shared: set[str] = set()

    def add(self, value: str, arm: str) -> None:
        if first := self._first_arm.get(value):
            self.again[value] += 1
            if arm != first:
                self._shared.add(value)
        elif len(self._first_arm) < FOLLOWED_VALUES and not MISSING.fullmatch(value):
            self._first_arm[value] = arm

    @property
    def may_be_id(self) -> bool:
        """Soon false for a column of categories, which then need not be followed any further."""
        return self.named or len(self._shared) <= len(self._first_arm) / 2

    @property
    def is_repeated_id(self) -> bool:
        repeated = len(self.again)
        if self.named:
            # A column called "customer" may hold only yes and no.
            return repeated > 0 and len(self._first_arm) > 2
        return repeated >= FEWEST_REPEATED and len(self._shared) <= MOST_SHARED * repeated
