"""A reward counts once, in whatever order it, its decision and its alias are stored."""

from itertools import permutations
from unittest.mock import patch

import pytest
from sqlalchemy import func, select

from fanmill.app.analysis.analyser import analyse
from fanmill.app.data import retention
from fanmill.app.decisions import logged_rewards, rematch, reward_records
from fanmill.storage.sql import tables
from fanmill.storage.traffic import counts, rematches
from testbed.api import FakeClock, units_on

SPEND = {"type": "bounded", "min": 0, "max": 100, "aggregation": "sum", "event": "buy"}
SPEND |= {"window_seconds": 100}
FIXED = {"type": "fixed"}


def by_arm(report):
    """Each arm's counted rewards, and their total."""
    return [(arm["rewards"], arm["total"] or 0) for arm in report["arms"]]


def figures(report):
    """The same for all arms together, on each metric."""
    return [tuple(map(sum, zip(*by_arm(one), strict=True))) for one in (report, *report["metrics"])]


def warnings(report):
    return [alert["code"] for alert in report["warnings"]]


def settled(api, key="test"):
    """The final live report, which a re-analysis from the log must give too."""
    api.analyse(after=200)
    live, definition = api.status(key), api.call("GET", f"/admin/experiments/{key}")
    # A window that is longer by a millisecond makes the re-analysis read the log.
    reward, *metrics = (
        {name: value for name, value in one.items() if value is not None and value != []}
        | {"window_seconds": one["window_seconds"] + 0.001}
        for one in (definition["reward"], *definition["metrics"])
    )
    again = api.reanalyse(key, reward=reward, metrics=metrics)
    assert {source["outcomes"] for source in again["sources"]} == {"log"}
    for shown in (figures, by_arm, lambda report: "late_rewards" in warnings(report)):
        assert shown(again["report"]) == shown(live)
    return live


def unmatched(api, arm=tables.NO_ARM):
    return api.service.database.read(lambda db: counts.live(db, 1))[0, arm].unmatched


def rows(api, table):
    return api.service.database.read(lambda db: db.scalar(select(func.count()).select_from(table)))


def before_the_next_commit(monkeypatch, work):
    """Do `work` after the next reward has looked for its decisions, and before it is stored."""
    begin = reward_records.transaction

    def interrupted(connection):
        monkeypatch.setattr(reward_records, "transaction", begin)
        work()
        return begin(connection)

    monkeypatch.setattr(reward_records, "transaction", interrupted)


@pytest.mark.parametrize(
    "looks",
    [
        pytest.param(True, id="analyser keeps up", marks=pytest.mark.drill),
        pytest.param(False, id="analyser behind"),
    ],
)
def test_every_order_of_a_ticket_an_alias_and_rewards_counts_them_once(api, looks):
    api.create("q1", policy=FIXED | {"weights": {"a": 1, "b": 1e9}}, reward=SPEND)
    api.create(policy=FIXED, holdout="q1", reward=SPEND, metrics=[{"event": "buy", "key": "any"}])
    for number, order in enumerate(permutations(range(3))):
        anonymous, user = f"anon-{number}", f"user-{number}"
        ticket = api.choose(anonymous, preview=True)["ticket"]
        sent = [{"experiment": "test", "value": 2}, {"event": "buy", "value": 3}]
        calls = [
            ("/choose", {"experiment": "test", "unit": anonymous, "ticket": ticket}),
            ("/alias", {"unit": anonymous, "alias": user}),
            ("/reward/batch", {"requests": [one | {"unit": user} for one in sent]}),
        ]
        for step in order:
            api.call("POST", *calls[step])
            api.analyse(after=1) if looks else api.clock.advance(1)

    assert figures(settled(api)) == [(12, 30), (6, 6)]
    assert figures(settled(api, "q1")) == [(6, 18)]
    assert all(one["matched"] for n in range(6) for one in api.unit(f"user-{n}")["events"])
    assert rows(api, tables.rematches) == rows(api, tables.misses) == 0


def test_a_reward_counts_from_ten_seconds_before_its_decision(quick_api):
    api = quick_api
    api.create(reward=SPEND)
    for value in (1, 2):
        api.reward("u", value=value)
        api.analyse(after=0.001)
    api.analyse(after=9.999)
    api.choose("u")
    api.analyse()

    assert figures(api.status()) == [(1, 0)]
    assert figures(settled(api)) == [(1, 2)]
    assert unmatched(api) == 1


def test_an_alias_brings_rewards_until_their_outcome_settles_and_then_they_are_late(quick_api):
    api = quick_api
    api.create(reward=SPEND | {"grace_seconds": 20})
    for name, value in [("soon", 1), ("too late", 2)]:
        api.choose(f"anon {name}")
        api.track("buy", name, value=value)
    api.analyse(after=119)
    api.alias("anon soon", "soon")
    api.clock.advance(1.5)
    api.alias("anon too late", "too late")

    report = settled(api)

    assert figures(report) == [(1, 1)]
    assert warnings(report) == ["late_rewards"]


@pytest.mark.parametrize("missing", ["decision", "alias"])
def test_a_reward_that_could_not_see_what_was_stored_before_its_commit_counts(
    api, open_api, database_url, monkeypatch, missing
):
    other = open_api(database_url)
    api.create(reward=SPEND)
    calls = {"decision": lambda: other.choose("anon"), "alias": lambda: other.alias("anon", "user")}
    the_rest = calls.pop(missing)
    next(iter(calls.values()))()
    before_the_next_commit(monkeypatch, lambda: (the_rest(), other.analyse()))

    assert api.reward("user", value=5)["status"] == "not_enrolled"
    assert figures(settled(api)) == [(1, 5)]
    assert unmatched(api) == 0


@pytest.mark.drill
def test_a_reward_that_was_late_for_an_old_decision_counts_for_the_one_an_alias_brings(api):
    api.create(reward=SPEND)
    user, anonymous = units_on(api, "a")[0], units_on(api, "b")[0]
    api.choose(user)
    api.analyse(after=500)
    api.choose(anonymous)
    assert api.reward(user, value=5, idempotency_key="order")["status"] == "late"
    api.analyse(after=30)
    api.alias(anonymous, user)

    report = settled(api)

    assert by_arm(report) == [(0, 0), (1, 5)]
    assert warnings(report) == []


def test_an_alias_moves_no_reward_that_a_decision_has_taken(quick_api):
    api = quick_api
    api.create(reward={"window_seconds": 100})
    early, late = units_on(api, "a")[0], units_on(api, "b")[0]
    for unit in (early, late):
        api.choose(unit)
        api.clock.advance(1)
    assert [api.reward(late)["status"] for _ in range(2)] == ["recorded", "duplicate"]
    api.clock.advance(1)
    api.alias(late, early)

    assert by_arm(settled(api)) == [(0, 0), (1, 1)]


def test_a_reanalysis_agrees_on_a_reward_that_an_alias_overtook(quick_api, open_api, sqlite_url):
    api = quick_api
    api.create(reward=SPEND)
    early, late = units_on(api, "a")[0], units_on(api, "b")[0]
    for unit in (early, late):
        api.choose(unit)
    ahead = open_api(sqlite_url, clock=FakeClock())
    ahead.clock.advance(0.5)
    ahead.alias(late, early)

    assert api.reward(late, value=5) == {"experiment": "test", "arm": "a", "status": "recorded"}
    assert by_arm(settled(api)) == [(1, 5), (0, 0)]


@pytest.mark.parametrize(("looks", "total"), [(True, 3), (False, 7)])
def test_a_reanalysis_agrees_on_which_reward_was_first(quick_api, looks, total):
    quick_api.create(reward=SPEND | {"aggregation": "first", "default": 0})
    quick_api.reward("u", value=3)
    quick_api.choose("u")
    quick_api.analyse(after=1) if looks else quick_api.clock.advance(1)
    quick_api.reward("u", value=7)

    assert figures(settled(quick_api)) == [(1, total)]


def test_a_short_window_waits_for_an_analyser_with_much_to_match(quick_api, monkeypatch):
    api = quick_api
    monkeypatch.setattr(rematch, "PAGE_ROWS", 4)
    monkeypatch.setattr(rematch, "REWARDS_AT_ONCE", 3)
    monkeypatch.setattr(rematch, "PASS_SECONDS", 0)
    api.create(policy=FIXED, reward=SPEND | {"window_seconds": 1})
    api.batch("reward", [{"event": "buy", "unit": n, "value": 1} for n in range(10)])
    api.choose_many(reversed(range(10)))

    assert figures(settled(api)) == [(10, 10)]


def counted(api, key="test"):
    """The experiment's counted rewards, and its settled decisions."""
    return [sum(arm[name] for arm in api.status(key)["arms"]) for name in ("rewards", "settled")]


def test_a_decision_has_only_the_rewards_that_wait_for_it_matched(quick_api):
    api = quick_api
    api.create(reward=SPEND)
    api.batch("reward", [{"event": "buy", "unit": "u", "value": 1}] * 30)
    api.analyse(after=60)
    api.track("buy", "u", value=2)
    api.choose("u")
    with patch.object(rematch, "match_again", wraps=rematch.match_again) as matching:
        report = settled(api)

    assert figures(report) == [(1, 2)]
    assert [len(call.args[2]) for call in matching.call_args_list] == [1]


@pytest.mark.drill
def test_a_huge_unit_is_matched_in_pages_and_holds_only_its_own_tests_for_a_while(api, monkeypatch):
    monkeypatch.setattr(rematch, "REWARDS_AT_ONCE", 10)
    for key in ("test", "other"):
        api.create(key, policy=FIXED, reward=SPEND)
    api.batch("reward", [{"event": "buy", "unit": "undefined", "value": 1}] * 55)
    api.choose("anon-1")
    api.choose("someone", "other")
    api.analyse(after=20)
    for anonymous in ("anon-1", "anon-2"):
        api.alias(anonymous, "undefined")
    api.clock.advance(200)

    assert analyse(api.service)
    assert (counted(api), counted(api, "other")) == ([10, 0], [0, 1])
    api.analyse()
    assert figures(settled(api)) == [(55, 55)]

    api.choose("newcomer")
    api.alias("anon-3", "undefined")
    api.analyse(after=400)
    assert (counted(api), rows(api, tables.rematches)) == ([55, 2], 1)


def test_a_flood_of_rewards_holds_only_the_tests_that_it_reaches(quick_api, monkeypatch):
    api = quick_api
    monkeypatch.setattr(rematch, "PAGE_ROWS", 4)
    monkeypatch.setattr(rematch, "PASS_SECONDS", 0)
    page = api.holding("browser", experiments=["home"], events=["buy"])
    for key in ("home", "test"):
        api.create(key, policy=FIXED, reward=SPEND)
        api.choose("someone", key)
    page.batch("reward", [{"event": "buy", "unit": n, "value": 1} for n in range(20)])
    api.clock.advance(200)

    assert analyse(api.service)
    assert (counted(api, "home"), counted(api)) == ([0, 0], [0, 1])


@pytest.mark.parametrize("first", [{"event": "buy"}, {"experiment": "test"}], ids=str)
def test_a_second_amount_under_a_key_is_a_conflict_in_every_order(api, first):
    api.create(policy=FIXED, reward=SPEND)
    orders = [one for one in permutations(range(4)) if one.index(0) < one.index(1)]
    for number, order in enumerate(orders):
        anonymous, user = f"anon-{number}", f"user-{number}"
        sale = {"unit": user, "idempotency_key": "order", "value": 8}
        # Once it can, the second send goes by event and under the unit's other id.
        other_way = {"event": "buy", "unit": anonymous} if order[-1] == 1 else first
        calls = [
            ("/reward", sale | first),
            ("/reward", sale | other_way | {"value": 3}),
            ("/choose", {"experiment": "test", "unit": anonymous}),
            ("/alias", {"unit": anonymous, "alias": user}),
        ]
        answers = {step: api.call("POST", *calls[step]) for step in order}
        assert [one["status"] for one in answers[1]["results"]] == ["conflict"], order

    assert figures(settled(api)) == [(12, 96)]


def test_two_amounts_in_one_batch_conflict_though_their_unit_is_in_no_test(quick_api):
    quick_api.create(reward=SPEND, metrics=[{"event": "buy", "key": "any"}])
    page = quick_api.holding("browser", experiments=["test"], events=["buy"])
    sent = [{"event": "buy", "unit": "u", "idempotency_key": 1, "value": v} for v in (8, 8, 3)]

    assert [one["results"] for one in page.batch("reward", sent)] == [
        [],
        [],
        [{"experiment": None, "arm": None, "status": "conflict"}],
    ]


@pytest.mark.parametrize("order", ["choose, resend", "resend, choose"])
@pytest.mark.parametrize("first", ["too early", "no amount", "for another test", "for a past run"])
def test_a_resend_counts_where_its_first_send_could_not(quick_api, first, order):
    api = quick_api
    for key in ("test", "other"):
        api.create(key, policy=FIXED, reward=SPEND)
    if first.startswith("for"):
        api.choose("u", "other" if first == "for another test" else "test")
    value = {"no amount": None, "for a past run": 9}.get(first, 5)
    api.track("buy", "u", idempotency_key=1, value=value)
    api.analyse(after=1 if first == "no amount" else 60)
    if first == "for a past run":
        api.restart()
    for call in order.split(", "):
        api.choose("u") if call == "choose" else api.track("buy", "u", idempotency_key=1, value=5)

    assert figures(settled(api)) == [(1, 5)]


def test_a_resend_after_the_window_does_not_displace_a_first_send_that_waits(quick_api):
    api = quick_api
    api.create(reward=SPEND | {"grace_seconds": 50})
    api.choose("anon")
    api.reward("user", idempotency_key=1, value=5)
    api.analyse(after=110)
    api.alias("anon", "user")

    assert api.reward("user", idempotency_key=1, value=5)["status"] == "duplicate"
    assert figures(settled(api)) == [(1, 5)]


def test_an_analyser_that_dies_after_matching_counts_nothing_twice(quick_api):
    api = quick_api
    api.create(reward=SPEND)
    api.reward("u", value=5)
    api.choose("u")
    with patch.object(rematches, "finish", side_effect=SystemExit), pytest.raises(SystemExit):
        analyse(api.service)

    assert figures(settled(api)) == [(1, 5)]
    assert unmatched(api) == 0


def test_a_unit_whose_matching_fails_holds_windows_for_a_while_and_no_other_unit(
    quick_api, monkeypatch
):
    api, match_again = quick_api, rematch.match_again

    def failing(service, connection, logged):
        assert "bad" not in [row.unit for row in logged]
        match_again(service, connection, logged)

    monkeypatch.setattr(rematch, "match_again", failing)
    api.create(reward=SPEND)
    api.batch("reward", [{"event": "buy", "unit": unit, "value": 1} for unit in ("bad", "good")])
    api.choose_many(["bad", "good"])

    api.analyse(after=200)
    assert counted(api) == [1, 0]
    api.analyse(after=200)
    assert counted(api) == [1, 2]


def test_aliases_whose_matching_failed_are_tried_again(quick_api, monkeypatch):
    api = quick_api
    monkeypatch.setattr(rematch, "REWARDS_AT_ONCE", 2)
    api.create(reward=SPEND)
    api.batch("reward", [{"event": "buy", "unit": "user", "value": 1}] * 3)
    api.choose("phone")
    api.analyse(after=20)
    api.alias("tablet", "user")
    api.choose("user")
    analyse(api.service)
    api.clock.advance(1)
    api.alias("phone", "user")
    with patch.object(rematch, "match_again", side_effect=RuntimeError):
        api.analyse()

    assert figures(settled(api)) == [(3, 3)]


def test_rewards_from_before_a_restart_do_not_count_in_the_next_run(quick_api):
    quick_api.create(reward=SPEND)
    quick_api.reward("u", value=1)
    quick_api.track("buy", "u", value=2)
    quick_api.clock.advance(1)
    quick_api.restart()
    quick_api.track("buy", "u", value=4)
    quick_api.choose("u")

    assert figures(settled(quick_api)) == [(1, 4)]


@pytest.mark.drill
def test_a_queued_reward_counts_for_an_alias_that_comes_after_the_outage(
    open_api, postgres_url, redis_url
):
    api = open_api(postgres_url, redis_url=redis_url)
    api.create(reward=SPEND)
    api.choose("anon")
    api.service.database.available = False
    assert api.reward("user", value=5)["status"] == "queued"
    api.service.poll()
    api.analyse(after=30)
    api.alias("anon", "user")

    assert figures(settled(api)) == [(1, 5)]


def test_an_amount_that_is_matched_later_is_converted_like_any_other(quick_api):
    quick_api.call("PUT", "/admin/defaults", {"currencies": {"EUR": 1, "USD": 0.5}})
    quick_api.create(reward=SPEND)
    for currency in ("USD", "JPY"):
        quick_api.track("buy", "u", value=10, currency=currency)
    quick_api.choose("u")

    report = settled(quick_api)

    assert figures(report) == [(1, 5)]
    assert "unknown_currency" in warnings(report)


def test_a_repeated_or_misspelt_reward_is_unmatched_once_and_only_until_it_is_matched(api):
    api.create(reward=SPEND)
    api.choose("ann")
    for _ in range(2):
        api.reward("ANN", value=5, idempotency_key="order")
    assert (unmatched(api), unmatched(api, tables.MISSPELT)) == (1, 1)
    api.alias("ANN", "ann")
    assert api.reward("ANN", value=5, idempotency_key="order")["status"] == "recorded"

    assert figures(settled(api)) == [(1, 5)]
    assert (unmatched(api), unmatched(api, tables.MISSPELT)) == (0, 0)


@pytest.mark.parametrize("chooses", [True, False])
def test_unmatched_rewards_are_announced_only_once_their_decisions_cannot_come(quick_api, chooses):
    def announced():
        return [one["detail"]["code"] for one in quick_api.events() if one["type"] == "warning"]

    quick_api.create(policy=FIXED)
    quick_api.batch("reward", [{"experiment": "test", "unit": n} for n in range(30)])
    quick_api.analyse(after=5)
    assert announced() == []
    quick_api.choose_many(range(30 * chooses))
    quick_api.analyse(after=10)

    shown = warnings(quick_api.status())
    assert announced() == shown == ([] if chooses else ["unmatched_rewards"])


def test_a_reward_that_is_never_matched_leaves_nothing_once_the_log_drops_it(quick_api):
    quick_api.create()
    quick_api.reward("u")
    quick_api.analyse(after=91 * 86400)
    list(retention.steps(quick_api.service))

    assert rows(quick_api, tables.rematches) == rows(quick_api, tables.misses) == 0
    assert unmatched(quick_api) == 1


def test_an_erasure_drops_a_reward_that_waits_for_its_decision(quick_api):
    api = quick_api
    api.create(reward=SPEND)
    api.reward("u", value=5)
    api.call("DELETE", "/admin/units", unit="u")
    assert rows(api, tables.rematches) == 0
    api.choose("u")

    assert figures(settled(api)) == [(0, 0)]


def test_an_erasure_during_matching_counts_no_reward_a_second_time(quick_api, monkeypatch):
    api = quick_api
    api.create(reward=SPEND)
    api.choose("anon")
    api.reward("anon", value=5, idempotency_key="order")
    api.alias("anon", "user")
    stored = logged_rewards._stored

    def erased_meanwhile(*given):
        api.call("DELETE", "/admin/units", unit="user")
        return stored(*given)

    monkeypatch.setattr(logged_rewards, "_stored", erased_meanwhile)
    api.analyse(after=200)

    assert figures(api.status()) == [(1, 5)]


def test_a_browser_keys_events_reach_the_holdout_above_its_tests_unnamed(quick_api):
    api, rest = quick_api, FIXED | {"weights": {"a": 1, "b": 1e9}}
    page = api.holding("browser", experiments=["home-*"], events=["buy"])
    for key in ("q1", "elsewhere"):
        api.create(key, policy=rest, reward=SPEND, tags=["holdout"])
        api.choose_many(["u", "before"], key)
    page.track("buy", "before", value=1)
    api.clock.advance(1)
    api.create("home-1", holdout="q1", reward=SPEND)
    page.track("buy", "early", value=2)
    page.choose_many(["u", "early"], "home-1")

    assert [one["experiment"] for one in page.track("buy", "u", value=4)] == ["home-1"]
    assert figures(settled(api, "q1")) == [(2, 6)]
    assert figures(settled(api, "elsewhere")) == [(0, 0)]
    api.steer("archive", "home-1")
    api.call("DELETE", "/admin/experiments/home-1")
    api.restart(key="q1")
    assert figures(settled(api, "q1.run-1")) == [(2, 6)]
