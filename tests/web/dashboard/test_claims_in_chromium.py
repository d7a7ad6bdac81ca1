"""What only a browser can show of the pages' claims: what is on screen, and what is downloaded."""

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.drill

OFF_SCREEN = """[...document.querySelectorAll(".top nav a, .tabs nav a")]
  .filter((link) => link.getBoundingClientRect().right > innerWidth)
  .map((link) => link.textContent)"""


def test_a_phone_shows_every_tab(page, server):
    server.api.create("many-tabs", segments=["country"])
    page.set_viewport_size({"width": 320, "height": 700})
    page.goto("/experiments/many-tabs")
    expect(page.locator("#tabs").get_by_role("link", name="Settings")).to_be_attached()
    assert page.evaluate(OFF_SCREEN) == []


def test_a_past_run_leads_to_the_present_one_whose_emergency_stop_is_recorded(page, server):
    server.api.create("rerun", ["old", "new"])
    server.api.steer("conclude", "rerun", winner="new")
    server.api.restart(key="rerun")
    page.goto("/experiments/rerun")
    page.get_by_role("link", name="Run 1").click()
    expect(page.get_by_text("This is a past run.")).to_be_visible()
    expect(page.locator("#kill")).to_have_count(0)
    page.get_by_role("link", name="Run 2 (present)").click()
    page.locator("#kill").click()
    page.get_by_role("dialog").get_by_role("button", name="Send everyone to the control").click()
    expect(page.locator("li.emergency_stop")).to_contain_text("sent everyone to the control, old")


def test_a_downloaded_csv_is_marked_as_utf_8(page, server):
    server.api.create("accents", ["thé", "café"])
    server.api.choose("zoë", "accents")
    page.goto("/experiments/accents")
    page.locator("#more summary").click()
    with page.expect_download() as started:
        page.get_by_role("link", name="Export decisions CSV").click()
    text = started.value.path().read_text("utf-8")
    assert text.startswith("\N{BYTE ORDER MARK}decision,")
    assert "zoë" in text


def test_a_units_events_fit_a_phone(page, server, key):
    server.api.create(key)
    server.api.choose(key, key)
    server.api.track(key, key)
    page.set_viewport_size({"width": 320, "height": 700})
    page.goto(f"/units?unit={key}")
    expect(page.locator("[data-label=Arrived]")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == 320
