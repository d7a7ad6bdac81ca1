from collections import Counter
from statistics import fmean

import pytest

from testbed.api import ANY_DAY, arms_by_key, only

FIXED = {"type": "fixed"}
ERRORS = {"event": "error", "goal": "minimize", "guardrail": {"margin": 0.2}}
SPEND = {"key": "spend", "event": "test", "type": "bounded", "min": 0, "max": 100}


def send(api, event, choices, arm):
    api.batch("reward", [{"event": event, "unit": c["unit"]} for c in choices if c["arm"] == arm])


def test_an_event_feeds_the_reward_and_a_metric_and_says_which(api):
    made = api.create(reward={"window_seconds": 50}, metrics=[SPEND | {"aggregation": "sum"}])
    assert made["metrics"][0]["window_seconds"] == 50
    arm = api.choose("u")["arm"]
    result = {"experiment": "test", "arm": arm, "status": "recorded"}
    assert api.track("test", "u", value=40) == [result, result | {"metric": "spend"}]
    assert [r["status"] for r in api.track("test", "u", value=20)] == ["duplicate", "recorded"]
    api.analyse(after=51)
    (metric,) = api.status()["metrics"]
    figures = arms_by_key(metric)[arm]
    assert (metric["key"], figures["rewards"], figures["observed_mean"]) == ("spend", 2, 60)
    assert figures["mean"] == pytest.approx(60)


def test_a_slow_metric_neither_holds_up_the_reward_nor_steers(api):
    api.create(metrics=[{"event": "return", "window_seconds": 86400}], stop=ANY_DAY)
    send(api, "return", api.visit(range(200), only("b")), "a")
    api.analyse(after=1)
    assert api.status()["winner"] == "b"


def test_a_harmful_arm_is_eliminated_before_the_reward_settles_or_min_seconds_pass(api):
    guardrail = ERRORS | {"window_seconds": 10}
    api.create(arms=["a", "b", "c"], policy=FIXED, metrics=[guardrail], stop={"min_seconds": 1e6})
    send(api, "error", api.choose_many(range(600)), "b")
    api.analyse(after=11)
    report = api.status()
    assert (report["eliminated"], report["state"]) == (["b"], "running")
    why = arms_by_key(report)["b"]["elimination"]
    assert (why["metric"], why["by"]) == ("error", "a")
    assert "guardrail error" in report["summary"]
    assert [a["guardrail"] for a in report["metrics"][0]["arms"]] == [
        "cleared",
        "harmful",
        "cleared",
    ]


@pytest.mark.drill
def test_a_better_arm_wins_only_once_it_is_cleared(quick_api):
    quick_api.create(metrics=[ERRORS], stop=ANY_DAY)
    quick_api.visit(range(400), only("b"))
    quick_api.analyse(after=61)
    report = quick_api.status()
    assert (report["leader"], report["winner"]) == ("b", None)
    assert "waiting for the guardrail error" in report["summary"]
    assert [arm["cleared"] for arm in report["arms"]] == [True, False]
    assert quick_api.http.delete("/admin/experiments/test/arms/a").status_code == 409
    quick_api.track("error", "someone-else")
    quick_api.analyse(after=3600)
    assert quick_api.status()["winner"] == "b"


@pytest.mark.drill
def test_segments_break_the_arms_down_by_attributes_as_they_were_at_the_decision(api):
    api.create(policy=FIXED, segments=["country", "member"])
    outcomes = {}
    for country, best in (("DE", "a"), ("other", "b"), (None, "b")):
        units = [f"{country}-{number}" for number in range(200)]
        api.choose_many(units, attributes={"country": country, "member": True})
        api.choose_many(units, attributes={"country": "FR"})
        for choice in api.visit(units, only(best)):
            outcomes.setdefault((country, choice["arm"]), []).append(choice["arm"] == best)
        api.analyse(after=61)
    segment = api.status(segment="country")["segment"]
    assert (segment["attribute"], segment["exploratory"]) == ("country", True)
    rows = {row["value"]: row for row in segment["values"]} | {None: segment["other"]}
    assert set(rows) == {"DE", "other", None}
    for (country, arm), values in outcomes.items():
        figures = arms_by_key(rows[country])[arm]
        assert (figures["settled"], figures["mean"]) == (len(values), fmean(values))
    assert rows["DE"]["arms"][1]["versus_control"]["interval"][1] < 0
    assert [row["value"] for row in api.status(segment="member")["segment"]["values"]] == ["true"]
    assert api.http.get("/admin/experiments/test/status?segment=city").status_code == 422


def test_all_but_the_twenty_commonest_values_are_other(quick_api):
    quick_api.create(policy=FIXED, segments=["city"])
    cities = [number // 10 for number in range(200)]
    cities += range(1000, 1500)
    # One request's decisions are stored by order of unit, so the common cities come first.
    sent = [
        {"experiment": "test", "unit": f"{number:03}", "attributes": {"city": city}}
        for number, city in enumerate(cities)
    ]
    quick_api.batch("choose", sent)
    quick_api.analyse(after=3601)
    segment = quick_api.status(segment="city")["segment"]
    expected = {str(city): count for city, count in Counter(cities).most_common(20)}
    assert {row["value"]: row["decisions"] for row in segment["values"]} == expected
    assert segment["other"]["decisions"] == 500


def test_a_thumb_down_sent_by_event_counts_where_silence_is_left_out(quick_api):
    thumbs = {"event": "thumb", "default": None, "guardrail": {"margin": 0.05}}
    quick_api.create(policy=FIXED, metrics=[thumbs])
    choices = quick_api.choose_many(range(300))
    sent = [{"event": "thumb", "unit": c["unit"], "value": c["arm"] == "a"} for c in choices]
    quick_api.batch("reward", sent)
    quick_api.analyse(after=61)
    report = quick_api.status()
    assert [arm["mean"] for arm in report["metrics"][0]["arms"]] == [1, 0]
    assert report["summary"].startswith("No winner. Keep a: b harmed the guardrail thumb.")


def test_the_summary_never_calls_an_uncleared_arm_simply_the_best(quick_api):
    quick_api.create(policy=FIXED, metrics=[ERRORS])
    quick_api.visit(range(200), only("b"))
    quick_api.analyse(after=61)
    uncleared = "on the reward, but {} not cleared the guardrail error."
    assert quick_api.status()["summary"].startswith(f"b is best {uncleared.format('has')}")
    assert quick_api.patch(stop={"max_decisions": 200})["winner"] == "a"
    assert quick_api.status()["verdict"]["headline"].endswith(f"better {uncleared.format('had')}")
    assert quick_api.events()[-1]["detail"]["leader"] == "b"


def test_harm_that_shows_during_a_pause_is_reported(quick_api):
    quick_api.create(metrics=[ERRORS])
    send(quick_api, "error", quick_api.choose_many(range(200)), "b")
    quick_api.steer("pause")
    quick_api.analyse(after=3601)
    report = quick_api.status()
    assert (report["eliminated"], report["metrics"][0]["arms"][1]["guardrail"]) == ([], "harmful")
    assert "b harms the guardrail error." in report["summary"]
