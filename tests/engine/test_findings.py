import math
from pathlib import Path

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fanmill.domain.errors import Conflict
from fanmill.domain.metrics import Metric
from fanmill.engine.analysis import Analysis
from fanmill.policies import (
    DEFAULT_POLICY,
    EpsilonGreedy,
    ExploreThenCommit,
    Fixed,
    SuccessiveElimination,
    Thompson,
)
from tests.engine.bench import Bench, design, guardrail

POLICIES = [
    DEFAULT_POLICY,
    SuccessiveElimination(rule="phased"),
    ExploreThenCommit(pulls_per_arm=500),
    EpsilonGreedy(decay_scale=5),
    Thompson(),
    Fixed(),
]
REWARDS = [
    Metric(),
    Metric(type="bounded", min=-1e15, max=1e15, goal="minimize"),
    Metric(type="bounded", min=0, max=1e-12),
    Metric(type="sub_gaussian", sigma=1e-12),
    Metric(type="sub_gaussian", sigma=1e15, goal="minimize"),
]


def assert_plain_and_finite(value):
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for part in value:
            assert_plain_and_finite(part)
    elif not (value is None or isinstance(value, str)):
        assert type(value) in (bool, int, float)
        assert math.isfinite(value)


@pytest.mark.parametrize("policy", POLICIES, ids=lambda policy: type(policy).__name__)
@pytest.mark.parametrize(("mean", "each"), [(0, 0), (1, [1, 0]), (0, 400), (1, 400)])
def test_no_outcomes_one_outcome_all_zeros_and_all_ones_give_a_valid_report(policy, mean, each):
    bench = Bench(policy=policy)
    findings = (bench.feed([mean] * 2, each) if each else bench).findings
    assert_plain_and_finite(msgspec.to_builtins(findings))
    assert (findings.p_values, findings.confidence.status) == ((1, 1), "collecting")
    assert findings.leader == (0 if each == 400 else None)
    assert (findings.metrics[0].arms[1].versus_control is None) == (each != 400)


ACTIONS = st.tuples(
    st.sampled_from(["feed"] * 5 + ["guard"] * 2 + ["add_arm", "remove_arm", "conclude"]),
    st.integers(0, 2**16),
)


@pytest.mark.drill
@settings(max_examples=60)
@given(
    st.sampled_from(POLICIES),
    st.sampled_from(REWARDS),
    st.booleans(),
    st.lists(ACTIONS, max_size=8),
)
def test_any_history_keeps_the_standing_and_the_report_sound(policy, reward, guarded, actions):
    metrics = [guardrail(margin=0.2)] if guarded else []
    bench = Bench(3, policy=policy, reward=reward, metrics=metrics, relative_tolerance=0.01)
    for action, seed in actions:
        random, arms = np.random.default_rng(seed), len(bench.allocation.arms)
        epoch = int(random.integers(1, bench.allocation.epoch + 1))
        counts = random.choice([1, 40, 300], len(bench.allocations[epoch]))
        if action == "feed":
            low, high = np.clip(reward.bounds, -1e15, 1e15)
            means = low + (high - low) * random.choice([0, 0.5, 0.51], len(counts))
            bench.feed(means if seed % 2 else means[:1].repeat(len(counts)), counts, epoch=epoch)
        elif action == "guard" and guarded:
            bench.feed(random.choice([0.1, 0.1, 0.9], len(counts)), counts, metric=1, epoch=epoch)
        elif action != "guard":
            try:
                bench.do(action, str(seed) if action == "add_arm" else seed % arms)
            except Conflict:
                continue
        allocation, findings = bench.allocation, bench.findings
        assert_plain_and_finite(msgspec.to_builtins((allocation, findings)))
        assert sum(allocation.probabilities) == pytest.approx(1)
        assert [
            arm for arm, share in enumerate(allocation.probabilities) if share
        ] == allocation.active
        assert (len(allocation.active) == 1) == (allocation.conclusion is not None)
        assert bench.analysis.confident == (findings.confidence.status == "confident")


def test_confidence_is_one_less_the_largest_p_value_of_the_leaders_rivals():
    findings = Bench(3).feed([0.42, 0.5, 0.3]).findings
    assert 0.05 < findings.p_values[0] < 1
    assert (findings.leader, findings.confidence.status) == (1, "collecting")
    assert findings.confidence.reached == 1 - findings.p_values[0]
    assert findings.confidence.target == 0.95


def test_the_gain_is_what_an_even_split_would_have_lost():
    bench = Bench(3, reward=Metric(goal="minimize"))
    assert bench.findings.gain is None
    assert bench.feed([0.2, 0.2, 0.5]).findings.gain == 0
    assert bench.feed([0.2, 0.2, 0], [1500, 1500, 0]).findings.gain == pytest.approx(300, rel=1e-3)


def test_the_first_stored_format_still_loads():
    data = Path(__file__).with_name("analysis_v1.msgpack").read_bytes()
    analysis = Analysis.load(design(metrics=[guardrail()]), data)
    findings = analysis.findings()
    assert [arm.state for arm in analysis.allocation.arms] == ["active", "active", "eliminated"]
    assert [arm.mean for arm in findings.metrics[0].arms] == [0.5, 0.52, 0.3]
    assert findings.metrics[0].arms[1].versus_control.difference == pytest.approx(0.02)
    assert findings.metrics[1].guardrail == ("cleared", "cleared", "pending")
    assert findings.p_values[2] < 0.05


def test_the_stored_state_stays_small_however_long_the_run():
    bench = Bench(3, policy=Thompson())
    for turn in range(40):
        bench.feed(np.roll([0.2, 0.5, 0.8], turn), 100)
    assert bench.allocation.epoch > 20
    assert len(bench.analysis.dump()) < 7000
