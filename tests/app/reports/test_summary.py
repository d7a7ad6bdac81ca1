"""The record of a period, and the list's filters by time and team."""

from datetime import UTC, datetime

import pytest

DAY = 86400


def run(api, key, percents, *, visitors=600, **fields):
    """Exactly these percentages of the arms' units convert, and the test ends on its budget."""
    api.create(
        key, list(percents), policy={"type": "fixed"}, stop={"max_decisions": visitors}, **fields
    )
    seen = dict.fromkeys(percents, 0)

    def outcome(choice):
        seen[choice["arm"]] += 1
        return int(seen[choice["arm"]] * 37 % 100 < percents[choice["arm"]])

    api.visit([f"{key}-{number}" for number in range(visitors)], outcome, key)
    api.analyse(after=DAY)


def stopped(api, key, *, after, **fields):
    api.create(key, **fields)
    api.clock.advance(after)
    api.steer("archive", key)


def summary(api, **query):
    return api.call("GET", "/admin/summary", **query)


def keys(api, **query):
    return [one["experiment"] for one in summary(api, **query)["effects"]]


def today(api):
    return str(datetime.fromtimestamp(api.seconds, UTC).date())


@pytest.mark.drill
def test_the_winners_shrunk_lifts_are_compounded_for_each_shared_reward(api):
    api.call("PUT", "/admin/metrics/purchase", {})
    api.call("PUT", "/admin/metrics/errors", {"goal": "minimize"})
    api.call("PUT", "/admin/defaults", {"reward": "purchase"})
    run(api, "won-1", {"a": 45, "b": 85})
    run(api, "won-2", {"a": 50, "b": 90}, reward="purchase")
    run(api, "lost", {"a": 85, "b": 45})
    run(api, "flat", {"a": 50, "b": 50})
    run(api, "fewer", {"a": 85, "b": 45}, reward="errors")
    run(api, "own", {"a": 45, "b": 85}, reward={"event": "other"})
    api.create("running")

    found = summary(api)

    counted = {result: count for result, count in found["results"].items() if count}
    assert (found["ended"], counted) == (6, {"won": 4, "lost": 1, "flat": 1})
    assert (found["median_seconds"], "holdout" in found["note"]) == (DAY, True)
    quoted = {}
    for effect in found["effects"]:
        report = api.status(effect["experiment"])
        assert report["arms"][1]["versus_control"].items() <= effect.items()
        assert effect["shrunk_lift"] == (report["shrunk_effect"] or {}).get("lift")
        quoted[effect["experiment"]] = effect["shrunk_lift"]
    errors, purchase = found["rewards"]
    assert (purchase["metric"], purchase["tests"], purchase["winners"]) == ("purchase", 4, 2)
    assert purchase["lift"] == pytest.approx((1 + quoted["won-1"]) * (1 + quoted["won-2"]) - 1)
    assert errors["lift"] == pytest.approx(quoted["fewer"])
    assert errors["lift"] < 0 < purchase["lift"]

    api.restart(key="won-1")
    assert summary(api)["rewards"][1]["lift"] == pytest.approx(quoted["won-2"])


@pytest.mark.drill
def test_a_metrics_effects_are_those_of_the_variant_that_each_test_is_about(quick_api):
    api = quick_api
    api.call("PUT", "/admin/metrics/click", {})
    api.create(arms=["a", "b", "c"], policy={"type": "fixed"}, metrics=[{"event": "x"}, "click"])
    api.create("draft", reward="click", draft=True)
    choices = api.visit(range(300), lambda one: int(one["arm"] == "c"))
    api.batch("reward", [{"event": "click", "unit": c["unit"]} for c in choices if c["arm"] == "a"])
    api.analyse(after=DAY)

    draft, test = api.call("GET", "/admin/metrics/click/effects")["effects"]

    assert (draft["is_reward"], draft["arm"]) == (True, None)
    assert (test["is_reward"], test["arm"], test["shrunk_lift"]) == (False, "c", None)
    assert test["difference"] == pytest.approx(-1)


def test_the_summary_goes_by_the_end_and_the_list_by_the_start(quick_api):
    api, first = quick_api, today(quick_api)
    stopped(api, "long", after=2 * DAY, tags=["x"])
    third = today(api)
    stopped(api, "short", after=DAY)

    def listed(**query):
        return [one["key"] for one in api.call("GET", "/admin/experiments", **query)["experiments"]]

    assert (keys(api), keys(api, until=third), keys(api, tag="x")) == (
        ["short", "long"],
        ["long"],
        ["long"],
    )
    assert (keys(api, since=today(api)), keys(api, until=f"{third}T00:00:00Z")) == (["short"], [])
    assert (listed(until=first), listed(since=third, until=third)) == (["long"], ["short"])
    assert summary(api)["median_seconds"] == 1.5 * DAY
    assert summary(api, until=first)["median_seconds"] is None
    for query in ({"until": "soon"}, {"since": third, "until": first}):
        assert api.refused("GET", "/admin/summary", **query)[2].startswith("`until`: expected")


def test_a_holdout_is_not_counted_as_a_test(quick_api):
    quick_api.create("q1", policy={"type": "fixed"})
    stopped(quick_api, "test", after=1, holdout="q1")
    stopped(quick_api, "q2", after=1, policy={"type": "fixed"}, tags=["holdout"])
    quick_api.steer("archive", "q1")
    assert keys(quick_api) == ["test"]


def test_a_team_is_a_filter_and_a_scoped_key_gets_only_its_own(quick_api):
    api = quick_api
    for team in ("cart", "hush"):
        api.call("POST", "/admin/teams", {"key": team, "experiments": [f"{team}-*"]})
        api.call("PUT", f"/admin/metrics/of-{team}", {})
        stopped(api, f"{team}-1", after=1, reward=f"of-{team}")
    scoped = api.holding("viewer", experiments=["cart-*"])

    assert summary(scoped) == summary(api, team="cart")
    assert (keys(scoped), [one["metric"] for one in summary(scoped)["rewards"]]) == (
        ["cart-1"],
        ["of-cart"],
    )
    (listed,) = api.call("GET", "/admin/experiments", team="hush")["experiments"]
    assert listed["key"] == "hush-1"
    for path in ("/admin/summary", "/admin/experiments"):
        assert scoped.refused("GET", path, team="hush")[:2] == (422, "unknown_team")


def test_a_metric_that_became_another_kind_has_a_total_for_each(quick_api):
    for key, fields in (("rate", {}), ("amount", {"type": "numeric"})):
        quick_api.call("PUT", "/admin/metrics/purchase", fields)
        stopped(quick_api, key, after=1, reward="purchase")
    totals = [(one["type"], one["tests"]) for one in summary(quick_api)["rewards"]]
    assert totals == [("binary", 1), ("numeric", 1)]


def test_a_test_that_was_called_off_before_its_start_is_not_counted(quick_api):
    stopped(quick_api, "ran", after=DAY)
    stopped(quick_api, "never", after=1, start_at=quick_api.seconds + DAY)
    assert (keys(quick_api), summary(quick_api)["median_seconds"]) == (["ran"], DAY)


def test_a_blank_filter_keeps_every_test(quick_api):
    stopped(quick_api, "test", after=1)
    assert keys(quick_api, since="", until="", team="", tag="") == ["test"]
