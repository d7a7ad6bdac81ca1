import pytest

from testbed.api import arms_by_key, only

PATH = "/admin/experiments/test"


def refusal(api, method, path, body=None):
    response = api.http.request(method, path, json=body)
    return response.status_code, response.json()["code"]


def test_only_a_key_and_arms_are_needed(api):
    response = api.http.post("/admin/experiments", json={"key": "test", "arms": ["a", "b"]})
    assert response.status_code == 201
    assert response.json() == api.call("GET", PATH)
    assert response.json() == {
        "key": "test",
        "description": "",
        "arms": [{"key": "a", "payload": None}, {"key": "b", "payload": None}],
        "policy": {"type": "successive_elimination", "rule": "anytime"},
        "reward": {
            "type": "binary",
            "goal": "maximize",
            "event": "test",
            "window_seconds": 3600,
            "grace_seconds": 0,
            "default": 0,
            "aggregation": "first",
            "min": None,
            "max": None,
            "sigma": None,
            "over": None,
            "covariates": [],
        },
        "metrics": [],
        "segments": [],
        "delta": 0.05,
        "stop": dict.fromkeys(
            ["tolerance", "relative_tolerance", "min_seconds", "max_seconds", "max_decisions"]
        )
        | {
            "sign_off": False,
            "duration_seconds": 28 * 86400,
            "whole_weeks": True,
            "default_arm": "a",
            "by_segment": None,
        },
        "steer_early": True,
        **dict.fromkeys(["start_at", "holdout", "audience", "layer", "ramp", "last_asked_at"]),
        **{"overrides": {}, "draft": False, "tags": [], "hypothesis": "", "learning": ""},
        "started_at": "2027-01-15T08:00:00Z",
        "run": 1,
        "traffic": 1,
        "state": "running",
        "winner": None,
        "exceptions": {},
        "result": None,
        "created_at": "2027-01-15T08:00:00Z",
    }
    taken = refusal(api, "POST", "/admin/experiments", {"key": "test", "arms": ["c", "d"]})
    assert taken == (409, "experiment_exists")


def test_lists_come_in_pages_and_by_state(api):
    for key in "edcba":
        api.create(key)
    api.steer("pause", "c")
    first = api.call("GET", "/admin/experiments", limit=3)
    rest = api.call("GET", "/admin/experiments", limit=3, cursor=first["next_cursor"])
    assert [one["key"] for one in first["experiments"] + rest["experiments"]] == list("edcba")
    assert rest["next_cursor"] is None
    paused = api.call("GET", "/admin/experiments", state="paused")["experiments"]
    assert [one["key"] for one in paused] == ["c"]
    page = api.call("GET", "/admin/experiments/c/events", limit=1)
    later = api.call("GET", "/admin/experiments/c/events", limit=1, cursor=page["next_cursor"])
    assert [e["type"] for e in page["events"] + later["events"]] == ["created", "paused"]


def test_a_patch_merges_and_is_logged(api):
    api.create(stop={"tolerance": 0.01, "max_decisions": 1000})
    changed = api.patch(description="Bigger", traffic=0.5, stop={"tolerance": None})
    assert (changed["description"], changed["traffic"]) == ("Bigger", 0.5)
    assert (changed["stop"]["tolerance"], changed["stop"]["max_decisions"]) == (None, 1000)
    event = api.events()[-1]
    assert (event["type"], event["actor"]) == ("changed", "admin")
    assert event["detail"]["traffic"] == {"from": 1, "to": 0.5}


@pytest.mark.parametrize("policy", [{"type": "fixed"}, {"type": "epsilon_greedy"}])
def test_an_experiment_sent_back_unchanged_changes_nothing(quick_api, policy):
    arms = [{"key": "a", "payload": {"x": 1, "y": [2]}}, "b"]
    made = quick_api.create(arms=arms, policy=policy, metrics=[{"event": "e"}], segments=["s"])
    quick_api.choose_many(range(50))
    assert quick_api.call("PATCH", PATH, made) == made
    assert quick_api.patch(arms=["a", "b"], policy=policy, reward={"type": "binary"}) == made
    assert [event["type"] for event in quick_api.events()] == ["created"]


@pytest.mark.parametrize(
    "change",
    [
        {"delta": 0.1},
        {"key": "other"},
        {"reward": {"window_seconds": 5}},
        {"reward": {"type": "bounded", "min": 0, "max": 1}},
        {"policy": {"type": "thompson", "floor": 0.1}},
        {"policy": {"rule": "phased"}},
        {"weights": {"a": 2}},
        {"metrics": [{"event": "error"}]},
        {"segments": ["country"]},
        {"arms": ["a", "b", "c"]},
        {"arms": [{"key": "a", "payload": True}, "b"]},
        {"state": "paused"},
    ],
)
def test_what_would_void_the_guarantee_is_refused_whole(quick_api, change):
    made = quick_api.create(arms=[{"key": "a", "payload": 1}, "b"])
    quick_api.choose_many(range(50))
    assert refusal(quick_api, "PATCH", PATH, change | {"traffic": 0.5}) == (409, "fixed_field")
    assert quick_api.call("GET", PATH) == made


def test_a_payload_can_be_corrected_before_its_arm_is_served(quick_api):
    quick_api.create(arms=[{"key": "a", "payload": 1}, "b"])
    quick_api.patch(arms=[{"key": "a", "payload": True}, "b"])
    assert quick_api.choose("u", force="a")["payload"] is True


def test_fixed_weights_are_merged_and_start_an_epoch(api):
    def shares():
        return [arm["probability"] for arm in api.status()["arms"]]

    api.create(policy={"type": "fixed", "weights": {"a": 3, "b": 1}})
    api.call("POST", f"{PATH}/arms", {"key": "c"})
    assert shares() == pytest.approx([3 / 6, 1 / 6, 2 / 6])
    api.patch(policy={"type": "fixed", "weights": {"b": 5}})
    assert shares() == pytest.approx([0.3, 0.5, 0.2])
    api.patch(weights={"c": 12})
    assert (shares(), api.status()["epoch"]) == (pytest.approx([0.15, 0.25, 0.6]), 4)
    assert refusal(api, "PATCH", PATH, {"weights": {"z": 1}})[0] == 422


def test_repeating_a_transition_is_fine_and_an_impossible_one_is_refused(api):
    api.create()
    steps = [("pause", {}), ("resume", {}), ("conclude", {"winner": "b"}), ("archive", {})]
    states = [api.steer(action, **body)["state"] for action, body in steps for _ in range(2)]
    assert states[::2] == states[1::2] == ["paused", "running", "concluded", "archived"]
    kinds = [event["type"] for event in api.events()]
    assert kinds == ["created", "paused", "resumed", "concluded", "archived"]
    for action, body in [*steps[:2], ("conclude", {"winner": "a"}), ("arms", {"key": "c"})]:
        assert refusal(api, "POST", f"{PATH}/{action}", body) == (409, "wrong_state")


def test_concluding_on_the_control_overrules_the_policy(quick_api):
    quick_api.create()
    quick_api.visit(range(200), only("b"))
    quick_api.analyse(after=1)
    assert quick_api.choose("u")["arm"] == "b"
    quick_api.steer("conclude", winner="a")
    report = quick_api.status()
    assert (report["winner"], report["leader"], report["eliminated"]) == ("a", "b", [])
    assert (report["conclusion"]["basis"], arms_by_key(report)["b"]["state"]) == (
        "manual",
        "retired",
    )
    assert quick_api.choose("u")["arm"] == "a"


def test_removing_the_last_rival_concludes_and_a_key_is_never_reused(api):
    api.create(arms=["a", "<b> 2", "c"])
    api.remove_arm("<b> 2")
    assert refusal(api, "POST", f"{PATH}/arms", "<b> 2") == (409, "arm_exists")
    assert refusal(api, "DELETE", f"{PATH}/arms/z") == (404, "unknown_arm")
    assert api.remove_arm("a")["winner"] == "c"
    assert api.status()["conclusion"]["basis"] == "manual"


@pytest.mark.parametrize(
    "policy",
    [
        {"type": "successive_elimination", "rule": "phased"},
        {"type": "explore_then_commit", "pulls_per_arm": 10},
    ],
)
def test_a_policy_with_a_fixed_schedule_refuses_a_new_arm(quick_api, policy):
    quick_api.create(policy=policy)
    assert refusal(quick_api, "POST", f"{PATH}/arms", "c") == (409, "policy_takes_no_arms")


def test_a_new_arm_cannot_change_the_type_of_the_flag(quick_api):
    quick_api.create(arms=[{"key": "a", "payload": 1}, {"key": "b", "payload": 2}])
    for arm in ("c", {"key": "c", "payload": True}, {"key": "c", "payload": 2.5}):
        assert refusal(quick_api, "POST", f"{PATH}/arms", arm) == (409, "flag_type_changed")
    assert len(quick_api.call("POST", f"{PATH}/arms", {"key": "c", "payload": 3})["arms"]) == 3


def test_only_an_archived_experiment_can_be_deleted_and_its_key_starts_afresh(api):
    api.create()
    api.visit(range(10), only("a"))
    assert refusal(api, "DELETE", PATH) == (409, "wrong_state")
    api.steer("archive")
    assert api.http.delete(PATH).status_code == 204
    assert refusal(api, "POST", "/choose", {"experiment": "test"}) == (404, "unknown_experiment")
    api.analyse(after=61)
    api.create()
    assert (api.status()["decisions"], api.choose(1)["reason"]) == (0, "assigned")
    assert [event["type"] for event in api.events()] == ["created"]


def test_an_arm_that_is_added_with_a_weight_gets_that_share_from_the_start(quick_api):
    quick_api.create(policy={"type": "fixed", "weights": {"a": 96, "b": 2}})

    made = quick_api.call("POST", "/admin/experiments/test/arms", {"key": "c", "weight": 2})

    assert made["arms"][2] == {"key": "c", "payload": None}
    status = quick_api.status()
    assert [arm["probability"] for arm in status["arms"]] == pytest.approx([0.96, 0.02, 0.02])
    assert status["epoch"] == 2
    assert quick_api.events()[-1]["detail"] == {"arm": "c", "weight": 2}


def test_a_weight_is_refused_under_a_policy_that_has_none(quick_api):
    quick_api.create()
    answer = quick_api.http.post("/admin/experiments/test/arms", json={"key": "c", "weight": 2})
    assert (answer.status_code, len(quick_api.status()["arms"])) == (409, 2)


def test_naming_another_winner_leaves_the_time_at_which_it_ended(quick_api):
    quick_api.create()
    quick_api.steer("conclude", winner="b")
    ended = quick_api.status()["conclusion"]["at"]
    quick_api.clock.advance(86400)
    quick_api.steer("conclude", winner="a")
    assert quick_api.status()["conclusion"]["at"] == ended
