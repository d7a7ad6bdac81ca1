from math import e, log, sqrt

import numpy as np
import pytest

from fanmill.lab.simulation import theory
from fanmill.lab.spread import rate_interval, spread


@pytest.mark.parametrize(
    ("means", "played", "regrets"),
    [
        ((1, -1), [1, 0, 1, 0, 1, 0], [2, 2, 4, 4, 6, 6]),
        ((1, -1, 0), [1, 1, 2, 0, 0], [2, 4, 5, 5, 5]),
    ],
)
def test_regret_adds_up_the_gaps_of_the_arms_played(means, played, regrets):
    pulls = np.eye(len(means))[played].cumsum(axis=0)
    assert [theory.regret(theory.gaps_of(means), so_far) for so_far in pulls] == regrets


@pytest.mark.parametrize(
    ("horizon", "gap", "pulls", "bound"),
    [
        (1000, 0.5, 67, 40.074758),
        (1000, 0.1, 367, 47.327141),
        (10_000, 0.1, 1288, 158.462635),
        (100, 0.1, 1, 9.875531),
    ],
)
def test_explore_then_commits_bounds_are_the_textbooks(horizon, gap, pulls, bound):
    found = theory.etc_regret_bound(np.array([0, gap]), pulls=pulls, horizon=horizon, sigma=1)
    tuned = min(horizon * gap, gap + 4 / gap * (1 + max(0, log(horizon * gap**2 / 4))))
    assert found == pytest.approx(bound, abs=1e-6)
    assert found <= tuned <= gap + (8 + 2 / e) * sqrt(horizon)


def test_epsilon_greedys_limit_is_its_share_of_the_gaps():
    gaps = theory.gaps_of((0.5, 0.4, 0.3, 0))
    assert theory.epsilon_greedy_rate(gaps, epsilon=0.1) == pytest.approx(0.02)


def test_a_phased_arm_is_pulled_until_its_gap_is_above_eight_epsilon_sigma():
    pulls = theory.phased_pulls_bound(np.array([0, 0.9, 1.1, 9]), sigma=1, delta=0.05)
    assert pulls.tolist() == [47 + 229 + 1020, 47 + 229 + 1020, 47 + 229, 47]


def test_lai_and_robbins_rate_for_normal_arms_is_two_sigma_squared_over_each_gap():
    assert theory.lai_robbins_rate((0.5, 0.4, 0.5, 0), sigma=3) == pytest.approx(18 * (10 + 2))


@pytest.mark.parametrize(
    ("means", "sigma", "fewest"),
    [
        ((0.05, 0.06), None, 11_000),
        ((0.04, 0.045, 0.05, 0.06), None, 13_300),
        ((0.3, 0.21, 0.2, 0.19, 0.18), None, 870),
        ((0.5, 0.4, 0.3, 0), 1, 2290),
        # Two normal arms have the closed form 8σ²/Δ²·kl(δ, 1 − δ).
        ((0, 1), 2, 32 * 0.9 * log(19)),
    ],
)
def test_the_fewest_decisions_match_an_independent_calculation(means, sigma, fewest):
    assert theory.fewest_decisions(means, sigma=sigma, delta=0.05) == pytest.approx(
        fewest, rel=0.01
    )


def test_no_number_of_decisions_separates_a_tie():
    assert theory.fewest_decisions((0.1, 0.1, 0), sigma=None, delta=0.05) is None


def test_uncertainty_is_given_where_there_is_any_to_give():
    assert (spread([]).mean, spread([3]).standard_error) == (None, None)
    assert (spread([1, 3]).mean, spread([1, 3]).standard_error) == (2, pytest.approx(1))
    assert rate_interval(0, 100) == (0, pytest.approx(0.037, abs=5e-4))
