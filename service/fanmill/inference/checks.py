"""Checks on what the guarantee assumes: no sample ratio mismatch, and a large enough σ."""

from math import log, sqrt

import numpy as np

from fanmill.inference.aggregates import Totals
from fanmill.inference.arrays import Floats, padded, ratio
from fanmill.inference.betting import LOG_PRIOR, STAKES

TILTS: Floats = np.concatenate((2 * STAKES, -2 * STAKES))
LOG_MISMATCH = log(1000)

_LOG_TILT_PRIOR = np.tile(LOG_PRIOR - log(2), 2)
# A correctly declared σ is called too small with probability e^−12 at most, at any one look.
_SIGMA_SURPRISE = 12
_SIGMA_SLACK = 1.1


class SampleRatioTest:
    """Bets, by arm and tilt θ, that the arms' counts stray from the logged probabilities.

    N outcomes win θ·n_a − N·ln(1 + p_a·(e^θ − 1)). That is linear in the counts, so it is worked
    out only when the allocation changes or the result is needed.
    """

    def __init__(self, wealth: Floats, counted: Floats) -> None:
        self._wealth = wealth
        self._counted = counted
        self._probability: tuple[float, ...] = ()

    def expect(self, probability: tuple[float, ...], count: Floats) -> None:
        """Expect the outcomes after `count` to be split by `probability`, renormalised."""
        if probability != self._probability:
            self._wealth, self._counted = self.wealth(count), count.copy()
            self._probability = probability

    def wealth(self, count: Floats) -> Floats:
        """Log-wealth, given each arm's outcomes so far."""
        wealth = padded(self._wealth, len(count), axis=0)
        if any(self._probability):
            chance = np.array(self._probability) / sum(self._probability)
            fresh = count[: len(chance)] - self._counted
            moments = np.log1p(chance[:, None] * np.expm1(TILTS))
            wealth[: len(chance)] += fresh[:, None] * TILTS - fresh.sum() * moments
        return wealth

    def log_e_value(self, count: Floats, *, first_arms: int) -> float:
        """ln E against the logged split. The arm added r-th weighs 1/(r·(r + 1)) in the mixture."""
        rank = np.arange(1.0, len(count) + 1)
        shares = np.where(rank <= first_arms, first_arms + 1, rank * (rank + 1))
        terms = self.wealth(count) + _LOG_TILT_PRIOR - np.log(shares)[:, None]
        return float(terms.max() + np.log(np.exp(terms - terms.max()).sum()))


def scatter(step: Totals) -> tuple[float, float]:
    """One step's squared deviations from each arm's mean, and their degrees of freedom."""
    # Far from 0 the subtraction is mostly rounding error, which must not pass for spread.
    deviations = step.squares * (1 - 1e-12) - ratio(step.total * step.total, step.count)
    return float(np.maximum(deviations, 0).sum()), float(np.maximum(step.count - 1, 0).sum())


def excess_spread(deviations: float, freedom: float) -> float | None:
    """The observed standard deviation over the declared σ, if that is clearly above 1.

    "Clearly" is Laurent and Massart's bound on the upper tail of a chi-squared variable.
    """
    if not freedom:
        return None
    observed = 4 * deviations / freedom
    surprise = _SIGMA_SURPRISE / freedom
    allowed = max(1 + 2 * sqrt(surprise) + 2 * surprise, _SIGMA_SLACK**2)
    return sqrt(observed) if observed > allowed else None
