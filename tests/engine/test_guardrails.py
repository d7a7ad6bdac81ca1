import pytest
from msgspec import msgpack
from msgspec.structs import replace

from fanmill.domain.errors import Conflict
from fanmill.domain.metrics import ExtraMetric
from fanmill.engine.analysis import Analysis
from fanmill.policies import (
    DEFAULT_POLICY,
    EpsilonGreedy,
    ExploreThenCommit,
    Fixed,
    SuccessiveElimination,
    Thompson,
)
from tests.engine.bench import Bench, guardrail

PHASED, COMMIT = SuccessiveElimination(rule="phased"), ExploreThenCommit(pulls_per_arm=10)
SAFE, HARMFUL = 0.02, 0.06


def guarded(arms=2, **settings):
    return Bench(arms, metrics=[guardrail()], **settings)


def errors(bench, rates, each=20_000, metric=1):
    # One outcome first, as in a live run, so that the bets have a centre.
    return bench.feed(rates, 1, metric=metric).feed(rates, each, metric=metric)


@pytest.mark.parametrize("policy", [DEFAULT_POLICY, PHASED, COMMIT, EpsilonGreedy(), Fixed()])
def test_a_harmful_arm_is_eliminated_under_any_policy_even_before_min_seconds(policy):
    bench = errors(guarded(policy=policy, min_seconds=3600), [SAFE, HARMFUL])
    elimination = bench.allocation.arms[1].elimination
    assert (elimination.metric, elimination.by, bench.verdict) == ("errors", 0, (0, "last_arm"))
    assert elimination.comparison.difference == pytest.approx(0.04, abs=1e-4)
    assert bench.findings.metrics[1].guardrail == ("cleared", "harmful")


def test_an_arm_shown_to_be_worse_but_within_the_margin_stays_cleared():
    bench = errors(guarded(), [SAFE, SAFE + 0.005], 100_000)
    assert bench.findings.metrics[1].arms[1].versus_control.interval[0] > 0
    errors(bench, [SAFE, SAFE + 0.008], 100_000)
    assert bench.findings.metrics[1].guardrail == ("cleared", "cleared")


@pytest.mark.parametrize("policy", [DEFAULT_POLICY, Thompson()])
def test_an_arm_that_breaks_after_a_million_healthy_decisions_is_stopped(policy):
    bench = errors(guarded(policy=policy), [0.005, 0.005], 500_000)
    assert bench.findings.metrics[1].guardrail == ("cleared", "cleared")
    for _ in range(3):
        bench.feed([0.008, 0.4], 125, metric=1)
    assert (bench.verdict, bench.allocation.arms[1].elimination.metric) == (
        (0, "last_arm"),
        "errors",
    )


def test_once_the_control_is_out_an_arm_is_watched_beside_the_others():
    bench = errors(guarded(4), [SAFE] * 4).feed([0.1, 0.9, 0.9, 0.9])
    assert bench.states == ["eliminated", "active", "active", "active"]
    bench.feed([0, 0.5, SAFE, SAFE], [0, 500, 500, 500], metric=1)
    assert bench.states == ["eliminated", "eliminated", "active", "active"]
    assert bench.allocation.arms[1].elimination.by == 2


def test_the_last_arm_is_never_eliminated_for_harm():
    bench = errors(guarded(3), [SAFE] * 3).feed([0.1, 0.9, 0.9])
    for rates in ([0, 0.9, SAFE], [0, SAFE, 0.9]):
        bench.feed(rates, [0, 500, 500], metric=1, steer=False)
    assert bench.do("look").states.count("active") == 1
    assert bench.verdict


def test_a_sub_gaussian_guardrail_is_watched_too():
    latency = replace(guardrail("latency", margin=20), type="sub_gaussian", sigma=50.0)
    bench = Bench(metrics=[latency]).feed([200, 200], 50_000, metric=1)
    assert bench.feed([200, 215], 5000, metric=1).findings.metrics[1].guardrail[1] == "cleared"
    assert bench.feed([200, 300], 100, metric=1).verdict == (0, "last_arm")


def test_a_stored_arm_that_broke_before_there_was_a_watch_is_stopped_at_once():
    bench = errors(guarded(), [SAFE, SAFE]).feed([SAFE, 0.4], 5000, metric=1, steer=False)
    stored = msgpack.decode(bench.analysis.dump())
    del stored["ledgers"][1]["watch"], stored["at_risk"], stored["heard"]
    bench.analysis = Analysis.load(bench.design, msgpack.encode(stored))
    assert bench.do("look").verdict == (0, "last_arm")


def test_a_guardrail_with_no_event_clears_nothing_until_the_event_is_heard_of():
    bench = errors(guarded(), [0, 0]).feed([0.1, 0.9])
    assert (bench.verdict, bench.findings.metrics[1].guardrail) == (None, ("cleared", "pending"))
    bench.analysis.hear([1])
    assert bench.do("look").verdict == (1, "last_arm")


def test_an_arm_must_be_within_every_guardrail():
    bench = Bench(metrics=[guardrail(), guardrail("refunds")]).feed([0.1, 0.9])
    assert bench.findings.waiting_for == ("errors", "refunds")
    assert errors(bench, [SAFE, SAFE]).findings.waiting_for == ("refunds",)
    assert errors(bench, [SAFE, SAFE], metric=2).verdict == (1, "last_arm")


def test_guardrails_share_delta_and_plain_metrics_do_not():
    def interval(*metrics, delta):
        bench = errors(Bench(metrics=metrics, delta=delta), [SAFE, SAFE], 500)
        return bench.findings.metrics[1].arms[1].versus_control.interval

    plain = ExtraMetric(key="plain", goal="minimize")
    shared = interval(guardrail(), guardrail("refunds"), plain, delta=0.1)
    assert shared == interval(guardrail(), delta=0.05)
    assert shared == interval(plain, guardrail(), guardrail("refunds"), delta=0.05)


def test_a_plain_metric_steers_nothing():
    bench = Bench(metrics=[ExtraMetric(key="clicks")]).feed([0.9, 0.1], metric=1)
    findings = bench.findings
    assert (bench.allocation.epoch, findings.leader, findings.folded) == (1, None, 0)
    assert (bench.analysis.folded(1), findings.metrics[1].guardrail) == (2000, None)
    assert findings.metrics[1].arms[1].versus_control.interval[1] < 0


@pytest.mark.parametrize(
    ("settings", "basis"),
    [
        ({}, "last_arm"),
        ({"policy": PHASED}, "last_arm"),
        ({"policy": COMMIT}, "committed"),
        ({"policy": Fixed(), "tolerance": 0.01}, "tolerance"),
    ],
)
def test_a_leader_wins_only_once_it_is_cleared(settings, basis):
    bench = guarded(**settings)
    assert bench.findings.waiting_for == ()
    assert (bench.feed([0.1, 0.9]).verdict, bench.findings.waiting_for) == (None, ("errors",))
    assert errors(bench, [SAFE, SAFE]).verdict == (1, basis)
    assert bench.findings.waiting_for == ()


def test_the_control_may_drop_an_arm_that_is_not_cleared():
    assert guarded().feed([0.9, 0.1]).verdict == (0, "last_arm")


@pytest.mark.parametrize("policy", [DEFAULT_POLICY, PHASED])
def test_the_control_stays_until_every_active_arm_is_cleared(policy):
    bench = errors(guarded(3, policy=policy), [SAFE, SAFE, SAFE + 0.008], 6000)
    assert bench.findings.metrics[1].guardrail == ("cleared", "cleared", "pending")
    assert bench.feed([0.1, 0.9, 0.9]).states == ["active"] * 3
    assert bench.feed([0.1, 0.9, 0.1]).verdict == (1, "last_arm")


def test_an_arm_that_a_guardrail_stopped_counts_in_no_p_value():
    bench = guarded(3).feed([0.1, 0.1, 0.9])
    assert bench.findings.p_values[0] < 0.05
    errors(bench, [SAFE, SAFE, HARMFUL])
    assert bench.states == ["active", "active", "eliminated"]
    assert bench.findings.p_values[:2] == (1, 1)


@pytest.mark.parametrize("policy", [EpsilonGreedy(), Thompson()])
def test_adaptive_policies_split_evenly_until_all_are_cleared(policy):
    bench = guarded(policy=policy).feed([0.1, 0.9])
    assert (bench.allocation.probabilities, bench.findings.waiting_for) == ((0.5, 0.5), ("errors",))
    assert errors(bench, [SAFE, SAFE]).allocation.probabilities[1] > 0.9


def test_a_budget_ends_on_the_leader_among_the_cleared():
    bench = errors(guarded(3, max_decisions=30), [SAFE, SAFE, SAFE + 0.008], 6000)
    assert bench.feed([0.1, 0.2, 0.9], 10).verdict == (1, "budget")


def test_the_control_cannot_go_while_an_arm_needs_it_nor_an_arm_join_without_it():
    bench = guarded(3)
    with pytest.raises(Conflict, match="still compare 'b', 'c' with the control"):
        bench.do("remove_arm", 0)
    errors(bench, [SAFE] * 3).do("remove_arm", 0)
    with pytest.raises(Conflict, match="the control is out"):
        bench.do("add_arm", "d")
