"""Events with many listeners, and units with many ids."""

import pytest
from sqlalchemy import event

from fanmill.app.decisions import choose, reward_records
from fanmill.domain.errors import Unavailable
from fanmill.storage.sql import writer
from fanmill.storage.traffic import decisions
from testbed.faults.audit import Stored, recount

SPEND = {"type": "bounded", "min": 0, "max": 100, "aggregation": "sum", "window_seconds": 100}


@pytest.fixture
def commits(monkeypatch):
    """The number of claims in each commit of rewards."""
    sizes, settle = [], reward_records._match

    def counted(connection, view, claims):
        sizes.append(len(claims))
        return settle(connection, view, claims)

    monkeypatch.setattr(reward_records, "_match", counted)
    return sizes


def join(api, ids):
    for one in ids[1:]:
        api.alias(one, ids[0])


def test_a_batch_of_events_is_cut_by_its_listeners_and_answered_whole(
    api, database_url, commits, monkeypatch
):
    monkeypatch.setattr(writer, "SLICE_WORK", 10)
    keys = [f"test-{number}" for number in range(5)]
    for key in keys:
        api.create(key, reward=SPEND | {"event": "purchase"})
        api.choose_many(range(4), key)
    sent = [
        {"event": "purchase", "unit": u % 4, "value": 1, "idempotency_key": 1} for u in range(8)
    ]
    receipts = api.batch("reward", sent)
    assert [[(r["experiment"], r["status"]) for r in one["results"]] for one in receipts] == [
        [(key, status) for key in keys] for status in ["recorded"] * 4 + ["duplicate"] * 4
    ]
    assert commits == [10] * 4
    api.batch("reward", [{"experiment": keys[0], "unit": 0, "value": 1}] * 50)
    assert commits[4:] == [50]
    api.analyse(after=300)
    recount(Stored(database_url), api)


def test_a_unit_with_many_ids_keeps_every_decision_as_more_are_joined(api, monkeypatch):
    monkeypatch.setattr("fanmill.storage.traffic.rewards.MANY_DECISIONS", 10)
    api.create(reward=SPEND)
    ids = [f"id-{number}" for number in range(decisions.FEW_IDS + 4)]
    arms = []
    for unit in (*reversed(ids), "joined later"):
        arms.append(api.choose(unit)["arm"])
        api.clock.advance(1)
    join(api, ids)
    assert api.reward(ids[3], value=1, idempotency_key="once")["arm"] == arms[0]
    api.clock.advance(100 - len(arms))
    for arm in arms[1:-1]:
        assert api.choose(ids[5])["arm"] == api.reward(ids[7], value=1)["arm"] == arm
        assert api.reward(ids[2], value=1, idempotency_key="once")["status"] == "duplicate"
        api.clock.advance(1)
    assert api.reward(ids[0], value=1)["status"] == "late"
    api.alias("joined later", ids[0])
    assert api.reward(ids[0], value=1)["status"] == "recorded"

    api.create("new")
    assert [c["reason"] for c in api.choose_many(ids[4:7], "new")] == ["assigned"] + ["sticky"] * 2
    api.call("DELETE", "/admin/units", unit=ids[1])
    assert api.reward(ids[0], value=1)["status"] == "not_enrolled"


@pytest.mark.drill
def test_a_reward_costs_the_same_however_many_ids_its_unit_has(quick_api, commits):
    """Counts the instructions that SQLite runs."""
    api, steps, costs = quick_api, [], []
    api.create(reward=SPEND)
    for size in (20, 200):
        ids = [f"{size}-{number}" for number in range(size)]
        api.choose(ids[1])
        join(api, ids)

    @event.listens_for(api.service.database.engine, "checkout")
    def count(connection, *_):
        connection.set_progress_handler(lambda: steps.append(None), 1)

    # Until its decisions are known, a unit weighs by its ids.
    api.batch("reward", [{"experiment": "test", "unit": "200-0", "value": 1}] * 8)
    assert commits == [4, 4]
    api.reward("20-0", value=1)
    for unit in ("20-2", "200-2"):
        steps.clear()
        assert api.reward(unit, value=1)["status"] == "recorded"
        costs.append(len(steps))
    assert 0 < costs[1] < costs[0] + 50


@pytest.mark.parametrize(("remembered", "turns"), [(1000, 4), (0, 6)])
def test_the_first_look_at_a_wide_unit_takes_turns_and_ends_even_if_nothing_is_remembered(
    quick_api, monkeypatch, remembered, turns
):
    monkeypatch.setattr(decisions, "IDS_PER_LOOK_UP", 1)
    monkeypatch.setattr(decisions, "SLICE_WORK", 20)
    monkeypatch.setattr(decisions, "REMEMBERED_DECISIONS", remembered)
    monkeypatch.setattr(writer, "MAX_TURNS", 6)
    api, calls, find = quick_api, [], decisions.find
    for number in range(4):
        api.create(f"test-{number}", reward={"event": "tap"})
        api.choose("id-1", f"test-{number}")
    join(api, [f"id-{number}" for number in range(20)])
    monkeypatch.setattr(decisions, "find", lambda *given: calls.append(None) or find(*given))
    assert [one["status"] for one in api.track("tap", "id-7")] == ["recorded"] * 4
    # The first call only finds out that it is heavy.
    assert len(calls) == 1 + turns


def fail_on_the_second_call(monkeypatch, module, name, error):
    calls, real = [], getattr(module, name)

    def failing(*given, **named):
        calls.append(None)
        if len(calls) == 2:
            raise error
        return real(*given, **named)

    monkeypatch.setattr(module, name, failing)


@pytest.mark.parametrize("error", [Unavailable("gone"), RuntimeError("permission denied")])
def test_a_batch_that_breaks_off_says_which_items_to_send_again(quick_api, monkeypatch, error):
    monkeypatch.setattr(writer, "SLICE_WORK", 20)
    api = quick_api
    for key in ("test", "other"):
        api.create(key, reward=SPEND | {"event": "purchase"})
        api.choose("unit", key)
    fail_on_the_second_call(monkeypatch, reward_records, "_match", error)
    sent = {"event": "purchase", "unit": "unit", "value": 1}
    answers = api.batch("reward", [sent] * 30)
    assert [one.get("error", {}).get("status") for one in answers] == [None] * 10 + [503] * 20
    api.batch("reward", [sent] * 20)
    assert sum(arm["rewards"] for arm in api.status()["arms"]) == 30


def test_choices_that_break_off_are_degraded_only_from_there_on(quick_api, monkeypatch):
    monkeypatch.setattr(decisions, "IDS_PER_LOOK_UP", 1)
    monkeypatch.setattr(writer, "SLICE_WORK", 20)
    api = quick_api
    api.create()
    api.create("other")
    join(api, [f"id-{number}" for number in range(20)])
    fail_on_the_second_call(monkeypatch, choose, "_enrol", Unavailable("gone"))
    answers = api.batch("choose", [{"experiment": e, "unit": "id-3"} for e in ("test", "other")])
    assert [one["reason"] for one in answers] == ["assigned", "degraded"]


def test_a_wide_unit_that_is_joined_to_an_older_one_during_a_look_up_keeps_its_decision(
    api, open_api, database_url, monkeypatch
):
    api.create()
    api.alias("older", "older too")
    api.clock.advance(1)
    api.choose("id-3")
    join(api, [f"id-{number}" for number in range(decisions.FEW_IDS + 1)])
    other_worker, read = open_api(database_url), decisions._read_former

    def joined_meanwhile(*given):
        other_worker.alias("older too", "id-0")
        return read(*given)

    monkeypatch.setattr(decisions, "_read_former", joined_meanwhile)
    assert api.reward("id-5")["status"] == "recorded"
