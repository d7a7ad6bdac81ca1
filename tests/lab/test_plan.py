import msgspec
import numpy as np
import pytest

from fanmill.domain.errors import Invalid
from fanmill.lab.plan import PlanRequest, plan
from fanmill.lab.simulation.scenario import Scenario, start
from fanmill.policies import DEFAULT_POLICY


def test_the_planned_median_is_what_the_real_policy_takes():
    lengths = []
    for seed in range(60):
        run = start(Scenario(means=(10, 10, 12), sigma=10), DEFAULT_POLICY, 10**6, (0, seed))
        run.advance(10**6)
        lengths.append(run.decisions)
    duration = plan(PlanRequest(baseline=10, lift=0.2, arms=3, sigma=10)).duration
    assert duration.median.decisions == pytest.approx(np.median(lengths), rel=0.2)
    assert duration.p90.decisions == pytest.approx(np.quantile(lengths, 0.9), rel=0.25)


def test_the_fixed_horizon_is_the_usual_sample_size():
    # 2·p̄(1 − p̄)·(1.96 + 0.84)²/Δ² is 8,159 an arm, for 5% against 6%.
    result = plan(PlanRequest(baseline=0.05, lift=0.2, per_day=1000))
    assert (result.fixed_horizon.decisions, result.fixed_horizon.days) == (16_300, 16.3)
    assert (result.tolerance.absolute, result.tolerance.relative) == (0.01, 0.2)
    assert result.tolerance.with_lift.median.days < result.duration.median.days


@pytest.mark.parametrize(
    "fields",
    [
        {"baseline": 0.5, "lift": -1, "arms": 100, "delta": 1e-12},
        {"baseline": 1e-6, "lift": 0.1, "per_day": 0.001, "delta": 0.5},
        {"baseline": -1e15, "lift": 1000, "sigma": 1e-300},
    ],
)
def test_extreme_requests_get_a_finite_plan(fields):
    result = plan(msgspec.convert(fields, PlanRequest))
    assert 2 <= result.duration.median.decisions <= result.duration.p90.decisions < 1e15


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"baseline": 5, "lift": 0.1}, "write 0.05 for 5%"),
        ({"baseline": 0.5, "lift": 10}, "write 0.1 for 10%"),
        ({"baseline": 0.5, "lift": 0}, "neither may be 0"),
        ({"baseline": 0.5, "lift": 1e-9}, "too small"),
    ],
)
def test_an_impossible_request_is_refused_with_the_cure(fields, message):
    with pytest.raises(Invalid, match=message):
        plan(PlanRequest(**fields))
