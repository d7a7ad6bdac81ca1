import pytest

from fanmill.domain.stop import StopRules
from fanmill.lab import process_pool
from fanmill.lab.simulation.comparison import simulate
from fanmill.lab.simulation.scenario import Scenario
from fanmill.policies import (
    DEFAULT_POLICY,
    EpsilonGreedy,
    ExploreThenCommit,
    Fixed,
    SuccessiveElimination,
)

NORMAL = Scenario(means=(1, 0.5, 0), sigma=1)


def test_each_policy_stays_within_what_theory_says():
    policies = [DEFAULT_POLICY, SuccessiveElimination(rule="phased"), EpsilonGreedy(), Fixed()]
    result = simulate(NORMAL, policies, runs=6, horizon=10_000, jobs=1)
    anytime, phased, greedy, fixed = result.policies
    assert result.decisions_lower_bound < anytime.decisions.mean < phased.decisions.mean
    assert (anytime.concluded_rate, anytime.wrong_winner_rate) == (1, 0)
    assert anytime.curves.worse_arm_chance[0] == pytest.approx(2 / 3)
    assert anytime.curves.worse_arm_chance[-1] == 0
    assert phased.regret.mean < phased.regret_bound.regret
    assert greedy.regret.mean == pytest.approx(greedy.regret_bound.regret, rel=0.15)
    assert (greedy.concluded_rate, greedy.decisions.mean, greedy.confident_rate) == (0, None, 1)
    assert fixed.regret.mean == pytest.approx(result.even_split.regret_at_horizon, rel=0.02)
    assert anytime.regret.mean < result.even_split.regret.mean


def test_a_hasty_commit_shows_as_wrong_winners_and_the_regret_that_follows():
    scenario, policy = Scenario(means=(0.5, 0.52)), ExploreThenCommit(pulls_per_arm=1)
    (result,) = simulate(scenario, [policy], runs=20, horizon=50, jobs=1).policies
    assert result.wrong_winner_interval[0] < 0.5 < result.wrong_winner_interval[1]
    assert result.regret.mean == pytest.approx(result.wrong_winner_rate, abs=0.1)
    assert result.wrong_winner_bound is None


def test_minimizing_with_drift_delay_and_a_tolerance_ends_on_a_good_enough_arm():
    scenario = Scenario(
        means=(5, 5.1, 9),
        sigma=1,
        goal="minimize",
        drift=1,
        delay=100,
        stop=StopRules(tolerance=0.5),
    )
    result = simulate(scenario, [DEFAULT_POLICY], runs=5, jobs=1)
    (policy,) = result.policies
    assert (policy.concluded_rate, policy.wrong_winner_rate) == (1, 0)
    assert 100 < policy.decisions.median < result.horizon


def test_the_result_depends_on_the_seed_and_not_on_the_processes(monkeypatch):
    def result(seed, jobs):
        return simulate(NORMAL, [DEFAULT_POLICY], runs=3, seed=seed, jobs=jobs).policies

    monkeypatch.setattr(process_pool, "WORTH_SPREADING_SECONDS", 0)
    assert result(1, jobs=2) == result(1, jobs=1) != result(2, jobs=1)
