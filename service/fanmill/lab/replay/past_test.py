"""A past test's outcomes by arm, from a file with a row for each user or with counts."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, Self

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from fanmill.domain.errors import Invalid
from fanmill.domain.values import MAX_ARMS
from fanmill.files.numerals import read_numbers
from fanmill.files.sheet import ENCODING_CURE, UNDECODED, Sheet, quoted, read_lines, tidy

# numpy draws without replacement only from fewer than this.
MAX_ROWS_PER_ARM = 10**9

# What databases, data frames and spreadsheets write for "no value". "None" can be an arm.
_MISSING = re.compile(r"|nan|null|#?n/a|<na>|\\N|#[a-z/0]+[!?]", re.IGNORECASE)


class LoggedArm(Struct, frozen=True, kw_only=True):
    """How many users had each outcome, in rising order. The file's own order plays no part."""

    name: str
    values: NDArray[np.float64]
    counts: NDArray[np.int64]

    @classmethod
    def of(cls, name: str, tally: Mapping[float, int]) -> Self:
        values = sorted(value for value, count in tally.items() if count)
        counts = [tally[value] for value in values]
        return cls(name=name, values=np.array(values, float), counts=np.array(counts, np.int64))

    @property
    def rows(self) -> int:
        return int(self.counts.sum())

    @property
    def mean(self) -> float:
        return float(self.values @ self.counts) / self.rows


# The control comes first.
Log = tuple[LoggedArm, ...]


class Source(Struct, frozen=True, kw_only=True):
    """A file, and how to read it."""

    path: Path
    arm: str
    # Only rows with this value in this column are read.
    where: tuple[tuple[str, str], ...] = ()
    encoding: str = "utf-8-sig"
    decimal: str | None = None
    blank: Literal["zero", "skip"] | None = None


def read_rows(source: Source, *, reward: str) -> Log:
    """Read a file with one row for each user."""
    with _naming(source.path):
        rows = _Rows(source, [reward])
        spellings: defaultdict[str, Counter[str]] = defaultdict(Counter)
        lines: dict[str, int] = {}
        for line, arm, cells in rows:
            text = cells[0].strip() or ("0" if source.blank == "zero" else "")
            if text or source.blank != "skip":
                spellings[arm][text] += 1
                lines.setdefault(text, line)
        values = rows.numbers(reward, lines)
        tallies: dict[str, Counter[float]] = {arm: Counter() for arm in rows.arms}
        for arm, counted in spellings.items():
            for text, count in counted.items():
                tallies[arm][values[text]] += count
        log = _log(rows, tallies)
        for lone in (arm for arm in log if arm.rows == 1):
            raise Invalid(
                f"line {rows.arms[lone.name]}: arm {quoted(lone.name)} has only this row. Correct "
                "or delete a slip or a total; for counts, give --trials and --successes."
            )
        return log


def read_counts(source: Source, *, trials: str, successes: str) -> Log:
    """Read a file of counts. An arm's rows, such as one for each day, are added up."""
    with _naming(source.path):
        rows = _Rows(source, [trials, successes])
        empty = "0" if source.blank == "zero" else ""
        texts = [
            (line, arm, [cell.strip() or empty for cell in cells]) for line, arm, cells in rows
        ]
        if source.blank == "skip":
            texts = [row for row in texts if all(row[2])]
        values = []
        for position, column in enumerate((trials, successes)):
            lines: dict[str, int] = {}
            for line, _, cells in texts:
                lines.setdefault(cells[position], line)
            numbers = rows.numbers(column, lines, counts=True)
            values.append([int(numbers[cells[position]]) for _, _, cells in texts])
        totals = sum(values[0]), sum(values[1])
        tallies: dict[str, Counter[float]] = {arm: Counter() for arm in rows.arms}
        for (line, arm, _), tried, won in zip(texts, *values, strict=True):
            if won > tried:
                raise Invalid(
                    f"line {line}: {won:,} in {quoted(successes)} is more than {tried:,} in "
                    f"{quoted(trials)}. Each trial succeeds once at most: are the two swapped?"
                )
            if len(texts) > 2 and won and (2 * tried, 2 * won) == totals:
                raise Invalid(
                    f"line {line}: this row is the total of the others. "
                    "Delete it or, if it really is an arm's, split it over two rows."
                )
            tallies[arm].update({0.0: tried - won, 1.0: won})
        return _log(rows, tallies)


def with_control(log: Log, name: str) -> Log:
    """The same arms, with the one called `name` first."""
    if _likeness(tidy(name)) not in (_likeness(arm.name) for arm in log):
        names = ", ".join(quoted(arm.name) for arm in log)
        raise Invalid(f"--control {quoted(name)} is not an arm. The file has {names}.")
    return tuple(sorted(log, key=lambda arm: _likeness(arm.name) != _likeness(tidy(name))))


class _Rows:
    """The wanted rows as (line, arm, further cells). `arms` has the line where each first stood."""

    def __init__(self, source: Source, columns: Sequence[str]) -> None:
        self.source = source
        self.arms: dict[str, int] = {}
        self._width = 1 + len(columns)
        self._sheet = Sheet(
            read_lines(source.path, source.encoding),
            [source.arm, *columns, *(column for column, _ in source.where)],
        )

    def __iter__(self) -> Iterator[tuple[int, str, tuple[str, ...]]]:
        wanted = [tidy(value) for _, value in self.source.where]
        names: dict[str, str] = {}
        for line, cells in self._sheet:
            if wanted and list(map(tidy, cells[self._width :])) != wanted:
                continue
            if cells[0] not in names:
                names[cells[0]] = self._admit(tidy(cells[0]), line)
            yield line, names[cells[0]], cells[1 : self._width]

    def numbers(
        self, column: str, lines: Mapping[str, int], *, counts: bool = False
    ) -> dict[str, float]:
        delimiter = self._sheet.header.delimiter
        return read_numbers(
            column, lines, decimal=self.source.decimal, delimiter=delimiter, counts=counts
        )

    def _admit(self, name: str, line: int) -> str:
        if name in self.arms:
            return name
        column = quoted(self.source.arm)
        where = f"line {line}: {quoted(name)} in {column}"
        if _MISSING.fullmatch(name):
            raise Invalid(f"{where} is an empty value. Name the arm, or delete the row.")
        if any(unicodedata.category(character) == "Cc" for character in name):
            raise Invalid(f"{where} holds a control character. Remove it.")
        if UNDECODED.search(name):
            raise Invalid(f"{where} shows that the file has another encoding. {ENCODING_CURE}.")
        for other, other_line in self.arms.items():
            if _likeness(other) == _likeness(name):
                raise Invalid(
                    f"{where} is nearly {quoted(other)} on line {other_line}. "
                    "Spell one arm one way, or give two arms clearly different names."
                )
        if len(self.arms) == MAX_ARMS:
            raise Invalid(
                f"{where} would be arm {MAX_ARMS + 1}, and {MAX_ARMS} is the limit. "
                "--arm must name the column that says which variant each row got."
            )
        self.arms[name] = line
        return name


def _likeness(name: str) -> str:
    """What remains of a name after the changes that typing and autocorrection make."""
    plain = unicodedata.normalize("NFKC", name).casefold()
    plain = plain.translate(str.maketrans("‘’“”‐–—", "''\"\"---", "\u200b\ufeff"))
    return re.sub(r"\.0*$", "", plain)


def _log(rows: _Rows, tallies: Mapping[str, Counter[float]]) -> Log:
    if not tallies:
        condition = " and ".join(f"{quoted(v)} in {quoted(c)}" for c, v in rows.source.where)
        raise Invalid(f"has no rows {f'with {condition}' if condition else 'below its header'}.")
    if len(tallies) == 1:
        raise Invalid(
            f"has only the arm {quoted(next(iter(tallies)))} in {quoted(rows.source.arm)}. "
            "A test needs two at least."
        )
    for name, tally in tallies.items():
        if not 0 < tally.total() < MAX_ROWS_PER_ARM:
            raise Invalid(
                f"line {rows.arms[name]}: arm {quoted(name)} has {tally.total():,} outcomes. "
                f"A replay needs from 1 to {MAX_ROWS_PER_ARM - 1:,} for each arm."
            )
    return tuple(LoggedArm.of(name, tally) for name, tally in tallies.items())


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except Invalid as error:
        raise Invalid(f"{path.name} {error.detail}") from error
