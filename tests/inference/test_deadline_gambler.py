"""The second gambler, who knows the end date."""

import json
from math import log
from pathlib import Path

import numpy as np
import pytest

from fanmill.domain.metrics import Metric
from fanmill.inference.deadline_gambler import Horizon
from fanmill.inference.metric_evidence import MetricEvidence
from fanmill.inference.totals import Batch, EpochTotals, Sample, total_batch

CASES = json.loads(Path(__file__).with_name("duration_vectors.json").read_text())["cases"]
UNIT = Metric(type="bounded", min=0, max=1)
KINDS = {
    "binary": Metric(),
    "sub_gaussian": Metric(type="sub_gaussian", sigma=0.5),
    "numeric": Metric(type="numeric", aggregation="sum"),
}
each_kind = pytest.mark.parametrize("metric", KINDS.values(), ids=KINDS)


def started(metric, arms=2, delta=0.05):
    measured = MetricEvidence(metric, arms=arms, delta=delta, all_pairs=True)
    measured.split_capital()
    return measured


def reloaded(measured):
    other = MetricEvidence(measured.metric, arms=measured.first_arms, delta=0.05, all_pairs=True)
    other.restore(measured.store())
    return other


def fold(measured, outcomes, arms, *, remaining, is_over=False, split=(0.5, 0.5)):
    zeros, sample = np.zeros_like(arms), Sample(measured.metric, outcomes)
    batch = total_batch(
        sample,
        arms=arms,
        epochs=zeros,
        times=zeros,
        allocations={0: split},
        large=measured.are_large(sample),
    )
    horizon = Horizon(remaining, measured.folded, is_over, measured.log_alphas)
    measured.fold(batch, range(len(split)), horizon)


def run(metric, rates, seed, *, batches=12, size=500):
    random, measured = np.random.default_rng(seed), started(metric)
    for left in range(batches, 0, -1):
        arms = random.integers(2, size=size)
        outcomes = (random.random(size) < np.array(rates)[arms]) * 1.0
        fold(measured, outcomes, arms, remaining=left * size)
    return measured


@pytest.mark.parametrize("case", CASES, ids=[case["name"] for case in CASES])
def test_the_bets_the_e_values_and_the_bounds_match_the_vectors(case):
    measured = started(UNIT, len(case["steps"][0]["count"]), case["delta"])
    for step in case["steps"]:
        count = list(map(int, step["count"]))
        totals = EpochTotals(
            epoch=1,
            probability=step["probabilities"],
            decisions=count,
            count=count,
            total=step["total"],
            squares=step["squares"],
        )
        batch = Batch(decisions=sum(count), first_at=0, last_at=0, steps=[totals])
        horizon = Horizon(step["R"], measured.folded, False, measured.log_alphas)
        measured.fold(batch, range(len(count)), horizon)
        measured = reloaded(measured)

    evidence = measured.evidence
    for expected in case["expected"]:
        pair = expected["better"], expected["worse"]
        slot = evidence.sides.slot[pair]
        found = {
            "D": evidence.gambler.log_wealth[slot],
            "Lambda": evidence.gambler.bets.exposure[slot],
            "log_e_value": evidence.log_e_value(*pair),
            "lower_bound": evidence.lower_bound(*pair, measured.log_alphas[pair]),
        }
        assert found == pytest.approx({name: expected[name] for name in found}, abs=1e-7)
        assert evidence.all_log_e_values()[slot] == pytest.approx(expected["log_e_value"])


@each_kind
def test_the_bound_is_where_the_e_value_reaches_its_threshold(metric):
    evidence = reloaded(run(metric, (0.3, 0.36), 0)).evidence
    assert evidence.gambler.bets.exposure.any()
    for pair in ((1, 0), (0, 1)):
        bound = evidence.lower_bound(*pair, np.array(log(0.025)))
        assert evidence.log_e_value(*pair, bound) == pytest.approx(log(40))
        slot = evidence.sides.slot[pair]
        assert evidence.all_log_e_values()[slot] == pytest.approx(evidence.log_e_value(*pair))


@each_kind
def test_the_gambler_gains_on_the_better_arm_and_loses_on_the_worse(metric):
    evidence = run(metric, (0.3, 0.4), 1).evidence
    slot, wealth = evidence.sides.slot, evidence.gambler.log_wealth
    assert wealth[slot[1, 0]] > log(80) > 0 > wealth[slot[0, 1]]


@each_kind
def test_one_step_is_a_fair_bet_when_the_arms_are_alike(metric):
    """Averaged over every draw of a step's arms and outcomes, the wealth does not grow."""
    before, split, growth = run(metric, (0.3, 0.3), 2, batches=3), (0.8, 0.2), 0
    for draw in range(64):
        arms, hits = ((draw >> np.arange(6)) & 1).reshape(2, 3)
        measured = reloaded(before)
        fold(measured, hits * 1.0, arms, remaining=200, split=split)
        gained = measured.evidence.gambler.log_wealth - before.evidence.gambler.log_wealth
        growth += np.take(split, arms).prod() * np.take((0.6, 0.4), hits).prod() * np.exp(gained)
    assert (growth <= 1 + 1e-12).all()
    assert (growth > 0.9).all()


@each_kind
@pytest.mark.parametrize(
    "outcomes", [np.arange(98) % 2 * 1.0, np.zeros(1000)], ids=["few", "alike"]
)
def test_nothing_is_staked_without_a_variance_to_size_the_stake_by(metric, outcomes):
    measured = started(metric)
    for _ in range(2):
        fold(measured, outcomes, np.arange(len(outcomes)) // 2 % 2, remaining=5000)
    declared = metric.type == "sub_gaussian" and len(outcomes) >= 100
    assert measured.evidence.gambler.bets.rows.any() == declared
    assert measured.evidence.lower_bound(1, 0, np.array(log(0.025))) < 0


def test_after_the_duration_the_stake_is_the_floor():
    measured, arms = started(Metric()), np.arange(1000) % 2
    outcomes = (np.arange(1000) // 2 % 2) * 1.0
    for _ in range(2):
        fold(measured, outcomes, arms, remaining=1000, is_over=True)
    # N = 2,000, v = ¼·¼ and w = 250.
    floor = 0.5 * np.sqrt(2 * log(80) / (2000 / 16))
    assert measured.evidence.gambler.bets.exposure.max() == pytest.approx(floor * 250)


def test_a_numeric_stake_is_capped_by_the_size_of_the_large_outcomes():
    measured, arms = started(KINDS["numeric"]), np.arange(4000) % 2
    outcomes = np.where(np.arange(4000) // 2 % 10 == 0, 100.0, 0)
    for _ in range(2):
        fold(measured, outcomes, arms, remaining=1e9)
    fold(measured, outcomes, arms, remaining=1e9)
    earlier = measured.evidence.gambler.bets.exposure.max()

    fold(measured, outcomes, arms, remaining=1)

    # Two batches were bet on, with 400 residuals of 90 and 3,600 of 10 in each arm. Those of the
    # first had no earlier residuals to be called large by.
    size = np.sqrt((400 * 90**2 + 3600 * 10**2) / 200)
    stake = (measured.evidence.gambler.bets.exposure.max() - earlier) / 1000
    assert stake == pytest.approx(1 / (2 * size))
