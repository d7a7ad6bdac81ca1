"""A normal approximation to how the evidence will grow, quick enough for plans and forecasts.

No arm is ever eliminated, and no experiment concluded, on this approximation.
"""

from collections.abc import Callable
from math import floor, log10
from statistics import NormalDist

import numpy as np

from fanmill.inference.arrays import Flags, Floats, Indices
from fanmill.inference.betting import STAKES, lower_bound


def radius(weight: Floats, variance: float, log_alpha: Floats) -> Floats:
    """The scaled lead that proves a difference, for a pair of this weight, n_i·n_j/(n_i + n_j)."""
    wealth = (weight * variance)[..., None] * (-(STAKES**2) / 2)
    return -lower_bound(wealth, np.zeros_like(weight), weight, log_alpha)


def deadline_radius(weight: Floats, final: Floats, variance: float, log_alpha: Floats) -> Floats:
    """The same for the second gambler, whose pair will have this `final` weight at the end date.

    It needs about the score that a two-sided test of that fixed length would, whenever that comes.
    """
    needed = -np.vectorize(NormalDist().inv_cdf)(np.exp(log_alpha) / 2)
    lead: Floats = needed * np.sqrt(variance * np.maximum(final, weight)) / weight
    return lead


def outcomes_needed(gap: float, variance: float, log_alpha: float) -> float:
    """About how many outcomes each arm needs to prove a lead of `gap`; infinite beyond 10^12."""
    sizes = np.geomspace(1, 1e12, 400)
    enough = sizes[radius(sizes / 2, variance, np.array(log_alpha)) <= gap]
    return float(enough.min(initial=np.inf))


def walks(looks: Floats, normals: Floats) -> Floats:
    """Standard Brownian motion at these times, from normals that have them as their last axis."""
    return (normals * np.sqrt(np.diff(looks, prepend=0))).cumsum(axis=-1)


def race(means: Floats, radii: Floats, *, tolerance: float = 0) -> Indices:
    """The look at which each arm stops being served, by arm and run; the last look at the latest.

    `means` is the running estimates by arm, run and look, and `radii` is by arm and look.
    """
    behind = means.max(axis=0) - means
    slack = behind - radii[:, None]
    dropped = _first(slack >= 0)
    end = np.sort(dropped, axis=0)[-2]
    if tolerance:
        end = np.minimum(end, _first(((slack >= -tolerance) | (behind == 0)).all(axis=0)))
    stops: Indices = np.minimum(dropped, end)
    return stops


def _first(happened: Flags) -> Indices:
    happened[..., -1] = True
    first: Indices = happened.argmax(axis=-1)
    return first


def rounded(number: float, way: Callable[[float], int]) -> float:
    """Round up or down to two significant digits, which is all that a forecast deserves."""
    power = floor(log10(number)) - 1
    return float(f"{way(number / 10.0**power)}e{power}")
