"""Pages on one origin, and the real service on another."""

import json
import secrets
import socket

import pytest
from playwright.sync_api import expect

from testbed.api import CLIENT_KEY
from testbed.processes import free_port, wait_for
from tests.js.browsing import (
    CHOOSE,
    PATIENCE_MILLIS,
    STOP_TIMERS,
    TWO_FRAMES,
    choices_sent,
    counts,
    move_weights_to_blue,
    warnings_of,
)

pytestmark = pytest.mark.drill


def test_a_click_on_a_link_that_leaves_the_page_delivers_its_reward(
    visit, page, service, experiment
):
    link = '<a href="next.html" onclick="client.reward(experiment, { value: 1 })">Buy</a>'
    visit("plain", link, experiment=experiment)
    choice = page.evaluate(CHOOSE)
    assert (choice["arm"], choice["payload"]) == ("green", {"color": "#0a0"})
    page.evaluate(f"() => {{ {STOP_TIMERS} }}")
    page.click("a")
    expect(page.locator("h1")).to_have_text("Next")
    wait_for(lambda: counts(service, experiment, "rewards")["green"] == 1)


def test_closing_the_tab_delivers_as_many_rewards_as_the_browser_allows(
    visit, page, service, experiment
):
    visit("plain", experiment=experiment)
    page.evaluate(f"""async () => {{
      await client.choose(experiment, {{ default: "blue" }});
      {STOP_TIMERS}
      for (let n = 0; n < 600; n++) client.reward(experiment, {{ value: 1 }});
    }}""")
    page.close(run_before_unload=True)
    # Sent as one request, the 600 would be over the limit, and none would arrive.
    wait_for(lambda: counts(service, experiment, "rewards")["green"] >= 300)


def test_a_hidden_page_keeps_a_reward_behind_its_ticket_until_it_is_left(visit, page):
    visit("plain")
    sent = page.evaluate("""() => {
      const paths = [];
      const fetch = (url) => new Promise(() => paths.push(new URL(url).pathname));
      const client = new Client({ ...settings, fetch });
      client.redeem({ experiment: "exp", unit: "u", ticket: "t" });
      client.reward("exp", { unit: "u" });
      Object.defineProperty(document, "visibilityState", { value: "hidden" });
      document.dispatchEvent(new Event("visibilitychange"));
      const whileHidden = [...paths];
      window.dispatchEvent(new Event("pagehide"));
      return [whileHidden, paths];
    }""")
    assert sent == [["/choose"], ["/choose", "/reward/batch"]]


@pytest.mark.parametrize("consent", [True, False])
def test_with_consent_what_was_done_offline_is_sent_by_the_next_page(
    visit, page, context, service, experiment, consent
):
    visit("plain", experiment=experiment, options={"consent": consent})
    address = page.url
    page.evaluate("""async () => {
      window.shown = await client.choose(experiment, { unit: 7, default: "blue", preview: true });
    }""")
    # The browser's offline mode would not stop a request that outlives the page.
    page.evaluate("""() => {
      window.fetch = () => Promise.reject(new TypeError("offline"));
      // The click was long before the next page, which must not put it before its decision.
      const then = Date.now() - 600_000;
      Date.now = () => then;
      client.redeem(shown);
      client.reward(experiment, { unit: 7, value: 3 });
      localStorage.setItem(`fanmill:${settings.key.slice(-6)}broken`, "{");
    }""")
    page.close(run_before_unload=True)

    for _ in range(2):
        later = context.new_page()
        later.goto(address)
        assert later.evaluate("client.flush(60_000)")
        assert later.evaluate("localStorage.length") == int(consent)

    expected = {"blue": 0, "green": int(consent)}
    assert counts(service, experiment, "decisions") == expected
    assert counts(service, experiment, "rewards") == expected


def test_a_choice_is_stored_only_if_its_answer_came_in_time(visit, page, service, experiment):
    visit("plain", experiment=experiment)
    late = page.evaluate("""async () => {
      let timeIsUp;
      const later = setTimeout;
      window.setTimeout = (run) => void (timeIsUp = run);
      // The service answers, and the deadline passes while the answer is on its way.
      const slow = (...call) => fetch(...call).then(() => new Promise(() => timeIsUp()));
      const client = new Client({ ...settings, fetch: slow });
      const choice = await client.choose(experiment, { default: "blue" });
      window.setTimeout = later;
      return [choice.arm, choice.reason, client.stats.pending];
    }""")
    assert late == ["blue", "fallback", 0]
    assert counts(service, experiment, "decisions") == {"blue": 0, "green": 0}

    choice = page.evaluate(CHOOSE)
    assert (choice["arm"], choice["reason"], choice["ticket"]) == ("green", "assigned", None)
    assert page.evaluate("client.flush(60_000)")
    assert counts(service, experiment, "decisions") == {"blue": 0, "green": 1}


@pytest.mark.parametrize("user_agent", [None], ids=["headless"])
def test_a_crawler_is_not_counted_and_the_console_says_why(
    visit, page, service, experiment, rendered
):
    warnings = warnings_of(page)
    visit("react", experiment=experiment, **rendered)
    page.locator("button").first.scroll_into_view_if_needed()
    page.wait_for_function("client.stats.delivered")
    choice = page.evaluate(CHOOSE)

    assert (choice["arm"], choice["why"]) == ("blue", "crawler")
    assert [line.endswith("(crawler)") for line in warnings] == [True]
    assert page.evaluate("shown") == ["green"]
    assert counts(service, experiment, "decisions") == {"blue": 0, "green": 0}


def test_a_secret_key_in_a_page_is_refused_and_stays_out_of_addresses(visit, page, experiment):
    warnings = warnings_of(page)
    visit("plain", experiment=experiment, options={"consent": True, "key": CLIENT_KEY})
    with page.expect_request("**/choose*") as asked:
        assert page.evaluate(CHOOSE)["reason"] == "fallback"
    assert asked.value.url.endswith("/choose")
    assert "role `browser`" in warnings[0]


# Long enough for the client to look again at an element that it is watching.
A_LOOK = "new Promise((done) => setTimeout(done, 250))"


@pytest.mark.parametrize("wrapper", ["contents", "text", "hidden"])
def test_a_place_counts_when_it_can_be_seen_whatever_its_style(
    visit, page, service, experiment, wrapper
):
    sent = choices_sent(page)
    visit("react", props={"experiment": experiment, "wrapper": wrapper})
    expect(page.locator("[data-state=preview]")).to_have_count(2)
    if wrapper == "hidden":
        page.evaluate("scrollTo(0, 1e6)")
    page.evaluate(A_LOOK)
    page.evaluate(TWO_FRAMES)
    assert len(sent) == 1

    page.evaluate("scrollTo(0, 1e6)")
    page.add_style_tag(content="span { visibility: visible !important }")
    expect(page.locator("[data-state=assigned]")).to_have_count(2)
    assert counts(service, experiment, "decisions") == {"blue": 0, "green": 1}


def test_a_conclusion_reaches_a_pages_cache_through_a_poll(visit, page, service, experiment):
    visit("plain", experiment=experiment)
    page.evaluate(f"""async () => {{
      {STOP_TIMERS}
      window.clock = 0;
      Date.now = performance.now = () => clock;
      window.choose = async () => (await client.choose(experiment, {{ default: "blue" }})).reason;
      await choose();
    }}""")
    service.api.steer("conclude", experiment, winner="blue")
    assert page.evaluate("choose()") == "sticky"
    # Late enough for a poll, and too early for the cache to give up without one.
    page.evaluate("clock = 2000")
    wait_for(lambda: page.evaluate("choose()") == "winner")


def test_with_the_service_down_the_page_renders_its_default(visit, page):
    visit("react", url=f"http://127.0.0.1:{free_port()}", props={"experiment": "any"})
    expect(page.locator("[data-state=fallback]")).to_have_text(["blue", "blue"])


def test_with_the_service_hung_the_page_has_its_default_at_the_deadline(visit, page):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        visit("plain", url=f"http://127.0.0.1:{silent.getsockname()[1]}")
        # The page's timers run only when the test says, so the machine's speed plays no part.
        delays = page.evaluate("""() => {
          window.timers = [];
          window.setTimeout = (run, ms) => timers.push({ run, ms });
          performance.now = () => 0;
          new Client({ url: settings.url, key: settings.key })
            .choose("any", { default: "blue" })
            .then(({ arm, reason }) => (document.body.textContent = `${arm} ${reason}`));
          return timers.map(({ ms }) => ms);
        }""")
        assert delays == [1000]
        silent.settimeout(PATIENCE_MILLIS / 1000)
        with silent.accept()[0]:
            assert page.inner_text("body") == ""
            page.evaluate("timers[0].run()")
            assert page.inner_text("body") == "blue fallback"


def test_a_page_from_a_server_stores_the_shown_arm_once_when_it_comes_into_view(
    visit, page, service, experiment, rendered
):
    assert rendered["html"].count(">green<") == 2
    move_weights_to_blue(service, experiment)
    sent = choices_sent(page)
    visit("react", **rendered)
    page.wait_for_function("window.mounted")
    page.evaluate(TWO_FRAMES)
    assert sent == []

    page.locator("button").first.scroll_into_view_if_needed()
    expect(page.locator("[data-state=assigned]")).to_have_count(2)
    page.evaluate("client.reward(props.experiment, { unit: props.experiment, value: 1 })")
    assert page.evaluate("client.flush(60_000)")
    assert (len(sent), page.evaluate("shown")) == (1, ["green"])
    assert counts(service, experiment, "decisions") == {"blue": 0, "green": 1}
    assert counts(service, experiment, "rewards") == {"blue": 0, "green": 1}


def test_a_page_with_no_server_previews_once_and_stores_what_it_showed(
    visit, page, service, experiment
):
    sent = choices_sent(page)
    visit("react", props={"experiment": experiment})
    expect(page.locator("[data-state=preview]")).to_have_text(["green", "green"])
    move_weights_to_blue(service, experiment)
    page.locator("button").first.scroll_into_view_if_needed()
    expect(page.locator("[data-state=assigned]")).to_have_text(["green", "green"])
    assert ["ticket" in body for body in sent] == [False, True]
    assert counts(service, experiment, "decisions") == {"blue": 0, "green": 1}


def test_new_attributes_are_previewed_with_no_return_to_the_default(
    visit, page, service, experiment
):
    service.api.patch(experiment, audience={"plan": ["free", "paid"]})
    visit("react", props={"experiment": experiment, "attributes": {"plan": "free"}})
    expect(page.locator("[data-state=preview]")).to_have_text(["green", "green"])
    with page.expect_request("**/choose?*") as asked:
        page.evaluate("render({ attributes: { plan: 'paid' } })")
    assert json.loads(asked.value.post_data)["attributes"] == {"plan": "paid"}
    page.locator("button").first.scroll_into_view_if_needed()
    expect(page.locator("[data-state=assigned]")).to_have_count(2)
    assert page.evaluate("shown") == ["blue", "green"]


def test_after_a_stale_ticket_a_new_draw_is_both_stored_and_shown(
    visit, page, service, experiment, rendered
):
    stale = {"status": 422, "code": "stale_ticket", "detail": "`ticket` has expired"}
    headers = {"Access-Control-Allow-Origin": "*"}
    page.route("**/choose?*", lambda r: r.fulfill(status=422, json=stale, headers=headers), times=1)
    move_weights_to_blue(service, experiment)
    visit("react", **rendered)
    page.locator("button").first.scroll_into_view_if_needed()
    expect(page.locator("[data-state=assigned]")).to_have_text(["blue", "blue"])
    assert counts(service, experiment, "decisions") == {"blue": 1, "green": 0}


def test_the_openfeature_recipe_stores_the_shown_arm_while_the_weights_move(
    visit, page, service, browser_key
):
    key, unit = "checkout-button", secrets.token_hex(4)
    policy = {"type": "fixed", "weights": {"blue": 1e-9, "green": 1}}
    service.api.create(key, ["blue", "green"], policy=policy)
    # The provider's deadline would make the test depend on the machine's speed.
    page.add_init_script(STOP_TIMERS)
    html = '<div style="height: 300vh"></div><button id="checkout">Buy</button>'
    visit("recipe", html, FANMILL_URL=service.url, BROWSER_KEY=browser_key, unit=unit)
    expect(page.locator("button")).to_have_class("green")
    move_weights_to_blue(service, key)
    assert counts(service, key, "decisions") == {"blue": 0, "green": 0}

    with page.expect_request("**/choose?*"):
        page.locator("button").scroll_into_view_if_needed()
    page.click("button")
    wait_for(lambda: counts(service, key, "rewards")["green"] == 1)
    assert counts(service, key, "decisions") == {"blue": 0, "green": 1}
