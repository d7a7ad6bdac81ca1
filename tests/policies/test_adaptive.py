"""ε-greedy and Thompson, and when their moves become epochs."""

from statistics import NormalDist

import pytest
from pytest import approx  # noqa: PT013

from fanmill.domain.metrics import Metric
from fanmill.policies import EpsilonGreedy, Thompson
from tests.engine.bench import Bench

GAUSSIAN = Metric(type="sub_gaussian", sigma=1)
adaptive = pytest.mark.parametrize(
    "policy", [EpsilonGreedy(), Thompson()], ids=["greedy", "thompson"]
)


@adaptive
def test_the_split_is_even_while_an_arm_has_no_outcome(policy):
    bench = Bench(3, policy=policy).feed([0.1, 0.9, 0], [100, 100, 0])
    assert (bench.allocation.epoch, bench.allocation.probabilities) == (1, approx([1 / 3] * 3))


def test_epsilon_greedy_gives_the_leader_all_but_epsilon():
    bench = Bench(4, policy=EpsilonGreedy(epsilon=0.2)).feed([0.1, 0.2, 0.4, 0.3], 10)
    assert bench.allocation.probabilities == approx([0.05, 0.05, 0.85, 0.05])
    assert bench.findings.progress == {"epsilon": 0.2}


def test_a_decaying_epsilon_falls_like_one_over_the_outcomes():
    bench = Bench(policy=EpsilonGreedy(decay_scale=100)).feed([0.1, 0.2], 50)
    assert bench.findings.progress == {"epsilon": 1}
    assert bench.feed([0.1, 0.2], 450).allocation.probabilities == approx([0.1, 0.9])


@pytest.mark.parametrize("floor", [0, 0.05, 1])
def test_thompson_serves_each_arm_by_its_chance_of_being_best(floor):
    bench = Bench(policy=Thompson(floor=floor), reward=GAUSSIAN).feed([0, 0.1], 200)
    chance = NormalDist().cdf(0.1 / (2 / 200) ** 0.5)
    assert bench.allocation.probabilities[1] == approx((1 - floor) * chance + floor / 2, abs=0.02)


@pytest.mark.parametrize("policy", [Thompson(floor=0), EpsilonGreedy(epsilon=5e-324)])
def test_no_active_arm_is_ever_starved_outright(policy):
    assert 0 < Bench(policy=policy).feed([0.1, 0.9]).allocation.probabilities[0] < 1e-4


def test_thompson_starts_no_epoch_for_a_slight_move():
    bench = Bench(policy=Thompson(), reward=GAUSSIAN).feed([0, 0.005], 100_000)
    assert bench.feed([0, 0.005], 200).allocation.epoch == 2


@adaptive
def test_an_arm_that_was_favoured_in_good_times_gains_nothing_by_it(policy):
    bench = Bench(policy=policy).feed([0.02, 0.03], 2000).feed([0.3, 0.2], [1000, 19_000])
    first, second = bench.findings.metrics[0].arms
    assert second.mean > first.mean
    assert bench.findings.leader == 0
    assert bench.allocation.probabilities[0] > 0.9


@adaptive
def test_neither_concludes_by_itself(policy):
    bench = Bench(policy=policy).feed([0.1, 0.9])
    assert (bench.verdict, bench.findings.confidence.status) == (None, "confident")


@pytest.mark.parametrize(("before", "needed"), [(200, 20), (10_000, 100)])
def test_a_later_move_waits_until_the_epoch_is_large_enough(before, needed):
    bench = Bench(policy=EpsilonGreedy(), reward=GAUSSIAN).feed([0, 0.001], before // 2)
    assert bench.feed([100, 0], [5, 5]).allocation.epoch == 2
    bench.analysis.publish(decisions=before + needed - 1)
    assert bench.allocation.epoch == 2
    bench.analysis.publish(decisions=before + needed)
    assert (bench.allocation.epoch, bench.allocation.probabilities) == (3, approx([0.95, 0.05]))


def test_a_backlog_publishes_only_its_last_allocation():
    bench = Bench(policy=EpsilonGreedy())
    bench.feed([0.9, 0.1], 10, publish=False).feed([0.1, 0.9], 100)
    assert (bench.allocation.epoch, bench.allocation.probabilities) == (2, approx([0.05, 0.95]))


def test_a_persons_change_does_not_wait_for_the_epoch():
    bench = Bench(3, policy=EpsilonGreedy()).feed([0.1, 0.2, 0.3]).do("remove_arm", 2)
    assert (bench.allocation.epoch, bench.allocation.probabilities) == (3, approx([0.05, 0.95, 0]))
