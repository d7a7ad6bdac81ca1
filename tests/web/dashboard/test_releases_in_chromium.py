"""What only a browser can show of the forms for releases, shares and shared metrics."""

import pytest
from playwright.sync_api import expect

from tests.web.dashboard.browsing import field, press, stored

pytestmark = pytest.mark.drill


def test_a_release_is_typed_left_restored_refused_and_started(page, server, key):
    page.goto("/")
    page.get_by_role("link", name="New release").click()
    field(page, "key").fill(key)
    field(page, "ramp").fill("5, 80")
    slow = page.get_by_role("group", name="Slow responses")
    for label, text in {"Event": "latency", "Margin": "2", "Threshold": "500"}.items():
        slow.get_by_label(label).fill(text)
    field(page, "reward.event").fill("purchase")
    page.reload()
    expect(slow.get_by_label("Threshold")).to_have_value("500")

    press(page, "Create and start")
    expect(field(page, "ramp")).to_be_focused()
    field(page, "ramp").fill("5, 50, 100%")
    press(page, "Create and start")

    expect(page.locator("#ramp [aria-current]")).to_contain_text("5%")
    found = stored(server, key)
    assert (found["ramp"]["steps"], found["metrics"][0]["over"]) == ([0.1, 1], 500)


def test_a_share_shows_its_threshold_and_counts_in_points(page):
    page.goto("/new")
    expect(field(page, "reward.over")).to_have_count(0)
    field(page, "reward.type").select_option("share")
    expect(field(page, "reward.over")).to_be_visible()
    expect(page.locator("aside .if-rate")).to_be_visible()
    for name in ("silence", "default", "aggregation", "rate_aggregation"):
        expect(field(page, f"reward.{name}")).to_have_count(0)
    page.evaluate("sessionStorage.clear()")


def test_shared_metrics_set_the_units_and_their_ticks_are_restored_by_name(page, server, key):
    server.api.call("PUT", "/admin/metrics/revenue", {"type": "numeric"})
    server.api.call("PUT", "/admin/metrics/signup", {})
    page.goto("/new")
    field(page, "key").fill(key)
    field(page, "arms.key").last.fill("b")
    field(page, "reward.type").select_option("bounded")
    for reward, is_rate in (("signup", True), ("revenue", False)):
        field(page, "shared.reward").select_option(reward)
        expect(page.locator("aside .if-rate")).to_be_visible(visible=is_rate)
        expect(page.locator("[name='plan.sd']")).to_be_visible(visible=not is_rate)
    expect(field(page, "reward.event")).to_have_count(0)
    page.get_by_text("Guardrails and more metrics").click()
    page.get_by_role("checkbox", name="signup").check()

    server.api.call("PUT", "/admin/metrics/an-earlier-one", {})
    page.reload()
    press(page, "Create and start")

    found = stored(server, key)
    assert (found["reward"]["type"], [m["key"] for m in found["metrics"]]) == (
        "numeric",
        ["signup"],
    )
