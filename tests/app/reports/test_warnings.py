import pytest

from testbed.api import only

FIXED = {"type": "fixed"}
RATING = {"type": "bounded", "min": 1, "max": 5, "aggregation": "first", "default": None}


@pytest.fixture
def api(quick_api):
    return quick_api


def codes(api):
    return [warning["code"] for warning in api.status()["warnings"]]


def test_over_five_percent_of_rewards_being_late_is_a_warning_logged_once(api):
    api.create(policy=FIXED)
    api.visit(range(19), only())
    api.choose_many(["late", "later"])
    api.analyse(after=3601)
    api.reward("late")
    assert codes(api) == []
    api.reward("later")
    (warning,) = api.status()["warnings"]
    assert warning["code"] == "late_rewards"
    assert warning["message"].startswith("10% of rewards came after the 1 h window")
    for unit in ("one", "more"):
        api.choose(unit)
        api.analyse(after=1)
    assert [event["detail"] for event in api.events()].count(warning) == 1


def test_over_one_percent_of_rewards_being_clipped_is_a_warning(api):
    api.create(policy=FIXED, reward=RATING)
    api.visit(range(100), lambda choice: 9 if choice["unit"] == "0" else 3)
    assert codes(api) == []
    api.visit(["low"], lambda choice: 0)
    assert codes(api) == ["clipped_rewards"]


def test_no_rewards_is_a_warning_only_once_many_windows_have_ended(api):
    api.create(policy=FIXED)
    api.choose_many(range(1000))
    api.analyse(after=1)
    assert codes(api) == []
    api.analyse(after=3600)
    assert codes(api) == ["no_rewards"]


def test_an_arm_that_is_answered_less_often_is_a_sample_ratio_mismatch(api):
    api.create(policy=FIXED, reward=RATING)
    api.visit(range(1000), lambda c: 3 if c["arm"] == "a" or int(c["unit"]) % 4 == 0 else None)
    api.analyse(after=3601)
    assert codes(api) == ["sample_ratio_mismatch"]


@pytest.mark.parametrize(("sigma", "expected"), [(1, ["sigma_too_small"]), (6, [])])
def test_outcomes_that_spread_beyond_sigma_are_a_warning(api, sigma, expected):
    reward = {"type": "sub_gaussian", "sigma": sigma, "aggregation": "first", "default": None}
    api.create(policy=FIXED, reward=reward)
    api.visit(range(300), lambda choice: 10 * (int(choice["unit"]) % 2))
    api.analyse(after=61)
    assert codes(api) == expected
    assert ("in doubt" in api.status()["summary"]) == bool(expected)


def test_work_that_no_analyser_takes_is_a_warning(api):
    api.create()
    api.analyse()
    api.clock.advance(1000)
    api.choose("u")
    assert codes(api) == []
    api.clock.advance(31)
    assert codes(api) == ["analyser_behind"]
    api.analyse()
    assert codes(api) == []


def test_rewards_that_mostly_find_no_decision_are_a_warning(api):
    api.create()
    api.visit([f"anon-{number}" for number in range(5)], only("a"))
    api.batch("reward", [{"experiment": "test", "unit": f"user-{n}"} for n in range(30)])
    assert codes(api) == ["unmatched_rewards"]


def test_rewards_from_outside_traffic_or_by_a_shared_event_are_no_mix_up(api):
    api.create(traffic=0.05, reward={"event": "purchase"})
    api.visit(range(500), only())
    api.batch("reward", [{"event": "purchase", "unit": f"user-{n}"} for n in range(1000)])
    assert codes(api) == []


def test_rewards_that_are_all_late_are_not_said_to_be_missing(api):
    api.create(policy=FIXED)
    api.choose_many(range(1000))
    api.analyse(after=3700)
    api.batch("reward", [{"experiment": "test", "unit": unit} for unit in range(30)])
    assert codes(api) == ["late_rewards"]


def test_one_unit_with_many_late_rewards_counts_once(database_url, open_api):
    api = open_api(database_url)
    api.create(policy=FIXED)
    api.visit(range(100), only("a"))
    api.choose("noisy")
    api.analyse(after=3700)
    for _ in range(10):
        api.batch("reward", [{"experiment": "test", "unit": "noisy"}] * 5)
    assert codes(api) == []


@pytest.mark.parametrize("unit", ["undefined", "None", "00000000-0000-0000-0000-000000000000"])
def test_a_placeholder_for_an_id_is_a_warning_until_it_is_erased(api, unit):
    api.create()
    api.choose(unit)
    (warning,) = api.status()["warnings"]
    assert (warning["code"], f"`{unit}`" in warning["message"]) == ("placeholder_unit", True)
    api.call("DELETE", "/admin/units", unit=unit)
    assert codes(api) == []


@pytest.mark.parametrize("respell", [str.upper, "{} ".format])
def test_a_minority_of_rewards_with_ids_spelt_otherwise_is_a_warning_that_says_so(api, respell):
    api.create(reward={"event": "purchase"})
    units = [f"6f9619ff-8b86-d011-b42d-{number:012x}" for number in range(200)]
    api.choose_many(units)
    sent = [respell(unit) if number % 10 == 0 else unit for number, unit in enumerate(units)]
    api.batch("reward", [{"event": "purchase", "unit": unit} for unit in sent])
    (warning,) = api.status()["warnings"]
    assert warning["code"] == "unmatched_rewards"
    assert "upper and lower case" in warning["message"]


def test_two_rewards_in_five_finding_no_decision_is_a_warning(api):
    api.create()
    api.visit(range(60), only("a"))
    api.batch("reward", [{"experiment": "test", "unit": f"user:{n}"} for n in range(40)])
    assert api.status()["warnings"][0]["message"].startswith("40% of this experiment's rewards")
