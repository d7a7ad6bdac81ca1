import pytest

from fanmill.app.decisions import choose as choosing
from testbed.api import arms_by_key, units_on


def test_a_new_unit_is_assigned_and_then_keeps_its_arm(api):
    api.create(arms=[{"key": "a", "payload": {"color": "#06c"}}, "b", "c"])
    unit = units_on(api, "a")[0]
    first = api.choose(unit)
    assert first == {
        "experiment": "test",
        "unit": unit,
        "arm": "a",
        "payload": {"color": "#06c"},
        "reason": "assigned",
        "probability": pytest.approx(1 / 3),
        "epoch": 1,
        "why": None,
        "ticket": None,
        "revision": api.call("GET", "/revisions")["revisions"]["test"],
    }
    assert api.choose(unit) == first | {"reason": "sticky"}
    assert api.status()["decisions"] == 1


def test_without_a_unit_the_service_makes_one_up(quick_api):
    quick_api.create()
    one, other = (quick_api.call("POST", "/choose", {"experiment": "test"}) for _ in range(2))
    assert one["unit"] != other["unit"]
    assert quick_api.reward(one["unit"])["status"] == "recorded"


def test_an_integer_is_the_same_unit_as_its_decimal_string(api):
    api.create()
    assert api.choose(2**70)["unit"] == str(2**70)
    assert api.choose(str(2**70))["reason"] == "sticky"


def test_units_that_differ_only_slightly_stay_distinct(api):
    api.create()
    units = ["用户", "用戶", "🙂", "🙃", "ab", "AB", "ab ", " ab", "é", "e\u0301", "1", "01", "1.0"]
    units += ["'; DROP TABLE decisions; --", '"\\', "%", "_", "null", "a\nb", "🙂" * 256]
    assert {choice["reason"] for choice in api.choose_many(units)} == {"assigned"}
    again = api.choose_many(units)
    assert [(c["unit"], c["reason"]) for c in again] == [(unit, "sticky") for unit in units]
    assert {api.reward(unit)["status"] for unit in units} == {"recorded"}


def test_forcing_and_previewing_store_nothing(api):
    api.create()
    forced, preview = api.choose("u", force="b"), api.choose("u", preview=True)
    assert (forced["arm"], forced["reason"], forced["epoch"]) == ("b", "forced", None)
    assert (preview["reason"], preview["probability"], preview["epoch"]) == ("preview", None, None)
    assert api.reward("u") == {"experiment": "test", "arm": None, "status": "not_enrolled"}
    assert api.status()["decisions"] == 0
    assert api.choose("u")["arm"] == preview["arm"]


def test_a_reward_after_forcing_goes_to_the_arm_that_was_drawn(quick_api):
    quick_api.create()
    unit = units_on(quick_api, "a")[0]
    quick_api.choose(unit)
    quick_api.choose(unit, force="b")
    assert quick_api.reward(unit)["arm"] == "a"
    assert arms_by_key(quick_api.status())["b"]["rewards"] == 0


def test_dropping_an_arm_moves_only_its_units_and_they_count_for_no_other(api):
    api.create(arms=["a", "b", "c"])
    before = api.choose_many(range(90))
    api.remove_arm("b")
    for old, new in zip(before, api.choose_many(range(90)), strict=True):
        if old["arm"] == "b":
            assert (new["reason"], new["epoch"]) == ("reassigned", None)
            assert new["arm"] != "b"
            assert api.reward(old["unit"]) == {"experiment": "test", "arm": "b", "status": "closed"}
        else:
            assert new == old | {"reason": "sticky", "revision": new["revision"]}
    assert [arm["rewards"] for arm in api.status()["arms"]] == [0, 0, 0]


def test_adding_an_arm_moves_nobody(api):
    api.create(arms=["a", "b", "c"])
    api.choose_many(range(90))
    api.remove_arm("c")
    before = api.choose_many(range(90))
    api.call("POST", "/admin/experiments/test/arms", "d")
    assert api.choose_many(range(90)) == before
    assert {choice["arm"] for choice in api.choose_many(range(100, 200))} == {"a", "b", "d"}


def test_a_worker_that_lags_still_serves_a_unit_its_newly_added_arm(database_url, open_api):
    ahead, behind = open_api(database_url), open_api(database_url)
    ahead.create()
    behind.choose("warm")
    ahead.call("POST", "/admin/experiments/test/arms", "c")
    unit = units_on(ahead, "c")[0]
    assert len(behind.service.catalog.view.entries["test"].definition.arms) == 2
    assert ahead.choose(unit) | {"reason": "sticky"} == behind.choose(unit)


def test_a_restart_moves_nobody(database_url, open_api):
    first = open_api(database_url)
    first.create(arms=["a", "b", "c"])
    known = [choice | {"reason": "sticky"} for choice in first.choose_many(range(50))]
    unknown = first.choose_many(range(50, 100), preview=True)
    second = open_api(database_url)
    assert second.choose_many(range(50)) == known
    assert second.choose_many(range(50, 100), preview=True) == unknown


def test_pausing_stops_enrolment_and_known_units_keep_their_arm(api):
    api.create()
    known, new = units_on(api, "b")[:2]
    api.choose(known)
    api.steer("pause")
    assert [(c["arm"], c["reason"]) for c in api.choose_many([known, new])] == [
        ("b", "sticky"),
        ("a", "paused"),
    ]
    assert api.reward(known)["status"] == "recorded"
    api.steer("resume")
    assert api.choose(new)["reason"] == "assigned"


def test_units_outside_traffic_get_the_control_and_known_ones_stay(quick_api):
    quick_api.create(traffic=0.3)
    first = quick_api.choose_many(range(200))
    inside = [choice["unit"] for choice in first if choice["reason"] == "assigned"]
    outside = [choice for choice in first if choice["reason"] != "assigned"]
    assert {(choice["arm"], choice["reason"]) for choice in outside} == {("a", "not_enrolled")}
    assert quick_api.reward(outside[0]["unit"])["status"] == "not_enrolled"
    quick_api.patch(traffic=0)
    assert {choice["reason"] for choice in quick_api.choose_many(inside)} == {"sticky"}


def test_a_winner_goes_to_the_units_within_traffic_also_once_archived(quick_api):
    quick_api.create(traffic=0.3)
    inside = [choice["reason"] == "assigned" for choice in quick_api.choose_many(range(100))]
    expected = [("b", "winner") if one else ("a", "not_enrolled") for one in inside]
    for action, body in (("conclude", {"winner": "b"}), ("archive", {})):
        quick_api.steer(action, **body)
        assert [(c["arm"], c["reason"]) for c in quick_api.choose_many(range(100))] == expected
    quick_api.patch(traffic=1)
    assert {choice["reason"] for choice in quick_api.choose_many(range(100))} == {"winner"}


def test_an_archived_experiment_with_no_winner_serves_the_control(quick_api):
    quick_api.create()
    unit = units_on(quick_api, "b")[0]
    quick_api.choose(unit)
    quick_api.steer("archive")
    choice = quick_api.choose(unit)
    assert (choice["arm"], choice["reason"]) == ("a", "not_enrolled")


def test_without_the_database_a_unit_gets_its_own_arm_and_nobody_is_enrolled(quick_api):
    quick_api.create()
    quick_api.create("paused")
    quick_api.steer("pause", "paused")
    known = quick_api.choose_many(range(20))
    quick_api.service.database.available = False
    degraded = {"reason": "degraded", "probability": None, "epoch": None, "revision": None}
    assert quick_api.choose_many(range(40))[:20] == [choice | degraded for choice in known]
    assert {choice["arm"] for choice in quick_api.choose_many(range(20), "paused")} == {"a"}
    refused = quick_api.http.post("/reward", json={"experiment": "test", "unit": 1})
    assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
    assert quick_api.http.get("/readyz").status_code == 503
    assert quick_api.http.get("/healthz").status_code == 200
    quick_api.service.poll()
    assert quick_api.status()["decisions"] == 20


def test_a_batch_answers_in_order_with_each_error_in_its_place(api):
    api.create()
    good = {"experiment": "test", "unit": "u"}
    sent = [
        good,
        good | {"experiment": "other"},
        good | {"unit": ""},
        7,
        good | {"force": "z"},
        good,
    ]
    results = api.batch("choose", sent)
    assert [r["error"]["status"] if "error" in r else r["reason"] for r in results] == [
        "assigned",
        404,
        422,
        422,
        422,
        "sticky",
    ]
    assert api.status()["decisions"] == 1


def test_a_new_experiment_is_served_at_once_by_every_worker(database_url, open_api):
    one, other = open_api(database_url), open_api(database_url)
    one.create(reward={"event": "purchase"})
    one.choose("u")
    assert other.track("purchase", "u")[0]["status"] == "recorded"
    one.create("second")
    assert other.choose("u", "second")["reason"] == "assigned"


def test_losing_a_race_for_a_unit_gives_the_stored_decision(database_url, open_api, monkeypatch):
    slow, quick = open_api(database_url), open_api(database_url)
    slow.create()
    begin, rival = choosing.transaction, []

    def overtaken(connection):
        monkeypatch.undo()
        rival.append(quick.choose("u"))
        return begin(connection)

    monkeypatch.setattr(choosing, "transaction", overtaken)
    assert slow.choose("u") == rival[0] | {"reason": "sticky"}
    assert slow.status()["decisions"] == 1
