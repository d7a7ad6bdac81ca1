import re
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice, pairwise
from pathlib import Path

import pytest
from sqlalchemy import select

from fanmill.app.data import erasure, retention, units
from fanmill.app.reanalysis import runner
from fanmill.domain.errors import Unavailable
from fanmill.storage.sql import tables
from fanmill.storage.state import evidence
from fanmill.storage.traffic import decisions, outcomes

ERRORS = [{"event": "error", "goal": "minimize"}]
REVENUE = {"type": "bounded", "min": 0, "max": 100, "aggregation": "sum", "window_seconds": 60}


@pytest.fixture(autouse=True)
def no_rests(monkeypatch):
    monkeypatch.setattr(erasure, "throttled", iter)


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

    assert erase(api, "secret-user") == {"ids": 3, "decisions": 2, "events": 3, "overrides": 0}

    assert "secret" not in everything(api)
    api.analyse()
    assert [api.status("price"), api.status("button")] == reports
    assert look_up(api, "bystander") == bystander
    event = api.call("GET", "/admin/events")["events"][-1]
    assert (event["type"], event["actor"]) == ("unit_erased", "admin")


def secrets_in_files(sqlite_url):
    file = Path(sqlite_url.removeprefix("sqlite:///"))
    parts = file.parent.glob(f"{file.name}*")
    return re.findall(b"secret[-@]", b"".join(part.read_bytes() for part in parts))


def test_an_erased_unit_is_gone_from_the_bytes_of_sqlites_files(quick_api, sqlite_url):
    shop(quick_api)
    assert secrets_in_files(sqlite_url)
    erase(quick_api, "secret-anon")
    assert not secrets_in_files(sqlite_url)


def test_an_analysis_that_names_values_leaves_none_in_sqlites_free_pages(quick_api, sqlite_url):
    quick_api.create()

    def replace(connection):
        for analysis in (b"secret-corp" * 5000, b""):
            evidence.save(
                connection, 1, analysis, evidence.findings(connection, 1), names_values=True
            )

    quick_api.service.database.write(replace)
    erase(quick_api, "anyone")
    assert not secrets_in_files(sqlite_url)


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
        "more_enrolments": False,
        "overrides": [],
        "events": [],
        "more_events": False,
        "erasing": False,
    }
    assert erase(quick_api, "nobody") == {"ids": 0, "decisions": 0, "events": 0, "overrides": 0}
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


@pytest.mark.drill
def test_a_segment_that_does_worse_loses_its_name_and_keeps_the_result_in_doubt(api, database_url):
    def visit(units, company, converting):
        choices = api.choose_many(units, attributes={"company": company})
        paid = [one["unit"] for one in choices if one["arm"] == converting]
        api.batch("reward", [{"event": "test", "unit": unit} for unit in paid])

    def warned():
        return [one["message"] for one in api.status()["warnings"]]

    api.create(segments=["company"], policy={"type": "fixed"})
    staff = [f"staff-{n}" for n in range(60)]
    visit(range(150), "others", "b")
    visit(staff, "secret-corp", "a")
    api.analyse(after=3700)
    for unit in staff[2:]:
        api.alias(unit, staff[1])

    erase(api, staff[0])
    assert warned()[0].startswith("Where company is secret-corp, b is shown to be worse")
    assert "secret-corp" in str(api.events())
    erase(api, staff[1])

    assert "secret-" not in everything(api)
    assert not (database_url.startswith("sqlite") and secrets_in_files(database_url))
    before = warned()
    visit(["later"], "others", "b")
    api.analyse(after=3700)
    assert warned() == before
    assert before[0].startswith("Where company is (erased), b is shown to be worse")


@pytest.mark.drill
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


@pytest.fixture
def small_steps(monkeypatch):
    for name, size in (("STEP_IDS", 2), ("STEP_DECISIONS", 1), ("STEP_ROWS", 2)):
        monkeypatch.setattr(erasure, name, size)


def stop_after(monkeypatch, steps):
    """Make the next erasure fail once it has taken so many steps."""

    def failing(all_steps):
        monkeypatch.setattr(erasure, "throttled", iter)
        yield from islice(all_steps, steps)
        raise Unavailable("gone")

    monkeypatch.setattr(erasure, "throttled", failing)


def erasures_in_the_audit_trail(api):
    events = api.call("GET", "/admin/events")["events"]
    return [(one["actor"], one["detail"]) for one in events if one["type"] == "unit_erased"]


def test_a_large_unit_goes_in_small_steps_between_which_others_write(api, monkeypatch):
    monkeypatch.setattr(erasure, "STEP_ROWS", 10)
    api.create(reward=REVENUE)
    api.choose("secret")
    sent = {"experiment": "test", "unit": "secret", "value": 1}
    api.batch("reward", [{**sent, "idempotency_key": f"secret-{n}"} for n in range(45)])
    left, others = [everything(api).count("secret")], count()

    def watched(steps):
        for step in steps:
            # This would be `degraded` if the erasure held a lock.
            assert api.choose(next(others))["reason"] == "assigned"
            left.append(everything(api).count("secret"))
            yield step

    monkeypatch.setattr(erasure, "throttled", watched)

    assert erase(api, "secret")["events"] == 45

    # A logged row has the word twice.
    assert max(before - after for before, after in pairwise(left)) == 2 * 10
    assert "secret" not in everything(api)
    assert sum(arm["rewards"] for arm in api.status()["arms"]) == 45


def test_an_id_that_goes_on_sending_events_does_not_keep_its_erasure_going(quick_api, monkeypatch):
    monkeypatch.setattr(erasure, "STEP_ROWS", 1)
    for _ in range(3):
        quick_api.track("old", "undefined")

    def busy(steps):
        for step in steps:
            yield step
            quick_api.track("new", "undefined")

    monkeypatch.setattr(erasure, "throttled", busy)

    assert erase(quick_api, "undefined")["events"] == 3
    assert {one["event"] for one in look_up(quick_api, "undefined")["events"]} == {"new"}


@pytest.mark.parametrize("steps", [0, 1, 3, 5, 7])
def test_an_interrupted_erasure_is_an_error_and_any_id_finishes_it(
    quick_api, monkeypatch, small_steps, steps
):
    api, whole = quick_api, {"ids": 3, "decisions": 2, "events": 3, "overrides": 1}
    shop(api)
    api.patch("button", overrides={"secret-user": "b"})
    stop_after(monkeypatch, steps)

    assert api.refused("DELETE", "/admin/units", unit="secret-user")[0] == 503
    assert look_up(api, "secret-anon")["erasing"]
    assert erasures_in_the_audit_trail(api) == []

    assert erase(api, "secret-phone") == whole
    assert "secret" not in everything(api)
    assert erasures_in_the_audit_trail(api) == [("admin", whole)]


def test_an_analyser_finishes_an_erasure_that_was_abandoned(api, monkeypatch, small_steps):
    shop(api)
    stop_after(monkeypatch, 3)
    api.refused("DELETE", "/admin/units", unit="secret-user")

    erasure.finish_abandoned(api.service)
    assert look_up(api, "secret-user")["erasing"], "its request may still be at work"
    api.clock.advance(31)
    erasure.finish_abandoned(api.service)

    assert "secret" not in everything(api)
    whole = {"ids": 3, "decisions": 2, "events": 3, "overrides": 0}
    assert erasures_in_the_audit_trail(api) == [("admin", whole)]


def test_an_id_that_returns_during_its_erasure_gets_none_of_its_old_rewards(quick_api, monkeypatch):
    quick_api.create(reward={**REVENUE, "event": "order"})
    quick_api.choose("u")
    quick_api.track("order", "u", value=1, idempotency_key="secret")
    stop_after(monkeypatch, 1)
    quick_api.refused("DELETE", "/admin/units", unit="u")

    quick_api.choose("u")
    quick_api.alias("u", "member")
    quick_api.analyse()

    assert sum(arm["rewards"] for arm in quick_api.status()["arms"]) == 1


def test_an_erasure_that_is_sent_twice_at_once_counts_everything_once(
    api, monkeypatch, small_steps
):
    shop(api)
    answers = []

    def overtaken(steps):
        monkeypatch.setattr(erasure, "throttled", iter)
        yield next(steps)
        answers.append(erase(api, "secret-anon"))
        assert "secret" not in everything(api)
        yield from steps

    monkeypatch.setattr(erasure, "throttled", overtaken)

    erase(api, "secret-user")

    assert answers == [{"ids": 3, "decisions": 2, "events": 3, "overrides": 0}]
    assert erasures_in_the_audit_trail(api) == [("admin", *answers)]


def test_a_look_up_gives_only_the_latest_of_many_rewards_and_says_so(api, monkeypatch):
    monkeypatch.setattr(units, "MOST_REWARDS", 24)
    monkeypatch.setattr(units, "MOST_ENROLMENTS", 2)
    for key in ("oldest", "busy", "quiet"):
        api.create(key, reward=REVENUE)
        api.choose("u", key)
    sent = {"experiment": "busy", "unit": "u"}
    api.batch("reward", [{**sent, "value": n, "at": api.seconds - 3 + n / 10} for n in range(30)])
    api.reward("u", "quiet", value=7)

    found = look_up(api, "u")

    assert found["more_enrolments"]
    assert [
        ([r["value"] for r in e["rewards"]], e["more_rewards"]) for e in found["enrolments"]
    ] == [
        (list(range(18, 30)), True),
        ([7], False),
    ]


def test_an_erased_id_leaves_the_overrides_and_every_copy_of_them(database_url, open_api):
    api, other_node = open_api(database_url), open_api(database_url)
    api.create(overrides={"secret-anon": "b", "qa": "b"})
    api.reanalyse()
    api.patch(overrides={"secret-anon": "a", "secret-user": "b", "qa": "b"})
    api.restart(overrides={"secret-user": "b", "qa": "b"})
    for key in ("draft", "deleted"):
        api.create(key, draft=True, overrides={"secret-user": "b"})
    api.call("DELETE", "/admin/experiments/deleted")
    api.alias("secret-anon", "secret-user")
    assert other_node.choose("secret-user")["reason"] == "forced"
    pin = {"experiment": "draft", "unit": "secret-user", "arm": "b"}
    assert look_up(api, "secret-anon")["overrides"][-1] == pin

    assert erase(api, "secret-anon")["overrides"] == 5

    assert "secret" not in everything(api)
    other_node.service.poll()
    assert other_node.choose("secret-user", preview=True)["ticket"]
    assert other_node.choose("qa")["reason"] == "forced"
    last = api.events("draft")[-1]
    assert last["detail"] == {"overrides": {"from": {"(erased)": "b"}, "to": {}}}
    assert api.patch(traffic=0.5)["overrides"] == {"qa": "b"}


@pytest.mark.drill
def test_a_ticket_from_before_the_erasure_stores_nothing_and_a_new_one_does(database_url, open_api):
    api, other_node = open_api(database_url), open_api(database_url)
    api.create()
    api.alias("anon", "user")
    tickets = {
        unit: api.choose(unit, preview=True, attributes={"mail": mail})["ticket"]
        for unit, mail in (("anon", "secret"), ("unknown", "secret"), ("bystander", "kept"))
    }

    erase(api, "user")
    erase(api, "unknown")
    api.clock.advance(29 * 60)
    erasure.finish_abandoned(api.service)

    redeemed = [other_node.choose(unit, ticket=one)["reason"] for unit, one in tickets.items()]
    assert redeemed == ["preview", "preview", "assigned"]
    assert "secret" not in everything(api)
    shown = other_node.choose("anon", preview=True)
    assert api.choose("anon", ticket=shown["ticket"])["reason"] == "assigned"
    api.clock.advance(32 * 60)
    erasure.finish_abandoned(api.service)
    assert not api.service.database.run(lambda db: db.execute(select(tables.tombstones)).all())


def test_a_rare_value_goes_even_after_retention_has_dropped_its_unit(database_url, open_api):
    api = open_api(database_url, retention_days=1)
    api.create(segments=["mail"])
    api.choose("u", attributes={"mail": "secret", "name": "secret"})
    api.choose_many(range(10), attributes={"mail": "common"})
    api.analyse(after=3700)
    api.reanalyse(segments=["name"])
    api.steer("archive")
    api.clock.advance(2 * 86400)
    list(retention.steps(api.service))
    report = api.status()
    assert segment(api) == {"common": 10, "secret": 1}

    erase(api, "u")

    assert "secret" not in everything(api)
    assert segment(api) == {"common": 10, "other": 1}
    assert api.status() == report


@pytest.mark.drill
def test_a_running_reanalysis_outlasts_any_number_of_erasures_and_names_none(api, monkeypatch):
    api.create(policy={"type": "fixed"})
    for n in range(12):
        api.choose(n, attributes={"mail": f"secret-{n}"})
    api.choose_many(range(12, 30), attributes={"mail": "common"})
    api.analyse(after=3700)
    started = api.call("POST", "/admin/experiments/test/analyses", {"segments": ["mail"]})
    rounds = count()

    def with_erasures(steps):
        yield from steps
        # Twelve rounds each lose a value of their own. The last loses only a unit among others.
        erase(api, next(rounds))

    monkeypatch.setattr(runner, "throttled", with_erasures)

    runner.reanalyse(api.service)

    found = api.call("GET", f"/admin/experiments/test/analyses/{started['id']}")
    assert (found["state"], next(rounds)) == ("done", 13)
    assert [row["value"] for row in found["breakdowns"][0]["values"]] == ["common"]
    assert "secret" not in everything(api)
