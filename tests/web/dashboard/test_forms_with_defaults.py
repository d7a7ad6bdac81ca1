"""The experiment's form starts from the installation's defaults, and offers the shared metrics."""

import pytest

from fanmill.engine.marks import shared_in, shared_reward

NEW = {"key": "test", "arms.key": ["a", "b"]}
EDIT, RESTART = "/experiments/test/edit", "/experiments/test/restart"
METRICS = {
    "errors": {"goal": "minimize", "guardrail": {"margin": 0.01}},
    "revenue": {"type": "numeric"},
    "signup": {},
}
DEFAULTS = {
    "metrics": ["errors", "revenue", {"event": "click"}],
    "reward": {"window_seconds": 86400},
    "policy": {"type": "thompson", "floor": 0.2},
    "stop": {"sign_off": True, "duration_seconds": 1209600},
    "tags": ["web"],
    "delta": 0.01,
}


@pytest.fixture
def api(quick_api):
    for key, definition in METRICS.items():
        quick_api.call("PUT", f"/admin/metrics/{key}", definition)
    quick_api.call("PUT", "/admin/defaults", DEFAULTS)
    return quick_api


def stored(api, key="test"):
    return api.service.catalog.refresh().entries[key]


def metric_keys(api):
    return [metric.key for metric in stored(api).definition.metrics]


def test_with_nothing_shared_the_form_offers_nothing(blank_form):
    assert not [name for name in blank_form.fields if name.startswith(("shared.", "offered"))]


def test_a_form_that_is_left_alone_is_a_test_that_says_nothing(api, admin):
    form = admin.open("/new").form("/new")
    assert form.fields["shared.metrics"] == ["errors", "revenue"]
    assert (form.fields["confidence"], form.fields["metrics.event"]) == (["99"], ["click"])
    admin.submit(form, NEW)
    assert stored(api).spec.keys() == {"key", "arms", "defaults"}
    assert metric_keys(api) == ["errors", "revenue", "click"]


def test_what_was_unticked_or_emptied_stays_out_through_a_start_and_a_restart(api, admin):
    api.call("PUT", "/admin/defaults", DEFAULTS | {"segments": ["plan"]})
    cleared = {
        "shared.metrics": ["revenue", "signup"],
        "reward.window_seconds": "1",
        "reward.window_unit": "hours",
        "policy.type": "successive_elimination",
        "stop.sign_off": "off",
        "stop.duration_seconds": "",
        "segments": "",
        "tags": "",
        "confidence": "",
    }
    admin.send("/new", "/new", NEW | cleared | {"draft": ""})
    drafted = stored(api).definition
    assert set(metric_keys(api)) == {"revenue", "signup", "click"}
    assert (drafted.reward.window_seconds, drafted.policy.kind) == (3600, "successive_elimination")
    assert (drafted.stop.sign_off, drafted.stop.duration_seconds) == (False, 28 * 86400)
    assert (drafted.tags, drafted.segments, drafted.delta) == ((), (), 0.05)

    admin.send(EDIT, "/edit")
    api.steer("start")
    api.patch(traffic=1)
    api.restart()
    assert "Restarted." in admin.send(RESTART, "/restart").text
    assert stored(api).definition == drafted

    admin.send(RESTART, "/restart", {"shared.metrics": ["errors"]})
    assert set(metric_keys(api)) == {"errors", "click"}


def test_a_default_that_came_after_the_form_was_drawn_is_not_declined(api, admin):
    form = admin.open("/new").form("/new")
    api.call("PUT", "/admin/defaults", {"metrics": ["errors", "signup"]})
    admin.submit(form, NEW | {"shared.metrics": []})
    assert metric_keys(api) == ["click", "signup"]


def test_an_edit_keeps_a_refusal_that_was_written_through_the_api(api, admin):
    api.create(draft=True, metrics=[], policy={"type": "successive_elimination"}, tags=[])
    before = stored(api).definition
    assert "Saved." in admin.send(EDIT, "/edit").text
    assert stored(api).definition == before


@pytest.mark.parametrize(("reward", "tolerance"), [("signup", 0.02), ("revenue", 2)])
def test_a_shared_reward_sets_the_units_and_takes_the_default_window(api, admin, reward, tolerance):
    typed = {"shared.reward": reward, "stop.tolerance": "2", "reward.window_seconds": "hidden"}
    admin.send("/new", "/new", NEW | typed)
    found = stored(api)
    assert (shared_reward(found.spec), found.definition.stop.tolerance) == (reward, tolerance)
    assert found.definition.reward.window_seconds == 86400


def test_a_deleted_metric_stays_in_a_restart_and_is_spelt_out_in_a_clone(api, admin):
    api.create(reward="signup", metrics=["signup"])
    api.call("DELETE", "/admin/metrics/signup")
    assert "Restarted." in admin.send(RESTART, "/restart").text
    assert shared_reward(stored(api).spec) == "signup"
    admin.send("/new?clone=test", "/new")
    clone = stored(api, "test-copy")
    assert "signup" not in shared_in(clone.spec)
    assert clone.definition.all_metrics == stored(api).definition.all_metrics


def test_a_metric_that_was_deleted_meanwhile_is_said_under_the_ticks(api, admin):
    form = admin.open("/new").form("/new")
    api.call("DELETE", "/admin/metrics/signup")
    refused = admin.submit(form, NEW | {"shared.metrics": ["signup"]})
    assert refused.status == 422
    assert "There is no shared metric signup" in refused.text


def test_a_holdout_may_have_a_shared_reward_and_takes_no_default(api, admin):
    admin.send("/holdouts/new", "/holdouts/new", {"key": "test", "shared.reward": "revenue"})
    assert (shared_reward(stored(api).spec), metric_keys(api)) == ("revenue", [])


def test_a_clone_keeps_the_defaults_that_its_original_took(api, admin):
    api.call("PUT", "/admin/defaults", DEFAULTS | {"reward": "revenue"})
    api.create()
    api.call("PUT", "/admin/defaults", {})
    admin.send("/new?clone=test", "/new")
    original, clone = stored(api).definition, stored(api, "test-copy").definition
    assert (clone.policy, clone.stop) == (original.policy, original.stop)
    assert set(clone.all_metrics) == set(original.all_metrics)
