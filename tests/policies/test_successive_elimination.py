import pytest

from fanmill.domain.metrics import Metric
from fanmill.policies import SuccessiveElimination
from fanmill.policies.successive_elimination import phase_length
from tests.engine.bench import Bench

PHASED = SuccessiveElimination(rule="phased")


def test_a_worse_arm_is_dropped_and_the_rest_share_its_traffic():
    bench = Bench(3).feed([0.5, 0.52, 0.3], at=7)
    assert bench.states == ["active", "active", "eliminated"]
    assert (bench.allocation.epoch, bench.allocation.probabilities) == (2, (0.5, 0.5, 0))
    elimination = bench.allocation.arms[2].elimination
    assert (elimination.at, elimination.by, elimination.decisions) == (7, 1, 3000)
    assert elimination.comparison.difference == pytest.approx(-0.22)
    assert elimination.comparison.interval[1] < 0
    assert elimination.p_value == bench.findings.p_values[2] < 0.05


def test_the_last_arm_wins():
    bench = Bench(3).feed([0.1, 0.5, 0.3])
    assert bench.verdict == (1, "last_arm")
    assert bench.allocation.probabilities == (0, 1, 0)
    assert bench.findings.confidence.status == "confident"


def test_a_verdict_and_its_evidence_survive_more_data():
    bench = Bench(3).feed([0.5, 0.5, 0.3])
    arm, figures = bench.allocation.arms[2], bench.findings.metrics[0].arms[2]
    p_value = bench.findings.p_values[2]
    bench.feed([0.1, 0.1, 1.0], epoch=1)
    for _ in range(5):
        bench.do("add_arm", str(bench.allocation.epoch))
        bench.feed([0.1, 0.1], 10)
    assert bench.allocation.arms[2] == arm
    assert bench.findings.metrics[0].arms[2] == figures
    assert bench.findings.p_values[2] == p_value
    assert bench.analysis.folded(0) == 5100


def test_minimizing_keeps_the_lowest_arm_and_reports_in_its_units():
    reward = Metric(type="sub_gaussian", sigma=50, goal="minimize", default=None)
    bench = Bench(reward=reward).feed([200, 180])
    assert bench.verdict == (1, "last_arm")
    assert bench.allocation.arms[0].elimination.comparison.difference == pytest.approx(20)
    assert bench.findings.metrics[0].arms[1].versus_control.lift == pytest.approx(-0.1)


@pytest.mark.parametrize(
    ("arms", "delta", "lengths"),
    [
        (2, 0.05, [41, 207, 931, 4019, 16987]),
        (4, 0.05, [47, 229, 1020, 4373, 18406]),
        (10, 0.01, [67, 310, 1343, 5667, 23579]),
    ],
)
def test_phases_have_the_textbook_lengths(arms, delta, lengths):
    assert [phase_length(phase, arms=arms, delta=delta) for phase in range(1, 6)] == lengths


def test_a_phase_waits_until_every_arm_has_its_outcomes():
    bench = Bench(policy=PHASED).feed([0, 1], [40, 60])
    assert bench.findings.progress == {"phase": 1, "outcomes_per_arm": 41, "outcomes_needed": 1}
    assert bench.feed([0, 1], [1, 0]).verdict == (1, "last_arm")


@pytest.mark.parametrize(("gap", "left"), [(2.9, [0, 1]), (3.1, [1])])
def test_a_phase_drops_what_is_two_epsilon_sigma_behind(gap, left):
    reward = Metric(type="sub_gaussian", sigma=3)
    assert Bench(policy=PHASED, reward=reward).feed([0, gap], 41).allocation.active == left


def test_each_phase_starts_afresh_with_the_original_number_of_arms():
    bench = Bench(4, policy=PHASED).feed([0.0, 0.1, 0.6, 0.9], 1000)
    assert bench.allocation.active == [2, 3]
    assert bench.findings.progress == {"phase": 2, "outcomes_per_arm": 229, "outcomes_needed": 458}
    assert bench.feed([0, 0, 0.6, 0.3], [0, 0, 229, 229]).verdict == (2, "last_arm")


def test_a_phased_elimination_counts_as_proof_even_if_the_bets_lag():
    reward = Metric(type="sub_gaussian", sigma=1)
    bench = Bench(policy=PHASED, reward=reward).feed([0.9, 0], 41).feed([0, 0.51], 207)
    assert bench.verdict == (1, "last_arm")
    assert bench.findings.p_values[0] <= 0.05
    assert bench.findings.confidence.status == "confident"


def test_the_phased_rule_ends_a_tie_by_its_own_schedule():
    bench = Bench(policy=PHASED, tolerance=0.25).feed([0.5, 0.5], 10_000)
    assert bench.verdict is None
    assert bench.feed([0.5, 0.51], 207).verdict == (1, "tolerance")
    assert bench.findings.confidence.status == "within_tolerance"
