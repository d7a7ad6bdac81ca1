import pytest

from fanmill.domain.metrics import Metric
from fanmill.policies import (
    DEFAULT_POLICY,
    EpsilonGreedy,
    ExploreThenCommit,
    Fixed,
    SuccessiveElimination,
    Thompson,
)
from tests.engine.bench import Bench

POLICIES = [DEFAULT_POLICY, ExploreThenCommit(horizon=10**9), EpsilonGreedy(), Thompson(), Fixed()]
each_policy = pytest.mark.parametrize("policy", POLICIES, ids=lambda policy: type(policy).__name__)


@each_policy
def test_a_tolerance_ends_a_tie(policy):
    bench = Bench(policy=policy, tolerance=0.02).feed([0.05, 0.051], 20_000)
    assert bench.verdict == (1, "tolerance")
    assert bench.findings.confidence.status == "within_tolerance"


@pytest.mark.parametrize(
    ("reward", "means"),
    [
        (Metric(), [0.05, 0.051]),
        (Metric(type="bounded", min=-10, max=90, goal="minimize"), [41, 40]),
        (Metric(type="sub_gaussian", sigma=20), [-100, -99.9]),
    ],
)
def test_a_tolerance_is_met_exactly_when_the_interval_is_within_it(reward, means):
    low, high = Bench(reward=reward).feed(means).findings.metrics[0].arms[1].versus_control.interval
    doubt = high if reward.goal == "minimize" else -low
    assert Bench(reward=reward, tolerance=doubt * 0.999).feed(means).verdict is None
    assert Bench(reward=reward, tolerance=doubt * 1.001).feed(means).verdict == (1, "tolerance")


def test_a_tolerance_must_hold_against_every_active_rival():
    bench = Bench(tolerance=0.02).feed([0.05, 0.051], 1000).do("add_arm", "c")
    assert bench.feed([0.05, 0.051], 20_000, epoch=1).verdict is None


def test_a_relative_tolerance_is_a_share_of_the_unmirrored_baseline():
    bench = Bench(reward=Metric(goal="minimize"), relative_tolerance=0.1).feed([0.02, 0.02], 1)
    assert bench.feed([0.02, 0.02], 10_000).verdict is None
    assert bench.feed([0.02, 0.02], 200_000).verdict == (0, "tolerance")


@pytest.mark.parametrize(("mean", "ends"), [(-10, True), (0, False), (10, True)])
def test_a_relative_tolerance_needs_a_baseline_away_from_zero(mean, ends):
    reward = Metric(type="sub_gaussian", sigma=1)
    assert bool(Bench(reward=reward, relative_tolerance=0.1).feed([mean] * 2).verdict) == ends


@each_policy
def test_a_budget_of_decisions_ends_on_the_leader(policy):
    bench = Bench(policy=policy, max_decisions=40, min_seconds=60).feed([0.1, 0.2], 10)
    assert bench.verdict is None
    assert bench.feed([0.1, 0.2], 10, at=5).verdict == (1, "budget")
    assert (bench.allocation.conclusion.at, bench.allocation.conclusion.decisions) == (5, 40)


def test_time_running_out_with_no_outcomes_ends_on_the_control_or_its_stand_in():
    assert Bench(3).do("expire").verdict == (0, "budget")
    assert Bench(3).do("remove_arm", 0).do("expire").verdict == (1, "budget")


@pytest.mark.parametrize(
    "policy",
    [DEFAULT_POLICY, SuccessiveElimination(rule="phased"), ExploreThenCommit(pulls_per_arm=5)],
)
def test_nothing_is_decided_until_the_folded_decisions_span_min_seconds(policy):
    bench = Bench(policy=policy, min_seconds=60, tolerance=0.5)
    bench.feed([0.1, 0.9], at=1000).feed([0.1, 0.9], at=60_999)
    bench.analysis.look(now=10**9)
    assert (bench.verdict, bench.findings.before_min_seconds, bench.findings.p_values) == (
        None,
        True,
        (1, 1),
    )
    assert bench.feed([0.1, 0.9], at=61_000).allocation.winner == 1
    assert not bench.findings.before_min_seconds


def test_patched_rules_apply_at_the_next_look():
    assert Bench().feed([0.5, 0.51]).patch(tolerance=0.2).verdict == (1, "tolerance")
    assert Bench().feed([0.5, 0.51]).patch(max_decisions=5).verdict == (1, "budget")
    assert Bench(min_seconds=9).feed([0.1, 0.9]).patch(min_seconds=None).verdict == (1, "last_arm")


@each_policy
def test_a_paused_experiment_learns_but_does_not_act(policy):
    bench = Bench(policy=policy, max_decisions=10).feed([0.1, 0.9], steer=False)
    assert (bench.allocation.epoch, bench.verdict, bench.findings.leader) == (1, None, 1)
    assert bench.do("look").allocation.winner == 1
