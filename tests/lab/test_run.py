import numpy as np
import pytest

from fanmill.domain.batches import cut_batch
from fanmill.domain.metrics import Metric
from fanmill.lab.run import Run
from fanmill.lab.sources import Distribution
from fanmill.lab.traffic import Traffic
from fanmill.policies import EpsilonGreedy, Fixed
from tests.engine.bench import design


def run_of(means, *, delay=0, source=Distribution, **settings):
    random, plan = np.random.default_rng(0), design(**settings)
    keys = "abc"[: len(means)]
    return Run(plan, keys, [source(plan.reward, means, random)], random, delay=delay)


def test_batches_are_cut_where_the_service_would_cut_them():
    run, folded = run_of([0.5, 0.5], policy=Fixed()), 0
    while folded < 2000:
        times = np.arange(folded, 5000)
        folded += cut_batch(Metric(), times, folded=folded, active_arms=2, now=5000)
        run.advance(folded - 1)
        assert run.analysis.folded(0) < folded
        run.advance(folded)
        assert run.analysis.folded(0) == folded == run.pulls.sum()


def test_delayed_outcomes_are_folded_that_many_decisions_later():
    run = run_of([0.1, 0.9], delay=500)
    run.advance(500)
    assert run.analysis.folded(0) == 0
    run.advance(10_000)
    assert run.analysis.allocation.winner == 1
    assert run.decisions == run.analysis.allocation.conclusion.decisions + 500


def test_a_run_ends_when_its_source_runs_out():
    class Short(Distribution):
        def draw(self, pulls, *, position):
            return super().draw(pulls, position=position) if position < 50 else None

    run = run_of([0.5, 0.5], source=Short)
    run.advance(1000)
    assert (run.exhausted, run.decisions, run.analysis.allocation.winner) == (True, 50, None)


def test_max_seconds_counts_a_millisecond_a_decision():
    run = run_of([0.5, 0.5], max_seconds=0.06)
    run.advance(1000)
    assert (run.decisions, run.analysis.allocation.conclusion.basis) == (60, "budget")


def test_normal_outcomes_have_the_mean_and_sigma_asked_for():
    metric = Metric(type="sub_gaussian", sigma=5, goal="minimize")
    run = run_of([100, 100], reward=metric, policy=Fixed())
    run.advance(20_000)
    assert run.reward / run.decisions == pytest.approx(100, abs=0.15)
    assert 4 * np.divide(*run.analysis._state.reward.scatter) == pytest.approx(1, abs=0.04)


def test_a_late_worse_arm_does_not_win_on_a_climbing_base_rate():
    def climb(position):
        return np.array([0.5, 1, 0.8]) * (0.02 + 0.06 * position / 200_000)

    random, plan = np.random.default_rng(0), design(policy=EpsilonGreedy(epsilon=0.5))
    run = Run(plan, "ab", [Distribution(plan.reward, climb, random)], random)
    run.advance(150_000)
    run.add_arm("late")
    run.advance(200_000)
    _, best, late = run.analysis.findings().metrics[0].arms
    assert late.mean > best.mean
    assert np.argmax(run.analysis.allocation.probabilities) == 1


def test_a_smallest_batch_puts_off_the_first_fold():
    random, plan = np.random.default_rng(0), design(policy=Fixed())
    source = Distribution(plan.reward, [0.5, 0.5], random)
    run = Run(plan, "ab", [source], random, smallest_batch=300)
    run.advance(599)
    assert run.analysis.folded(0) == 300


def test_the_last_batches_of_a_duration_shrink_to_a_minute():
    random, plan = np.random.default_rng(0), design(policy=Fixed(), duration_seconds=86400)
    source = Distribution(plan.reward, [0.5, 0.5], random)
    run = Run(plan, "ab", [source], random, traffic=Traffic(14_400), smallest_batch=5000)
    ends = [0]
    while not run.over:
        run.step(10**6)
        ends.append(run.decisions)
    assert (ends[1], ends[-1]) == (2880, 14_400)
    assert max(np.diff(ends)[-3:]) == 10
