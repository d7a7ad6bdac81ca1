"""Seeded runs of the guarantees, each of which must fail with the threshold loosened eightfold.

The batches grow by half each time, so that a few dozen looks span four orders of magnitude.
"""

from math import log
from typing import NamedTuple

import numpy as np
import pytest

from fanmill.domain.metrics import Metric
from fanmill.engine.analysis import Analysis
from fanmill.inference import metric_evidence, sides
from fanmill.lab.sources import Distribution
from fanmill.policies import EpsilonGreedy, Fixed
from tests.engine.bench import batch_of, design, guardrail

DELTA, RUNS = 0.12, 100
SIZES = np.geomspace(20, 200_000, 24).astype(int).tolist()


def called_worse(analysis):
    return min(analysis.findings(forecast=False).p_values[:2]) <= DELTA


def second_wins(analysis):
    return analysis.allocation.winner == 1


def stopped(analysis):
    return any(arm.elimination and arm.elimination.metric for arm in analysis.allocation.arms)


def climb(look):
    return np.full(3, 0.02 + 0.06 * look / len(SIZES))


class Case(NamedTuple):
    settings: dict
    means: list
    wrong: object
    # Each of two arms' one-sided claims is allowed δ/2.
    allowed: float


CASES = {
    "tied arms": Case({}, [(0.05, 0.05)], called_worse, DELTA),
    "tied normal arms": Case(
        {"reward": Metric(type="sub_gaussian", sigma=3)}, [(7, 7)], called_worse, DELTA
    ),
    "epsilon-greedy on a climb": Case({"policy": EpsilonGreedy()}, [climb], called_worse, DELTA),
    "an arm just beyond the tolerance": Case(
        {"policy": Fixed(weights={"a": 1, "b": 2}), "tolerance": 0.001},
        [(0.30101, 0.3)],
        second_wins,
        DELTA / 2,
    ),
    "a harmless arm stopped": Case(
        {"policy": Fixed(), "metrics": [guardrail(margin=1e-6)]},
        [None, (0.02, 0.02)],
        stopped,
        DELTA / 2,
    ),
    "an arm harmful beyond the margin winning": Case(
        {"metrics": [guardrail(margin=0.0005)]},
        [(0.05, 0.065), (0.02, 0.02051)],
        second_wins,
        DELTA / 2,
    ),
}


def error_rate(case):
    random, plan = np.random.default_rng(0), design(delta=DELTA, **case.settings)
    sources = {
        number: Distribution(metric, means, random)
        for number, (metric, means) in enumerate(
            zip([plan.reward, *plan.metrics], case.means, strict=True)
        )
        if means
    }
    errors = 0
    for _ in range(RUNS):
        analysis = Analysis.start(plan, "ab")
        for look, size in enumerate(SIZES):
            allocation = analysis.allocation
            if allocation.conclusion:
                break
            pulls = random.multinomial(size, allocation.probabilities)
            for number, source in sources.items():
                outcomes = source.draw(pulls, position=look)
                analysis.fold(number, batch_of(allocation, pulls, outcomes), now=0)
            analysis.publish(decisions=analysis.folded(0))
        errors += case.wrong(analysis)
    return errors / RUNS


@pytest.mark.parametrize("name", CASES)
@pytest.mark.drill
def test_errors_stay_within_their_budget(name):
    assert error_rate(CASES[name]) <= CASES[name].allowed


@pytest.mark.parametrize("name", CASES)
@pytest.mark.drill
def test_that_check_fails_with_the_threshold_loosened_eightfold(name, monkeypatch):
    monkeypatch.setattr(metric_evidence, "log_alphas", lambda *key: sides.log_alphas(*key) + log(8))
    assert error_rate(CASES[name]) > CASES[name].allowed
