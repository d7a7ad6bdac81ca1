"""What was written is kept, and every way of changing an experiment goes by it."""

import pytest

from fanmill.app.management import specs
from fanmill.app.management.specs import plain, resolve
from fanmill.domain.documents import DEFINITION
from testbed.api import only
from tests.support.command import fanmill

PATH = "/admin/experiments/test"
PHASED = {"type": "successive_elimination", "rule": "phased"}


@pytest.fixture
def apply(commanded, tmp_path):
    def applied(lines="", *options, **environment):
        file = tmp_path / "experiments.toml"
        file.write_text(f'[[experiments]]\nkey = "test"\narms = ["a", "b"]\n{lines}\n')
        return fanmill("apply", file, *options, **environment).stdout

    return applied


@pytest.fixture
def new_defaults(monkeypatch):
    """Calling it makes this a later release, with other defaults."""

    def release():
        convert = specs.convert

        def converted(spec, kind):
            reward = {"window_seconds": 99} | spec.get("reward", {})
            return convert({"delta": 0.01, "traffic": 0.5} | spec | {"reward": reward}, kind)

        monkeypatch.setattr(specs, "convert", converted)

    return release


def test_a_tolerance_in_the_old_rewards_units_does_not_outlive_a_restart(quick_api):
    stop = {"tolerance": 2, "relative_tolerance": 0.01}
    quick_api.create(reward={"type": "numeric", "window_seconds": 5}, stop=stop)
    assert quick_api.restart(reward={"max": 500})["stop"]["tolerance"] == 2

    stop = quick_api.restart(2, reward={"type": "binary"})["stop"]

    assert (stop["tolerance"], stop["relative_tolerance"]) == (None, 0.01)
    quick_api.visit(range(200), only("b"))
    quick_api.analyse(after=2)
    assert quick_api.status()["conclusion"]["basis"] == "last_arm"


def test_a_tolerance_that_makes_any_two_arms_a_tie_is_refused(quick_api):
    quick_api.create(reward={"type": "numeric"}, stop={"tolerance": 2})
    sent_back = {"run": 1, "reward": {"type": "binary"}, "stop": {"tolerance": 2}}
    assert quick_api.refused("POST", f"{PATH}/restart", sent_back)[:2] == (422, "invalid_value")

    quick_api.restart(reward={"type": "binary"})
    assert "whole range" in quick_api.refused("PATCH", PATH, {"stop": {"tolerance": 1}})[2]


def test_apply_keeps_a_drafts_learning_and_steering(apply, commanded):
    apply("draft = true")
    commanded.patch(learning="Kept.", steer_early=False)

    assert apply("draft = true") == "test: unchanged\n"
    assert apply('reward = { type = "numeric" }') == "test: change the draft's reward\n"

    shown = commanded.call("GET", PATH)
    assert (shown["learning"], shown["steer_early"]) == ("Kept.", False)


def test_a_file_may_drop_a_sticky_field_that_its_new_policy_rules_out(apply, commanded):
    apply("draft = true\nsteer_early = true")
    apply('policy = { type = "successive_elimination", rule = "phased" }')
    assert commanded.call("GET", PATH)["steer_early"] is False


@pytest.mark.parametrize(("written", "after"), [({"steer_early": False}, False), ({}, True)])
def test_a_drafts_steering_survives_a_rule_that_rules_it_out(quick_api, written, after):
    quick_api.create(draft=True, **written)
    assert quick_api.patch(policy=PHASED)["steer_early"] is False
    assert quick_api.patch(policy={"rule": "anytime"})["steer_early"] is after


def test_a_further_metric_follows_the_rewards_window_unless_it_has_its_own(quick_api):
    metrics = [{"event": "error"}, {"event": "refund", "window_seconds": 3600}]
    quick_api.create(draft=True, metrics=metrics)

    patched = quick_api.patch(reward={"window_seconds": 5})
    quick_api.steer("start")
    restarted = quick_api.restart(reward={"window_seconds": 7})

    assert [metric["window_seconds"] for metric in patched["metrics"]] == [5, 3600]
    assert [metric["window_seconds"] for metric in restarted["metrics"]] == [7, 3600]


def test_a_next_run_has_learnt_nothing_yet(quick_api):
    quick_api.create(hypothesis="Green sells")
    shown = quick_api.patch(learning="It was spoiled.")

    assert quick_api.call("POST", f"{PATH}/restart", shown)["learning"] == ""
    quick_api.patch(learning="Again.")
    third = quick_api.restart(2)

    assert (third["hypothesis"], third["learning"]) == ("Green sells", "")
    assert quick_api.call("GET", f"{PATH}.run-1")["learning"] == "It was spoiled."


def test_a_running_test_keeps_its_defaults_when_a_release_changes_them(
    apply, commanded, new_defaults
):
    lines = 'metrics = [{ event = "error" }]'
    apply(lines)
    started = commanded.call("GET", PATH)
    commanded.call("PATCH", PATH, started)

    new_defaults()

    assert apply(lines) == "test: unchanged\n"
    assert apply(f'{lines}\ntags = ["x"]') == 'test: change tags from [] to ["x"]\n'
    assert commanded.patch(tags=[]) == started
    assert commanded.restart()["delta"] == 0.01


def test_a_draft_gets_the_defaults_of_the_release_that_starts_it(quick_api, new_defaults):
    quick_api.create(draft=True, traffic=1)
    new_defaults()
    started = quick_api.steer("start")
    assert (started["delta"], started["traffic"]) == (0.01, 1)


def test_a_viewer_may_rehearse_a_file(apply, commanded):
    apply()
    viewer = commanded.issue("viewer")
    said = apply("traffic = 0.5", "--dry-run", FANMILL_ADMIN_KEY=viewer)
    assert said == "test: would change traffic from 1.0 to 0.5\n"
    assert commanded.call("GET", PATH)["traffic"] == 1


@pytest.mark.parametrize(
    "written",
    [
        {},
        {"steer_early": False, "traffic": 0, "delta": 0.1, "stop": {"tolerance": 0.1}},
        {"policy": PHASED, "reward": {"event": "buy", "default": None, "grace_seconds": 5}},
        {"reward": {"type": "bounded", "min": 0, "max": 5, "aggregation": "sum", "default": 0}},
        {"reward": {"window_seconds": 9}, "metrics": [{"event": "e", "type": "numeric"}]},
        {"metrics": [{"event": "e", "key": "k", "window_seconds": 9, "goal": "minimize"}]},
    ],
)
def test_an_experiment_that_was_stored_with_no_spec_gets_one_that_means_the_same(written):
    definition = resolve({"key": "test", "arms": ["a", "b"], **written})
    stored = plain(definition)
    for newer in ("duration_seconds", "whole_weeks", "default_arm"):
        del stored["stop"][newer]

    spec = DEFINITION.upgrades[1](stored)["spec"]

    assert resolve(spec) == definition
    assert spec.keys() - {"policy"} == {"key", "arms", *written} - {"policy"}


def test_a_tolerance_outlives_a_change_from_one_rate_to_another(quick_api):
    quick_api.create(reward={"event": "purchse"}, stop={"tolerance": 0.01})

    assert quick_api.restart(reward={"event": "purchase"})["stop"]["tolerance"] == 0.01
    revenue = {"event": "order", "type": "numeric"}
    assert quick_api.restart(2, reward=revenue)["stop"]["tolerance"] is None


@pytest.mark.parametrize("weights", [None, {"a": 1, "b": 1}])
def test_a_new_arms_weight_is_recorded_even_if_it_is_the_mean(quick_api, weights):
    quick_api.create(policy={"type": "fixed", "weights": weights})

    quick_api.call("POST", f"{PATH}/arms", {"key": "c", "weight": 1})
    answer = quick_api.call("POST", f"{PATH}/arms", {"key": "d"})

    assert answer["policy"]["weights"] == {"a": 1, "b": 1, "c": 1}
    events = quick_api.call("GET", f"{PATH}/events")["events"]
    added = [event["detail"] for event in events if event["type"] == "arm_added"]
    assert {one["arm"]: one.get("weight") for one in added} == {"c": 1, "d": None}


def test_a_spec_that_drops_the_rewards_type_is_told_of_the_type(quick_api):
    quick_api.create(reward={"type": "numeric"})

    status, code, detail = quick_api.refused("PUT", PATH, {"key": "test", "arms": ["a", "b"]})

    assert (status, code) == (409, "fixed_field")
    assert 'reward.type from "numeric" to "binary"' in detail
