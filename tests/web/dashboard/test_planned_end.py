"""The duration, whole weeks and the default arm: in the forms, and as a test runs and ends."""

import pytest

from testbed.api import ANY_DAY, only
from tests.web.dashboard.visitor import run_until_settled

PAGE = "/experiments/test"
SETTINGS, STOP = f"{PAGE}/settings", "/settings/stop"
DAY = 86400
NEW = {"key": "test", "arms.key": ["a", "leader"]}
RULES = ("duration_seconds", "whole_weeks", "default_arm")


def rules(api, key="test"):
    stop = api.call("GET", f"/admin/experiments/{key}")["stop"]
    return tuple(stop[name] for name in RULES)


def written(api, key="test"):
    found = api.service.catalog.refresh().entries.values()
    return next(one for one in found if one.key == key).spec.get("stop", {})


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ({}, (28 * DAY, True, "a")),
        ({"stop.duration_seconds": "3"}, (3 * DAY, False, "a")),
        ({"stop.duration_seconds": "3", "stop.duration_unit": "none"}, (None, True, "a")),
        ({"stop.whole_weeks": "off", "stop.default_arm": "leader"}, (28 * DAY, False, None)),
        ({"stop.default_arm": "arm:leader"}, (28 * DAY, True, "leader")),
        ({"policy.type": "thompson", "stop.whole_weeks": "on"}, (None, True, None)),
        (
            {"policy.rule": "phased", "stop.duration_seconds": "9", "stop.whole_weeks": "on"},
            (None, False, "a"),
        ),
    ],
)
def test_the_form_sets_the_three_rules_and_a_clone_keeps_them_as_written(
    quick_api, admin, typed, expected
):
    admin.send("/new", "/new", NEW | typed)
    admin.send("/new?clone=test", "/new")
    assert rules(quick_api) == rules(quick_api, "test-copy") == expected
    assert written(quick_api) == written(quick_api, "test-copy")
    assert typed or written(quick_api) == {}


def test_a_default_arm_that_is_no_arm_is_marked_and_stays_chosen(admin):
    typed = {"stop.default_arm": "arm:gone", "stop.duration_seconds": "soon"}
    page = admin.send("/new", "/new", NEW | typed)
    assert set(page.faults) == set(typed)
    assert page.form("/new").fields["stop.default_arm"] == ["arm:gone"]


def test_settings_change_the_three_rules_and_the_events_say_so(quick_api, admin):
    quick_api.create()
    assert "Nothing was edited." in admin.send(SETTINGS, STOP).text
    edits = {"stop.duration_unit": "none", "stop.whole_weeks": "off", "stop.default_arm": "leader"}
    admin.send(SETTINGS, STOP, edits)
    assert rules(quick_api) == (None, False, None)
    assert (
        "Duration went from 28 days to no end. Whole weeks went from on to off."
        " Default arm went from a to the leader."
    ) in admin.open(PAGE).text
    edits = {"stop.duration_seconds": "2", "stop.duration_unit": "hours"}
    admin.send(SETTINGS, STOP, edits | {"stop.default_arm": "arm:b"})
    assert rules(quick_api) == (7200, False, "b")


def test_settings_offer_no_clock_to_a_policy_with_its_own_schedule(quick_api, admin):
    quick_api.create(policy={"type": "explore_then_commit", "pulls_per_arm": 50})
    fields = admin.open(SETTINGS).form(STOP).fields
    assert [name for name in RULES if f"stop.{name}" in fields] == ["default_arm"]


def run_flat(api, *, days):
    api.visit(range(400), lambda choice: int(choice["unit"]) % 2)
    api.analyse(after=days * DAY)


def test_the_page_says_when_a_test_ends_or_why_its_clock_is_not_running(quick_api, admin):
    quick_api.create()
    text = admin.open(PAGE).text
    assert ("It runs for up to 28 days." in text, "The clock starts" in text) == (True, True)
    quick_api.choose("tester")
    quick_api.analyse(after=2 * DAY)
    assert "Time left – the clock is not running" in admin.open(PAGE).text
    run_flat(quick_api, days=3)
    text = admin.open(PAGE).text
    assert "It has run for 3 days of its 28 days. The next verdict is in 4 days" in text
    assert "Time left Up to 25 days" in text
    quick_api.steer("pause")
    quick_api.analyse(after=9 * DAY)
    admin.sign_in()
    text = admin.open(PAGE).text
    assert ("3 days of its 28 days." in text, "The clock stands still" in text) == (True, True)


def test_extending_adds_one_week_however_often_the_form_is_sent(quick_api, admin):
    quick_api.create()
    run_flat(quick_api, days=1)
    page = admin.open(PAGE)
    assert "You may extend it even after looking at the results" in page.text
    for _ in range(2):
        assert "Extended." in admin.submit(page.form("/extend")).text
    assert rules(quick_api)[0] == 35 * DAY


def test_extending_never_undoes_a_colleagues_change_or_shortens_a_test(quick_api, admin):
    quick_api.create()
    run_flat(quick_api, days=1)
    form = admin.open(PAGE).form("/extend")
    for seconds in ("60", "nan", "soon", "1e99"):
        assert admin.submit(form, {"seconds": seconds}).status == 409
    quick_api.patch(stop={"duration_seconds": 90 * DAY})
    asked = admin.submit(form)
    assert (asked.status, rules(quick_api)[0]) == (409, 90 * DAY)
    assert "Duration went from 28 days to 90 days." in asked.text
    admin.submit(asked.form("/extend"))
    assert rules(quick_api)[0] == 97 * DAY


def test_a_proposal_to_keep_the_control_is_withdrawn_by_extending_past_today(quick_api, admin):
    quick_api.create(stop={"sign_off": True, "duration_seconds": 2 * DAY})
    run_flat(quick_api, days=10)
    admin.sign_in()
    page = admin.open(PAGE)
    assert ("Sign off: keep a" in page.text, "Extend by 2 weeks" in page.text) == (True, True)
    assert "Keeping a accepts the proposal" in admin.open(f"{PAGE}/conclude").text
    admin.submit(page.form("/extend"))
    quick_api.analyse(after=60)
    assert (rules(quick_api)[0], quick_api.status()["proposal"]) == (16 * DAY, None)


def test_a_proposed_win_is_not_offered_an_extension(quick_api, admin):
    quick_api.create(stop=ANY_DAY | {"sign_off": True})
    run_until_settled(quick_api, {"b"})
    text = admin.open(PAGE).text
    assert ("Sign off b" in text, "Extend" in text) == (True, False)


def test_a_duration_that_has_already_run_asks_first(quick_api, admin):
    quick_api.create()
    run_flat(quick_api, days=3)
    assert "Saved." in admin.send(SETTINGS, STOP, {"stop.duration_seconds": "4"}).text
    asked = admin.send(SETTINGS, STOP, {"stop.duration_seconds": "2"})
    assert ("has already run for 3 days" in asked.text, rules(quick_api)[0]) == (True, 4 * DAY)
    admin.submit(asked.form(STOP), {"end": "on"})
    quick_api.analyse(after=1)
    assert quick_api.status()["result"] == "flat"


@pytest.mark.drill
def test_only_a_win_is_green_and_the_list_is_filtered_by_result(quick_api, admin):
    outcomes = {
        "won": only("b"),
        "lost": only("a"),
        "flat": lambda choice: int(choice["unit"]) % 2,
        "too_little_data": only(),
    }
    for result, outcome in outcomes.items():
        quick_api.create(result, stop={"duration_seconds": 60})
        quick_api.visit(range(300), outcome, result)
    for result, arm in (("chosen", "b"), ("stopped", "a")):
        quick_api.create(result)
        quick_api.steer("conclude", result, winner=arm)
    quick_api.analyse(after=200)

    for result in (*outcomes, "chosen", "stopped"):
        listing = admin.open("/", result=result)
        rows = [tag["id"] for tag in listing.having("id") if tag["id"].startswith("experiment-")]
        assert rows == [f"experiment-{result}"]
        for page in (listing, admin.open(f"/experiments/{result}")):
            is_green = any("won" in tag["class"].split() for tag in page.having("class"))
            has_flag = "#concluded" in page.response.text
            assert {is_green, has_flag, "Winner" in page.text} == {result == "won"}, result
