"""A page with no code of its own, as the dashboard's Code tab gives it."""

import httpx
import pytest
from playwright.sync_api import expect

from testbed.processes import wait_for
from tests.js.browsing import PATIENCE_MILLIS, TWO_FRAMES, counts, warnings_of
from tests.web.dashboard.visitor import RemoteVisitor

pytestmark = pytest.mark.drill

# Lists each arm that could be seen in any frame that was painted.
WATCH_FRAMES = """
window.painted = new Set();
(function look() {
  for (const arm of document.querySelectorAll("[data-fanmill-arm]")) {
    if (arm.checkVisibility({ visibilityProperty: true })) painted.add(arm.dataset.fanmillArm);
  }
  requestAnimationFrame(look);
})();
"""
END_THE_WAIT = "document.getAnimations().forEach((animation) => animation.finish())"
NOBODY = {"blue": 0, "green": 0}
ONE = {"blue": 0, "green": 1}


@pytest.fixture
def open_page(service, experiment, browser_key, publish, page):
    """Opens the Code tab's HTML. Its waits are made long, so that only the test ends them."""
    options = {"follow_redirects": True, "timeout": 60, "trust_env": False}
    with httpx.Client(base_url=service.url, **options) as http:
        admin = RemoteVisitor(http)
        admin.sign_in()
        html = admin.open(f"/experiments/{experiment}/code").snippets[-1]
    page.add_init_script(WATCH_FRAMES)

    def opened(*, consent=True, changes=()):
        tag = f'"{browser_key}" data-timeout-ms="{PATIENCE_MILLIS}"'
        tag += ' data-consent="true"' if consent else ""
        usual = {'"BROWSER_KEY"': tag, "1.5s": "600s", "/next-page": "next.html"}
        text = html
        for old, new in (usual | dict(changes)).items():
            assert old in text
            text = text.replace(old, new)
        page.goto(publish(text), wait_until="domcontentloaded")

    return opened


def painted(page):
    page.evaluate(TWO_FRAMES)
    return page.evaluate("[...painted]")


def arm(page, key):
    return page.locator(f"[data-fanmill-arm={key}]").first


def test_only_the_chosen_arm_is_ever_painted_and_the_link_converts(
    open_page, page, service, experiment
):
    held = []
    page.route("**/fanmill.js", lambda route: held.append(route), times=1)
    open_page()
    assert painted(page) == []
    held[0].continue_()
    expect(arm(page, "green")).to_be_visible()
    assert painted(page) == ["green"]
    wait_for(lambda: counts(service, experiment, "decisions") == ONE)

    page.click("a")
    expect(page.locator("h1")).to_have_text("Next")
    wait_for(lambda: counts(service, experiment, "rewards") == ONE)
    # The page was left before its reward was answered, so the next one may send that again.
    open_page()
    expect(arm(page, "green")).to_be_visible()
    assert page.evaluate("Fanmill.client.flush(60_000)")
    assert counts(service, experiment, "decisions") == counts(service, experiment, "rewards") == ONE


def test_the_control_is_shown_uncounted_until_the_banner_is_accepted(
    open_page, page, service, experiment
):
    open_page(consent=False)
    expect(arm(page, "blue")).to_be_visible()
    assert counts(service, experiment, "decisions") == NOBODY

    page.click("text=Accept")
    expect(arm(page, "green")).to_be_visible()
    wait_for(lambda: counts(service, experiment, "decisions") == ONE)
    page.evaluate("Fanmill.client.setConsent(false)")
    expect(arm(page, "blue")).to_be_visible()


def test_a_visitor_who_has_not_consented_sees_only_the_winner_and_nothing_is_stored(
    open_page, page, context, service, experiment
):
    service.api.steer("conclude", experiment, winner="green")
    open_page(consent=False)
    expect(arm(page, "green")).to_be_visible()
    assert (painted(page), context.cookies()) == (["green"], [])


def test_the_script_breaks_no_strict_policy_and_says_if_the_style_is_missing(
    open_page, page, service
):
    policy = f"default-src 'none'; script-src {service.url}; connect-src {service.url}"
    warnings = warnings_of(page)
    meta = f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
    # The console's report of a violation would fail the test.
    open_page(changes={"<style>": f"{meta}<!--", "</style>": "-->"})
    expect(arm(page, "green")).to_be_visible()
    assert [line.endswith("(no_style)") for line in warnings] == [True]


@pytest.mark.parametrize("broken", ["**/fanmill.js", "**/choose?*"])
def test_the_control_is_shown_if_the_script_or_the_service_fails(open_page, page, broken):
    page.route(broken, lambda route: route.abort())
    open_page()
    if "choose" not in broken:
        page.evaluate(END_THE_WAIT)
    expect(arm(page, "blue")).to_be_visible()
    assert painted(page) == ["blue"]


@pytest.mark.parametrize("fault", ["too_late", "no_element"])
def test_an_arm_that_cannot_be_shown_leaves_the_control_and_counts_nobody(
    open_page, page, service, experiment, fault
):
    held, warnings = [], warnings_of(page)
    page.route("**/fanmill.js", lambda route: held.append(route))
    open_page(changes={'arm="green"': 'arm="grene"'} if fault == "no_element" else {})
    assert painted(page) == []
    if fault == "too_late":
        page.evaluate(END_THE_WAIT)
    held[0].continue_()
    page.wait_for_selector("[data-fanmill-shown]")

    assert painted(page) == ["blue"]
    assert page.evaluate("Fanmill.client.flush(60_000)")
    assert counts(service, experiment, "decisions") == NOBODY
    assert [line.endswith(f"({fault})") for line in warnings] == [True]


def test_an_element_that_becomes_a_place_later_gets_its_arm(open_page, page, experiment):
    open_page(changes={"<div data-fanmill-experiment": "<div title"})
    page.wait_for_load_state()
    page.locator("div").evaluate("(div) => { div.dataset.fanmillExperiment = div.title }")
    expect(arm(page, "green")).to_be_visible()


def test_a_place_that_is_added_later_gets_the_same_arm_and_a_form_converts_when_it_is_sent(
    open_page, page, service, experiment
):
    open_page()
    wait_for(lambda: counts(service, experiment, "decisions") == ONE)
    more = f"""<form data-fanmill-reward="{experiment}" data-fanmill-value="2"
      data-fanmill-experiment="{experiment}" onsubmit="return false"><input>
      <button data-fanmill-arm="blue">Buy</button>
      <button data-fanmill-arm="green" hidden>Order</button></form>"""
    page.evaluate("(html) => document.body.insertAdjacentHTML('beforeend', html)", more)
    page.click("input")
    page.click("text=Order")

    assert painted(page) == ["green"]
    assert page.evaluate("Fanmill.client.flush(60_000)")
    assert counts(service, experiment, "decisions") == counts(service, experiment, "rewards") == ONE
