import msgspec
import numpy as np
import pytest

from fanmill.domain.errors import Invalid
from fanmill.domain.stop import StopRules
from fanmill.lab.endings import ending_of
from fanmill.lab.plan import plan
from fanmill.lab.plan_request import PlanRequest
from fanmill.lab.simulation.scenario import Scenario, start
from fanmill.policies import DEFAULT_POLICY, Fixed, SuccessiveElimination

DAY = 86400


def planned(**fields):
    usual = {"baseline": 0.05, "lift": 0.4, "per_day": 1000}
    return plan(msgspec.convert(usual | fields, PlanRequest))


@pytest.mark.drill
def test_the_planned_median_is_what_the_real_policy_takes():
    lengths = []
    for seed in range(60):
        run = start(Scenario(means=(10, 10, 12), sigma=10), DEFAULT_POLICY, 10**6, (0, seed))
        run.advance(10**6)
        lengths.append(run.decisions)
    duration = plan(PlanRequest(baseline=10, lift=0.2, arms=3, sigma=10)).duration
    assert duration.median.decisions == pytest.approx(np.median(lengths), rel=0.2)
    assert duration.p90.decisions == pytest.approx(np.quantile(lengths, 0.9), rel=0.25)


@pytest.mark.parametrize(
    ("means", "policy", "delay"),
    [
        ((0.3, 0.6), Fixed(weights={"1": 90, "2": 10}), 0),
        ((0.3, 0.3, 0.6), DEFAULT_POLICY, 300),
        ((0.3, 0.65), SuccessiveElimination(rule="phased"), 0),
    ],
    ids=["uneven split", "long window", "phased"],
)
@pytest.mark.drill
def test_the_plan_follows_the_real_policy_under_other_settings(means, policy, delay):
    days = []
    for seed in range(21):
        run = start(Scenario(means=means, delay=delay), policy, 10**6, (0, seed))
        while not (run.over or (isinstance(policy, Fixed) and run.analysis.confident)):
            run.advance(run.decisions + 25)
        days.append(run.decisions / DAY)
    request = PlanRequest(
        baseline=means[0],
        lift=means[-1] / means[0] - 1,
        arms=len(means),
        per_day=DAY,
        window_seconds=delay or None,
        policy=policy,
    )
    assert plan(request).duration.median.days == pytest.approx(np.median(days), rel=0.25)


def in_time(**fields):
    request = msgspec.convert({"baseline": 0.05, "per_day": 60_000 / 28} | fields, PlanRequest)
    return plan(request.with_defaults(fields.get("stop", ()))).in_time


@pytest.mark.parametrize(
    ("lift", "chance", "days"), [(0.05, 0.14, 22.3), (0.1, 0.62, 23.5), (0.15, 0.95, 19)]
)
def test_four_weeks_are_planned_as_thousands_of_full_runs_went(lift, chance, days):
    found = in_time(lift=lift)
    assert found.chance == pytest.approx(chance, abs=0.035)
    assert (found.days_with_lift, found.days_if_tied) == pytest.approx((days, 16), abs=0.7)


@pytest.mark.drill
def test_real_runs_find_the_smallest_lift_four_times_in_five():
    found = in_time(baseline=0.3, per_day=100, arms=3, stop={"duration_seconds": 14 * DAY})
    scenario = Scenario(
        means=(0.3, 0.3, 0.3 * (1 + found.smallest_lift)),
        per_day=100,
        stop=StopRules(duration_seconds=14 * DAY),
        written=("duration_seconds",),
    )
    endings = []
    for seed in range(50):
        run = start(scenario, DEFAULT_POLICY, 10**6, (0, seed))
        run.advance(10**6)
        endings.append(ending_of(run))
    assert np.mean([one.result == "won" for one in endings]) == pytest.approx(0.8, abs=0.13)
    assert np.mean([one.days for one in endings]) == pytest.approx(found.days_with_lift, abs=1)


@pytest.mark.drill
def test_a_plan_has_a_duration_only_where_a_new_experiment_would():
    assert in_time().duration_seconds == 28 * DAY
    for fields in (
        {"per_day": None},
        {"window_seconds": 5},
        {"policy": {"type": "thompson"}},
        {"stop": {"duration_seconds": None}},
        {"stop": {"max_decisions": 1000}},
    ):
        assert in_time(lift=0.1, **fields) is None
        with pytest.raises(Invalid, match="lift"):
            in_time(**fields)


def test_a_budget_within_the_duration_leaves_less_to_find():
    cut = in_time(stop={"duration_seconds": 28 * DAY, "max_seconds": 7 * DAY})
    assert cut.smallest_lift > 1.9 * in_time().smallest_lift
    assert cut.days_if_tied == pytest.approx(7, abs=0.1)


@pytest.mark.parametrize(
    ("fields", "is_found"),
    [
        ({"baseline": 1e-5, "per_day": 0.001}, False),
        ({"baseline": 0.99, "per_day": 5}, False),
        ({"stop": {"duration_seconds": 1}}, False),
        ({"window_seconds": 2 * DAY, "stop": {"duration_seconds": DAY, "max_seconds": DAY}}, False),
        ({"per_day": 1e15, "arms": 100, "stop": {"duration_seconds": 3650 * DAY}}, True),
        ({"baseline": -1e15, "sigma": 1e-300}, True),
        ({"baseline": 2.7, "buyers": 0.03, "variance_reduction": 0.4, "goal": "minimize"}, True),
        ({"baseline": 2.7, "buyers": 1}, False),
        ({"stop": {"tolerance": 0.5}}, True),
    ],
)
def test_extreme_traffic_and_durations_get_an_answer(fields, is_found):
    found = in_time(**fields)
    assert (found.smallest_lift is not None) == is_found
    assert np.isfinite([found.days_with_lift, found.days_if_tied]).all()


def test_traffic_and_the_window_change_the_days_and_not_the_decisions():
    plain = planned().duration.median
    slow = planned(traffic=0.1, window_seconds=14 * DAY).duration.median
    assert (slow.decisions, slow.days) == (plain.decisions, pytest.approx(10 * plain.days + 14))


def test_nothing_ends_before_the_shortest_run_has_settled():
    result = planned(per_day=50_000, window_seconds=DAY, stop={"min_seconds": 7 * DAY})
    assert result.duration.median.days == result.tolerance.if_tied.median.days == 8
    assert "The shortest run sets this length" in result.notes[0]


@pytest.mark.parametrize(
    ("stop", "decisions", "days", "rule"),
    [
        ({"max_seconds": 3 * DAY}, 2000, 3, "longest run"),
        ({"max_seconds": DAY / 2}, 0, 0.5, "longest run"),
        ({"max_seconds": 9 * DAY, "max_decisions": 1234}, 1234, 2.234, "limit on decisions"),
    ],
)
def test_a_budget_cuts_the_test_short_and_the_plan_says_so(stop, decisions, days, rule):
    result = planned(window_seconds=DAY, stop=stop)
    assert (result.duration.median.decisions, result.duration.median.days) == (decisions, days)
    assert result.duration.cut_short > 0.75
    assert f"The {rule} will cut the test short" in result.notes[0]
    assert f"{planned().duration.median.decisions:,} decisions" in result.notes[0]


def test_a_tolerance_and_a_schedule_set_the_length():
    assert planned(stop={"tolerance": 0.02}).duration == planned().tolerance.with_lift
    committing = planned(policy={"type": "explore_then_commit", "pulls_per_arm": 400})
    assert committing.duration.p90.decisions == 800


def test_what_the_plan_does_not_cover_is_said():
    assert planned().notes == []
    assert "Not covered: this policy" in planned(policy={"type": "thompson"}).notes[0]
    assert "without the units a day" in planned(per_day=None, stop={"min_seconds": DAY}).notes[0]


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
        {
            "baseline": 0.5,
            "lift": 1,
            "policy": {"type": "successive_elimination", "rule": "phased"},
        },
        {"baseline": 0.5, "lift": 0.1, "per_day": 1e9, "stop": {"min_seconds": 1e9}},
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
        ({"baseline": 2, "lift": 0.1, "min": 1}, "both `min` and `max`"),
        ({"baseline": 2, "lift": 2, "min": 1, "max": 5}, "mean to 6, outside 1 to 5"),
        ({"baseline": 0.5, "lift": 0.1, "policy": Fixed(weights={"a": 1})}, "weight for each arm"),
    ],
)
def test_an_impossible_request_is_refused_with_the_cure(fields, message):
    with pytest.raises(Invalid, match=message):
        plan(PlanRequest(**fields))
