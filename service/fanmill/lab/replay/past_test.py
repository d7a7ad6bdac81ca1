"""A past test's outcomes by arm, from a file with a row for each user or with counts."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from fanmill.domain.errors import Invalid
from fanmill.files.sheet import quoted, tidy
from fanmill.lab.replay.epochs import Epochs
from fanmill.lab.replay.rows import Caution, Outcome, Rows, Source, likeness
from fanmill.lab.replay.units import Aggregation, Repeats, once_each

# numpy draws without replacement only from fewer than this.
MAX_ROWS_PER_ARM = 10**9


class LoggedArm(Struct, frozen=True, kw_only=True):
    """How many users had each outcome, in rising order. The file's own order plays no part.

    With `covariates`, each user has a separate entry in `values`, and a row in `covariates`.
    """

    name: str
    values: NDArray[np.float64]
    counts: NDArray[np.int64]
    covariates: NDArray[np.float64] | None = None

    @classmethod
    def of(cls, name: str, tally: Mapping[float, int]) -> Self:
        values = sorted(value for value, count in tally.items() if count)
        counts = [tally[value] for value in values]
        return cls(name=name, values=np.array(values, float), counts=np.array(counts, np.int64))

    @classmethod
    def of_users(cls, name: str, users: NDArray[np.float64]) -> Self:
        """From a row for each user: the outcome, and then the covariates."""
        users = users[np.lexsort(users.T[::-1])]
        counts = np.ones(len(users), np.int64)
        return cls(name=name, values=users[:, 0], counts=counts, covariates=users[:, 1:])

    @property
    def rows(self) -> int:
        return int(self.counts.sum())

    @property
    def mean(self) -> float:
        return float(self.values @ self.counts) / self.rows


# The control comes first.
Log = tuple[LoggedArm, ...]


def read_rows(
    source: Source,
    *,
    reward: str,
    unit: str | None = None,
    aggregation: Aggregation | None = None,
    covariates: Sequence[str] = (),
    warn: Callable[[Caution], None] = lambda caution: None,
) -> Log:
    """Read a file with one row for each user or, given the `unit` column, with several.

    A unit's covariates are those of its first row.
    """
    with _naming(source.path):
        rows = Rows(source, [reward, *covariates] if unit is None else [reward, *covariates, unit])
        column, ids = rows.position(reward), None if unit is None else rows.position(unit)
        known = [rows.position(name) for name in covariates]
        if column in known or rows.position(source.arm) in known:
            raise Invalid(
                "cannot have its reward or its arm as a covariate. "
                "Name a column that was known before the test."
            )
        epochs = Epochs.of(rows)
        repeats = Repeats(rows, reward=reward) if unit is None else None
        # A plain file is only counted, so that its rows need not fit in memory.
        spellings: Counter[tuple[str, str]] = Counter()
        kept: list[Outcome] = []
        lines: dict[str, int] = {}
        for line, arm, cells in rows:
            text = cells[column].strip() or ("0" if source.blank == "zero" else "")
            order, probability = epochs.read(cells) if epochs else ("", "")
            if not text and source.blank == "skip":
                continue
            lines.setdefault(text, line)
            if repeats:
                repeats.add(arm, cells)
            if ids is None and epochs is None and not known:
                spellings[arm, text] += 1
            else:
                who = "" if ids is None else tidy(cells[ids])
                before = tuple([cells[place].strip() for place in known])
                kept.append(Outcome(line, arm, text, who, order, probability, before))
        values = rows.numbers(reward, lines)
        for one in kept:
            one.value = values[one.text]
        if unit is not None:
            kept = once_each(kept, column=unit, aggregation=aggregation)
        if epochs:
            kept = epochs.comparable(kept, warn)
        if repeats and (caution := repeats.caution()):
            warn(caution)
        tallies: dict[str, Counter[float]] = {arm: Counter() for arm in rows.arms}
        for (arm, text), count in spellings.items():
            tallies[arm][values[text]] += count
        for one in kept:
            tallies[one.arm][one.value] += 1
        log = _log(rows, tallies)
        for lone in (arm for arm in log if arm.rows == 1):
            raise Invalid(
                f"line {rows.arms[lone.name]}: arm {quoted(lone.name)} has only this "
                f"{'row' if unit is None else 'unit'}. Correct or delete a slip or a total; "
                "for counts, give --trials and --successes."
            )
        return _with_covariates(rows, kept, covariates) if covariates else log


def _with_covariates(rows: Rows, kept: Sequence[Outcome], names: Sequence[str]) -> Log:
    columns = [[one.value for one in kept]]
    for number, name in enumerate(names):
        lines: dict[str, int] = {}
        for one in kept:
            lines.setdefault(one.covariates[number], one.line)
        values = rows.covariates(name, lines)
        columns.append([values[one.covariates[number]] for one in kept])
    users = np.array(columns).T
    numbers = {arm: number for number, arm in enumerate(rows.arms)}
    arms = np.array([numbers[one.arm] for one in kept])
    return tuple(LoggedArm.of_users(arm, users[arms == number]) for arm, number in numbers.items())


def read_counts(source: Source, *, trials: str, successes: str) -> Log:
    """Read a file of counts. An arm's rows, such as one for each day, are added up."""
    with _naming(source.path):
        rows = Rows(source, [trials, successes])
        empty = "0" if source.blank == "zero" else ""
        columns = rows.position(trials), rows.position(successes)
        texts = [
            (line, arm, [cells[column].strip() or empty for column in columns])
            for line, arm, cells in rows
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
    if likeness(tidy(name)) not in (likeness(arm.name) for arm in log):
        names = ", ".join(quoted(arm.name) for arm in log)
        raise Invalid(f"--control {quoted(name)} is not an arm. The file has {names}.")
    return tuple(sorted(log, key=lambda arm: likeness(arm.name) != likeness(tidy(name))))


def _log(rows: Rows, tallies: Mapping[str, Counter[float]]) -> Log:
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
