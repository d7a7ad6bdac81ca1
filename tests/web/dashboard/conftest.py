import re
import shutil
from contextlib import closing

import pytest
from playwright.sync_api import expect, sync_playwright

from fanmill.app.access import sessions
from fanmill.app.service import Service
from fanmill.app.settings import Settings
from fanmill.web.dashboard.routing import SESSION_COOKIE
from testbed.api import ADMIN_KEY, CLIENT_KEY, FakeClock, LocalApi
from testbed.processes import find_program
from tests.web.dashboard.visitor import Visitor

PATIENCE_MILLIS = 60_000

expect.set_options(timeout=PATIENCE_MILLIS)


def signed_in(api):
    """Without the form, which has tests of its own."""
    visitor = Visitor(api)
    token = sessions.sign_in(api.service, ADMIN_KEY)
    visitor.http.cookies.set(SESSION_COOKIE, token, domain=visitor.http.base_url.host)
    return visitor


@pytest.fixture
def admin(quick_api):
    return signed_in(quick_api)


@pytest.fixture(scope="session")
def shared_api(sqlite_template, tmp_path_factory):
    """For tests that leave the clock alone and use keys of their own. It has one, `taken`."""
    url = f"sqlite:///{shutil.copy(sqlite_template, tmp_path_factory.mktemp('shared'))}"
    settings = Settings(database_url=url, admin_key=ADMIN_KEY, client_key=CLIENT_KEY)
    with closing(Service(settings, clock=FakeClock())) as service:
        api = LocalApi(service)
        api.create("taken")
        yield api


@pytest.fixture(scope="session")
def shared_admin(shared_api):
    return signed_in(shared_api)


@pytest.fixture(scope="session")
def blank_form(shared_admin):
    return shared_admin.open("/new").form("/new")


# Not for the session: Playwright's event loop would be in the way of other modules' asyncio.
@pytest.fixture(scope="module")
def browser():
    program = find_program("chromium", "chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=["--disable-background-networking"]
        )


def is_fault(line):
    """Chromium logs a refused form's status as an error."""
    refused = any(f"status of {status}" in line.text for status in (401, 409, 422))
    return line.type in ("error", "warning") and not refused


@pytest.fixture(scope="module")
def context(browser, server):
    """A module's tests share the session and the cached files. Each has a tab of its own."""
    shared = browser.new_context(base_url=server.url)
    shared.set_default_timeout(PATIENCE_MILLIS)
    return shared


@pytest.fixture
def page(context, server):
    """Signed in. The test fails on any console error, alert or request to another origin."""
    faults = []
    page = context.new_page()
    page.on("console", lambda line: is_fault(line) and faults.append(line.text))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: faults.append(dialog.message) or dialog.dismiss())
    page.on("request", lambda r: r.url.startswith(f"{server.url}/") or faults.append(r.url))
    if not any(cookie["name"] == SESSION_COOKIE for cookie in context.cookies()):
        page.goto("/")
        page.get_by_label("Key").fill(ADMIN_KEY)
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", name="Experiments")).to_be_visible()
    yield page
    for tab in context.pages:
        tab.close()
    assert faults == []


@pytest.fixture
def key(request):
    """A key of the test's own, for the server that the tests share."""
    return re.sub(r"[\W_]+", "-", request.node.name).strip("-")[-80:]
