"""What the page says about how sure the result is, and how long it will take."""

import pytest

from tests.web.dashboard.visitor import run_until_settled

PAGE = "/experiments/test"
FIXED = {"type": "fixed"}
GUARDRAIL = {"event": "error", "goal": "minimize", "guardrail": {"margin": 0.005}}
WEEK = 7 * 86400
UNPLANNED = {"duration_seconds": None, "whole_weeks": False}


@pytest.mark.drill
def test_a_shortest_run_holds_the_confidence_and_sets_the_time_left(quick_api, admin):
    quick_api.create(stop=UNPLANNED | {"min_seconds": WEEK})
    run_until_settled(quick_api, {"b"})
    text = admin.open(PAGE).text
    assert "Confidence Not yet until the shortest run is over" in text
    assert "Time left ~7 days set by the stop rules" in text
    assert "Not yet" in admin.open("/").text
    quick_api.steer("archive")
    assert "Not yet" not in admin.open(PAGE).text


@pytest.mark.parametrize(
    ("stop", "left"),
    [
        (UNPLANNED, "Too early"),
        ({}, "Up to 28 days set by the stop rules"),
        ({"duration_seconds": None}, "7 days until the next verdict"),
        ({"max_seconds": WEEK}, "Up to 7 days set by the stop rules"),
        ({"max_decisions": 5000}, "Up to 4,980 more decisions"),
    ],
)
def test_a_budget_bounds_the_time_left_when_there_is_no_forecast(quick_api, admin, stop, left):
    quick_api.create(stop=stop)
    run_until_settled(quick_api, set(), units=20)
    assert f"Time left {left}" in admin.open(PAGE).text


def test_an_arm_that_wins_for_want_of_rivals_is_given_no_confidence(quick_api, admin):
    quick_api.create()
    run_until_settled(quick_api, {"a", "b"})
    quick_api.remove_arm("b")
    assert "Confidence – no rival is left to compare" in admin.open(PAGE).text
    assert "99.9%" not in admin.open("/").text


def test_concluding_says_which_arms_the_guardrails_have_not_cleared(quick_api, admin):
    quick_api.create(arms=["a", "b", "c"], policy=FIXED, metrics=[GUARDRAIL])
    choices = quick_api.visit(range(300), lambda choice: int(choice["arm"] == "b"))
    errors = [{"event": "error", "unit": c["unit"]} for c in choices if c["arm"] == "c"]
    quick_api.batch("reward", errors)
    quick_api.analyse(after=3700)
    assert "Waiting for the guardrails" in admin.open(PAGE).text
    text = admin.open(f"{PAGE}/conclude").text
    assert "b leading, not cleared on error" in text
    assert "c failed a guardrail" in text


def test_a_control_that_is_proven_best_does_not_wait_for_its_rivals_guardrails(quick_api, admin):
    quick_api.create(policy=FIXED, metrics=[GUARDRAIL])
    run_until_settled(quick_api, {"a"})
    assert "Enough data you can conclude it now" in admin.open(PAGE).text


def test_concluding_is_not_urged_over_a_warning(quick_api, admin):
    quick_api.create(policy=FIXED)
    run_until_settled(quick_api, {"b"})
    quick_api.batch("reward", [{"experiment": "test", "unit": f"lost-{n}"} for n in range(900)])
    assert "Enough data but see the warning" in admin.open(PAGE).text
    assert "Warning: rewards find no decision." in admin.open(f"{PAGE}/conclude").text


def test_an_experiment_archived_with_no_winner_says_what_is_served(quick_api, admin):
    quick_api.create(policy=FIXED)
    run_until_settled(quick_api, {"b"})
    quick_api.steer("archive")
    assert quick_api.choose("late")["arm"] == "a"
    assert "everyone now gets the control, a." in admin.open(PAGE).text
