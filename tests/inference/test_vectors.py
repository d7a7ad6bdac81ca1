"""Exact inputs and outputs on which two independent implementations of the evidence agree."""

import json
from math import log
from pathlib import Path

import numpy as np
import pytest

from fanmill.domain.metrics import Metric
from fanmill.engine.analysis import Analysis
from fanmill.engine.design import Design
from fanmill.inference.metric_evidence import MetricEvidence
from fanmill.inference.totals import Batch, EpochTotals
from fanmill.policies import Fixed, SuccessiveElimination

CASES = json.loads(Path(__file__).with_name("evidence_vectors.json").read_text())["cases"]
each_case = pytest.mark.parametrize("case", CASES, ids=[case["name"] for case in CASES])


def close(expected):
    return None if expected is None else pytest.approx(expected, rel=1e-9, abs=1e-7)


def metric_of(case):
    if case["reward"].startswith("sub_gaussian"):
        return Metric(type="sub_gaussian", sigma=0.5)
    return Metric(type="bounded", min=0, max=1)


def steps_of(case):
    for number, batch in enumerate(case["batches"]):
        arms = sum(joined <= number for joined in case["joined"])
        yield EpochTotals(
            epoch=number + 1,
            probability=batch["probability"][:arms],
            decisions=batch["count"][:arms],
            count=batch["count"][:arms],
            total=batch["sum"][:arms],
            squares=(batch["sum_of_squares"] or [0] * arms)[:arms],
        )


def course_of(case, policy):
    keys = [str(arm) for arm, joined in enumerate(case["joined"]) if joined == 0]
    analysis = Analysis.start(Design(policy=policy, reward=metric_of(case)), keys)
    for step in steps_of(case):
        for arm in range(len(analysis.allocation.arms), len(step.count)):
            analysis.add_arm(str(arm), now=0)
        analysis.fold(
            0, Batch(decisions=sum(step.count), first_at=0, last_at=0, steps=[step]), now=0
        )
    return analysis


@each_case
def test_the_evidence_and_its_intervals_match_the_vectors(case):
    measured = MetricEvidence(
        metric_of(case), arms=case["joined"].count(0), delta=0.05, all_pairs=True
    )
    last = len(case["joined"]) - 1
    measured.evidence.grow(last + 1)
    for step in steps_of(case):
        measured.add(step, range(last + 1))
    evidence, log_alphas = measured.evidence, measured.log_alphas
    low = evidence.lower_bound(last, 0, log_alphas[last, 0])
    high = -evidence.lower_bound(0, last, log_alphas[0, last])
    assert evidence.log_e_value(last, 0) == close(case["log_evidence"])
    assert [low, high] == close(case["difference_interval"])
    assert evidence.mean_interval(0, 0, np.array(log(0.025))).tolist() == close(
        case["first_arm_interval"]
    )


@each_case
def test_the_report_matches_the_vectors(case):
    findings = course_of(case, Fixed()).findings()
    first, *_, last = findings.metrics[0].arms
    assert findings.p_values[0] == close(case["first_arm_p_value"])
    if case["batches"]:
        assert first.interval == close(case["first_arm_interval"])
        assert last.versus_control.interval == close(case["difference_interval"])
        assert last.versus_control.lift_interval == close(case["lift_interval"])
    else:
        assert (first.interval, last.versus_control) == (None, None)


@each_case
def test_the_default_rule_keeps_the_arms_that_the_vectors_keep(case):
    allocation = course_of(case, SuccessiveElimination()).allocation
    # One vector's counts are too unequal for its probabilities, so its winner is only proposed.
    surviving = [allocation.proposal.winner] if allocation.proposal else allocation.active
    assert surviving == case["surviving_arms"]
