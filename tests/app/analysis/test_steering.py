"""Traffic moves on provisional evidence while windows are open, and nothing is proven by it."""

from datetime import datetime
from itertools import count

import pytest
from sqlalchemy import func, select

from fanmill.domain.values import to_datetime
from fanmill.storage.sql import tables
from fanmill.storage.traffic import pending
from testbed.api import ANY_DAY, arms_by_key
from testbed.processes import wait_for

WEEK = 7 * 86400
ERRORS = {"event": "error", "goal": "minimize", "guardrail": {"margin": 0.02}}
SIGMA = {"type": "sub_gaussian", "sigma": 1, "default": 0, "aggregation": "first"}
PHASED = {"type": "successive_elimination", "rule": "phased"}


def new_units(api, size):
    """Numbered for each service, so that their arms do not depend on which tests ran before."""
    numbers = vars(api).setdefault("unit_numbers", count())
    return [f"unit-{next(numbers)}" for _ in range(size)]


def create(api, arms=("a", "b"), **fields):
    return api.create(arms=arms, **{"reward": {"window_seconds": WEEK}} | fields)


def visit(api, units, rates=None, errors=None, *, after=1):
    """New units, of which exactly these shares of each arm convert and fail at once."""
    choices = api.choose_many(new_units(api, units))
    sent = []
    for event, shares in (("test", rates or {}), ("error", errors or {})):
        for arm, share in shares.items():
            own = [choice["unit"] for choice in choices if choice["arm"] == arm]
            sent += [
                {"event": event, "unit": u, "value": 1} for u in own[: round(share * len(own))]
            ]
    api.batch("reward", sent)
    api.analyse(after=after)
    return choices


def shares(api):
    return [arm["probability"] for arm in api.status()["arms"]]


def held(api):
    return {arm["key"]: arm["held_back"] for arm in api.status()["arms"] if arm["held_back"]}


def types(api):
    return [event["type"] for event in api.events()]


def test_an_arm_that_looks_worse_is_held_back_at_the_next_look_and_keeps_its_units(api):
    create(api, ["a", "b", "c"])

    choices = visit(api, 900, {"a": 0.3, "b": 0.3, "c": 0.02})

    report = api.status()
    assert shares(api) == pytest.approx([10 / 21, 10 / 21, 1 / 21])
    assert (held(api)["c"]["by"] in "ab", held(api)["c"]["metric"]) == (True, None)
    assert (report["eliminated"], report["confidence"]["reached"]) == ([], 0)
    assert [arm["state"] for arm in report["arms"]] == ["active"] * 3
    assert "c is held back" in report["summary"]
    assert report["arms"][2]["early"]["versus_control"]["difference"] == pytest.approx(
        -0.28, abs=0.01
    )
    again = api.choose_many([choice["unit"] for choice in choices])
    assert [choice["arm"] for choice in again] == [choice["arm"] for choice in choices]


@pytest.mark.drill
def test_a_slow_arm_is_released_when_it_catches_up_and_goes_on_to_win(quick_api):
    create(quick_api)
    choices = visit(quick_api, 600, {"a": 0.3})
    assert list(held(quick_api)) == ["b"]

    slow = [{"experiment": "test", "unit": c["unit"]} for c in choices if c["arm"] == "b"]
    quick_api.batch("reward", slow[:90])
    visit(quick_api, 5)
    assert list(held(quick_api)) == ["b"], "a hold waits for 2% more decisions"
    visit(quick_api, 10)
    assert (held(quick_api), shares(quick_api)) == ({}, [0.5, 0.5])
    assert types(quick_api) == ["created", "held_back", "released"]

    quick_api.batch("reward", slow)
    quick_api.analyse(after=WEEK + 100)
    assert quick_api.status()["winner"] == "b"
    assert held(quick_api) == {}


@pytest.mark.parametrize("policy", ["successive_elimination", "fixed", "thompson"])
def test_a_guardrail_holds_back_under_every_policy_and_warns(quick_api, policy):
    create(quick_api, policy={"type": policy}, metrics=[ERRORS])

    visit(quick_api, 200, {"b": 0.9}, errors={"a": 0.01, "b": 0.61})

    (warning,) = quick_api.status()["warnings"]
    assert (warning["code"], warning["metric"]) == ("guardrail_at_risk", "error")
    assert "looks worse than a (" in warning["message"]
    assert (held(quick_api)["b"]["by"], held(quick_api)["b"]["metric"]) == ("a", "error")
    assert shares(quick_api) == pytest.approx([10 / 11, 1 / 11])


def test_a_small_rise_in_rare_errors_is_seen_before_anything_has_settled(quick_api):
    create(quick_api, metrics=[ERRORS])
    visit(quick_api, 2000, errors={"a": 0.01, "b": 0.06})
    assert list(held(quick_api)) == ["b"]


@pytest.mark.parametrize(
    "fields", [{"steer_early": False, "metrics": [ERRORS]}, {"metrics": [ERRORS | SIGMA]}]
)
def test_where_no_traffic_may_move_a_guardrail_still_warns(quick_api, fields):
    create(quick_api, **fields)
    visit(quick_api, 600, errors={"b": 1})
    assert [alert["code"] for alert in quick_api.status()["warnings"]] == ["guardrail_at_risk"]
    assert shares(quick_api) == [0.5, 0.5]


def test_an_arm_that_no_guardrail_has_cleared_holds_back_no_other(quick_api):
    create(quick_api, metrics=[ERRORS])
    visit(quick_api, 2000, {"a": 0.05, "b": 0.5})
    assert (held(quick_api), arms_by_key(quick_api.status())["b"]["cleared"]) == ({}, False)


def test_the_reward_holds_nothing_back_until_the_decisions_span_min_seconds(quick_api):
    create(quick_api, stop={"min_seconds": 3600})
    visit(quick_api, 400, {"a": 0.5}, after=3700)
    assert held(quick_api) == {}
    visit(quick_api, 1)
    assert list(held(quick_api)) == ["b"]


def test_a_patch_switches_steering_on_and_off_at_once(quick_api):
    create(quick_api, steer_early=False)
    visit(quick_api, 400, {"a": 0.5})
    assert shares(quick_api) == [0.5, 0.5]
    quick_api.patch(steer_early=True)
    assert list(held(quick_api)) == ["b"]
    quick_api.patch(steer_early=False)
    assert (held(quick_api), shares(quick_api)) == ({}, [0.5, 0.5])
    quick_api.patch(steer_early=True)
    assert list(held(quick_api)) == ["b"]


def test_a_paused_experiment_is_not_steered(quick_api):
    create(quick_api)
    choices = visit(quick_api, 400)
    quick_api.steer("pause")
    quick_api.batch(
        "reward", [{"event": "test", "unit": c["unit"]} for c in choices if c["arm"] == "a"]
    )
    quick_api.analyse(after=1)
    assert held(quick_api) == {}
    quick_api.steer("resume")
    assert list(held(quick_api)) == ["b"]


def test_a_hold_ends_with_the_arm_that_caused_it(quick_api):
    create(quick_api, ["a", "b", "c"], stop=ANY_DAY)
    visit(quick_api, 600, {"c": 0.5})
    assert list(held(quick_api)) == ["a", "b"]
    quick_api.remove_arm("c")
    assert (held(quick_api), shares(quick_api)) == ({}, [0.5, 0.5, 0])


@pytest.mark.parametrize("policy", ["thompson", "epsilon_greedy"])
def test_a_learning_policy_waits_for_the_first_click_and_no_longer(quick_api, policy):
    create(quick_api, policy={"type": policy})
    visit(quick_api, 100)
    assert shares(quick_api) == [0.5, 0.5]
    visit(quick_api, 200, {"a": 0.05, "b": 0.4})
    assert shares(quick_api)[1] > 0.9
    assert (quick_api.status()["leader"], quick_api.status()["early_leader"]) == (None, "b")


@pytest.mark.parametrize(("early", "winner"), [(True, "b"), (False, "a")])
def test_a_time_budget_shorter_than_the_window_ends_on_the_early_leader(quick_api, early, winner):
    create(quick_api, stop={"max_seconds": 3600}, steer_early=early)
    visit(quick_api, 400, {"a": 0.06, "b": 0.49}, after=3700)
    report = quick_api.status()
    assert (report["winner"], report["conclusion"]["basis"]) == (winner, "budget")


def test_a_time_budget_never_ends_on_an_uncleared_arm(quick_api):
    create(quick_api, stop={"max_seconds": 3600}, metrics=[ERRORS])
    visit(quick_api, 400, {"a": 0.06, "b": 0.49}, after=3700)
    assert quick_api.status()["winner"] == "a"


@pytest.mark.parametrize(
    ("fields", "why"), [({"policy": PHASED}, "phased"), ({"reward": SIGMA}, "sub_")]
)
def test_steering_is_off_where_it_cannot_work_and_setting_it_says_why(quick_api, fields, why):
    assert create(quick_api, **fields)["steer_early"] is False
    body = {"key": "other", "arms": ["a", "b"], "steer_early": True, **fields}
    for answer in (
        quick_api.http.post("/admin/experiments", json=body),
        quick_api.http.patch("/admin/experiments/test", json={"steer_early": True}),
    ):
        assert answer.status_code == 422
        assert why in answer.json()["detail"]


def lacking(api):
    """How far the stored pending totals are from a recount of the rows."""

    def read(connection):
        totals = pending.correction(connection, api.as_admin.stored(connection, "test"))
        return max(abs(one.rows).max() for one in totals.totals.values())

    return api.service.database.read(read)


@pytest.mark.drill
def test_the_pending_totals_equal_a_recount_through_refunds_folds_and_removals(api):
    spend = {"type": "bounded", "min": 0, "max": 10, "aggregation": "sum", "goal": "minimize"}
    create(
        api,
        ["a", "b", "c"],
        policy={"type": "thompson"},
        reward=spend | {"window_seconds": 100},
        metrics=[{"event": "error", "window_seconds": 40}],
    )
    for step in range(6):
        choices = visit(api, 60, {"a": 0.5, "b": 0.4, "c": 0.3}, {"a": 0.2}, after=30)
        more = [{"event": "test", "unit": c["unit"], "value": 12 - 5 * step} for c in choices[:20]]
        api.batch("reward", more)
        if step == 3:
            api.remove_arm("c")
        assert lacking(api) < 1e-9

    api.analyse(after=1000)
    api.analyse()
    left = select(func.count()).select_from(tables.pending)
    assert api.service.database.run(lambda connection: connection.scalar(left)) == 0


@pytest.mark.drill
def test_the_pending_totals_survive_kill_9(start_server, open_api):
    server = start_server(workers=1)
    create(
        server.api, policy={"type": "thompson"}, metrics=[{"event": "error", "window_seconds": 1}]
    )
    for _ in range(3):
        units = new_units(server.api, 300)
        server.api.visit(units, lambda choice: choice["arm"] == "b" or None)
        server.api.batch("reward", [{"event": "error", "unit": unit} for unit in units[:20]])
    wait_for(lambda: server.api.status()["metrics"][0]["arms"][0]["settled"])
    server.api.choose_many(range(300))

    server.kill()

    api = open_api(f"sqlite:///{server.folder / 'data' / 'fanmill.db'}")
    assert api.status()["decisions"] == 1200
    assert lacking(api) < 1e-9


@pytest.mark.parametrize("policy", ["successive_elimination", "thompson"])
def test_the_history_shows_traffic_moving_when_it_moved(quick_api, policy):
    create(quick_api, policy={"type": policy}, stop=ANY_DAY)
    visit(quick_api, 400, {"b": 0.5})
    moved_at = quick_api.clock.now()
    quick_api.analyse(after=WEEK + 100)

    points = quick_api.call("GET", "/admin/experiments/test/history")["history"]

    first = next(point for point in points if point["arms"][1]["probability"] > 0.9)
    assert datetime.fromisoformat(first["at"]) == to_datetime(moved_at)


def test_an_arm_that_is_out_has_no_early_comparison(quick_api):
    create(quick_api, ["a", "b", "c"])
    visit(quick_api, 600, {"a": 0.5, "b": 0.5}, after=WEEK + 100)
    visit(quick_api, 100, {"a": 0.5, "b": 0.5})
    _, b, c = (arm["early"] for arm in quick_api.status()["arms"])
    assert (b["versus_control"] is None, c["versus_control"] is None) == (False, True)
