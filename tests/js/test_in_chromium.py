"""Pages on one origin, and the real service on another."""

import json
import secrets
import socket
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect, sync_playwright

from testbed.api import CLIENT_KEY, arms_by_key
from testbed.processes import find_program, free_port, wait_for

pytestmark = pytest.mark.drill

PATIENCE_MILLIS = 60_000
JSX = "--jsx=automatic"
# From here on only leaving the page can send a reward.
STOP_TIMERS = "window.setTimeout = () => 0;"
TWO_FRAMES = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"

expect.set_options(timeout=PATIENCE_MILLIS)


class Files(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def site(app):
    """The address at which the app's folder is served, with its scripts bundled."""
    (recipe,) = [one for one in app.examples("openfeature.md") if "web-sdk" in one]
    (app.folder / "pages/recipe.js").write_text(recipe)
    app.bundle("pages/plain.js", "pages/react.jsx", "pages/recipe.js", JSX, "--outdir=out")
    app.bundle("node/render.jsx", JSX, "--packages=external", "--outdir=out")
    (app.folder / "next.html").write_text("<h1>Next</h1>")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Files, directory=app.folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="module")
def browser_key(service):
    name = f"pages-{secrets.token_hex(4)}"
    body = {"name": name, "role": "browser", "experiments": ["js-*", "checkout-button"]}
    return service.api.call("POST", "/admin/keys", body)["key"]


# Not for the session: Playwright's event loop would be in the way of other modules' asyncio.
@pytest.fixture(scope="module")
def context():
    program = find_program("chromium", "chromium")
    with sync_playwright() as playwright:
        arguments = ["--disable-background-networking"]
        browser = playwright.chromium.launch(executable_path=program, args=arguments)
        # Headless Chromium's own user agent is a crawler's.
        shared = browser.new_context(user_agent="Mozilla/5.0 (X11; Linux x86_64) Chrome/140.0.0.0")
        shared.set_default_timeout(PATIENCE_MILLIS)
        yield shared


@pytest.fixture
def page(context):
    """The test fails on an exception, an unhandled rejection, or an error that React logs."""
    faults = []
    page = context.new_page()
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda line: is_fault(line) and faults.append(line.text))
    yield page
    page.close()
    context.clear_cookies()
    assert faults == []


def is_fault(line):
    return line.type == "error" and not line.text.startswith("Failed to load resource")


@pytest.fixture
def visit(app, site, page, service, browser_key):
    """Opens a page with this script and HTML. Each other keyword is a global in it."""

    def opened(script, html="", *, url=service.url, **names):
        names["settings"] = {"url": url, "key": browser_key, "timeoutMs": PATIENCE_MILLIS}
        name = f"{secrets.token_hex(4)}.html"
        (app.folder / name).write_text(
            f"<!doctype html><main>{html}</main>"
            f"<script>Object.assign(window, {json.dumps(names)})</script>"
            f'<script type="module" src="out/{script}.js"></script>'
        )
        page.goto(f"{site}/{name}")

    return opened


@pytest.fixture
def rendered(app, site, service, experiment):
    """The shop as a server renders it, for a unit that has the experiment's key as its id."""
    arguments = service.url, CLIENT_KEY, experiment, experiment
    return json.loads(app.run(app.node, "out/render.js", *arguments).stdout)


def counts(service, experiment, figure):
    return {key: arm[figure] for key, arm in arms_by_key(service.api.status(experiment)).items()}


def move_weights_to_blue(service, experiment):
    service.api.patch(experiment, weights={"blue": 1, "green": 1e-9})
    wait_for(lambda: service.api.choose("anyone", experiment, preview=True)["arm"] == "blue")


def choices_sent(page):
    """A list that gains the body of each /choose."""
    bodies = []
    page.on("request", lambda r: "/choose" in r.url and bodies.append(json.loads(r.post_data)))
    return bodies


def test_a_click_on_a_link_that_leaves_the_page_delivers_its_reward(
    visit, page, service, experiment
):
    link = '<a href="next.html" onclick="client.reward(experiment, { value: 1 })">Buy</a>'
    visit("plain", link, experiment=experiment)
    choice = page.evaluate("client.choose(experiment, { default: 'blue' })")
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


def test_the_anonymous_id_is_stored_only_with_consent(visit, page, context, experiment):
    visit("plain", experiment=experiment)
    first = page.evaluate("client.choose(experiment, { default: 'blue' })")["unit"]
    assert first == page.evaluate("client.anonymousId")
    assert context.cookies() == []
    assert page.evaluate("localStorage.length + sessionStorage.length") == 0
    page.evaluate("client.setConsent(true)")
    page.reload()
    assert page.evaluate("client.anonymousId") == first
    page.evaluate("client.setConsent(false)")
    assert context.cookies() == []


def test_where_storage_is_refused_the_id_lasts_as_long_as_the_page(app, visit, page, experiment):
    visit("plain", '<iframe sandbox="allow-scripts" src="next.html"></iframe>')
    frame = page.frames[1]
    frame.evaluate("(given) => { window.settings = given }", page.evaluate("settings"))
    frame.add_script_tag(path=app.folder / "out/plain.js")
    source = """async (experiment) => {
      let refused;
      try { document.cookie; } catch (error) { refused = error.name; }
      client.setConsent(true);
      const choose = async () => (await client.choose(experiment, { default: "blue" })).reason;
      return [refused, await choose(), await choose()];
    }"""
    assert frame.evaluate(source, experiment) == ["SecurityError", "assigned", "sticky"]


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
    page.locator("button").last.click()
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
