"""A ramp raises the traffic by itself, and only while nothing objects."""

from datetime import datetime
from itertools import count

import pytest

from testbed.api import only

HOUR, DAY = 3600, 86400
RAMP = {"steps": [0.25, 0.5, 1], "step_seconds": HOUR}
ERRORS = {"event": "error", "goal": "minimize", "guardrail": {"margin": 0.2}}


@pytest.fixture
def api(quick_api):
    quick_api.numbers = count()
    return quick_api


def create(api, **fields):
    return api.create(**{"ramp": RAMP, "reward": {"window_seconds": 60}} | fields)


def enrol(api, decisions=340, *, errors_on=(), outcome=lambda choice: None):
    """About this many decisions, whatever the traffic."""
    calls = round(decisions / traffic(api))
    choices = api.choose_many([f"u{next(api.numbers)}" for _ in range(calls)])
    made = [choice for choice in choices if choice["reason"] == "assigned"]
    sent = [{"event": "error", "unit": one["unit"]} for one in made if one["arm"] in errors_on]
    sent += [{"event": "test", "unit": one["unit"]} for one in made if outcome(one)]
    api.batch("reward", sent)
    return made


def traffic(api):
    return api.call("GET", "/admin/experiments/test")["traffic"]


def steps_taken(api):
    return [event["detail"] for event in api.events() if event["type"] == "ramp_step"]


def seconds(moment):
    return datetime.fromisoformat(moment).timestamp()


@pytest.mark.drill
def test_a_ramp_takes_each_step_when_its_time_is_up(api):
    assert create(api)["traffic"] == 0.25
    enrol(api)
    began = api.seconds
    api.analyse(after=HOUR - 10)
    ramp = api.status()["ramp"]
    assert (ramp["step"], ramp["waiting_for"]) == (1, ["time"])
    assert seconds(ramp["next_at"]) == began + HOUR
    api.analyse(after=20)
    assert traffic(api) == 0.5
    enrol(api)
    api.analyse(after=HOUR + 10)
    assert api.status()["ramp"] == {
        "step": 3,
        "next_at": None,
        "waiting_for": [],
        "decisions": None,
    }
    assert steps_taken(api) == [
        {"step": 2, "steps": 3, "traffic": 0.5, "variant": {"arm": "b", "share": 0.25}},
        {"step": 3, "steps": 3, "traffic": 1, "variant": {"arm": "b", "share": 0.5}},
    ]
    assert api.choose_many(["x", "y", "z"])[0]["reason"] == "assigned"


def test_a_step_needs_its_own_hundred_decisions_for_each_arm(api):
    create(api)
    enrol(api)
    api.analyse(after=HOUR + 10)
    enrol(api, 100)
    api.analyse(after=DAY)
    assert api.status()["ramp"]["waiting_for"] == ["decisions"]
    assert "100 decisions for each arm" in api.status()["summary"]
    enrol(api, 240)
    api.analyse(after=2)
    assert traffic(api) == 1


def test_the_first_step_begins_when_the_code_ships(api):
    create(api)
    api.analyse(after=5 * DAY)
    assert api.status()["ramp"]["next_at"] is None
    enrol(api)
    api.analyse(after=120)
    assert traffic(api) == 0.25


@pytest.mark.drill
def test_a_pause_does_not_count_towards_a_step_or_twice_against_the_duration(api):
    create(api, ramp={"steps": [0.5, 1], "step_seconds": HOUR}, stop={"duration_seconds": DAY})
    enrol(api)
    api.analyse(after=600)
    api.steer("pause")
    api.analyse(after=DAY)
    assert api.status()["ramp"]["waiting_for"] == ["resume", "time"]
    api.steer("resume")
    api.analyse(after=HOUR - 700)
    assert (traffic(api), api.status()["ends_by"]) == (0.5, None)
    api.analyse(after=200)
    assert traffic(api) == 1
    assert seconds(api.status()["ends_by"]) == api.seconds + DAY + 60


@pytest.mark.drill
def test_an_arm_at_risk_holds_the_ramp_and_a_harmful_one_stops_it_for_good(api):
    create(api, metrics=[ERRORS | {"window_seconds": 2 * HOUR}])
    enrol(api, errors_on="b")
    api.analyse(after=HOUR + 10)
    assert api.status()["ramp"]["waiting_for"] == ["guardrail"]
    api.analyse(after=2 * HOUR)
    report = api.status()
    assert (report["result"], traffic(api), steps_taken(api)) == ("lost", 0.25, [])
    assert "The ramp stopped at step 1 of 3." in report["summary"]
    api.steer("conclude", winner="b")
    assert traffic(api) == 0.25


def test_a_doubt_holds_the_ramp(api):
    create(api, ramp={"steps": [0.9, 1], "step_seconds": HOUR})
    previews = api.choose_many([f"p{n}" for n in range(1500)], preview=True)
    kept = [one["unit"] for n, one in enumerate(previews) if one["arm"] == "a" or n % 4 == 0]
    api.choose_many(kept)
    api.analyse(after=HOUR + 10)
    assert api.status()["ramp"]["waiting_for"] == ["doubt"]


@pytest.mark.parametrize("by_hand", [True, False])
def test_a_variant_that_ships_goes_to_the_last_step(api, by_hand):
    create(api, stop={"whole_weeks": False})
    if by_hand:
        assert api.steer("conclude", winner="b")["traffic"] == 1
    else:
        enrol(api, outcome=only("b"))
        api.analyse(after=120)
    assert {one["arm"] for one in api.choose_many([f"n{n}" for n in range(30)])} == {"b"}
    assert steps_taken(api) == [
        {"step": 3, "steps": 3, "traffic": 1, "variant": {"arm": "b", "share": 1}}
    ]


@pytest.mark.drill
def test_a_safe_release_ships_by_itself(api):
    stop = {"duration_seconds": DAY, "default_arm": "b"}
    create(api, ramp={"steps": [0.5, 1], "step_seconds": HOUR}, metrics=[ERRORS], stop=stop)
    api.track("error", "somebody")
    for wait in (HOUR + 10, DAY + 120):
        made = enrol(api, 600)
        for arm in "ab":
            own = [one["unit"] for one in made if one["arm"] == arm]
            api.batch("reward", [{"event": "test", "unit": unit} for unit in own[::3]])
        assert api.status()["winner"] is None
        api.analyse(after=wait)
    assert (api.status()["winner"], api.status()["result"], traffic(api)) == ("b", "flat", 1)


def release_a_winner(api, *, stop=(), **fields):
    """The first of two steps is over, and in it `b` was cleared and did far better."""
    stop = {"duration_seconds": DAY, "default_arm": "b", **dict(stop)}
    ramp = {"steps": [0.5, 1], "step_seconds": HOUR}
    create(api, ramp=ramp, metrics=[ERRORS], stop=stop, **fields)
    api.track("error", "somebody")
    enrol(api, 600, outcome=only("b"))
    api.analyse(after=HOUR + 10)


@pytest.mark.drill
def test_a_safe_release_that_wins_early_ships_only_once_its_last_step_has_been_tried(api):
    release_a_winner(api)
    for wait in (HOUR - 30, 120):
        enrol(api, 100, outcome=only("b"))
        api.analyse(after=wait)
        report = api.status()
        assert (report["state"], traffic(api)) == ("running", 1)
        assert [arm["probability"] for arm in report["arms"]] == [0.5, 0.5]
        assert "Nothing ships until the last step has run for" in report["summary"]
    assert "ready" not in [event["type"] for event in api.events()]
    enrol(api, 100, outcome=only("b"))
    api.analyse(after=120)
    assert (api.status()["winner"], api.status()["result"]) == ("b", "won")


@pytest.mark.drill
@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"stop": {"tolerance": 0.1}},
        {
            "stop": {"duration_seconds": None},
            "policy": {"type": "successive_elimination", "rule": "phased"},
        },
    ],
)
def test_a_safe_release_that_wins_early_is_stopped_by_a_fault_at_its_last_step(api, fields):
    release_a_winner(api, **fields)
    enrol(api, 600, outcome=only("b"), errors_on="b")
    api.analyse(after=120)
    assert api.status()["winner"] == "a"


@pytest.mark.drill
def test_a_safe_release_with_no_late_decisions_ships_when_its_duration_is_over(api):
    release_a_winner(api)
    api.analyse(after=DAY + 120)
    assert (api.status()["winner"], api.status()["result"]) == ("b", "won")


@pytest.mark.drill
def test_an_arm_that_is_added_gets_a_whole_step(api):
    create(api)
    enrol(api)
    api.analyse(after=HOUR - 10)
    api.call("POST", "/admin/experiments/test/arms", {"key": "c"})
    enrol(api, 450)
    api.analyse(after=HOUR - 10)
    assert api.status()["ramp"]["waiting_for"] == ["time"]
    api.analyse(after=20)
    assert traffic(api) == 0.5


@pytest.mark.parametrize(
    ("change", "stays_at"),
    [({"traffic": 0.1}, 0.1), ({"traffic": 0.25}, 0.25), ({"ramp": None}, 0.25)],
)
def test_setting_the_traffic_by_hand_ends_the_ramp(api, change, stays_at):
    create(api)
    enrol(api)
    assert api.patch(**change)["ramp"] is None
    ends = api.seconds + 28 * DAY + 60
    api.analyse(after=2 * HOUR)
    assert (traffic(api), api.status()["ramp"]) == (stays_at, None)
    assert seconds(api.status()["ends_by"]) == ends
    assert api.restart()["traffic"] == stays_at


def test_other_changes_leave_the_ramp_where_it_is(api):
    written = {"key": "test", "arms": ["a", "b"], "ramp": RAMP, "reward": {"window_seconds": 60}}
    api.call("PUT", "/admin/experiments/test", written)
    enrol(api)
    api.analyse(after=HOUR + 10)
    before = api.status()["ramp"]
    api.patch(description="A note")
    api.call("PATCH", "/admin/experiments/test", api.call("GET", "/admin/experiments/test"))
    api.patch(description="")
    assert api.call("PUT", "/admin/experiments/test", written)["steps"] == []
    assert (traffic(api), api.status()["ramp"]) == (0.5, before)
    assert api.restart()["traffic"] == 0.25


def test_a_changed_ramp_goes_on_and_an_added_one_begins_at_its_first_step(api):
    api.create(reward={"window_seconds": 60}, traffic=0.9)
    assert api.patch(ramp=RAMP)["traffic"] == 0.25
    enrol(api)
    api.analyse(after=600)
    assert api.patch(ramp={"steps": [0.1, 0.7], "step_seconds": 60})["traffic"] == 0.25
    api.analyse(after=2)
    assert traffic(api) == 0.7


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"ramp": {"steps": [0.2, 0.2, 1]}}, "`ramp.steps[1]`: the steps must rise"),
        ({"ramp": {"steps": [0.5, 0.1]}}, "`ramp.steps[1]`: the steps must rise"),
        ({"ramp": {"steps": [0, 1]}}, "`ramp.steps[0]`"),
        ({"ramp": {"steps": [2, 20, 100]}}, "`ramp.steps[0]`"),
        ({"ramp": {"steps": []}}, "`ramp.steps`"),
        ({"ramp": RAMP, "traffic": 0.3}, "`traffic`: the ramp sets this"),
    ],
)
def test_a_wrong_ramp_is_refused(api, fields, words):
    body = {"key": "test", "arms": ["a", "b"], **fields}
    status, _, detail = api.refused("POST", "/admin/experiments", body)
    assert status == 422
    assert words in detail
