"""Two people in one of the installation's forms: neither undoes what the other has saved."""

import pytest

EDIT = "/shared-metrics/buy/edit"
CLASH = "Someone has changed this to “{}”. Save again to replace it."


def read(api, path):
    return api.call("GET", f"/admin/{path}")


@pytest.fixture
def metric_form(quick_api, admin):
    quick_api.call("POST", "/admin/metrics", {"key": "buy"})
    return admin.open(EDIT).form(EDIT)


def test_edits_to_different_fields_of_a_shared_metric_are_both_kept(quick_api, admin, metric_form):
    admin.submit(metric_form, {"metrics.margin": "1"})
    admin.submit(metric_form, {"description": "Mine"})
    found = read(quick_api, "metrics/buy")
    assert (found["guardrail"]["margin"], found["description"]) == (0.01, "Mine")


@pytest.mark.parametrize("name", ["description", "metrics.margin"])
def test_a_colleagues_edit_to_a_shared_metric_is_shown_first(admin, metric_form, name):
    admin.submit(metric_form, {name: "1"})
    refused = admin.submit(metric_form, {name: "2"})
    assert refused.faults == {name: CLASH.format(1)}
    admin.submit(refused.form(EDIT))
    assert admin.open(EDIT).form(EDIT).fields[name] == ["2"]


def test_a_deleted_shared_metric_comes_back_only_when_asked(quick_api, admin, metric_form):
    quick_api.call("DELETE", "/admin/metrics/buy")
    refused = admin.submit(metric_form, {"description": "Mine"})
    assert "has been deleted" in refused.text
    assert read(quick_api, "metrics")["metrics"] == []
    admin.submit(refused.form("/new-shared-metric"))
    assert read(quick_api, "metrics/buy")["description"] == "Mine"


def test_a_colleagues_edit_to_a_team_is_shown_first(quick_api, admin):
    quick_api.call("POST", "/admin/teams", {"key": "shop", "experiments": ["a-*"]})
    form = admin.open("/teams/shop").form("/teams/shop")
    admin.submit(form, {"experiments": "b-*", "events": "buy"})
    refused = admin.submit(form, {"experiments": "a-*, c-*"})
    assert refused.faults == {"experiments": CLASH.format("b-*")}
    admin.submit(refused.form("/teams/shop"))
    (team,) = read(quick_api, "teams")["teams"]
    assert (team["experiments"], team["events"]) == (["a-*", "c-*"], ["buy"])


def test_edits_to_different_defaults_are_both_kept(quick_api, admin):
    form = admin.open("/defaults").form("/defaults/tests")
    admin.submit(form, {"rest": '{"delta": 0.01}'})
    admin.submit(form, {"stop.duration_seconds": "14"})
    found = read(quick_api, "defaults")
    assert (found["delta"], found["stop"]) == (0.01, {"duration_seconds": 14 * 86400})
    refused = admin.submit(form, {"stop.duration_seconds": "7"})
    assert refused.faults == {"stop.duration_seconds": CLASH.format("14 days")}


def test_a_colleagues_currency_is_kept(quick_api, admin):
    quick_api.call("PUT", "/admin/defaults", {"currencies": {"EUR": 1, "USD": 0.9}})
    form = admin.open("/defaults").form("/defaults")
    rates = {"EUR": 1, "USD": 0.8, "GBP": 1.2}
    quick_api.call("PUT", "/admin/defaults", {"currencies": rates})
    refused = admin.submit(form, {"currencies.rate": ["1", "0.7"]})
    assert refused.faults == {"currencies.rate": CLASH.format(0.8)}
    admin.submit(refused.form("/defaults"))
    assert read(quick_api, "defaults")["currencies"] == rates | {"USD": 0.7}
