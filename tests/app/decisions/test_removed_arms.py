"""Who gets what once a person has removed an arm."""

import pytest

from testbed.api import ANY_DAY, only

OUTSIDE = {"country": "FR"}
INSIDE = {"country": "DE"}


@pytest.fixture
def without_control(quick_api):
    api = quick_api
    api.create(arms=["a", "b", "c"], audience=INSIDE, reward={"window_seconds": 60}, stop=ANY_DAY)
    api.remove_arm("a")
    return api


def assert_b_is_the_control(api):
    assert api.choose("inside", attributes=INSIDE)["arm"] == "c"
    assert api.choose("outside", attributes=OUTSIDE)["arm"] == "b"
    assert api.steer("conclude", winner="b")["result"] == "stopped"
    assert api.choose("inside", attributes=INSIDE)["arm"] == "b"


def test_the_stand_in_stays_the_control_when_a_person_picks_a_third_arm(without_control):
    without_control.steer("conclude", winner="c")
    assert_b_is_the_control(without_control)


def test_the_stand_in_stays_the_control_when_it_loses(without_control):
    api = without_control
    choices = api.choose_many([f"u{n}" for n in range(300)], attributes=INSIDE)
    won = only("c")
    api.batch(
        "reward", [{"experiment": "test", "unit": c["unit"], "value": won(c)} for c in choices]
    )
    api.analyse(after=120)
    assert api.status()["result"] == "won"
    assert api.choose("outside", attributes=OUTSIDE)["arm"] == "b"


def test_units_outside_the_traffic_do_not_get_the_third_arm(quick_api):
    api = quick_api
    api.create(arms=["a", "b", "c"], traffic=0)
    api.remove_arm("a")
    api.steer("conclude", winner="c")
    assert api.choose("u")["arm"] == "b"


def test_a_stand_in_that_is_removed_gives_way_to_the_next_arm(quick_api):
    api = quick_api
    api.create(arms=["a", "b", "c", "d"], traffic=0)
    api.remove_arm("a")
    api.remove_arm("b")
    api.steer("conclude", winner="d")
    assert api.choose("u")["arm"] == "c"


def test_a_unit_that_is_pinned_to_a_removed_arm_is_placed_like_any_other(quick_api):
    api = quick_api
    api.create(arms=["a", "b", "c"], overrides={"tester": "c", "other": "b"})
    api.remove_arm("c")
    choice = api.choose("tester")
    assert choice["arm"] != "c"
    assert choice["reason"] == "assigned"
    assert api.choose("other")["reason"] == "forced"
    api.steer("conclude", winner="a")
    assert api.choose("tester")["arm"] == "a"
