"""A batch's totals: all that the evidence ever sees of its outcomes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from fanmill.domain.metrics import Metric
from fanmill.domain.values import Millis
from fanmill.inference.arrays import Floats
from fanmill.inference.scale import Scale

Integers = NDArray[np.integer[Any]]


class Step(Struct, frozen=True, kw_only=True):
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


class Batch(Struct, frozen=True, kw_only=True):
    decisions: int
    first_at: Millis
    last_at: Millis
    steps: list[Step]


def sum_by(cells: Integers, scaled: Floats, *, size: int) -> Floats:
    """Four rows, by cell: decisions, and the count, sum and sum of squares of their outcomes."""
    known = ~np.isnan(scaled)
    values = np.where(known, scaled, 0)
    columns = (None, known, values, values * values)
    return np.array([np.bincount(cells, column, size) for column in columns], dtype=np.float64)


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
        probability = [float(share) for share in allocations[epoch]]
        decisions, count, total, squares = sum_by(arms[rows], scaled[rows], size=len(probability))
        steps.append(
            Step(
                epoch=epoch,
                probability=probability,
                decisions=decisions.astype(int).tolist(),
                count=count.astype(int).tolist(),
                total=total.tolist(),
                squares=squares.tolist(),
            )
        )
    return Batch(
        decisions=len(arms), first_at=int(times.min()), last_at=int(times.max()), steps=steps
    )
