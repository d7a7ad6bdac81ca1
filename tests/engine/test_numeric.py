"""A numeric reward under each policy, stop rule and change of arms."""

import numpy as np
import pytest
from msgspec.structs import replace

from fanmill.domain.errors import Invalid
from fanmill.engine.analysis import Analysis
from fanmill.engine.provisional import OpenDecisions
from fanmill.inference.aggregates import Totals
from fanmill.inference.totals import PendingEpoch
from fanmill.policies import (
    DEFAULT_POLICY,
    EpsilonGreedy,
    ExploreThenCommit,
    SuccessiveElimination,
    Thompson,
)
from tests.engine.bench import design, guardrail
from tests.engine.numeric_bench import RowBench, numeric


@pytest.mark.parametrize(
    ("policy", "basis"),
    [(DEFAULT_POLICY, "last_arm"), (ExploreThenCommit(horizon=10_000), "committed")],
)
def test_a_policy_that_concludes_picks_the_best_arm(policy, basis):
    assert RowBench(3, policy).serve([100, 100.6, 99]).verdict == (1, basis)


@pytest.mark.parametrize("policy", [Thompson(), EpsilonGreedy()])
def test_a_policy_that_learns_moves_traffic_to_the_best_arm_and_gains_by_it(policy):
    bench = RowBench(3, policy, numeric(goal="minimize")).serve([100, 99.4, 101])
    assert bench.allocation.probabilities[1] > 0.9
    # About half of the 2,000 decisions come after the warm-up, and each gains 0.68.
    assert bench.findings.gain == pytest.approx(1000 * 0.68, rel=0.3)


@pytest.mark.parametrize("policy", [Thompson(), EpsilonGreedy()])
def test_a_policy_that_learns_splits_evenly_until_the_arms_can_be_compared(policy):
    bench = RowBench(policy=policy)
    while not (bench.rival and bench.rival.interval):
        assert bench.allocation.probabilities == (0.5, 0.5)
        bench.serve([0, 1], batches=1, size=50)
    assert bench.allocation.probabilities[1] > 0.9


@pytest.mark.parametrize(
    "policy", [SuccessiveElimination(rule="phased"), ExploreThenCommit(horizon=1000, gap=1)]
)
def test_a_policy_that_needs_a_sigma_is_refused(policy):
    with pytest.raises(Invalid, match="a numeric reward has no σ"):
        design(policy, numeric(min=0, max=1))


@pytest.mark.parametrize("stop", [{"tolerance": 0.3}, {"relative_tolerance": 0.003}])
def test_a_tolerance_in_the_rewards_units_ends_a_tie(stop):
    bench = RowBench(**stop).serve([100, 100], batches=2)
    assert bench.verdict is None
    assert bench.serve([100, 100]).verdict[1] == "tolerance"


def test_a_tie_is_forecast_with_a_tolerance_that_ends_it():
    bench = RowBench()
    for _ in range(3):
        bench.fold(np.arange(8000) % 2, bench.random.normal(5000, 1000, 4000).repeat(2))
    forecast = bench.findings.forecast
    assert forecast.outlook == "tied"
    assert 30 < forecast.tolerance < 80
    assert bench.patch(tolerance=forecast.tolerance).verdict[1] == "tolerance"


def test_the_forecast_does_not_depend_on_the_unit():
    def forecast(unit):
        bench = RowBench()
        for _ in range(3):
            bench.fold(arms := bench.arms(500), unit * bench.random.normal(0.13 * arms))
        return bench.findings.forecast

    assert forecast(1).outlook == "separating"
    assert forecast(1) == forecast(1e6) == forecast(1e-6)


def test_an_added_arm_is_compared_only_while_it_is_served_and_a_removed_one_is_frozen():
    bench = RowBench().serve([0, 0], batches=3).do("add_arm", "c").serve([2, 2, 2], size=300)
    control, removed, late = bench.findings.metrics[0].arms
    assert late.mean - control.mean > 0.3
    assert late.versus_control.interval[0] < 0 < late.versus_control.interval[1]
    bench.do("remove_arm", 1).fold([0, 1, 2], [2, 1e6, 2], split=(0.3, 0.4, 0.3))
    assert bench.findings.metrics[0].arms[1] == removed


def test_an_arm_that_is_out_takes_no_part_in_the_covariates_fit():
    bench = RowBench(3, reward=numeric(1)).do("remove_arm", 1)
    bench.fold([0, 1, 2], [2, 1e6, 4], split=(0.3, 0.4, 0.3), covariates=np.ones((3, 1)))
    assert (bench.batch.moments.count, bench.batch.moments.highest) == (2, 4)


def test_its_guardrails_steer_early_though_it_has_no_provisional_evidence():
    plan = replace(design(reward=numeric(), metrics=[guardrail()]), steer_early=True)
    analysis, split = Analysis.start(plan, "abc"), (1 / 3,) * 3
    spend = Totals.of([1000] * 3, [0, 0, 900], [0, 0, 9e4], [0, 0, 9e6])
    errors = Totals.of([1000] * 3, [10, 600, 10], [0] * 3, [0] * 3)
    epochs = [[PendingEpoch(1, split, spend)], [PendingEpoch(1, split, errors)]]
    analysis.look_ahead(OpenDecisions(epochs=epochs, decisions=3000), now=0)
    assert [bool(arm.held_back) for arm in analysis.allocation.arms] == [False, True, False]
    findings = analysis.findings()
    assert (findings.early_leader, findings.metrics[0].early) == (None, None)
