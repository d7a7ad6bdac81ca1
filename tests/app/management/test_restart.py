from concurrent.futures import ThreadPoolExecutor

import pytest

from testbed.api import only

PATH = "/admin/experiments/test/restart"


@pytest.mark.drill
def test_the_run_is_archived_whole_and_the_next_begins_with_new_draws_and_no_evidence(api):
    made = api.create(policy={"type": "fixed"}, reward={"window_seconds": 60})
    first = [choice["arm"] for choice in api.visit(range(100), only("b"))]
    api.analyse(after=62)
    arms = api.status()["arms"]

    restarted = api.restart()

    assert restarted == made | {"run": 2} | dict.fromkeys(
        ("created_at", "started_at"), restarted["created_at"]
    )
    assert api.status()["decisions"] == 0
    archived = api.status("test.run-1")
    assert archived["state"] == "archived"
    assert [arm["interval"] for arm in archived["arms"]] == [arm["interval"] for arm in arms]
    assert api.reward(0)["status"] == "not_enrolled"
    second = api.choose_many(range(100))
    assert {choice["reason"] for choice in second} == {"assigned"}
    assert 30 < sum(a == b["arm"] for a, b in zip(first, second, strict=True)) < 70
    assert [one["experiment"] for one in api.track("test", 0)] == ["test"]
    for key in ("test", "test.run-1"):
        assert api.events(key)[-1]["detail"] == {
            "run": 2,
            "archived_as": "test.run-1",
            "changes": {},
        }


def test_a_repeat_changes_nothing_and_a_run_yet_to_come_is_refused(quick_api):
    quick_api.create()
    restarted = quick_api.restart(traffic=0.5)

    assert quick_api.restart(traffic=0.1) == restarted
    assert quick_api.refused("POST", PATH, {"run": 3})[:2] == (409, "wrong_run")
    assert quick_api.refused("POST", PATH, {})[0] == 422
    assert quick_api.restart(2)["run"] == 3


def test_a_past_run_keeps_its_key_and_cannot_be_restarted(quick_api):
    quick_api.create()
    quick_api.restart()

    refused = quick_api.refused("POST", "/admin/experiments/test.run-1/restart", {"run": 1})

    assert refused[:2] == (409, "wrong_state")
    assert quick_api.status("test.run-1")["state"] == "archived"


def test_changes_are_merged_and_a_removed_arm_stays_out(quick_api):
    arms = [{"key": key, "payload": key.upper()} for key in "abc"]
    policy = {"type": "fixed", "weights": {"a": 1, "b": 2, "c": 3}}
    reward = {"type": "bounded", "min": 0, "max": 9, "aggregation": "sum", "event": "buy"}
    quick_api.create(arms=arms, policy=policy, reward=reward, stop={"sign_off": True})
    quick_api.remove_arm("b")

    second = quick_api.restart(reward={"max": 99}, stop={"max_decisions": 5}, weights={"c": 4})
    third = quick_api.restart(
        2, reward={"type": "binary"}, policy={"type": "successive_elimination", "rule": "phased"}
    )

    assert (second["arms"], second["policy"]["weights"]) == (arms[::2], {"a": 1, "c": 4})
    assert second["reward"].items() >= (reward | {"max": 99}).items()
    assert (second["stop"]["sign_off"], second["stop"]["max_decisions"]) == (True, 5)
    assert (third["reward"]["event"], third["reward"]["max"]) == ("buy", None)
    assert (second["steer_early"], third["steer_early"]) == (True, False)


def test_an_experiment_can_be_read_edited_and_sent_back_as_a_restart(quick_api):
    quick_api.create(metrics=[{"event": "error", "guardrail": {"margin": 0.1}}])
    shown = quick_api.steer("conclude", winner="b")

    restarted = quick_api.call("POST", PATH, shown | {"delta": 0.01})

    assert restarted == shown | {
        "delta": 0.01,
        "run": 2,
        "state": "running",
        "winner": None,
        "result": None,
    }


@pytest.mark.parametrize(
    ("key", "body", "refusal"),
    [
        ("taken", {}, (409, "experiment_exists")),
        ("k" * 95, {}, (409, "key_too_long")),
        ("test", {"key": "other"}, (409, "fixed_field")),
        ("test", {"reward": {"max": 5}}, (422, "invalid_value")),
    ],
)
def test_a_restart_that_cannot_be_done_leaves_the_run_alone(quick_api, key, body, refusal):
    quick_api.create("taken.run-1")
    made = quick_api.create(key)

    path = f"/admin/experiments/{key}"
    assert quick_api.refused("POST", f"{path}/restart", {"run": 1} | body)[:2] == refusal
    assert quick_api.call("GET", path) == made


def test_a_worker_that_has_not_heard_of_it_enrols_in_the_new_run(database_url, open_api):
    one, other = open_api(database_url), open_api(database_url)
    one.create()
    other.choose("known")

    one.restart()

    assert [choice["reason"] for choice in other.choose_many(["known", "new"])] == ["assigned"] * 2
    assert (one.status()["decisions"], one.status("test.run-1")["decisions"]) == (2, 1)


@pytest.mark.drill
def test_restarts_from_two_nodes_under_load_lose_no_call(database_url, open_api):
    nodes = open_api(database_url), open_api(database_url)
    nodes[0].create()

    def visit(number):
        api = nodes[number % 2]
        if number % 20 < 2 and number >= 20:
            api.restart(number // 20)
        return api.choose(number)["reason"], api.reward(number)["status"]

    with ThreadPoolExecutor(4) as pool:
        reasons, statuses = zip(*pool.map(visit, range(80)), strict=True)

    runs = [nodes[0].status(key) for key in ("test", "test.run-1", "test.run-2", "test.run-3")]
    assert set(reasons) == {"assigned"}
    assert sum(run["decisions"] for run in runs) == 80
    assert (
        sum(arm["rewards"] for run in runs for arm in run["arms"])
        == statuses.count("recorded")
        > 60
    )
