"""The Next.js example, installed from the registry and built for production.

There is one test, because each of pytest's workers that was given one would build the app again.
"""

import json
import os
import re
import shutil
from pathlib import Path

import httpx
import playwright
import pytest
from playwright.sync_api import expect

from testbed.api import CLIENT_KEY
from testbed.processes import Process, free_port, wait_for
from tests.js.browsing import PATIENCE_MILLIS, TWO_FRAMES, counts

pytestmark = pytest.mark.drill

EXAMPLE = Path(__file__).parents[2] / "examples/nextjs"
# Next.js needs a later Node than Debian's, and Playwright comes with one.
NEXT = [Path(playwright.__file__).with_name("driver") / "node", "node_modules/next/dist/bin/next"]
# Two more pages, which read no cookie, so that Next.js would like to cache them.
CACHEABLE = """
import { Client } from "fanmill-client";
export const fetchCache = "%s";
const { FANMILL_URL: url, FANMILL_CLIENT_KEY: key } = process.env;
const client = new Client({ url, key, timeoutMs: 60_000, cacheSize: 0 });
export default async function Page() {
  const { arm, unit } = await client.choose("js-cached", { default: "none", unit: %s });
  return <p>{`arm=${arm};unit=${unit};`}</p>;
}
"""
PAGES = {"prerendered": ("auto", "undefined"), "cached": ("default-cache", '"maria"')}


@pytest.fixture
def shop(app, service, browser_key, tmp_path_factory):
    for key in ("buy-button", "js-cached"):
        policy = {"type": "fixed", "weights": {"plain": 1e-9, "urgent": 1}}
        service.api.create(key, ["plain", "urgent"], policy=policy)
    folder = tmp_path_factory.mktemp("nextjs")
    built = shutil.ignore_patterns("node_modules", ".next")
    shutil.copytree(EXAMPLE, folder, ignore=built, dirs_exist_ok=True)
    package = json.loads((folder / "package.json").read_text())
    assert package["dependencies"]["fanmill-client"].endswith(app.package.name)
    package["dependencies"]["fanmill-client"] = f"file:{app.package}"
    (folder / "package.json").write_text(json.dumps(package))
    # A busy machine must not turn an answer into a fallback.
    home = folder / "app/page.jsx"
    home.write_text(home.read_text().replace("{ url,", f"{{ timeoutMs: {PATIENCE_MILLIS}, url,"))
    for name, blanks in PAGES.items():
        (folder / "app" / name).mkdir()
        (folder / "app" / name / "page.jsx").write_text(CACHEABLE % blanks)
    settings = {"URL": service.url, "CLIENT_KEY": CLIENT_KEY, "BROWSER_KEY": browser_key}
    env = os.environ | {f"FANMILL_{name}": value for name, value in settings.items()}
    options = {"cwd": folder, "env": env | {"NEXT_TELEMETRY_DISABLED": "1"}}
    app.run("npm", "install", "--prefer-offline", "--no-audit", "--no-fund", timeout=600, **options)
    app.run(*NEXT, "build", timeout=600, **options)

    server, port = Process(), free_port()
    command = [*NEXT, "start", "--hostname", "127.0.0.1", "--port", str(port)]
    server.spawn(command, folder / "log", **options)
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as http:
            wait_for(lambda: http.get("/thanks"), ignoring=[httpx.TransportError])
            yield http
    finally:
        server.kill()
        shutil.rmtree(folder)


def test_a_visitor_is_one_unit_and_no_choice_is_cached(shop, page, context, service):
    check_one_unit_from_consent_on(shop, page, context, service)
    check_nothing_is_prerendered_or_cached(shop, service)


def check_one_unit_from_consent_on(shop, page, context, service):
    link = page.locator("a")

    def refresh(times):
        for _ in range(times):
            with page.expect_response(lambda response: "_rsc=" in response.url):
                page.evaluate("next.router.refresh()")
            page.evaluate(TWO_FRAMES)

    page.goto(str(shop.base_url))
    link.scroll_into_view_if_needed()
    page.wait_for_function("window.next?.router")
    refresh(3)
    expect(link).to_have_text("Buy")
    assert service.api.status("buy-button")["decisions"] == 0

    page.click("text=Remember me")
    expect(link).to_have_text("Buy now, while stocks last")
    link.scroll_into_view_if_needed()
    link.evaluate("""(link) => new MutationObserver(() => (window.changed = true))
      .observe(link, { characterData: true, childList: true, subtree: true })""")
    refresh(6)
    assert page.evaluate("window.changed") is None

    response = page.reload()
    assert "while stocks last" in response.text()
    (cookie,) = context.cookies()
    assert response.header_value("set-cookie").startswith(f"fanmill_id={cookie['value']};")
    page.wait_for_function("Object.keys(document.querySelector('a')).length")
    link.click()
    wait_for(lambda: counts(service, "buy-button", "rewards") == {"plain": 0, "urgent": 1})
    assert counts(service, "buy-button", "decisions") == {"plain": 0, "urgent": 1}

    service.api.steer("conclude", "buy-button", winner="urgent")
    assert "while stocks last" in shop.get("/").text


def check_nothing_is_prerendered_or_cached(shop, service):
    def shown(path):
        return re.search(r"arm=(\w+);unit=(\w+);", shop.get(path).text).groups()

    assert service.api.status("js-cached")["decisions"] == 0
    assert len({shown("/prerendered") for _ in range(3)}) == 3
    assert shown("/cached") == ("urgent", "maria")
    service.api.steer("conclude", "js-cached", winner="plain")
    assert shown("/cached") == ("plain", "maria")
