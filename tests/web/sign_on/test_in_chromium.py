"""Single sign-on in Chromium: npm's `oidc-provider`, and two nodes behind nginx under a prefix.

The provider is on `localhost` and Fanmill on `127.0.0.1`, which a browser takes for two sites. A
sign-in always begins on the first node and ends on the second.
"""

import json
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import httpx
import playwright
import pytest
from playwright.sync_api import expect, sync_playwright

from fanmill.app.access.sign_in_limits import MOST_FAILURES
from testbed.api import ADMIN_KEY
from testbed.processes import Process, Server, find_program, free_port, wait_for
from tests.web.test_proxies import NGINX

pytestmark = pytest.mark.drill

expect.set_options(timeout=60_000)

# The provider needs a later Node than Debian's, and Playwright comes with one.
NODE = Path(playwright.__file__).with_name("driver") / "node"
CLIENT_ID, SECRET = "fanmill", "a+secret/with:odd%characters"
LOCATIONS = """
proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
proxy_set_header X-Forwarded-Proto $scheme;
proxy_set_header X-Forwarded-Host $http_host;
proxy_set_header X-Forwarded-Prefix /fanmill;
location /fanmill/ {{ proxy_pass http://fanmill/; }}
location /fanmill/sign-in/callback {{ proxy_pass http://127.0.0.1:{second}/sign-in/callback; }}
"""
MARIA = {"email": "Maria@Example.com", "email_verified": True}
BUTTON = "Sign in with your company account"


class Provider(Process):
    def __init__(self, folder, callback):
        for name in ("package.json", "provider.mjs"):
            shutil.copy(Path(__file__).with_name(name), folder)
        options = ["--prefer-offline", "--ignore-scripts", "--no-audit", "--no-fund"]
        install = [find_program("npm", "npm"), "install", *options]
        subprocess.run(install, cwd=folder, check=True, timeout=600)
        self.folder, self.port, self.callback = folder, free_port(), callback
        self.issuer = f"http://localhost:{self.port}"

    def start(self):
        command = [NODE, "provider.mjs", str(self.port), self.callback, CLIENT_ID, SECRET]
        self.spawn(command, self.folder / "log", cwd=self.folder)
        self.wait_until_it_answers(f"{self.issuer}/jwks")

    def wait_until_it_answers(self, url):
        wait_for(lambda: httpx.get(url, trust_env=False).is_success, ignoring=[httpx.HTTPError])


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder, port, nginx = tmp_path_factory.mktemp("sign-on"), free_port(), Process()
    url = f"http://127.0.0.1:{port}/fanmill"
    provider = Provider(folder, f"{url}/sign-in/callback")
    settings = {
        "database_url": f"sqlite:///{folder}/shared.db",
        "trusted_proxies": 2,
        "public_url": url,
        "oidc_issuer": provider.issuer,
        "oidc_client_id": CLIENT_ID,
        "oidc_client_secret": SECRET,
    }
    nodes = [Server(folder / name, workers=1, **settings) for name in ("first", "second")]
    with ExitStack() as stack:
        # The nodes start while the provider is down.
        for node in nodes:
            node.env["no_proxy"] = "*"
            stack.callback(node.remove)
            node.start()
        stack.callback(provider.kill)
        provider.start()
        locations = LOCATIONS.format(second=nodes[1].port)
        config = NGINX.format(upstream=nodes[0].port, port=port, location=locations)
        (folder / "nginx.conf").write_text(config)
        command = [find_program("nginx", "nginx-light"), "-p", folder, "-c", "nginx.conf"]
        nginx.spawn([*command, "-e", "stderr"], folder / "nginx.log")
        stack.callback(nginx.kill)
        provider.wait_until_it_answers(f"{url}/healthz")
        api = nodes[0].api
        api.call("POST", "/admin/teams", {"key": "web", "experiments": ["web-*"]})
        api.call("POST", "/admin/grants", {"domain": "example.com", "role": "viewer"})
        api.call("POST", "/admin/grants", {"group": "Web", "role": "editor", "team": "web"})
        yield SimpleNamespace(url=url, api=api, provider=provider, nodes=nodes, settings=settings)


@pytest.fixture(scope="module")
def browser():
    program, options = find_program("chromium", "chromium"), ["--disable-background-networking"]
    with sync_playwright() as running:
        yield running.chromium.launch(executable_path=program, args=options)


@pytest.fixture
def new_page(browser, request):
    """Gives a tab of a new browser. Each test has an address of its own, for the sign-in limit."""
    address = f"192.0.2.{request.session.items.index(request.node) % 250 + 1}"
    with ExitStack() as stack:

        def opened():
            context = browser.new_context(extra_http_headers={"X-Forwarded-For": address})
            stack.callback(context.close)
            context.set_default_timeout(60_000)
            return context.new_page()

        yield opened


@pytest.fixture
def page(new_page):
    return new_page()


def go_to_provider(page, address):
    page.goto(address)
    page.get_by_role("link", name=BUTTON).click()
    expect(page.get_by_label("Claims")).to_be_visible()


def answer(page, claims):
    """Sign in at the provider, and give the address at which it sends the browser back."""
    page.get_by_label("Claims").fill(json.dumps(claims))
    with page.expect_request("**/sign-in/callback?*") as returned:
        page.keyboard.press("Enter")
    expect(page.locator("main")).to_be_visible()
    return returned.value.url


def sign_in(page, address, claims):
    go_to_provider(page, address)
    return answer(page, claims)


def assert_refused(page, site, words):
    expect(page.get_by_role("alert")).to_contain_text(words)
    page.goto(f"{site.url}/")
    assert page.url == f"{site.url}/sign-in"


def test_a_person_lands_where_they_meant_to_and_acts_under_their_name(site, page):
    site.api.create("web-1")
    site.api.create("search-1")
    asked = []
    page.on("request", lambda sent: asked.append(sent.url))

    sign_in(page, f"{site.url}/experiments/web-1?a=b%20c", MARIA | {"groups": ["Web"]})

    assert page.url == f"{site.url}/experiments/web-1?a=b%20c"
    query = parse_qs(urlsplit(next(url for url in asked if "/auth?" in url)).query)
    assert (query["response_type"], query["code_challenge_method"]) == (["code"], ["S256"])
    assert len({query[name][0] for name in ("state", "nonce", "code_challenge")}) == 3
    page.get_by_role("button", name="Pause").click()
    expect(page.get_by_role("button", name="Resume")).to_be_visible()
    assert site.api.events("web-1")[-1]["actor"] == "maria@example.com"
    page.goto(f"{site.url}/experiments/search-1")
    expect(page.get_by_role("heading", name="search-1")).to_be_visible()
    expect(page.get_by_role("button", name="Pause")).to_have_count(0)
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("link", name=BUTTON)).to_be_visible()


def test_taking_a_grant_away_on_another_node_signs_them_out_at_once(site, page):
    grant = site.api.call("POST", "/admin/grants", {"email": "li@agency.test", "role": "admin"})
    sign_in(page, f"{site.url}/people", {"email": "li@agency.test", "email_verified": True})
    expect(page.get_by_role("heading", name="People")).to_be_visible()

    site.nodes[1].api.call("DELETE", f"/admin/grants/{grant['id']}")

    page.reload()
    expect(page.get_by_role("link", name=BUTTON)).to_be_visible()


@pytest.mark.parametrize(
    ("claims", "words"),
    [
        (MARIA | {"faulty": {"iss": "https://other.example"}}, "comes from another issuer"),
        (MARIA | {"faulty": {"aud": "other-app"}}, "meant for another application"),
        (MARIA | {"faulty": {"exp": 1_600_000_000}}, "it has expired"),
        (MARIA | {"faulty": {"nonce": "of-an-earlier-answer"}}, "belongs to another attempt"),
        (MARIA | {"faulty": {"signature": "other"}}, "signature is not the provider's"),
        (MARIA | {"faulty": {"signature": "none"}}, "answer was refused"),
        (MARIA | {"faulty": {"sub": "someone-else"}}, "answer was refused"),
        (MARIA | {"email_verified": False}, "has not verified your e-mail address"),
        (MARIA | {"email": "eve@example.com.evil.test"}, "has not been given access"),
        (MARIA | {"email": "eve@notexample.com"}, "has not been given access"),
        (MARIA | {"email": "eve@exаmple.com"}, "has not been given access"),
        (None, "did not sign you in: access_denied"),
    ],
)
def test_a_wrong_answer_lets_nobody_in_and_says_why(site, page, claims, words):
    sign_in(page, f"{site.url}/", claims)
    assert_refused(page, site, words)


def test_failures_at_the_provider_lock_out_neither_people_nor_keys(site, page):
    for _ in range(MOST_FAILURES + 1):
        sent = page.request.get(f"{site.url}/sign-in/provider", max_redirects=0)
        (state,) = parse_qs(urlsplit(sent.headers["location"]).query)["state"]
        failed = page.request.get(f"{site.url}/sign-in/callback?state={state}&error=access_denied")
        assert failed.status == 401

    sign_in(page, f"{site.url}/", MARIA)
    page.get_by_role("button", name="Sign out").click()
    page.get_by_label("Or with a key").fill(ADMIN_KEY)
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Experiments")).to_be_visible()


def test_an_answer_works_once_and_only_in_the_browser_that_asked(site, new_page):
    first, other = new_page(), new_page()
    go_to_provider(first, f"{site.url}/")
    cookies = [one for one in first.context.cookies() if "attempt" in one["name"]]
    callback = answer(first, MARIA)
    first.get_by_role("button", name="Sign out").click()
    expect(first.get_by_role("link", name=BUTTON)).to_be_visible()

    first.goto(callback)
    assert_refused(first, site, "has been used already")
    go_to_provider(other, f"{site.url}/")
    other.goto(callback)
    assert_refused(other, site, "meant for another browser")
    other.context.add_cookies(cookies)
    other.goto(callback)
    assert_refused(other, site, "answer was refused: it has expired, or has been used already")


def test_a_second_tab_does_not_spoil_the_first_ones_sign_in(site, page):
    second = page.context.new_page()
    go_to_provider(page, f"{site.url}/layers")
    go_to_provider(second, f"{site.url}/holdouts")
    answer(page, MARIA)
    assert page.url == f"{site.url}/layers"


@pytest.mark.parametrize("elsewhere", ["http://localhost:1/", "//localhost:1", "/%5Clocalhost:1"])
def test_a_return_address_on_another_site_is_not_followed(site, page, elsewhere):
    page.goto(f"{site.url}/sign-in/provider?next={elsewhere}")
    answer(page, MARIA)
    assert page.url == f"{site.url}/"


def test_a_provider_that_calls_itself_by_another_name_is_not_visited(
    site, page, start_server, monkeypatch
):
    monkeypatch.setenv("no_proxy", "*")
    alias = f"http://127.0.0.1:{site.provider.port}"
    node = start_server(workers=1, **site.settings | {"oidc_issuer": alias})
    page.goto(f"{node.url}/sign-in/provider")
    expect(page.get_by_role("alert")).to_contain_text("another issuer than FANMILL_OIDC_ISSUER")


def test_sessions_and_keys_outlast_the_provider_and_its_new_keys_work(site, new_page):
    signed_in, halfway, late = new_page(), new_page(), new_page()
    sign_in(signed_in, f"{site.url}/", MARIA)
    with halfway.expect_request("**/auth?*") as asked:
        go_to_provider(halfway, f"{site.url}/")
    (state,) = parse_qs(urlsplit(asked.value.url).query)["state"]
    site.provider.kill()
    try:
        signed_in.goto(f"{site.url}/layers")
        expect(signed_in.get_by_role("heading", name="Layers")).to_be_visible()
        halfway.goto(f"{site.url}/sign-in/callback?code=any&state={state}")
        assert_refused(halfway, site, "provider cannot be reached")
        late.goto(f"{site.url}/")
        late.get_by_role("link", name=BUTTON).click()
        expect(late.get_by_role("alert")).to_contain_text("provider cannot be reached")
        late.get_by_label("Or with a key").fill(ADMIN_KEY)
        late.keyboard.press("Enter")
        expect(late.get_by_role("heading", name="Experiments")).to_be_visible()
    finally:
        site.provider.start()

    after = new_page()
    sign_in(after, f"{site.url}/", MARIA)
    assert after.url == f"{site.url}/"
    assert not any(SECRET in node.log.read_text() for node in site.nodes)


def test_a_provider_that_hangs_delays_no_decision(site):
    site.api.create("during-the-hang")
    site.provider.freeze()
    try:
        with pytest.raises(httpx.ReadTimeout):
            site.api.http.get("/sign-in/provider", timeout=1)
        assert site.api.choose("u", "during-the-hang")["reason"] == "assigned"
        log = site.nodes[0].log
        assert "Timeout" not in log.read_text()
        wait_for(lambda: "The sign-in provider failed: ReadTimeout" in log.read_text())
    finally:
        site.provider.thaw()
