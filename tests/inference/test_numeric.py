"""The evidence of metrics with no range. The vectors are from an independent implementation."""

import json
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from fanmill.domain import documents
from fanmill.inference.evidence import Evidence
from fanmill.inference.numeric_evidence import NumericEvidence
from fanmill.inference.totals import Sample
from tests.engine.numeric_bench import RowBench, numeric

CASES = json.loads(Path(__file__).with_name("numeric_vectors.json").read_text())


@pytest.mark.parametrize("case", CASES, ids=[case["name"] for case in CASES])
def test_the_evidence_and_its_interval_match_the_vectors(case):
    first = case["batches"][0]
    metric = numeric(int("x" in first), "per_event" if "m" in first else "sum")
    bench = RowBench(len(first["probability"]), reward=metric)
    for batch in case["batches"]:
        bench.fold(
            batch["arm"],
            batch["y"],
            split=batch["probability"],
            rewards=np.array(batch["m"]) if "m" in batch else None,
            covariates=np.array(batch["x"], float)[:, None] if "x" in batch else None,
        )
    evidence = bench.analysis.measured(0).evidence
    up, down = (evidence.bets.at(evidence.sides.slot[side]) for side in ((1, 0), (0, 1)))
    found = {
        "S": up.score - down.score,
        "W": up.weight + down.weight,
        "A": up.observed + down.observed,
        "P": up.predictable + down.predictable,
        # The vectors are of the evidence before its safeguards.
        "log_evidence": Evidence.log_e_value(evidence, 1, 0),
        "interval": [
            sign
            * Evidence.lower_bound(evidence, *pair, bench.analysis.measured(0).log_alphas[pair])
            for sign, pair in ((1, (1, 0)), (-1, (0, 1)))
        ],
    }
    assert evidence.sigma.item() == pytest.approx(case["sigma0"], rel=1e-9)
    for name, expected in case["arm_1_less_arm_0"].items():
        assert found[name] == pytest.approx(expected, rel=1e-9), name


@pytest.mark.parametrize("split", [0.5, 0.02])
def test_the_mean_e_value_of_an_a_a_test_is_one_at_most_whatever_the_outcomes(split):
    """Exactly, over all the arms that five units can get."""
    outcomes, expected = [1.0, 9.0, -3.0, 0.0, 4.0], 0.0
    for path in product((0, 1), repeat=len(outcomes)):
        evidence = NumericEvidence(2, per_event=False, all_pairs=True)
        evidence.sigma += 0.5
        for arms, values in (([0], [0.0]), (path, outcomes)):
            sample, rows = Sample(numeric(), np.array(values)), np.ones(len(values), bool)
            evidence.add(1, (1 - split, split), sample.totals(np.array(arms), rows, size=2))
        chance = np.prod(np.where(path, split, 1 - split))
        expected += chance * np.exp(evidence.unguarded_log_e_values())
    assert expected.max() <= 1
    assert expected.min() > 0.5


def shop(*, covariates=lambda x: x[:, None], unit=1.0, offset=0.0, goal="maximize", batches=5):
    """Outcomes whose covariate explains 80% of their variance. The second arm adds 0.5."""
    width = covariates(np.zeros(1)).shape[1] if covariates else 0
    bench = RowBench(reward=numeric(width, default=None, goal=goal))
    for _ in range(batches):
        arms, (x, noise) = bench.arms(400), bench.random.normal(size=(2, 400))
        values = offset + unit * (10 + 2 * x + noise + 0.5 * arms)
        bench.fold(arms, values, covariates=covariates and covariates(x))
    return bench


def figures(bench):
    control = bench.findings.metrics[0].arms[0]
    return np.array([bench.rival.difference, *bench.rival.interval, np.ptp(control.interval)])


def test_a_covariate_narrows_the_interval_by_the_variance_that_it_removes():
    plain, adjusted = shop(covariates=None, batches=20), shop(batches=20)
    assert plain.findings.metrics[0].variance_reduction is None
    assert adjusted.findings.metrics[0].variance_reduction == pytest.approx(0.8, abs=0.02)
    low, high = adjusted.rival.interval
    assert low < 0.5 < high < low + 0.55 * np.ptp(plain.rival.interval)
    assert adjusted.rival.difference == pytest.approx((low + high) / 2, abs=0.02)
    assert adjusted.rival.lift == pytest.approx(0.05, abs=0.01)
    assert adjusted.findings.metrics[0].arms[0] == plain.findings.metrics[0].arms[0]


@pytest.mark.parametrize(("unit", "offset"), [(1e-6, 0), (1e9, 0), (1, 2.3e5), (100, -2.3e7)])
def test_results_depend_on_neither_the_unit_nor_an_offset(unit, offset):
    def known(x):
        return np.where(x > 1, np.nan, x)[:, None]

    plain = shop(covariates=known)
    moved = shop(covariates=lambda x: offset + known(x) / unit, unit=unit, offset=offset)
    assert figures(moved) / unit == pytest.approx(figures(plain), rel=1e-6)
    assert moved.findings.p_values == pytest.approx(plain.findings.p_values, rel=1e-5)
    assert moved.findings.gain == plain.findings.gain == 0


def test_minimizing_mirrors_the_verdict_and_not_the_figures():
    up, down = shop(), shop(goal="minimize")
    assert figures(down) == pytest.approx(figures(up))
    assert down.findings.p_values == pytest.approx(up.findings.p_values[::-1])


USELESS = {
    "missing": lambda x: x * np.nan,
    "constant": lambda x: x * 0 + 0.1,
    "collinear": lambda x: 3 * x - 7,
    "infinite": lambda x: np.where(x > 0, np.inf, 1e300),
    "tiny": lambda x: np.sin(1e6 * x) * 1e-160,
    "huge at times": lambda x: np.where(np.sin(1e6 * x) > 0.9999, 1e15, np.cos(1e6 * x)),
}


@pytest.mark.parametrize("name", USELESS)
def test_a_useless_covariate_takes_little_from_a_good_one(name):
    beside = shop(covariates=lambda x: np.stack((USELESS[name](x), x, USELESS[name](x)), axis=1))
    assert figures(beside) == pytest.approx(figures(shop()), abs=0.03)


def test_being_missing_may_itself_predict():
    bench = shop(covariates=lambda x: np.where(x > 0, np.nan, 5)[:, None])
    assert bench.findings.metrics[0].variance_reduction == pytest.approx(0.8 * 2 / np.pi, abs=0.04)


def test_there_is_no_evidence_until_200_outcomes_differ_from_the_default():
    bench = RowBench()
    while bench.analysis.measured(0).evidence.residuals.informative.sum() < 198:
        bench.fold([0, 0, 1, 1], [0, 0, 0, 100] if bench.decisions % 8 else [0, 1, 100, 0])
        assert bench.analysis.measured(0).evidence.stake_unit == 0
    assert (bench.rival.difference > 40, bench.rival.interval) == (True, None)
    assert (bench.findings.p_values, bench.findings.forecast.outlook) == ((1, 1), "too_early")
    assert bench.fold([0, 1], [1, 100]).analysis.measured(0).evidence.stake_unit > 0


def test_rounding_does_not_pass_for_spread():
    bench = RowBench()
    for _ in range(4):
        bench.fold(arms := bench.arms(300), np.where(arms, 0.1 + 0.2, 0.3))
    assert (bench.rival.interval, bench.findings.p_values) == (None, (1, 1))


def test_more_orders_of_the_same_value_do_not_raise_order_value():
    bench = RowBench(reward=numeric(aggregation="per_event"))
    for _ in range(10):
        orders = bench.random.poisson(0.2 + (arms := bench.arms(1000)))
        values = np.where(orders, bench.random.gamma(4 * orders, 12.5), np.nan)
        bench.fold(arms, values, rewards=orders)
    control, rival = bench.findings.metrics[0].arms
    assert (control.mean, rival.mean) == pytest.approx((50, 50), abs=2)
    assert control.interval[0] < 50 < control.interval[1]
    assert -4 < bench.rival.interval[0] < 0 < bench.rival.interval[1] < 4
    assert control.settled + rival.settled == 10_000


def test_an_arm_with_no_event_has_no_mean_per_event():
    bench = RowBench(reward=numeric(aggregation="per_event"))
    bench.fold([0, 1], [30, np.nan], rewards=np.array([2, 0]))
    assert [arm.mean for arm in bench.findings.metrics[0].arms] == [15, None]


def test_segments_have_their_own_levels_and_share_the_covariates():
    bench = RowBench(reward=numeric(1))
    for turn in range(6):
        arms, (x, noise) = bench.arms(1000), bench.random.normal(size=(2, 1000))
        rich = np.arange(1000) < 500
        groups = np.where(rich, "rich", "poor").tolist()
        groups[-100:] = [f"{turn}-{unit}" for unit in range(100)]
        x += 20 * rich
        bench.fold(arms, 10 + 5 * x + noise + arms * rich, covariates=x[:, None], groups=groups)
    found = bench.segment.findings(bench.design.reward, arms=2, delta=0.05)
    rich, poor = (value.arms[1] for value in found.values[:2])
    assert (rich.mean, poor.mean) == pytest.approx((111, 10), abs=0.5)
    assert rich.versus_control.lift == pytest.approx(rich.versus_control.difference / 110, rel=0.01)
    assert rich.versus_control.interval[0] < 1 < rich.versus_control.interval[1]
    assert poor.versus_control.interval[0] < 0 < poor.versus_control.interval[1]
    assert sum(value.decisions for value in (*found.values, found.other)) == 6000


def test_a_stored_batch_is_small_and_holds_no_rows():
    bench = shop(covariates=lambda x: np.stack((x, x * np.nan, x * x), axis=1))
    stored = documents.BATCH.write(bench.batch)
    assert len(stored) < 1500
    assert documents.BATCH.read(stored, type(bench.batch)) == bench.batch
