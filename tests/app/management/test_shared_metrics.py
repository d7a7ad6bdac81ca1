"""An experiment names a shared metric, and keeps a copy of it."""

import pytest

PATH = "/admin/experiments/test"
ERRORS = {"event": "error", "goal": "minimize", "guardrail": {"margin": 0.01}}
LONG_MEMORY = {"type": "numeric", "covariates": [{"event": "order", "days": 365}]}


@pytest.fixture
def api(api):
    api.call("POST", "/admin/metrics", {"key": "purchase", "window_seconds": 10})
    share(api, "errors", **ERRORS)
    share(api, "revenue", event="purchase", type="numeric", description="Before tax.")
    return api


def share(api, key, **fields):
    return api.call("PUT", f"/admin/metrics/{key}", fields)


def users(api, key):
    return [
        one["experiment"] for one in api.call("GET", f"/admin/metrics/{key}/effects")["effects"]
    ]


def windows(experiment):
    return [one["window_seconds"] for one in (experiment["reward"], *experiment["metrics"])]


def edit_both(api):
    share(api, "purchase", window_seconds=20)
    share(api, "errors", **ERRORS, window_seconds=30)


def delete_both(api):
    for key in ("purchase", "errors"):
        api.call("DELETE", f"/admin/metrics/{key}")


def test_a_name_means_the_same_as_the_definition(api):
    named = api.create(reward="purchase", metrics=["errors", {"event": "click"}, "revenue"])
    revenue = {"key": "revenue", "event": "purchase", "type": "numeric"}
    spelt = api.create(
        "spelt",
        reward={"event": "purchase", "window_seconds": 10},
        metrics=[ERRORS | {"key": "errors"}, {"event": "click"}, revenue],
    )
    assert (named["reward"], named["metrics"]) == (spelt["reward"], spelt["metrics"])
    assert users(api, "purchase") == users(api, "errors") == ["test"]


def test_a_guardrail_may_be_a_reward(api):
    assert api.create(reward="errors")["reward"]["goal"] == "minimize"


def test_a_share_can_be_shared_and_sent_back(api):
    fields = {"type": "share", "over": 500, "goal": "minimize", "guardrail": {"margin": 0.02}}
    saved = share(api, "slow", **fields)
    assert api.call("PUT", "/admin/metrics/slow", saved) == saved
    assert api.create(metrics=["slow"])["metrics"][0].items() >= fields.items()


def test_a_metric_can_be_read_and_sent_back_and_each_change_is_an_event(api):
    listed = api.call("GET", "/admin/metrics")["metrics"]
    assert [one["key"] for one in listed] == ["errors", "purchase", "revenue"]
    assert [api.call("PUT", f"/admin/metrics/{one['key']}", one) for one in listed] == listed
    share(api, "purchase", window_seconds=20)
    api.call("DELETE", "/admin/metrics/errors")

    *created, changed, deleted = api.call("GET", "/admin/events")["events"]
    assert [one["detail"]["key"] for one in created] == ["purchase", "errors", "revenue"]
    assert changed["detail"]["changes"] == {"window_seconds": {"from": 10, "to": 20}}
    assert (deleted["type"], deleted["detail"]) == ("metric_deleted", {"key": "errors"})


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "words"),
    [
        ("POST", "", {"key": "errors"}, 409, "already"),
        ("POST", "", {}, 422, "`key`: this is required"),
        ("PUT", "/a", {"key": "b"}, 422, "as in the path"),
        ("PUT", "/a b", {}, 422, "`key`: expected a name"),
        ("PUT", "/a", {"type": "bounded"}, 422, "needs a range"),
        ("PUT", "/a", LONG_MEMORY, 422, "`covariates[0].days`: expected at most"),
        ("GET", "/eror", None, 404, "nearest is `errors`"),
        ("DELETE", "/%00", None, 404, "no shared metric"),
    ],
)
def test_a_wrong_request_says_why(api, method, path, body, status, words):
    refused = api.refused(method, f"/admin/metrics{path}", body)
    assert (refused[0], words in refused[2]) == (status, True), refused


def test_an_unknown_name_offers_the_nearest_wherever_it_is_written(api):
    api.create()
    wrong = {"reward": "purchace", "metrics": ["errors", "Revenue"]}
    for method, path, more in (
        ("POST", "/admin/experiments", {"key": "new", "arms": ["a", "b"]}),
        ("PUT", PATH, {"key": "test", "arms": ["a", "b"]}),
        ("PATCH", PATH, {}),
        ("POST", f"{PATH}/restart", {"run": 1}),
        ("POST", f"{PATH}/analyses", {}),
        ("PUT", "/admin/defaults", {}),
    ):
        status, _, detail = api.refused(method, path, wrong | more)
        assert (status, detail) == (
            422,
            "`reward`: there is no shared metric `purchace`. The nearest is `purchase`."
            " `metrics[1]`: there is no shared metric `Revenue`. The nearest is `revenue`.",
        ), path


@pytest.mark.parametrize("change", [edit_both, delete_both])
def test_a_running_test_keeps_its_copies_through_every_way_of_changing_it(api, change):
    spec = {"key": "test", "arms": ["a", "b"], "reward": "purchase", "metrics": ["errors"]}
    started = api.call("POST", "/admin/experiments", spec | {"stop": {"tolerance": 0.01}})
    change(api)

    assert api.call("PUT", PATH, spec | {"stop": {"tolerance": 0.01}})["steps"] == []
    assert api.call("PATCH", PATH, started) == started
    assert api.patch(reward="purchase", metrics=["errors"]) == started
    assert windows(api.call("POST", f"{PATH}/arms", "c")) == [10, 10]
    assert api.refused("PATCH", PATH, {"reward": "revenue"})[:2] == (409, "fixed_field")
    edit_both(api)
    assert users(api, "purchase") == users(api, "errors") == ["test"]


@pytest.mark.parametrize(("change", "expected"), [(edit_both, [20, 30]), (delete_both, [10, 10])])
def test_a_draft_and_a_next_run_take_fresh_copies_or_else_keep_theirs(api, change, expected):
    draft = api.create(reward="purchase", metrics=["errors"], draft=True)
    api.call("PATCH", PATH, draft)
    running = api.create("other", reward="purchase", metrics=["errors"])
    change(api)

    assert windows(api.steer("start")) == expected
    assert windows(api.call("POST", "/admin/experiments/other/restart", running)) == expected
    assert windows(api.call("GET", "/admin/experiments/other.run-1")) == [10, 10]
    edit_both(api)
    assert users(api, "purchase") == ["other", "other.run-1", "test"]


def test_a_reward_that_is_edited_in_one_test_is_that_tests_own(api):
    api.create(reward="purchase", draft=True)
    assert api.patch(reward={"goal": "minimize"})["reward"]["window_seconds"] == 10
    edit_both(api)
    assert (windows(api.steer("start")), users(api, "purchase")) == ([10], [])
    assert api.refused("PATCH", PATH, {"reward": {"shared": "purchase"}})[1] == "unknown_field"


def test_a_name_replaces_a_whole_reward_and_a_tolerance_in_its_units(api):
    own = {"type": "numeric", "max": 9, "goal": "minimize"}
    api.create(reward=own, stop={"tolerance": 0.5})
    restarted = api.restart(reward="purchase")
    assert restarted["reward"] == api.create("other", reward="purchase")["reward"]
    assert restarted["stop"]["tolerance"] is None


def test_a_running_test_may_name_the_metric_that_it_spelt_out(api):
    spec = {"key": "test", "arms": ["a", "b"]}
    api.call("PUT", PATH, spec | {"reward": {"event": "purchase", "window_seconds": 10}})
    assert api.call("PUT", PATH, spec | {"reward": "purchase"})["steps"] == []
    assert users(api, "purchase") == ["test"]


def test_a_reanalysis_gets_todays_definition_and_the_tests_window_if_that_has_none(api):
    api.create(reward="purchase", metrics=["errors"])
    edit_both(api)
    assert windows(api.reanalyse()) == [10, 10]
    assert windows(api.reanalyse(reward="purchase", metrics=["errors"])) == [20, 30]
    assert windows(api.reanalyse(reward="revenue")) == [10, 10]


def test_a_team_may_use_shared_metrics_but_not_choose_them(api):
    api.create("theirs", reward="purchase")
    api.call("PUT", "/admin/defaults", {"metrics": [{"event": "crash"}]})
    team = api.holding("editor", experiments=["test"])
    spec = {"key": "test", "arms": ["a", "b"], "reward": "purchase"}

    assert team.call("POST", f"{PATH}/dry-run", spec)["steps"]
    assert team.call("PUT", PATH, spec)["steps"]
    assert team.reanalyse(metrics=["errors"])["state"] == "done"
    assert users(team, "purchase") == ["test"]
    assert team.refused("PUT", "/admin/metrics/secret", {})[0] == 403
    assert team.refused("DELETE", "/admin/metrics/errors")[0] == 403
