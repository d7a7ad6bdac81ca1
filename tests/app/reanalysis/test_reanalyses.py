import json
import random
from unittest.mock import patch

import pytest

from fanmill.app.data import retention
from fanmill.app.reanalysis import runner
from fanmill.app.reanalysis.computation import Recomputation
from fanmill.domain.errors import Unavailable
from testbed.api import arms_by_key, only
from tests.support.command import fanmill

PATH = "/admin/experiments/test/analyses"
FIXED = {"policy": {"type": "fixed"}, "reward": {"window_seconds": 60}}


def means(found, metric=None):
    table = found["report"] if metric is None else found["report"]["metrics"][metric]
    return {arm["key"]: arm["mean"] for arm in table["arms"]}


def test_a_metric_that_was_forgotten_is_worked_out_from_the_log_and_steers_nothing(api):
    api.create(**FIXED)
    choices = api.choose_many(range(200), attributes={"device": "phone"})
    api.batch(
        "reward", [{"event": "signup", "unit": c["unit"]} for c in choices if c["arm"] == "b"]
    )
    api.analyse(after=62)
    before = api.status()

    found = api.reanalyse(
        reward={"event": "signup"}, metrics=[{"event": "test"}], segments=["device"]
    )

    assert (found["state"], found["progress"], found["exploratory"]) == ("done", 1, True)
    assert (means(found), means(found, 0)) == ({"a": 0, "b": 1}, {"a": 0, "b": 0})
    assert [source["outcomes"] for source in found["sources"]] == ["log", "stored"]
    assert "exploratory" in found["report"]["summary"]
    assert "b is the best arm" in found["report"]["summary"]
    shown = api.call("GET", f"{PATH}/{found['id']}", segment="device")["report"]["segment"]
    assert [(row["value"], row["decisions"]) for row in shown["values"]] == [("phone", 200)]
    assert api.status() == before
    assert api.events()[-1]["detail"]["changes"].keys() == {"reward", "metrics", "segments"}


def test_rewards_that_were_sent_too_late_count_under_a_grace(quick_api):
    quick_api.create(**FIXED)
    quick_api.choose_many(range(50))
    at = quick_api.seconds + 5
    quick_api.analyse(after=3600)
    quick_api.batch("reward", [{"experiment": "test", "unit": n, "at": at} for n in range(50)])
    quick_api.clock.advance(3700)

    assert means(quick_api.reanalyse()) == {"a": 0, "b": 0}
    assert means(quick_api.reanalyse(reward={"grace_seconds": 7200})) == {"a": 1, "b": 1}
    waiting = quick_api.reanalyse(reward={"grace_seconds": 86400})
    assert (waiting["dropped"], waiting["report"]["pending"]["decisions"]) == (0, 50)
    assert "50 decisions still pending, as outcomes wait 1 day" in waiting["report"]["summary"]


def test_the_summary_names_an_event_with_no_rewards_and_says_once_what_is_left_out(quick_api):
    quick_api.create(**FIXED)
    span = {"from": 0, "to": quick_api.seconds + 1}
    quick_api.choose("early")
    quick_api.clock.advance(5)
    quick_api.choose("u")
    quick_api.reward("u")
    quick_api.analyse(after=62)

    summary = quick_api.reanalyse(metrics=[{"event": "sigup"}], exclude=[span])["report"]["summary"]

    assert summary.endswith(
        "It counted no reward for sigup: check the event's name and the window."
        " Each metric leaves out 1 decision made in an excluded span."
    )


@pytest.mark.parametrize("reward", [{}, {"window_seconds": 30}])
def test_an_excluded_span_drops_the_decisions_made_in_it(quick_api, reward):
    quick_api.create(**FIXED)
    quick_api.visit(range(100), only("a", "b"))
    quick_api.clock.advance(10)
    span = {"from": quick_api.seconds, "to": "2027-01-15T09:00:20+01:00"}
    quick_api.visit(range(100, 160), only("a"))
    quick_api.clock.advance(10)
    quick_api.visit(range(160, 200), only("a", "b"))
    quick_api.analyse(after=62)

    found = quick_api.reanalyse(reward=reward, exclude=[span])

    assert means(found) == {"a": 1, "b": 1}
    assert (found["dropped"], found["report"]["decisions"]) == (60, 140)
    assert "60 decisions made in an excluded span" in found["report"]["summary"]


@pytest.mark.drill
def test_a_longer_window_is_unbiased_for_an_arm_that_was_eliminated(quick_api):
    """Arm b converts at 20%, half of it slowly. Once it is out, its units convert on another."""
    api, chance, due = quick_api, random.Random(1), []
    api.create(arms=["a", "b", "c"], reward={"window_seconds": 10}, stop={"min_seconds": 150})
    api.patch(steer_early=False)
    for step in range(26):
        for choice in api.choose_many(range(150 * step, 150 * step + 150)):
            rate = 0.2 if choice["arm"] == "b" else 0.6
            if chance.random() < rate:
                due.append((step + chance.choice([0, 7]), choice["unit"]))
            elif choice["arm"] == "b" and 10 < step <= 17:
                due.append((19, choice["unit"]))
        api.batch("reward", [{"event": "test", "unit": u} for when, u in due if when == step])
        api.analyse(after=10)
    live = arms_by_key(api.status())["b"]
    assert (live["state"], live["mean"]) == ("eliminated", pytest.approx(0.1, abs=0.03))

    found = api.reanalyse(reward={"window_seconds": 80})

    b = arms_by_key(found["report"])["b"]
    assert b["mean"] == pytest.approx(0.2, abs=0.05)
    assert b["versus_control"]["difference"] == pytest.approx(-0.4, abs=0.07)
    assert (
        found["dropped"]
        == found["sources"][0]["cut_short"]
        == live["decisions"] - b["settled"]
        > 300
    )
    assert found["report"]["warnings"] == []


def test_an_erased_unit_is_dropped_from_the_logs_outcomes_and_takes_the_segments_with_it(api):
    api.create(**FIXED)
    api.choose_many(range(20), attributes={"mail": "someone@example.com"})
    api.batch("reward", [{"event": "test", "unit": n} for n in range(20)])
    api.analyse(after=62)
    earlier = api.reanalyse(segments=["mail"])

    api.call("DELETE", "/admin/units", unit="3")

    kept = api.call("GET", f"{PATH}/{earlier['id']}")
    assert (kept["report"], kept["breakdowns"]) == (earlier["report"], [])
    found = api.reanalyse(reward={"window_seconds": 30})
    assert (means(found), found["sources"][0]["erased"]) == ({"a": 1, "b": 1}, 1)


def test_decisions_that_the_log_does_not_cover_must_all_be_excluded(sqlite_url, open_api):
    api = open_api(sqlite_url, event_days=1)
    api.create(**FIXED)
    began = api.seconds
    for unit in ("first", "second", "third"):
        api.choose(unit)
        api.reward(unit)
        api.clock.advance(50_000)
    list(retention.steps(api.service))

    def without(seconds):
        span = {"from": began, "to": began + seconds}
        return api.reanalyse(reward={"window_seconds": 30}, exclude=[span])

    failed = without(10)
    assert (failed["state"], failed["report"]) == ("failed", None)
    assert "Exclude the span" in failed["error"]
    assert without(50_001)["report"]["decisions"] == 1


def test_one_whose_analyser_dies_is_taken_up_again_when_its_lease_ends(api):
    api.create()
    started = api.http.post(PATH)
    assert (started.status_code, started.json()["state"]) == (202, "running")

    def dying(self):
        raise Unavailable("gone")

    with patch.object(Recomputation, "result", dying), pytest.raises(Unavailable):
        runner.reanalyse(api.service)

    states = []
    for seconds in (10, 11):
        api.clock.advance(seconds)
        runner.reanalyse(api.service)
        states.append(api.call("GET", PATH)["analyses"][0]["state"])
    assert states == ["running", "done"]


def test_few_may_wait_and_only_the_latest_are_kept(quick_api):
    quick_api.create()
    first = quick_api.reanalyse()["id"]
    for _ in range(15):
        quick_api.reanalyse()
    for _ in range(5):
        quick_api.call("POST", PATH, {})

    assert quick_api.refused("POST", PATH, {})[:2] == (409, "too_many_analyses")
    for number in (first, "x", "9" * 30, "²"):
        assert quick_api.refused("GET", f"{PATH}/{number}")[:2] == (404, "unknown_analysis")


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"reward": {"windw_seconds": 5}}, "`reward.windw_seconds`: unknown field"),
        ({"reward": {"type": "bounded"}}, "both `min` and `max`"),
        ({"exclude": [{"from": 9, "to": 5}]}, "`exclude[0].to`: expected a time after"),
        ({"exclude": [{"from": "2027-01-01T00:00:00", "to": 5}]}, "`exclude[0].from`"),
        ({"delta": 0.5}, "`delta`: unknown field"),
    ],
)
def test_a_wrong_body_is_refused_by_its_place(quick_api, body, words):
    quick_api.create()

    status, _, detail = quick_api.refused("POST", PATH, body)

    assert status == 422
    assert words in detail


def test_the_command_asks_waits_and_prints(commanded, monkeypatch):
    monkeypatch.setattr("fanmill.cli.admin.reanalyse.time.sleep", lambda _: None)
    monkeypatch.setattr(runner, "throttled", iter)
    commanded.create(**FIXED, metrics=[{"event": "error"}])
    commanded.visit(range(100), only("b"))
    commanded.analyse(after=7200)
    commanded.app.before_request_funcs[None] = [lambda: runner.reanalyse(commanded.service)]

    asked = [
        "--window",
        "1.5h",
        "--metric",
        "signup",
        "--exclude",
        "1700000000",
        "2024-01-01T00:00:00Z",
    ]
    printed = fanmill("reanalyse", "test", *asked).stdout
    found = json.loads(fanmill("reanalyse", "test", "--id", "1", "--json").stdout)

    assert "test: re-analysis 1, 100 decisions" in printed
    assert "Metric signup" in printed
    assert found["reward"]["window_seconds"] == 5400
    assert [metric["key"] for metric in found["metrics"]] == ["error", "signup"]
    assert found["exclude"] == [{"from": "2023-11-14T22:13:20Z", "to": "2024-01-01T00:00:00Z"}]
