import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from sqlalchemy import select

from fanmill.storage.sql import tables
from fanmill.storage.traffic import decisions, outcomes

ERRORS = [{"event": "error", "goal": "minimize"}]
REVENUE = {"type": "bounded", "min": 0, "max": 100, "aggregation": "sum", "window_seconds": 60}


def look_up(api, unit):
    return api.call("GET", "/admin/units", unit=unit)


def erase(api, unit):
    return api.call("DELETE", "/admin/units", unit=unit)


def everything(api):
    """Every table's rows, as one text."""

    def read(connection):
        return repr([connection.execute(select(t)).all() for t in tables.metadata.sorted_tables])

    return api.service.database.read(read)


def shop(api):
    """One visitor under three ids in two experiments, each of whose strings holds `secret`."""
    api.create("price", reward={**REVENUE, "event": "order"}, metrics=ERRORS)
    api.create("button")
    api.choose("secret-anon", "price", attributes={"mail": "secret@example.org", "age": 41})
    api.alias("secret-anon", "secret-user")
    api.alias("secret-user", "secret-phone")
    api.choose("secret-phone", "button")
    api.track("order", "secret-user", value=70, idempotency_key="secret-order-1")
    api.clock.advance(1)
    api.track("order", "secret-user", value=50, idempotency_key="secret-order-2")
    api.clock.advance(1)
    api.track("error", "secret-phone", idempotency_key="secret-error")
    api.choose("bystander", "price", attributes={"age": 7})
    api.track("order", "bystander", value=5, idempotency_key="kept")


def test_any_of_its_ids_shows_all_that_is_known_of_a_unit(api):
    shop(api)
    api.analyse(after=120)

    found = look_up(api, "secret-phone")

    assert found["ids"] == ["secret-anon", "secret-phone", "secret-user"]
    price, button = found["enrolments"]
    assert (price["experiment"], button["experiment"]) == ("price", "button")
    decision = price["decision"]
    assert decision["arm"] == api.choose("secret-user", "price")["arm"]
    assert decision["attributes"] == {"mail": "secret@example.org", "age": 41}
    assert (decision["reward"], decision["outcome"]) == (120, 100)
    assert decision["metrics"]["error"]["outcome"] == 1
    assert [(r["metric"], r["value"], r["idempotency_key"]) for r in price["rewards"]] == [
        (None, 70, "secret-order-1"),
        (None, 50, "secret-order-2"),
        ("error", None, "secret-error"),
    ]
    assert (button["decision"]["status"], button["rewards"]) == ("pending", [])


def test_erasing_leaves_no_trace_of_the_unit_and_changes_no_report(api):
    shop(api)
    api.analyse(after=120)
    reports, bystander = [api.status("price"), api.status("button")], look_up(api, "bystander")

    assert erase(api, "secret-user") == {"ids": 3, "decisions": 2, "events": 3}

    assert "secret" not in everything(api)
    api.analyse()
    assert [api.status("price"), api.status("button")] == reports
    assert look_up(api, "bystander") == bystander
    event = api.call("GET", "/admin/events")["events"][-1]
    assert (event["type"], event["actor"]) == ("unit_erased", "admin")


def test_an_erased_unit_is_gone_from_the_bytes_of_sqlites_files(quick_api, sqlite_url):
    def stored():
        file = Path(sqlite_url.removeprefix("sqlite:///"))
        parts = file.parent.glob(f"{file.name}*")
        return re.findall(b"secret[-@]", b"".join(part.read_bytes() for part in parts))

    shop(quick_api)
    assert stored()
    erase(quick_api, "secret-anon")
    assert not stored()


def test_an_open_outcome_still_counts_and_the_unit_returns_as_a_new_one(api):
    api.create(reward=REVENUE)
    api.choose("u")
    api.reward("u", value=30)

    erase(api, "u")

    assert api.reward("u", value=1)["status"] == "not_enrolled"
    api.analyse(after=120)
    assert [arm["mean"] for arm in api.status()["arms"] if arm["settled"]] == [30]
    assert api.choose("u")["reason"] == "assigned"
    assert api.status()["decisions"] == 2


def test_a_deleted_experiments_waiting_rows_are_erased_too(api):
    api.create()
    api.choose("secret")
    api.steer("archive")
    api.call("DELETE", "/admin/experiments/test")

    assert look_up(api, "secret")["enrolments"] == []
    assert erase(api, "secret")["decisions"] == 1
    assert "secret" not in everything(api)


def test_erasing_an_unknown_unit_changes_nothing(quick_api):
    assert look_up(quick_api, "nobody") == {
        "unit": "nobody",
        "ids": ["nobody"],
        "enrolments": [],
        "events": [],
        "more_events": False,
    }
    assert erase(quick_api, "nobody") == {"ids": 0, "decisions": 0, "events": 0}
    assert quick_api.call("GET", "/admin/events")["events"] == []


@pytest.mark.parametrize("query", ["", "?unit=", "?unit=a%00", "?unit=a&units=b"])
def test_a_wrong_query_is_refused_and_names_the_field(quick_api, query):
    response = quick_api.http.delete(f"/admin/units{query}")
    assert response.status_code == 422
    assert "unit" in response.json()["detail"]


def overtake(api, monkeypatch, request):
    """Erase the unit just after `request` has looked it up, and before it writes."""
    found, erased, find = threading.Event(), threading.Event(), decisions.find

    def held_up(*arguments):
        units = find(*arguments)
        found.set()
        erased.wait(30)
        return units

    monkeypatch.setattr(decisions, "find", held_up)
    monkeypatch.setattr("fanmill.storage.sql.writer.URGENT_SECONDS", 60)
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(request)
        assert found.wait(30)
        erase(api, "secret-anon")
        erased.set()
        return answer.result()


def test_a_choice_in_flight_does_not_bring_back_an_erased_id(api, monkeypatch):
    api.create()
    api.alias("secret-anon", "returning")

    choice = overtake(api, monkeypatch, lambda: api.choose("returning"))

    assert choice["reason"] == "assigned"
    assert "secret" not in everything(api)


@pytest.mark.parametrize("event", ["order", "error"])
def test_a_reward_in_flight_leaves_no_idempotency_key_behind(api, monkeypatch, event):
    shop(api)
    api.create("other", metrics=ERRORS)
    api.choose("secret-user", "other")
    reward = {"value": 1, "idempotency_key": "secret-late"}

    overtake(api, monkeypatch, lambda: api.track(event, "secret-user", **reward))

    assert "secret" not in everything(api)


def test_a_look_up_gives_the_arm_that_the_unit_gets_now(api):
    api.create(arms=["a", "b", "c", "d"])
    decided = api.choose("u")["arm"]
    api.alias("u", "v")
    others = [arm for arm in "abcd" if arm != decided]
    for step in (
        lambda: None,
        lambda: api.remove_arm(decided),
        lambda: api.steer("conclude", winner=others[1]),
        lambda: api.patch(traffic=0),
    ):
        step()
        (enrolment,) = look_up(api, "v")["enrolments"]
        assert enrolment["decision"]["arm"] == decided
        assert enrolment["current_arm"] == api.choose("v")["arm"]


def segment(api):
    found = api.status(segment="mail")["segment"]
    rows = [*found["values"], *filter(None, [found["other"]])]
    return {row["value"]: row["decisions"] for row in rows}


def test_a_segments_name_goes_with_the_last_unit_that_had_it(api):
    api.create(segments=["mail"])
    api.choose_many(["one", "two"], attributes={"mail": "secret@example.org"})
    api.choose("three", attributes={"mail": "kept"})
    api.analyse(after=3700)
    api.choose("pending", attributes={"mail": "kept"})
    report = api.status()

    erase(api, "one")
    erase(api, "pending")
    assert segment(api) == {"secret@example.org": 2, "kept": 1}
    erase(api, "two")

    assert segment(api) == {"kept": 1, "other": 2}
    assert b"secret" not in api.service.database.run(
        lambda connection: connection.scalar(select(tables.breakdowns.c.evidence))
    )
    assert api.status() == report


def test_a_segments_name_goes_though_more_values_came_than_are_tracked(quick_api):
    quick_api.create(segments=["mail"])
    visits = [{"experiment": "test", "unit": n, "attributes": {"mail": n}} for n in range(450)]
    quick_api.batch("choose", visits)
    quick_api.analyse(after=3700)
    shown = next(iter(segment(quick_api)))

    erase(quick_api, shown)

    assert shown not in segment(quick_api)
    assert sum(segment(quick_api).values()) == 450


def test_an_analyser_that_has_read_an_attribute_does_not_store_it_once_erased(api, monkeypatch):
    api.create(segments=["mail"])
    api.choose("u", attributes={"mail": "secret"})
    read = outcomes.attributes

    def overtaken(*arguments):
        found = read(*arguments)
        with ThreadPoolExecutor() as pool:
            pool.submit(erase, api, "u").result()
        return found

    monkeypatch.setattr(outcomes, "attributes", overtaken)
    api.analyse(after=3700)
    api.analyse()

    assert segment(api) == {"other": 1}
