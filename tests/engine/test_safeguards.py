"""A `numeric` reward's safeguards: against large values not yet seen, and against absurd ones."""

from math import sqrt

import numpy as np
import pytest
from msgspec import msgpack
from msgspec.structs import replace

from fanmill.engine.analysis import Analysis
from fanmill.engine.provisional import OpenDecisions
from fanmill.inference.evidence import Evidence
from fanmill.policies import DEFAULT_POLICY, EpsilonGreedy
from tests.engine.numeric_bench import RowBench, numeric


def shop(bench, buyers, amounts=(50, 50), *, batches, absurd=None, size=50, spread=0.5):
    """`absurd` is a value for the control's next order, and the batch from which it may come."""
    for number in range(batches):
        if bench.verdict:
            break
        arms = bench.arms(size)
        values = np.take(amounts, arms) * bench.random.lognormal(0, spread, size)
        values *= bench.random.random(size) < np.take(buyers, arms)
        orders = np.flatnonzero(values * (arms == 0))
        if absurd and number >= absurd[1] and len(orders):
            values[orders[0]], absurd = absurd[0], None
        bench.fold(arms, values, groups=["all"] * size)
    return bench


def clipped(bench):
    return [(one.arm, one.value) for one in bench.findings.metrics[0].clipped]


def test_a_pair_has_no_evidence_until_each_arm_has_shown_its_large_values():
    bench = shop(RowBench(), (0.01, 0.3), (300, 10), batches=10, size=400)
    evidence = bench.analysis.measured(0).evidence
    assert (evidence.stake_unit > 0, bench.rival.interval) == (True, None)
    low, high = shop(bench, (0.01, 0.3), (300, 10), batches=25, size=400).rival.interval
    assert low < 0 < high


def test_an_interval_allows_for_large_values_that_have_not_been_seen():
    bench = shop(RowBench(), (0.5, 0.5), batches=6, size=500)
    evidence, log_alpha = bench.analysis.measured(0).evidence, np.log([0.025])
    sides = evidence.seen.at([evidence.sides.slot[0, 1], evidence.sides.slot[1, 0]])
    unseen = max(
        (2.5 + 400 / n) * sqrt(r / n) for n, r in zip(sides.large, sides.squares, strict=True)
    )
    (plain,) = Evidence.lower_bound(evidence, np.array([1]), 0, log_alpha)
    assert bench.rival.interval[0] == pytest.approx(plain - unseen / evidence.pair_weight(1, 0))


def test_an_arm_with_no_buyers_is_held_back_until_its_silence_is_proof():
    bench = RowBench(policy=DEFAULT_POLICY)
    bench.design = replace(bench.design, steer_early=True)
    shop(bench.publish(), (0.3, 0), batches=8, size=250)
    bench.analysis.look_ahead(OpenDecisions(epochs=[[]], decisions=bench.decisions), now=0)
    assert (bench.verdict, bench.allocation.arms[1].held_back.by) == (None, 0)
    assert shop(bench.publish(), (0.3, 0), batches=30, size=1000).verdict == (0, "last_arm")


def test_a_default_arm_that_looks_beaten_is_neither_held_back_nor_ended_on():
    bench = RowBench(policy=DEFAULT_POLICY, default_arm="a", max_decisions=2250)
    bench.design = replace(bench.design, steer_early=True)
    shop(bench.publish(), (0, 0.3), batches=8, size=250)
    bench.analysis.look_ahead(OpenDecisions(epochs=[[]], decisions=bench.decisions), now=0)
    assert not any(arm.held_back for arm in bench.allocation.arms)
    assert shop(bench, (0, 0.3), batches=1, size=250).verdict == (1, "budget")
    assert bench.findings.confidence.status == "collecting"


@pytest.mark.parametrize("value", [1e4, 1e6, 1e15, -1e15])
@pytest.mark.parametrize("batch", [0, 1, 15])
def test_one_absurd_value_neither_changes_the_winner_nor_doubles_the_test(value, batch):
    def run(absurd):
        bench = shop(
            RowBench(policy=DEFAULT_POLICY),
            (0.2, 0.5),
            batches=5,
            size=8,
            absurd=absurd if not batch else None,
        )
        return shop(bench, (0.2, 0.5), batches=100, absurd=absurd if batch else None)

    clean, spoiled = run(None), run((value, batch))
    assert clean.verdict == spoiled.verdict == (1, "last_arm")
    assert spoiled.decisions < 1.3 * clean.decisions
    assert (clipped(clean), clipped(spoiled)) == ([], [(0, value)])
    assert spoiled.findings.metrics[0].arms[0].mean == pytest.approx(11.3, abs=2.5)
    (segment,) = spoiled.segment.findings(spoiled.design.reward, arms=2, delta=0.05).values
    assert (segment.decisions, segment.arms[0].mean) == (
        spoiled.decisions,
        pytest.approx(11.3, abs=2.5),
    )


@pytest.mark.parametrize(("goal", "default"), [("maximize", 0.0), ("minimize", 5.0)])
def test_an_absurd_first_value_is_taken_out_of_the_mean_exactly(goal, default):
    bench = RowBench(reward=numeric(goal=goal, default=default))
    bench.fold([0, 0, 1], [1e15, np.nan, np.nan])
    for order in range(9):
        bench.fold([order % 2], [default + 0.001 * (order + 1)])
    means = [arm.mean - default for arm in bench.findings.metrics[0].arms]
    assert means == pytest.approx([(0.009 + 0.025) / 7, 0.020 / 5])


def test_an_absurd_value_does_not_draw_a_greedy_policy_to_its_arm():
    bench = shop(RowBench(policy=EpsilonGreedy()), (0.2, 0.5), batches=30, absurd=(1e15, 0))
    assert bench.allocation.probabilities[1] == pytest.approx(0.95)


def test_a_max_takes_the_place_of_the_fence_on_its_side_alone():
    bench = shop(RowBench(reward=numeric(max=1e6)), (0.5, 0.5), batches=4, absurd=(1e9, 2))
    assert (clipped(bench), bench.findings.metrics[0].arms[0].mean > 5000) == ([], True)
    assert clipped(shop(bench, (0.5, 0.5), batches=1, absurd=(-1e15, 0))) == [(0, -1e15)]


def test_values_that_keep_coming_are_not_absurd():
    bench = shop(RowBench(), (0.5, 0.5), batches=4, spread=0)
    shop(bench, (0.5, 0.05), (50, 5000), batches=20, spread=0)
    assert clipped(bench) == [(1, 5000)] * 3


def test_a_mean_per_event_is_clipped_as_a_mean():
    bench = RowBench(reward=numeric(aggregation="per_event"))
    bench.fold([0, 1] * 10, [10, 2000] * 10, rewards=np.array([1, 100] * 10))
    bench.fold([0], [4e9], rewards=np.array([4]))
    (one,) = bench.findings.metrics[0].clipped
    assert (one.value, one.counted) == (4e9, 80)


@pytest.mark.parametrize("unit", [0, 700])
def test_one_absurd_covariate_takes_little_from_the_others(unit):
    bench = RowBench(reward=numeric(1))
    before, noise = np.random.default_rng(1).normal(size=(2, 1500))
    values, before[unit] = 10 + 3 * before + noise, 1e15
    for rows in np.split(np.arange(1500), [1, 2, *range(20, 1500, 100)]):
        bench.fold(bench.arms(len(rows)), values[rows], covariates=before[rows, None])
    assert bench.findings.metrics[0].variance_reduction > 0.85


def test_evidence_that_was_stored_without_the_safeguards_gains_them():
    bench = shop(RowBench(), (0.5, 0.5), batches=6, size=500)
    low, high = bench.rival.interval
    stored = msgpack.decode(bench.analysis.dump())
    del stored["ledgers"][0]["cap"], stored["ledgers"][0]["numeric"]["seen"]
    bench.analysis = Analysis.load(bench.design, msgpack.encode(stored))
    assert 1 < np.ptp(bench.rival.interval) / (high - low) < 1.3
    assert clipped(shop(bench, (0.5, 0.5), batches=4, absurd=(1e6, 0))) == [(0, 1e6)]
