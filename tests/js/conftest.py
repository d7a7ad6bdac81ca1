"""Every test here runs the package as a user gets it: packed, and installed in another folder."""

import json
import re
import secrets
import shutil
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from testbed.api import CLIENT_KEY
from testbed.processes import Server, find_program
from tests.js.browsing import PATIENCE_MILLIS

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "clients/js"
TOOLS = PACKAGE / "node_modules"
JSX = "--jsx=automatic"
# Headless Chromium's own user agent is a crawler's.
PERSON = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 Chrome/140.0.0.0 Safari/537.36"


class App:
    """A folder outside the checkout, with the package and the scripts of these tests."""

    def __init__(self, folder):
        self.folder = folder
        self.node = find_program("node", "nodejs")

    def run(self, *command, **options):
        options = {"cwd": self.folder, "timeout": 120} | options
        done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done

    def script(self, source, **constants):
        """Runs a module in Node to its natural end. Each keyword is a constant in it."""
        head = "".join(f"const {name} = {json.dumps(v)};\n" for name, v in constants.items())
        return self.run(self.node, "--input-type=module", input=head + source)

    def bundle(self, *arguments):
        return self.run(TOOLS / ".bin/esbuild", "--bundle", "--format=esm", *arguments).stdout

    def examples(self, page, language="js"):
        text = (ROOT / "docs" / page).read_text("utf-8")
        return re.findall(rf"```{language}\n(.*?)```", text, re.S)


@pytest.fixture(scope="session")
def starting(tmp_path_factory):
    """The service, which starts while the package is being built."""
    folder = tmp_path_factory.mktemp("service")
    shared = Server(folder, workers=1, cors_origins="*", browser_rate=100_000)
    try:
        yield shared.start(wait=False)
    finally:
        shared.remove()


@pytest.fixture(scope="session")
def app(tmp_path_factory, starting):
    made, npm = App(tmp_path_factory.mktemp("app")), find_program("npm", "npm")
    if not TOOLS.exists():
        pytest.skip("the JavaScript tools are missing: `make test` installs them")
    source = tmp_path_factory.mktemp("package")
    built = shutil.ignore_patterns("node_modules", "dist", "*.tgz")
    shutil.copytree(PACKAGE, source, ignore=built, dirs_exist_ok=True)
    (source / "node_modules").symlink_to(TOOLS)
    made.run(npm, "pack", "--offline", cwd=source)
    (made.package,) = source.glob("*.tgz")
    (made.folder / "package.json").write_text('{"type": "module"}')
    made.run(npm, "install", "--offline", "--no-audit", "--no-fund", made.package)
    for name in ("react", "react-dom", "@openfeature", "@types"):
        (made.folder / "node_modules" / name).symlink_to(TOOLS / name)
    for name in ("node", "pages"):
        shutil.copytree(Path(__file__).with_name(name), made.folder / name)
    return made


@pytest.fixture(scope="session")
def service(starting):
    """A real server that answers pages. With one worker, a change is seen by the next request."""
    starting.wait_until_ready()
    return starting


@pytest.fixture
def experiment(service):
    """The key of a new experiment that sums rewards, in which every new unit gets green."""
    key = f"js-{secrets.token_hex(4)}"
    service.api.create(
        key,
        ["blue", {"key": "green", "payload": {"color": "#0a0"}}],
        policy={"type": "fixed", "weights": {"blue": 1e-9, "green": 1}},
        reward={"type": "bounded", "min": 0, "max": 1000, "aggregation": "sum"},
    )
    return key


class Files(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture(scope="session")
def site(app):
    """The address at which the app's folder is served, with its scripts bundled."""
    (recipe,) = [one for one in app.examples("openfeature.md") if "web-sdk" in one]
    (app.folder / "pages/recipe.js").write_text(recipe)
    first = app.examples("javascript.md")[0].replace('"checkout-button"', "experiment")
    # A busy machine must not turn the answer into a fallback.
    (app.folder / "pages/first.js").write_text(first.replace("{ url:", "{ timeoutMs: 6e4, url:"))
    scripts = ("plain.js", "react.jsx", "recipe.js", "first.js")
    app.bundle(*(f"pages/{name}" for name in scripts), JSX, "--outdir=out")
    app.bundle("node/render.jsx", JSX, "--packages=external", "--outdir=out")
    (app.folder / "next.html").write_text("<h1>Next</h1>")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Files, directory=app.folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://www.shop.test:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="session")
def browser_key(service):
    return service.api.issue("browser", experiments=["js-*", "*-button"])


# Not for the session: Playwright's event loop would be in the way of other modules' asyncio.
@pytest.fixture(scope="module")
def browser():
    program = find_program("chromium", "chromium")
    with sync_playwright() as playwright:
        arguments = ["--disable-background-networking", "--no-proxy-server"]
        arguments += ["--host-resolver-rules=MAP *.shop.test 127.0.0.1"]
        yield playwright.chromium.launch(executable_path=program, args=arguments)


@pytest.fixture
def user_agent():
    return PERSON


@pytest.fixture
def context(browser, user_agent):
    """One visitor. The test fails on an exception, an unhandled rejection or a React error."""
    faults = []
    context = browser.new_context(user_agent=user_agent)
    context.set_default_timeout(PATIENCE_MILLIS)
    context.on("weberror", lambda error: faults.append(error.error))
    context.on("console", lambda line: is_fault(line) and faults.append(line.text))
    yield context
    context.close()
    assert faults == []


def is_fault(line):
    return line.type == "error" and not line.text.startswith("Failed to load resource")


@pytest.fixture
def page(context):
    return context.new_page()


@pytest.fixture
def publish(app, site):
    """Puts HTML on the site, and gives its address."""

    def published(html):
        name = f"{secrets.token_hex(4)}.html"
        (app.folder / name).write_text(f"<!doctype html>{html}")
        return f"{site}/{name}"

    return published


@pytest.fixture
def visit(publish, page, service, browser_key):
    """Opens a page with this script and HTML. Each other keyword is a global in it.

    The page's client has consent, unless `options` replaces that.
    """

    def opened(script, html="", *, url=service.url, options=None, **names):
        settings = {"url": url, "key": browser_key, "timeoutMs": PATIENCE_MILLIS}
        names["settings"] = settings | ({"consent": True} if options is None else options)
        page.goto(
            publish(
                f"<main>{html}</main><script>Object.assign(window, {json.dumps(names)})</script>"
                f'<script type="module" src="out/{script}.js"></script>'
            )
        )

    return opened


@pytest.fixture
def rendered(app, site, service, experiment):
    """The shop as a server renders it, for a unit that has the experiment's key as its id."""
    arguments = service.url, CLIENT_KEY, experiment, experiment
    return json.loads(app.run(app.node, "out/render.js", *arguments).stdout)
