"""What a new experiment takes from the installation's defaults."""

import pytest

from fanmill.app.management.copies import Shared
from fanmill.app.management.inheritance import in_full, parts_of
from fanmill.app.management.patches import flattened
from fanmill.app.management.plan import plan
from fanmill.app.management.specs import plain
from fanmill.engine.marks import DECLINED, shared_in

PATH, DAY = "/admin/experiments/test", 86400
ERRORS = {"event": "error", "goal": "minimize", "guardrail": {"margin": 0.01}}
METRICS = {"errors": ERRORS, "revenue": {"event": "order", "type": "numeric", "window_seconds": 99}}
TWO_WEEKS = {"stop": {"duration_seconds": 14 * DAY, "whole_weeks": True, "sign_off": True}}
FIXED = {"policy": {"type": "fixed"}}
SPEND = {"type": "bounded", "min": 0, "max": 100, "aggregation": "sum"}
WITHIN_FIVE = {"reward": SPEND, "stop": {"tolerance": 5}}


def planned(defaults, written):
    return plan({"key": "test", "arms": ["a", "b"], **written}, shared=Shared(METRICS, defaults))


def put(api, **defaults):
    return api.call("PUT", "/admin/defaults", defaults)


@pytest.mark.parametrize(
    ("defaults", "written", "expected"),
    [
        (TWO_WEEKS, {}, {"stop.duration_seconds": 14 * DAY, "stop.sign_off": True}),
        (TWO_WEEKS, FIXED, {"stop.duration_seconds": 14 * DAY}),
        (
            TWO_WEEKS,
            {"stop": {"sign_off": False}},
            {"stop.duration_seconds": 14 * DAY, "stop.sign_off": False},
        ),
        (TWO_WEEKS, {"stop": {"duration_seconds": None}}, {"stop.duration_seconds": None}),
        (TWO_WEEKS, {"stop": {"duration_seconds": DAY}}, {"stop.whole_weeks": False}),
        (TWO_WEEKS, {"stop": {"min_seconds": 30 * DAY}}, {"stop.duration_seconds": 35 * DAY}),
        (TWO_WEEKS, {"stop": {"max_seconds": 60 * DAY}}, {"stop.duration_seconds": None}),
        (
            TWO_WEEKS,
            {"policy": {"type": "successive_elimination", "rule": "phased"}},
            {"stop.duration_seconds": None, "stop.whole_weeks": False, "stop.sign_off": True},
        ),
        (
            {"stop": {"min_seconds": 7 * DAY}},
            {"stop": {"duration_seconds": DAY}},
            {"stop.min_seconds": None},
        ),
        (
            {"stop": {"max_seconds": DAY}},
            {"stop": {"duration_seconds": None}},
            {"stop.max_seconds": None},
        ),
        ({"stop": {"tolerance": 0.01}}, {"reward": {"event": "buy"}}, {"stop.tolerance": 0.01}),
        ({"stop": {"tolerance": 0.01}}, {"reward": "revenue"}, {"stop.tolerance": None}),
        (WITHIN_FIVE, {"reward": {"window_seconds": 9}}, {"stop.tolerance": 5}),
        (WITHIN_FIVE, {"reward": SPEND | {"max": 1}}, {"stop.tolerance": None}),
        (WITHIN_FIVE, {"reward": SPEND | {"event": "minutes"}}, {"stop.tolerance": None}),
        ({"traffic": 0.5}, {"ramp": {"steps": [0.1, 1]}}, {"traffic": 0.1}),
        (
            {"stop": {"max_decisions": 9}},
            {"stop": {"by_segment": {"os": ["a"]}}},
            {"stop.max_decisions": None},
        ),
        ({"delta": 0.01, "traffic": 0.5}, {"delta": 0.05}, {"delta": 0.05, "traffic": 0.5}),
        ({"policy": {"type": "epsilon_greedy", "epsilon": 0.3}}, {}, {"policy.epsilon": 0.3}),
        ({"policy": {"type": "epsilon_greedy", "epsilon": 0.3}}, FIXED, {"policy.type": "fixed"}),
        ({"policy": {"type": "thompson"}}, {}, {"policy.type": "thompson"}),
        ({"reward": "revenue"}, {}, {"reward.event": "order", "reward.type": "numeric"}),
        (
            {"reward": "revenue"},
            {"reward": {"event": "buy"}},
            {"reward.type": "binary", "reward.window_seconds": 3600},
        ),
        ({"reward": {"window_seconds": DAY}}, {"reward": "errors"}, {"reward.window_seconds": DAY}),
        ({"reward": {"window_seconds": DAY}}, {"reward": "revenue"}, {"reward.window_seconds": 99}),
    ],
)
def test_a_default_holds_unless_the_experiment_says_or_implies_otherwise(
    defaults, written, expected
):
    fields = flattened(plain(planned(defaults, written).definition))
    assert {path: fields[path] for path in expected} == expected


@pytest.mark.parametrize(
    ("written", "keys"),
    [
        ({}, ["revenue", "errors"]),
        ({"metrics": [{"event": "click"}, "errors"]}, ["click", "errors", "revenue"]),
        ({"metrics": []}, []),
        ({"reward": "revenue"}, ["errors"]),
        ({"metrics": [{"event": str(n)} for n in range(9)]}, [*"012345678", "errors"]),
    ],
)
def test_the_default_metrics_come_beside_an_experiments_own(written, keys):
    definition = planned({"metrics": ["revenue", "errors"]}, written).definition
    assert [metric.key for metric in definition.metrics] == keys


def test_a_default_reward_stays_shared_unless_the_experiment_changes_it():
    def names(reward):
        return set(shared_in(planned({"reward": "revenue"}, {"reward": reward}).spec))

    assert (names({"event": "order"}), names({"window_seconds": 5})) == ({"revenue"}, set())


@pytest.mark.parametrize("marked", [{"tags": ["holdout"]}, {"arms": ["held-out", "rest"]}])
def test_a_holdout_takes_none(marked):
    defaults = TWO_WEEKS | {"metrics": ["errors"], "traffic": 0.5}
    assert planned(defaults, FIXED | marked).definition == planned({}, FIXED | marked).definition


def test_a_form_shows_the_defaults_and_can_decline_each():
    defaults = TWO_WEEKS | {"metrics": ["errors"], "holdout": "q1", "policy": {"type": "thompson"}}
    taking = planned(defaults, {})
    assert planned({}, in_full(taking.spec)).definition == taking.definition

    declined = {DECLINED: parts_of(defaults)}
    assert planned(defaults, declined).definition == planned({}, {}).definition


def test_an_unmarked_holdout_that_is_in_use_can_be_restarted(quick_api):
    quick_api.create(**FIXED)
    quick_api.create("under", holdout="test")
    put(quick_api, **TWO_WEEKS)
    assert quick_api.restart()["stop"]["sign_off"] is False


def test_a_default_holdout_lapses_when_it_ends(quick_api):
    quick_api.create("split", **FIXED)
    assert quick_api.refused("PUT", "/admin/defaults", {"holdout": "split"})[0] == 422
    quick_api.create("q1", tags=["holdout"], **FIXED)
    put(quick_api, holdout="q1")
    assert quick_api.create()["holdout"] == "q1"
    assert quick_api.create("outside", holdout=None)["holdout"] is None
    quick_api.steer("archive", "q1")
    assert quick_api.create("later")["holdout"] is None


def test_new_defaults_reach_drafts_and_next_runs_but_no_running_test(quick_api):
    api, spec = quick_api, {"key": "test", "arms": ["a", "b"], "metrics": [{"event": "click"}]}
    put(api, **TWO_WEEKS, metrics=[ERRORS], delta=0.01)
    started = api.call("POST", "/admin/experiments", spec)
    api.create("draft", draft=True)
    put(api, stop={"min_seconds": DAY}, metrics=[{"event": "crash"}], traffic=0.5)

    assert api.call("PUT", PATH, spec)["steps"] == []
    assert api.call("PATCH", PATH, started) == started
    assert api.patch(stop={"sign_off": False})["stop"] == started["stop"] | {"sign_off": False}
    assert api.call("PUT", PATH, spec)["steps"] == ["change stop.sign_off from false to true"]
    for new in (api.steer("start", "draft"), api.restart()):
        assert (new["delta"], new["traffic"], new["stop"]["sign_off"]) == (0.05, 0.5, False)
        assert new["metrics"][-1]["key"] == "crash"


def test_what_a_running_test_spelt_out_may_move_to_the_defaults(quick_api):
    spec = {"key": "test", "arms": ["a", "b"], "metrics": [{"event": "click"}]}
    usual = TWO_WEEKS | {"delta": 0.01, "reward": {"event": "buy"}, "metrics": [ERRORS]}
    quick_api.call("PUT", PATH, spec | usual | {"metrics": [ERRORS, {"event": "click"}]})
    put(quick_api, **usual)
    assert [quick_api.call("PUT", PATH, spec)["steps"] for _ in range(2)] == [[], []]


def test_the_defaults_are_given_back_as_they_were_written(quick_api):
    quick_api.call("PUT", "/admin/metrics/errors", ERRORS)
    written = {"currencies": {}, "stop": {"duration_seconds": None}, "metrics": ["errors"]}
    assert put(quick_api, **written) == quick_api.call("GET", "/admin/defaults") == written
    assert quick_api.refused("DELETE", "/admin/metrics/errors")[:2] == (409, "metric_in_use")


@pytest.mark.parametrize(
    ("defaults", "words"),
    [
        ({"arms": ["a", "b"]}, "`arms`: unknown field"),
        ({"stop": {"weeks": 2}}, "`stop.weeks`: unknown field"),
        ({"stop": {"min_seconds": 9, "max_seconds": 1}}, "`stop.min_seconds`: expected at most"),
        ({"stop": {"default_arm": "control"}}, "cannot name an arm"),
        ({"metrics": [{"event": "e", "shared": "x"}]}, "`metrics[0].shared`: unknown field"),
        ({"metrics": [{}]}, "`metrics[0].event`: this is required"),
        ({"policy": {}}, "`policy.type`"),
        ({"tags": ["holdout"]}, "every test as a holdout"),
        ({"holdout": "q9"}, "`q9` is no running holdout"),
    ],
)
def test_defaults_that_make_no_sense_are_refused(quick_api, defaults, words):
    status, _, detail = quick_api.refused("PUT", "/admin/defaults", defaults)
    assert (status, words in detail) == (422, True), detail
    assert quick_api.call("GET", "/admin/defaults") == {"currencies": {}}


def test_the_rates_stay_unless_they_are_given(quick_api):
    rates = {"currencies": {"EUR": 1, "USD": 0.9}}
    put(quick_api, **rates, traffic=0.5)
    assert put(quick_api, delta=0.01) == rates | {"delta": 0.01}
    assert put(quick_api, currencies={}) == {"currencies": {}}


def test_the_rates_can_change_though_an_edited_metric_has_spoilt_the_other_defaults(quick_api):
    quick_api.call("PUT", "/admin/metrics/spend", {"type": "numeric"})
    usual = put(quick_api, reward="spend", stop={"tolerance": 5})
    quick_api.call("PUT", "/admin/metrics/spend", {})
    assert put(quick_api, **usual | {"currencies": {"EUR": 1}})["currencies"] == {"EUR": 1}
    assert quick_api.create()["stop"]["tolerance"] is None


def test_a_test_whose_guardrail_is_the_default_reward_can_be_changed(quick_api):
    quick_api.call("PUT", "/admin/metrics/errors", ERRORS)
    put(quick_api, reward="errors")
    created = quick_api.create(metrics=["errors"])
    assert quick_api.patch(traffic=0.5)["metrics"] == created["metrics"]


@pytest.mark.parametrize("more", [[], [{"event": "click"}]])
@pytest.mark.parametrize("draft", [True, False])
def test_defaults_that_are_read_and_sent_back_stay_defaults(quick_api, draft, more):
    api = quick_api

    def set_up(margin, delta):
        api.call("PUT", "/admin/metrics/errors", ERRORS | {"guardrail": {"margin": margin}})
        api.call("PUT", "/admin/metrics/purchase", {})
        put(api, reward="purchase", metrics=["errors"], delta=delta)

    set_up(0.01, 0.1)
    read = api.create(draft=draft)
    read["metrics"] += more
    set_up(0.02, 0.2)
    if draft:
        api.patch(**read)
    run = api.steer("start") if draft else api.restart(**read)

    assert (run["delta"], run["metrics"][0]["guardrail"]) == (0.2, {"margin": 0.02})
    for name in ("purchase", "errors"):
        assert api.call("GET", f"/admin/metrics/{name}/effects")["effects"][0]["state"] == "running"
