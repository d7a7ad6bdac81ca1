"""Conversion between a metric's own units and the scale that the evidence works on."""

import numpy as np
from msgspec import Struct

from fanmill.domain.metrics import Metric
from fanmill.inference.arrays import Floats


class Scale(Struct, frozen=True):
    """The map outcome = origin + unit·y, chosen so that a larger y is always better.

    On this scale a range is [0, 1] and a declared σ is ½. A `numeric` metric has neither, so it is
    only mirrored.
    """

    origin: float
    unit: float
    # What an outcome may be, in the metric's units.
    lowest: float
    highest: float

    @classmethod
    def of(cls, metric: Metric) -> "Scale":
        low, high = metric.bounds
        sign = -1 if metric.goal == "minimize" else 1
        if metric.type == "numeric":
            if metric.default is not None and metric.aggregation != "per_event":
                low, high = min(low, metric.default), max(high, metric.default)
            return cls(0.0, sign, low, high)
        worst = high if sign < 0 else low
        return cls(0.0 if metric.sigma else worst, 2 * sign * metric.spread, low, high)

    @property
    def span(self) -> float:
        return abs(self.unit)

    def scaled(self, outcomes: Floats) -> Floats:
        return (outcomes - self.origin) / self.unit

    def of_one(self, outcome: float) -> float:
        return (outcome - self.origin) / self.unit

    def levels(self, intervals: Floats) -> Floats:
        """Scaled intervals of means, with their ends on the last axis, in the metric's units."""
        levels: Floats = np.sort(self.origin + self.unit * intervals)
        return np.clip(levels, self.lowest, self.highest) + 0.0

    def differences(self, intervals: Floats) -> Floats:
        return np.sort(self.unit * intervals) + 0.0
