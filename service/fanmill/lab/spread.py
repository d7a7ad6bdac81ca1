"""Figures over many runs, with their uncertainty."""

from collections.abc import Sequence
from math import sqrt

import numpy as np
from msgspec import Struct

from fanmill.domain.values import Interval

Z_95 = 1.959964


class Spread(Struct, frozen=True, kw_only=True):
    """A figure's distribution over the runs. Every field is None if no run has the figure."""

    mean: float | None = None
    standard_error: float | None = None
    median: float | None = None
    p90: float | None = None


def spread(values: Sequence[float]) -> Spread:
    if not values:
        return Spread()
    median, p90 = np.quantile(values, (0.5, 0.9)).tolist()
    error = float(np.std(values, ddof=1)) / sqrt(len(values)) if len(values) > 1 else None
    return Spread(mean=float(np.mean(values)), standard_error=error, median=median, p90=p90)


def rate_interval(hits: int, runs: int) -> Interval:
    """Wilson's 95% interval, which stays honest when nothing has happened."""
    middle = (hits + Z_95**2 / 2) / (runs + Z_95**2)
    half = Z_95 * sqrt(hits * (runs - hits) / runs + Z_95**2 / 4) / (runs + Z_95**2)
    return (middle - half if hits else 0.0), (middle + half if hits < runs else 1.0)
