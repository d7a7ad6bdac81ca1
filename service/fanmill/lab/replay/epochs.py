"""Replaying Fanmill's own export, in which the split may have changed while the base rate moved.

If all rows were pooled, an arm would get the credit for the times at which it was served most. So
only the span in which all arms have outcomes is used, and each row is kept with chance (its arm's
least probability) / (its own logged probability). Every arm is then sampled at a steady rate: the
rejection sampling of Li, Chu, Langford and Wang (2011).
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np

from fanmill.domain.errors import Invalid
from fanmill.files.sheet import quoted
from fanmill.inference.arrays import Floats
from fanmill.lab.replay.rows import Caution, Outcome, Rows

_CURE = "Give --where epoch=NUMBER to replay one split alone"


class Epochs:
    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        # Order by decision where possible: an arm's last outcomes are left out when it goes out, so
        # its rows may end well before its last epoch does.
        self._order_name = "decision" if rows.has("decision") else "epoch"
        self._order, self._epoch, self._probability = map(
            rows.position, (self._order_name, "epoch", "probability")
        )
        self._seen: set[str] = set()

    @classmethod
    def of(cls, rows: Rows) -> Self | None:
        return cls(rows) if rows.has("epoch") and rows.has("probability") else None

    def read(self, cells: Sequence[str]) -> tuple[str, str]:
        """Note any row, with an outcome or not, and give its order and its probability."""
        self._seen.add(cells[self._epoch].strip())
        return cells[self._order].strip(), cells[self._probability].strip()

    def comparable(self, rows: list[Outcome], warn: Callable[[Caution], None]) -> list[Outcome]:
        """The rows that a test with one split throughout would have logged."""
        if len(self._seen) < 2 or not rows:
            return rows
        order = self._numbers(self._order_name, rows, [row.order for row in rows], counts=True)
        chance = self._numbers("probability", rows, [row.probability for row in rows])
        for wrong in (rows[n] for n in np.flatnonzero((chance <= 0) | (chance > 1))):
            raise Invalid(
                f"line {wrong.line}: {quoted(wrong.probability)} in 'probability' is not the "
                "chance of an arm. Rename the column if it is not from Fanmill's export."
            )
        numbers = {name: number for number, name in enumerate(self._rows.arms)}
        arms = np.array([numbers[row.arm] for row in rows])
        each = [arms == arm for arm in np.unique(arms)]
        begins, ends = max(order[own].min() for own in each), min(order[own].max() for own in each)
        keep = (begins <= order) & (order <= ends)
        # A fixed seed, so that a file always reads the same.
        draws = np.random.default_rng(0).random(len(rows))
        for own in each:
            keep[own] &= draws[own] * chance[own] < chance[own & keep].min(initial=1)
        kept = [rows[n] for n in np.flatnonzero(keep)]
        left = Counter(row.arm for row in kept)
        scarce = min(numbers, key=lambda arm: left[arm])
        if left[scarce] < 2:
            raise Invalid(
                f"has {len(self._seen):,} epochs, and too few outcomes of {quoted(scarce)} from a "
                f"time when all arms were served. Other times cannot be compared. {_CURE}."
            )
        warn(
            Caution(
                code="split_changed",
                message=f"The split changed during this test ({len(self._seen):,} epochs). "
                f"By the logged probabilities, {len(kept):,} of its {len(rows):,} outcomes are "
                f"used, so that every arm covers the same times. {_CURE}.",
            )
        )
        return kept

    def _numbers(
        self, column: str, rows: Sequence[Outcome], texts: Sequence[str], *, counts: bool = False
    ) -> Floats:
        lines: dict[str, int] = {}
        for row, text in zip(rows, texts, strict=True):
            if not text:
                raise Invalid(f"line {row.line}: {quoted(column)} is empty. Fill it in.")
            lines.setdefault(text, row.line)
        values = self._rows.numbers(column, lines, counts=counts)
        return np.array([values[text] for text in texts])
