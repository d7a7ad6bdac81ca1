"""A value of a segment gets its own winner."""

from itertools import count

import pytest

DAY = 86400
BY_DEVICE = {"device": ["phone", "desktop"]}


@pytest.fixture
def api(quick_api):
    quick_api.numbers = count()
    return quick_api


def create(api, arms=("blue", "green"), stop=(), **fields):
    stop = {"duration_seconds": DAY, "by_segment": BY_DEVICE, **dict(stop)}
    return api.create(arms=arms, **{"reward": {"window_seconds": 60}, "stop": stop} | fields)


def visit(api, device, units, *, likes, value=1):
    ids = [f"u{next(api.numbers)}" for _ in range(units)]
    choices = api.choose_many(ids, attributes={"device": device})
    buyers = [one["unit"] for one in choices if one["arm"] in likes]
    api.batch("reward", [{"event": "test", "unit": unit, "value": value} for unit in buyers])
    return choices


def served(api, device):
    return api.choose("anyone", attributes={"device": device})["arm"]


def run_opposites(api):
    visit(api, "phone", 600, likes=["green"])
    visit(api, "desktop", 200, likes=["blue"])
    api.analyse(after=DAY + 120)


@pytest.mark.drill
def test_opposite_winners_each_get_their_own_value(api):
    assert create(api)["segments"] == ["device"]
    run_opposites(api)
    report = api.status()
    assert (report["winner"], report["result"]) == ("green", "won")
    assert report["conclusion"]["exceptions"] == {"desktop": "blue"}
    assert "As an exception, units whose device is desktop get blue." in report["summary"]
    assert [served(api, one) for one in ("phone", "desktop", "tv")] == ["green", "blue", "green"]
    assert api.choose("no-attributes")["arm"] == "green"
    assert "desktop: blue" in api.http.get("/admin/experiments?format=csv").text
    assert api.events()[-1]["detail"]["exceptions"] == {"desktop": "blue"}


@pytest.mark.drill
def test_an_exception_that_a_person_adds_is_told_from_the_evidences(api):
    create(api)
    run_opposites(api)
    for _ in range(2):
        api.steer("conclude", winner="green", exceptions={"desktop": "blue", "phone": "blue"})
    said = api.status()["summary"]
    assert "As an exception, units whose device is desktop get blue." in said
    assert "As an exception that was set by hand, units whose device is phone get blue." in said


def test_openfeature_follows_the_exceptions(api):
    create(api)
    api.steer("conclude", winner="green", exceptions={"desktop": "blue"})
    assert "that was set by hand" in api.status()["summary"]
    for device, arm in (("phone", "green"), ("desktop", "blue")):
        body = {"context": {"targetingKey": "u", "device": device}}
        assert api.call("POST", "/ofrep/v1/evaluate/flags/test", body)["variant"] == arm
        assert api.call("POST", "/ofrep/v1/evaluate/flags", body)["flags"][0]["variant"] == arm


def test_a_browser_key_and_a_visitor_with_no_id_get_the_exceptions(api):
    create(api)
    api.steer("conclude", winner="green", exceptions={"desktop": "blue"})
    page = api.holding("browser", experiments=["test"])
    page.http.headers["User-Agent"] = "Mozilla/5.0 (X11; Linux x86_64) Firefox/140.0"
    assert served(page, "desktop") == "blue"
    body = {"experiment": "test", "no_id": True, "attributes": {"device": "desktop"}}
    assert page.call("POST", "/choose", body)["arm"] == "blue"


def test_a_value_may_get_one_variant_while_another_variant_wins(api):
    create(api, arms=("old", "blue", "green"))
    run_opposites(api)
    assert api.status()["conclusion"]["exceptions"] == {"desktop": "blue"}


def test_the_reward_moves_no_traffic_before_the_end(api):
    create(api)
    visit(api, "phone", 400, likes=["green"])
    api.analyse(after=30)
    assert [arm["probability"] for arm in api.status()["arms"]] == [0.5, 0.5]
    api.analyse(after=DAY / 2)
    report = api.status()
    assert (report["state"], report["eliminated"]) == ("running", [])
    assert "No counted decision has had desktop as its device" in report["summary"]
    api.analyse(after=DAY)
    assert (api.status()["winner"], api.status()["conclusion"]["exceptions"]) == ("green", {})


@pytest.mark.drill
def test_an_arm_that_a_guardrail_has_not_cleared_is_no_exception(api):
    create(api, metrics=[{"event": "error", "goal": "minimize", "guardrail": {"margin": 0.001}}])
    visit(api, "phone", 600, likes=["blue"])
    visit(api, "desktop", 200, likes=["green"])
    api.analyse(after=DAY + 120)
    assert (api.status()["winner"], api.status()["conclusion"]["exceptions"]) == ("blue", {})


@pytest.mark.drill
def test_values_match_as_segments_do_and_a_numeric_reward_works(api):
    by_version = {"by_segment": {"device": [1, True]}}
    create(api, stop=by_version, reward={"type": "numeric", "window_seconds": 60})
    for amount in range(1, 9):
        visit(api, True, 150, likes=["green"], value=amount)
        visit(api, "1", 150, likes=["blue"], value=amount)
        api.analyse(after=120)
    api.analyse(after=DAY)
    assert (served(api, True), served(api, 1.0)) == ("green", "blue")


@pytest.mark.drill
def test_signing_off_keeps_the_proposals_exceptions_and_a_person_may_change_them(api):
    create(api, stop={"sign_off": True})
    run_opposites(api)
    assert api.status()["proposal"]["exceptions"] == {"desktop": "blue"}
    assert api.steer("conclude", winner="green")["exceptions"] == {"desktop": "blue"}
    assert api.steer("conclude", winner="green")["exceptions"] == {"desktop": "blue"}
    changed = {"phone": "blue", "desktop": "green"}
    assert api.steer("conclude", winner="green", exceptions=changed)["exceptions"] == {
        "phone": "blue"
    }
    assert (served(api, "phone"), served(api, "desktop")) == ("blue", "green")
    assert [event["type"] for event in api.events()].count("concluded") == 2
    assert api.steer("conclude", winner="green", exceptions={})["exceptions"] == {}


def test_concluding_on_the_control_is_the_kill_switch_for_exceptions_too(api):
    create(api)
    api.steer("conclude", winner="blue", exceptions={"phone": "green"})
    assert served(api, "phone") == "green"
    api.steer("conclude", winner="blue")
    assert served(api, "phone") == "blue"


def test_a_person_may_make_exceptions_by_a_tests_only_segment(api):
    api.create(arms=["blue", "green"], segments=["device"])
    api.steer("conclude", winner="green", exceptions={"tv": "blue"})
    assert (served(api, "tv"), served(api, "phone")) == ("blue", "green")


@pytest.mark.parametrize(
    ("stop", "exceptions", "words"),
    [
        ({"by_segment": None}, {"phone": "green"}, "need an attribute"),
        ({}, {"Phone": "green"}, "phone and desktop"),
        ({}, {"phone": "red"}, "expected one of the arms"),
    ],
)
def test_wrong_exceptions_are_refused(api, stop, exceptions, words):
    create(api, stop=stop)
    body = {"winner": "blue", "exceptions": exceptions}
    status, _, detail = api.refused("POST", "/admin/experiments/test/conclude", body)
    assert (status, api.status()["state"]) == (422, "running")
    assert words in detail


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (
            {"stop": {"by_segment": {"device": ["tv", "tv"]}}},
            "device[1]`: the value tv is listed twice",
        ),
        ({"stop": {"by_segment": {"{v}": [1, "1"]}}}, "1 is listed twice"),
        ({"stop": {"by_segment": {"device": []}}}, "`stop.by_segment.device`"),
        ({"stop": {"by_segment": {"device": list(range(21))}}}, "20"),
        ({"stop": {"by_segment": {"a": ["x"], "b": ["y"]}}}, "`stop.by_segment`"),
        ({"stop": {"by_segment": BY_DEVICE, "duration_seconds": None}}, "needs a duration"),
        ({"stop": {"by_segment": BY_DEVICE, "tolerance": 0.1}}, "whole duration"),
        ({"stop": {"by_segment": BY_DEVICE}, "segments": ["a", "b", "c"]}, "`segments`"),
        ({"stop": {"by_segment": BY_DEVICE}, "arms": [f"a{n}" for n in range(21)]}, "`arms`"),
    ],
)
def test_a_wrong_by_segment_is_refused(api, fields, words):
    body = {"key": "test", "arms": ["a", "b"], **fields}
    status, _, detail = api.refused("POST", "/admin/experiments", body)
    assert status == 422
    assert words in detail


def test_the_values_cannot_be_picked_after_looking(api):
    create(api)
    for by_segment in ({"device": ["phone"]}, None):
        body = {"stop": {"by_segment": by_segment}}
        assert api.refused("PATCH", "/admin/experiments/test", body)[:2] == (409, "fixed_field")
    assert api.patch(stop={"duration_seconds": 2 * DAY})["stop"]["by_segment"] == BY_DEVICE
    api.call("POST", "/admin/experiments/test/arms", {"key": "red"})
    visit(api, "phone", 600, likes=["red"])
    visit(api, "desktop", 300, likes=["green"])
    api.analyse(after=2 * DAY + 120)
    assert (served(api, "phone"), served(api, "desktop")) == ("red", "green")
