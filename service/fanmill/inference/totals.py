"""A batch's totals: all that the evidence ever sees of its outcomes."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from fanmill.domain.metrics import Metric
from fanmill.domain.values import Millis
from fanmill.inference.aggregates import Totals
from fanmill.inference.arrays import Floats
from fanmill.inference.scale import Scale

Integers = NDArray[np.integer[Any]]


class EpochTotals(Struct, frozen=True, kw_only=True):
    """One epoch's part of a batch, by arm.

    `count` is of the decisions that have an outcome. `total` and `squares` are sums of those
    outcomes on the evidence's `Scale`, where a narrow range far from 0 loses no precision.
    """

    epoch: int
    probability: list[float]
    decisions: list[int]
    count: list[int]
    total: list[float]
    squares: list[float]

    @classmethod
    def of(cls, epoch: int, probability: Sequence[float], totals: Totals) -> Self:
        return cls(
            epoch=epoch,
            probability=list(probability),
            decisions=totals.decisions.astype(int).tolist(),
            count=totals.count.astype(int).tolist(),
            total=totals.total.tolist(),
            squares=totals.squares.tolist(),
        )

    @property
    def totals(self) -> Totals:
        return Totals.of(self.decisions, self.count, self.total, self.squares)


class Batch(Struct, frozen=True, kw_only=True):
    """Decisions that are folded together. The evidence takes a step for each of their epochs."""

    decisions: int
    first_at: Millis
    last_at: Millis
    steps: list[EpochTotals]


class PendingEpoch(Struct, frozen=True):
    """One epoch's unfolded decisions. The count and the sums are of those with a reward so far."""

    epoch: int
    probability: Sequence[float]
    rewarded: Totals


def sum_by(cells: Integers, scaled: Floats, *, size: int) -> Totals:
    """The totals of each cell, given each decision's cell and its outcome or NaN."""
    known = ~np.isnan(scaled)
    values = np.where(known, scaled, 0)
    columns = (None, known, values, values * values)
    return Totals.of(*(np.bincount(cells, column, size).astype(float) for column in columns))


def total_batch(
    metric: Metric,
    *,
    arms: Integers,
    epochs: Integers,
    times: Integers,
    outcomes: Floats,
    allocations: Mapping[int, Sequence[float]],
) -> Batch:
    """Total one or more decisions. `outcomes` is in the metric's units, NaN where left out."""
    scaled = Scale.of(metric).scaled(outcomes)
    steps = []
    for epoch in np.unique(epochs).tolist():
        rows = epochs == epoch
        totals = sum_by(arms[rows], scaled[rows], size=len(allocations[epoch]))
        steps.append(EpochTotals.of(epoch, allocations[epoch], totals))
    return Batch(
        decisions=len(arms), first_at=int(times.min()), last_at=int(times.max()), steps=steps
    )
