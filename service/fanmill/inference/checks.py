"""Checks on what the guarantee assumes: the logged split, and the declared σ."""

from functools import lru_cache
from math import log, sqrt

import numpy as np

from fanmill.inference.arrays import Floats, ratio
from fanmill.inference.betting import LOG_PRIOR, STAKES

TILTS: Floats = np.concatenate((2 * STAKES, -2 * STAKES))
LOG_MISMATCH = log(1000)

_LOG_TILT_PRIOR = np.tile(LOG_PRIOR - log(2), 2)
# A true σ is called too small with probability e^−12 at most, at any one look.
_SIGMA_SURPRISE = 12
_SIGMA_SLACK = 1.1


def split_winnings(probability: tuple[float, ...], count: Floats) -> Floats:
    """Log-wealth by arm and tilt θ, of bets that the arms' counts stray from the logged split.

    It is θ·n_a − N·ln(1 + p_a·(e^θ − 1)), with p renormalised over the arms that take part.
    """
    winnings: Floats = count[:, None] * TILTS - count.sum() * _log_moments(probability)
    return winnings


@lru_cache(maxsize=32)
def _log_moments(probability: tuple[float, ...]) -> Floats:
    chance = np.array(probability)
    moments: Floats = np.log1p(ratio(chance, chance.sum())[:, None] * np.expm1(TILTS))
    return moments


def log_split_evidence(wealth: Floats, *, first_arms: int) -> float:
    """ln E against the logged split. The arm added r-th weighs 1/(r·(r + 1)) in the mixture."""
    rank = np.arange(1.0, len(wealth) + 1)
    shares = np.where(rank <= first_arms, first_arms + 1, rank * (rank + 1))
    terms = wealth + _LOG_TILT_PRIOR - np.log(shares)[:, None]
    return float(terms.max() + np.log(np.exp(terms - terms.max()).sum()))


def scatter(step: Floats) -> tuple[float, float]:
    """One step's squared deviations from each arm's mean, and their degrees of freedom."""
    _, count, total, squares = step
    # Far from 0 the subtraction is mostly rounding error, which must not pass for spread.
    deviations = squares * (1 - 1e-12) - ratio(total * total, count)
    return float(np.maximum(deviations, 0).sum()), float(np.maximum(count - 1, 0).sum())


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
