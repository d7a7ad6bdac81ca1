"""Where a simulated experiment's outcomes come from."""

from collections.abc import Callable, Sequence
from math import sqrt
from typing import Protocol

import numpy as np

from fanmill.domain.batches import Rows
from fanmill.domain.metrics import Metric
from fanmill.inference.aggregates import Totals
from fanmill.inference.arrays import Floats, Indices, ratio
from fanmill.inference.scale import Scale
from fanmill.lab.numeric import NumericShape


class Source(Protocol):
    def draw(self, pulls: Indices, *, position: float) -> Totals | Rows | None:
        """Draw `pulls` decisions for each arm. Returns None once the source has run out.

        The result is totals on the metric's `Scale` or, for a `numeric` metric, rows from
        `rows_of`. `position` is how many decisions came before the middle one of this draw.
        """


def arms_of(pulls: Indices) -> Indices:
    """Each decision's arm, in the order of the arms."""
    return np.repeat(np.arange(len(pulls)), pulls)


def rows_of(
    arms: Indices,
    values: Floats,
    *,
    rewards: Indices | None = None,
    covariates: Floats | None = None,
) -> Rows:
    """Rows whose time and epoch are yet to be set. By default each has one reward."""
    unset = np.zeros_like(arms)
    rows = Rows(unset, arms, unset, unset, unset + 1 if rewards is None else rewards, values)
    return rows if covariates is None else rows.with_covariates(covariates)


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
        self._bounded = metric.type != "sub_gaussian"
        self._random = random
        self._means = means if callable(means) else self._scale.scaled(np.array(means, np.float64))

    def draw(self, pulls: Indices, *, position: float) -> Totals:
        means = self._scale.scaled(self._means(position)) if callable(self._means) else self._means
        means = means[: len(pulls)]
        if self._bounded:
            # For a few arms, one call each is several times quicker than a call with arrays.
            hits = list(map(self._random.binomial, pulls.tolist(), means.tolist()))
            return Totals.of(pulls, pulls, hits, hits)
        count = pulls.astype(np.float64)
        total = count * means + np.sqrt(count) * self._random.standard_normal(len(count)) / 2
        scatter = self._random.standard_gamma(np.maximum(count - 1, 0) / 2) / 2
        return Totals.of(count, count, total, ratio(total * total, count) + scatter)


class Amounts:
    """Outcomes of a `numeric` metric: normal or, with `buyers`, 0 or a lognormal amount.

    With chance ρ, a unit's covariate is the outcome that the unit would have had under the control.
    Otherwise it is another unit's. So the correlation is ρ, and no arm affects the covariate.
    """

    def __init__(
        self,
        shape: NumericShape,
        means: Sequence[float] | Callable[[float], Floats],
        random: np.random.Generator,
    ) -> None:
        self._shape = shape
        self._random = random
        self._means = means if callable(means) else lambda position: np.array(means, np.float64)
        self._control = float(self._means(0)[0])

    def draw(self, pulls: Indices, *, position: float) -> Rows:
        arms, means, random = arms_of(pulls), self._means(position), self._random
        luck, size = random.random(len(arms)), random.standard_normal(len(arms))
        values = self._outcomes(means[arms], luck, size)
        if not self._shape.variance_reduction:
            return rows_of(arms, values)
        other = random.random(len(arms)) >= sqrt(self._shape.variance_reduction)
        luck[other], size[other] = random.random(other.sum()), random.standard_normal(other.sum())
        return rows_of(arms, values, covariates=self._outcomes(means[:1], luck, size)[:, None])

    def _outcomes(self, means: Floats, luck: Floats, size: Floats) -> Floats:
        shape = self._shape
        if not shape.buyers:
            return means + (shape.sd or 0) * size
        amount, skew = self._control / shape.buyers, shape.skew(self._control)
        return np.where(luck < means / amount, amount * np.exp(skew * (size - skew / 2)), 0)
