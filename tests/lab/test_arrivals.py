import numpy as np
import pytest

from fanmill.domain.metrics import Metric
from fanmill.inference.aggregates import Totals
from fanmill.lab.arrivals import Arrivals, RewardDelays
from fanmill.lab.simulation.scenario import Scenario, start
from fanmill.policies import DEFAULT_POLICY, Thompson
from tests.support.command import fanmill

DAY = 2400


def run_of(means, policy=DEFAULT_POLICY, **delays):
    scenario = Scenario(means=means, rewards=RewardDelays(per_day=DAY, window_days=2, **delays))
    return start(scenario, policy, 10**6, (1, 0))


@pytest.mark.parametrize(("goal", "total"), [("maximize", 10_000), ("minimize", 30_000)])
def test_conversions_come_at_the_stated_pace_and_all_within_the_window(goal, total):
    delays = RewardDelays(per_day=DAY, window_days=7, quick=(0.9, 0.1))
    arrivals = Arrivals(delays, Metric(goal=goal), 2, np.random.default_rng(0))
    totals = Totals.of([40_000] * 2, [40_000] * 2, [total] * 2, [total] * 2)
    arrivals.add(1, (0.5, 0.5), totals, span=(0, 0))

    def come(hours):
        ((epoch,),) = arrivals.pending(now=hours * DAY // 24).epochs
        return epoch.rewarded.count / 10_000

    slow = (1 - np.exp(-np.array([1, 36]) / 36)) / (1 - np.exp(-168 / 36))
    assert come(1) == pytest.approx([0.9 + 0.1 * slow[0], 0.1 + 0.9 * slow[0]], abs=0.02)
    assert come(36) == pytest.approx([0.9 + 0.1 * slow[1], 0.1 + 0.9 * slow[1]], abs=0.02)
    assert come(168).tolist() == [1, 1]
    arrivals.remove(1, totals)
    assert arrivals.pending(now=7 * DAY).epochs == [[]]


@pytest.mark.parametrize("policy", [DEFAULT_POLICY, Thompson()])
def test_a_broken_arm_loses_its_traffic_before_any_window_has_ended(policy):
    steered, waiting = (run_of((0.3, 0.02), policy, steer_early=early) for early in (True, False))
    for run in (steered, waiting):
        run.advance(2 * DAY)
        assert run.analysis.folded(0) == 0
    assert steered.pulls[1] < 0.2 * 2 * DAY < 0.45 * 2 * DAY < waiting.pulls[1]


@pytest.mark.drill
def test_the_best_arm_wins_though_it_is_held_back_for_converting_slowly():
    run = run_of((0.3, 0.4), quick=(1, 0))
    run.advance(10**6)
    assert (run.first_hold < DAY, run.analysis.allocation.winner) == (True, 1)


@pytest.mark.drill
def test_simulate_takes_delayed_rewards_and_names_a_missing_flag():
    flags = ["simulate", "--means", "0.3,0.02", "--runs", 2, "--window-days", 1]
    assert "held an arm back in 100% of runs" in fanmill(*flags, "--per-day", 500).output
    assert "held no arm back" in fanmill(*flags, "--per-day", 500, "--no-steer-early").output
    assert "--per-day" in fanmill(*flags, code=1).output
    assert (
        "--quick must be one" in fanmill(*flags, "--per-day", 5, "--quick", "1,1,1", code=1).output
    )
