import csv
import json

from fanmill.app.data import retention
from fanmill.app.data.event_names import count_events
from fanmill.storage.traffic import event_counts, event_log

DAY = 86400


def logged(api, unit, *names):
    return [tuple(event[name] for name in names) for event in api.unit(unit)["events"]]


def names(api):
    listed = api.call("GET", "/admin/event-names")["event_names"]
    return {one["name"]: one["count"] for one in listed}


def prune(api):
    return sum(1 for _ in retention.steps(api.service))


def test_every_accepted_reward_is_logged_once_matched_or_not(api):
    api.create()
    api.track("unheard", "u", value=True, idempotency_key="k")
    api.choose("u")
    for _ in range(2):
        api.batch("reward", [{"experiment": "test", "unit": "u", "idempotency_key": "k"}] * 2)
        api.track("unheard", "u", value=2.5, idempotency_key="k")
    api.reward("u")
    assert api.http.post("/reward", json={"experiment": "test", "unit": "u", "value": 7}).is_error

    assert logged(api, "u", "event", "experiment", "value", "idempotency_key", "matched") == [
        ("unheard", None, True, "k", False),
        ("test", "test", None, "k", True),
        ("test", "test", None, None, True),
    ]


def test_a_reward_sent_again_after_its_decision_counts_and_the_log_follows(api):
    api.create()
    assert api.reward("u", idempotency_key="k")["status"] == "not_enrolled"
    api.clock.advance(60)
    api.choose("u")

    assert api.reward("u", idempotency_key="k")["status"] == "recorded"
    assert logged(api, "u", "arrived_at", "matched") == [("2027-01-15T08:01:00Z", True)]


def test_erasure_drops_the_rows_of_all_a_units_ids_even_with_no_decision(api):
    for unit in ("cookie", "account", "other"):
        api.track("visit", unit)
    api.alias("cookie", "account")
    assert logged(api, "cookie", "unit") == [("cookie",), ("account",)]

    assert api.call("DELETE", "/admin/units", unit="account")["events"] == 2
    assert api.call("DELETE", "/admin/units", unit="other") == {
        "ids": 1,
        "decisions": 0,
        "events": 1,
        "overrides": 0,
    }
    assert [api.unit(unit)["events"] for unit in ("cookie", "account", "other")] == [[]] * 3


def test_an_export_has_what_the_experiment_listens_to_as_text(api):
    api.track("error", "before")
    api.clock.advance(1)
    for key in ("test", "other"):
        api.create(key, reward={"event": "buy"}, metrics=[{"event": "error"}])
        api.reward("=cmd", key)
    api.track("error", "stranger", value=3)
    api.track("unheard", "stranger")

    def exported(form):
        query = {"rows": "events", "format": form}
        return api.http.get("/admin/experiments/test/export", params=query).text.splitlines()

    rows = [
        (row["unit"], row["event"], row["experiment"]) for row in csv.DictReader(exported("csv"))
    ]
    assert rows == [("'=cmd", "buy", "test"), ("stranger", "error", "")]
    assert [json.loads(line)["value"] for line in exported("jsonl")] == [None, 3]


def test_old_rows_go_in_small_steps_and_the_log_then_says_what_it_lacks(
    database_url, open_api, monkeypatch
):
    monkeypatch.setattr(event_log, "STEP_ROWS", 4)
    api = open_api(database_url, event_days=2)
    api.create()
    api.choose("u")
    api.batch("reward", [{"event": "visit", "unit": "u"}] * 10)
    api.clock.advance(DAY)
    api.track("kept", "u")
    assert prune(api) == 0

    api.clock.advance(DAY + 1)

    assert prune(api) == 3
    assert logged(api, "u", "event") == [("kept",)]
    body = {"reward": {"event": "visit"}}
    status, code, detail = api.refused("POST", "/admin/experiments/test/analyses", body)
    assert (status, code) == (409, "log_does_not_cover")
    assert "since 2027-01-15T08:00:00.001Z" in detail


def test_with_no_days_nothing_is_logged_and_the_gap_is_remembered(sqlite_url, open_api):
    off = open_api(sqlite_url, event_days=0)
    prune(off)
    off.create()
    off.choose("u")
    assert (off.reward("u")["status"], off.unit("u")["events"]) == ("recorded", [])
    changed = ("POST", "/admin/experiments/test/analyses", {"reward": {"window_seconds": 5}})
    assert "FANMILL_EVENT_DAYS is 0" in off.refused(*changed)[2]
    assert off.reanalyse()["state"] == "done"

    off.clock.advance(60)
    on = open_api(sqlite_url)
    prune(on)

    assert "since 2027-01-15T08:01:00.000Z" in on.refused(*changed)[2]


def test_event_names_have_the_last_days_count_their_last_time_and_their_listeners(api):
    api.create(
        reward={"event": "buy"}, metrics=[{"event": "buy", "key": "again"}, {"event": "typo"}]
    )
    api.batch("reward", [{"event": "visit", "unit": n} for n in range(3)])
    api.track("buy", "u")
    api.reward("u")
    assert names(api) == {"visit": 3, "buy": 1, "typo": 0}

    for hours, expected in ((20, 4), (5, 2)):
        api.clock.advance(hours * 3600)
        api.track("visit", "u")
        count_events(api.service)
        count_events(api.service)
        assert names(api)["visit"] == expected

    buy = api.call("GET", "/admin/event-names")["event_names"][1]
    assert buy == {
        "name": "buy",
        "count": 0,
        "last_seen_at": "2027-01-15T08:00:00Z",
        "listeners": [
            {"experiment": "test", "metric": None},
            {"experiment": "test", "metric": "again"},
        ],
    }


def test_a_flood_of_names_keeps_only_the_busiest(api, monkeypatch):
    monkeypatch.setattr(event_counts, "MAX_NAMES", 5)
    api.batch("reward", [{"event": "buy", "unit": n} for n in range(2)])
    api.batch("reward", [{"event": f"junk-{n}", "unit": "u"} for n in range(50)])
    api.clock.advance(10)

    count_events(api.service)

    assert len(names(api)) == 5
    assert names(api)["buy"] == 2
