"""Between a metric's own units and the scale that the evidence works on."""

import numpy as np
from msgspec import Struct

from fanmill.domain.metrics import Metric
from fanmill.inference.arrays import Floats


class Scale(Struct, frozen=True):
    """outcome = origin + unit·y. On this scale more is better, σ is ½, and a range is [0, 1]."""

    origin: float
    unit: float
    bounded: bool

    @classmethod
    def of(cls, metric: Metric) -> "Scale":
        low, high = metric.bounds
        bounded = metric.type != "sub_gaussian"
        if metric.goal == "minimize":
            return cls(high if bounded else 0.0, -2 * metric.spread, bounded)
        return cls(low if bounded else 0.0, 2 * metric.spread, bounded)

    @property
    def span(self) -> float:
        return abs(self.unit)

    def scaled(self, outcomes: Floats) -> Floats:
        return (outcomes - self.origin) / self.unit

    def of_one(self, outcome: float) -> float:
        return (outcome - self.origin) / self.unit

    def levels(self, intervals: Floats) -> Floats:
        """Scaled intervals of means, with their ends on the last axis, in the metric's units."""
        return np.sort(self.origin + self.unit * intervals) + 0.0

    def differences(self, intervals: Floats) -> Floats:
        return np.sort(self.unit * intervals) + 0.0
