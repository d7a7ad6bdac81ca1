"""What the textbooks promise. Gaps are each arm's distance from the best, in the reward's units."""

from collections.abc import Sequence
from math import log

import numpy as np

from fanmill.inference.arrays import Floats
from fanmill.policies.successive_elimination import phase_length


def gaps_of(means: Sequence[float]) -> Floats:
    return max(means) - np.array(means, dtype=np.float64)


def regret(gaps: Floats, pulls: Sequence[float] | Floats) -> float:
    """Σ Δ_i·T_i: what these pulls lose, in expectation, against always serving the best arm."""
    return float(gaps @ pulls)


def etc_regret_bound(gaps: Floats, *, pulls: int, horizon: float, sigma: float) -> float:
    """m·ΣΔ + (n − mK)·ΣΔ·exp(−mΔ²/4σ²), for exactly m pulls of each arm."""
    explored = min(pulls, horizon / len(gaps))
    mistakes = gaps @ np.exp(-pulls * (gaps / sigma) ** 2 / 4)
    return float(explored * gaps.sum() + (horizon - explored * len(gaps)) * mistakes)


def epsilon_greedy_rate(gaps: Floats, *, epsilon: float) -> float:
    """The regret per decision that a constant ε tends to: (ε/K)·ΣΔ."""
    return float(epsilon * gaps.mean())


def phased_pulls_bound(gaps: Floats, *, sigma: float, delta: float) -> Floats:
    """Each arm's outcomes under the phased rule, with probability 1 − δ; infinite in a tie.

    An arm is active in phase ℓ only if Δ ≤ 8·2^−ℓ·σ, and the best until its last rival goes.
    """

    def pulls(gap: float) -> float:
        if gap < 1e-30 * sigma:
            return np.inf
        phases = range(1, max(1, int(np.log2(8 * sigma / gap))) + 1)
        return float(sum(phase_length(phase, arms=len(gaps), delta=delta) for phase in phases))

    return np.array([pulls(max(gap, np.sort(gaps)[1])) for gap in gaps.tolist()])


def lai_robbins_rate(means: Sequence[float], *, sigma: float | None) -> float:
    """Σ Δ_i/KL(μ_i, μ_best): as T grows, no policy good on all instances has less regret per ln T.

    Rewards are normal with this σ, or else binary.
    """
    worse = np.array([mean for mean in means if mean < max(means)])
    divergence = _divergence(worse, np.array(max(means)), sigma)
    return float(((max(means) - worse) / np.maximum(divergence, 1e-300)).sum())


def fewest_decisions(means: Sequence[float], *, sigma: float | None, delta: float) -> float | None:
    """Garivier and Kaufmann's (2016) bound on the mean length of any test that errs ≤ δ.

    The bound is kl(δ, 1 − δ)·min_y (1 + Σ x_a(y))/y, where x_a(y) pulls of rival a for each pull of
    the best arm yield the information y against that rival. A tie has no bound.
    """
    best, *others = sorted(means, reverse=True)
    rivals = np.array(others)[:, None]
    most = _divergence(np.array(best), rivals, sigma).min()
    if most < 1e-30:
        return None
    wanted = most * np.geomspace(1e-3, 0.999, 600)
    low, high = np.zeros((len(rivals), len(wanted))), np.ones((len(rivals), len(wanted)))
    for _ in range(40):
        share = (low + high) / 2
        pulls, middle = share / (1 - share), best + share * (rivals - best)
        gained = _divergence(np.array(best), middle, sigma)
        short = gained + pulls * _divergence(rivals, middle, sigma) < wanted
        low, high = np.where(short, share, low), np.where(short, high, share)
    per_nat = ((1 + pulls.sum(axis=0)) / wanted).min()
    return float(per_nat * (1 - 2 * delta) * log((1 - delta) / delta))


def _divergence(one: Floats, other: Floats, sigma: float | None) -> Floats:
    if sigma is not None:
        return ((one - other) / sigma) ** 2 / 2
    one, other = np.clip(one, 1e-15, 1 - 1e-15), np.clip(other, 1e-15, 1 - 1e-15)
    divergence: Floats = one * np.log(one / other) + (1 - one) * np.log1p(
        (other - one) / (1 - other)
    )
    return divergence
