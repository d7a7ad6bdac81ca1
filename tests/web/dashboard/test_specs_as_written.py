"""The forms keep an experiment's spec as it was written, with no default filled in."""

import pytest

EDIT, RESTART = "/experiments/test/edit", "/experiments/test/restart"
REVENUE = {"type": "bounded", "min": 0, "max": 500, "aggregation": "sum"}


def stored(api, key="test"):
    return api.call("GET", f"/admin/experiments/{key}")


def spec(api):
    (experiment,) = api.service.catalog.refresh().entries.values()
    return experiment.spec


def test_a_form_sends_only_what_was_filled_in(quick_api, admin):
    admin.send("/new", "/new", {"key": "test", "arms.key": ["a", "b"], "stop.max_decisions": "9"})
    arms = [{"key": "a"}, {"key": "b"}]
    assert spec(quick_api) == {"key": "test", "arms": arms, "stop": {"max_decisions": 9}}


@pytest.mark.parametrize("steers", [True, False])
def test_early_steering_survives_a_drafts_rule_going_to_phased_and_back(quick_api, admin, steers):
    quick_api.create(draft=True, **({} if steers else {"steer_early": False}))
    admin.send(EDIT, "/edit", {"policy.rule": "phased"})
    assert stored(quick_api)["policy"]["rule"] == "phased"
    admin.send(EDIT, "/edit", {"policy.rule": "anytime"})
    assert stored(quick_api)["steer_early"] is steers


@pytest.mark.parametrize("path", [EDIT, RESTART])
def test_a_further_metric_follows_the_rewards_window(quick_api, admin, path):
    quick_api.create(draft=path == EDIT, metrics=[{"event": "e"}])
    admin.send(path, path, {"reward.window_seconds": "2", "reward.window_unit": "days"})
    assert stored(quick_api)["metrics"][0]["window_seconds"] == 2 * 86400


@pytest.mark.parametrize(("path", "key"), [(RESTART, "test"), ("/new?clone=test", "test-copy")])
def test_an_amount_is_not_carried_silently_to_another_type_of_reward(quick_api, admin, path, key):
    policy = {"type": "explore_then_commit", "horizon": 1000, "gap": 3}
    before = quick_api.create(reward=REVENUE, policy=policy, stop={"tolerance": 2})
    ending = path.partition("?")[0]
    refused = admin.send(path, ending, {"traffic": "lots"})

    warned = admin.submit(refused.form(ending), {"traffic": "", "reward.type": "binary"})

    assert (set(warned.faults), stored(quick_api)) == ({"policy.gap", "stop.tolerance"}, before)
    admin.submit(warned.form(ending), {"stop.tolerance": ""})
    after = stored(quick_api, key)
    assert (after["stop"]["tolerance"], after["policy"]["gap"]) == (None, 0.03)


def test_an_error_that_has_no_control_is_said_at_the_top(admin):
    page = admin.send("/new", "/new", {"key": "test", "arms.key": ["a", "b"], "policy.type": "ucb"})
    assert (page.status, page.faults) == (422, {})
    assert "policy.type: expected one of" in page.text
