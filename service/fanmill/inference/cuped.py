"""CUPED: reducing variance by subtracting the part of each outcome that covariates predict.

The prediction is a least-squares fit over all arms together. A batch is predicted from earlier
batches alone, and never from its units' arms. So a poor fit can cost precision, but cannot void the
guarantee.
"""

import numpy as np

from fanmill.domain.values import MAX_MAGNITUDE, Strict
from fanmill.inference.arrays import Floats, ratio

# Added to the covariates' correlation matrix, so that collinear ones still have a solution.
_RIDGE = 1e-11


class Moments(Strict, frozen=True, kw_only=True):
    """The means and cross-products of some outcomes (on the evidence's `Scale`) and covariates.

    The columns are each covariate less its origin (0 where it is missing), then whether each is
    missing, and last the outcome.
    """

    # By covariate: the mean of its first values; None until it has had one.
    origins: list[float | None]
    count: int
    means: list[float]
    # Sums of products of deviations from those means.
    products: list[list[float]]
    lowest: float
    highest: float
    # Over the outcomes that had a prediction: the squared errors about the earlier mean (before),
    # and about the prediction (after).
    squares_before: float
    squares_after: float

    def __add__(self, later: "Moments") -> "Moments":
        """Chan, Golub and LeVeque's update, which loses no precision far from 0."""
        count = self.count + later.count
        shift = np.subtract(later.means, self.means)
        between = shift[:, None] * shift * (self.count * later.count / count)
        return Moments(
            origins=later.origins,
            count=count,
            means=(self.means + shift * (later.count / count)).tolist(),
            products=(between + self.products + later.products).tolist(),
            lowest=min(self.lowest, later.lowest),
            highest=max(self.highest, later.highest),
            squares_before=self.squares_before + later.squares_before,
            squares_after=self.squares_after + later.squares_after,
        )

    @property
    def variance_reduction(self) -> float | None:
        """The share of variance that predictions have removed; 0 where they added some."""
        if not self.squares_before:
            return None
        return max(1 - self.squares_after / self.squares_before, 0.0)

    def explained(self, columns: Floats) -> Floats:
        """Each prediction less the mean outcome. Predictions stay within the outcomes so far."""
        products, means = np.array(self.products), np.array(self.means)
        spread = np.sqrt(products.diagonal()[:-1])
        # A constant column has no spread, and gets no slope.
        per_spread = ratio((spread > 0) * 1.0, spread)
        correlations = products[:-1, :-1] * per_spread[:, None] * per_spread
        correlations += _RIDGE * np.eye(len(spread))
        slopes = np.linalg.solve(correlations, products[:-1, -1] * per_spread) * per_spread
        explained: Floats = slopes @ columns - slopes @ means[:-1]
        return explained.clip(self.lowest - means[-1], self.highest - means[-1])


def regress(
    earlier: Moments | None, covariates: Floats, outcomes: Floats, *, predict: bool
) -> tuple[Floats, Moments]:
    """The part of each outcome that its covariates explain, and the moments of these outcomes.

    `covariates` has a row for each outcome. Without `predict` nothing is explained yet.
    """
    values = np.ascontiguousarray(covariates.T)
    present = abs(values) <= MAX_MAGNITUDE
    origins: list[float | None] = list(earlier.origins) if earlier else [None] * len(values)
    for number, origin in enumerate(origins):
        if origin is None and present[number].any():
            origins[number] = float(values[number, present[number]].mean())
    shifted = np.where(present, values - np.array(origins, np.float64)[:, None], 0)
    columns: Floats = np.concatenate((shifted, ~present, outcomes[None]), dtype=np.float64)
    explained, before, after = np.zeros(len(outcomes)), 0.0, 0.0
    if earlier and predict:
        explained = earlier.explained(columns[:-1])
        errors = outcomes - earlier.means[-1]
        before = float(errors @ errors)
        errors -= explained
        after = float(errors @ errors)
    # Subtract the first row's values, so that a constant column comes out as exactly 0.
    first = columns[:, 0].copy()
    columns -= first[:, None]
    means = columns.sum(axis=1) / len(outcomes)
    columns -= means[:, None]
    return explained, Moments(
        origins=origins,
        count=len(outcomes),
        means=(first + means).tolist(),
        products=(columns @ columns.T).tolist(),
        lowest=float(outcomes.min()),
        highest=float(outcomes.max()),
        squares_before=before,
        squares_after=after,
    )
