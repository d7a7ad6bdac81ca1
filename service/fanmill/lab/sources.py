"""Where a simulated experiment's outcomes come from."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from fanmill.domain.metrics import Metric
from fanmill.inference.aggregates import Totals
from fanmill.inference.arrays import Floats, Indices, ratio
from fanmill.inference.scale import Scale


class Source(Protocol):
    def draw(self, pulls: Indices, *, position: float) -> Totals | None:
        """Totals for this many decisions of each arm, on the metric's `Scale`; None at its end.

        `position` is how many decisions came before the middle one of them.
        """


class Distribution:
    """Normal outcomes of the metric's σ or, where it has a range, outcomes at its two ends.

    `means` is in the metric's units: constant, or a function of the position.
    """

    def __init__(
        self,
        metric: Metric,
        means: Sequence[float] | Callable[[float], Floats],
        random: np.random.Generator,
    ) -> None:
        self._scale = Scale.of(metric)
        self._random = random
        self._means = means if callable(means) else self._scale.scaled(np.array(means, np.float64))

    def draw(self, pulls: Indices, *, position: float) -> Totals:
        means = self._scale.scaled(self._means(position)) if callable(self._means) else self._means
        means = means[: len(pulls)]
        if self._scale.bounded:
            # For a few arms, one call each is several times quicker than a call with arrays.
            hits = list(map(self._random.binomial, pulls.tolist(), means.tolist()))
            return Totals.of(pulls, pulls, hits, hits)
        count = pulls.astype(np.float64)
        total = count * means + np.sqrt(count) * self._random.standard_normal(len(count)) / 2
        scatter = self._random.standard_gamma(np.maximum(count - 1, 0) / 2) / 2
        return Totals.of(count, count, total, ratio(total * total, count) + scatter)
