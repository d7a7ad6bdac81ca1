import gzip
import json
from pathlib import Path

import pytest

from testbed.api import ADMIN_KEY, CLIENT_KEY, arms_by_key
from testbed.processes import free_port

ROOT = Path(__file__).parents[2]
OPENING = """
import { Client } from "fanmill-client";
const client = new Client({ url, key, timeoutMs: 60_000 });
"""


@pytest.fixture
def run(app, service, experiment):
    def ran(source, url=service.url):
        return app.script(OPENING + source, url=url, key=CLIENT_KEY, experiment=experiment)

    return ran


@pytest.mark.parametrize("subject", ["choosing", "cache", "outbox", "fake"])
def test_the_client_keeps_its_promises_on_a_pretend_clock(app, subject):
    report = app.run(app.node, "--test-reporter=tap", f"node/{subject}.test.js").stdout
    assert "# fail 0" in report
    assert "# pass 0" not in report


def test_the_main_entry_is_under_7_kb_gzipped_and_depends_on_nothing(app):
    installed = app.folder / "node_modules/fanmill-client"
    bundle = app.bundle("--minify", installed / "dist/index.js")
    assert len(gzip.compress(bundle.encode())) < 7000
    assert "dependencies" not in json.loads((installed / "package.json").read_text())


def test_the_file_that_the_service_serves_is_built_from_the_present_source(app):
    built = app.run("npm", "run", "--silent", "script", cwd=ROOT / "clients/js").stdout
    is_current = built == (ROOT / "service/fanmill/web/fanmill.js").read_text("utf-8")
    assert is_current, "run `npm run build:script` in clients/js"


def test_every_entry_can_be_required_without_a_loader_of_es_modules(app):
    source = """
    const { Client } = require("fanmill-client");
    const { FakeClient } = require("fanmill-client/testing");
    const { useChoice } = require("fanmill-client/react");
    const isModule = require("node:util").types.isModuleNamespaceObject(require("fanmill-client"));
    console.log(new FakeClient() instanceof Client, typeof useChoice, isModule);
    """
    done = app.run(app.node, "--input-type=commonjs", input=source)
    assert done.stdout == "true function false\n"


def test_a_client_can_be_made_where_timers_requests_and_random_numbers_are_forbidden(app):
    source = """
    const forbid = () => { throw new Error("not outside a request"); };
    const { stdout } = process;
    const edge = { getRandomValues: forbid, on: forbid, off: forbid };
    const globals = { setTimeout: forbid, setInterval: forbid, fetch: forbid, crypto: edge };
    for (const [name, value] of Object.entries({ ...globals, process: edge })) {
      Object.defineProperty(globalThis, name, { value });
    }
    Math.random = forbid;
    const { Client } = await import("fanmill-client");
    stdout.write(String(new Client({ url: "http://127.0.0.1", key: "k" }).stats.pending));
    """
    assert app.script(source).stdout == "0"


def test_node_ends_by_itself_and_delivers_its_rewards_first(run, service, experiment):
    run("""
    void client.choose(experiment, { unit: "anon", default: "blue" });
    void client.alias("anon", experiment);
    for (let n = 0; n < 500; n++) client.reward(experiment, { unit: experiment, value: 1 });
    """)
    assert arms_by_key(service.api.status(experiment))["green"]["rewards"] == 500


def test_with_the_service_down_it_falls_back_and_says_what_it_dropped(run):
    source = """
    console.log((await client.choose(experiment, { unit: 1, default: "blue" })).reason);
    client.track("purchase", { unit: 1 });
    await client.close(0);
    """
    done = run(source, url=f"http://127.0.0.1:{free_port()}")
    assert done.stdout == "fallback\n"
    assert "reward dropped" in done.stderr


@pytest.mark.parametrize("change", ["pause", "conclude", "restart"])
def test_a_change_at_the_real_service_reaches_the_cache(app, service, experiment, change):
    source = """
    import { Client } from "fanmill-client";
    const asked = [];
    const counting = (address, init) => {
      asked.push(new URL(address).pathname);
      return fetch(address, init);
    };
    // Time stands still but for the step below, so that a slow machine changes nothing.
    let clock = 0;
    Date.now = () => clock;
    Object.defineProperty(performance, "now", { value: Date.now });
    const later = setTimeout;
    globalThis.setTimeout = (run) => later(run, 60_000);
    const client = new Client({ url, key, timeoutMs: 60_000, fetch: counting });
    const choose = () => client.choose(experiment, { unit: experiment, default: "blue" });
    await choose();
    const headers = { "X-API-Key": admin };
    const route = `${url}/admin/experiments/${experiment}/${change}`;
    await fetch(route, { method: "POST", headers, body });
    const reasons = [(await choose()).reason];
    clock += 2000;
    let choice;
    while (asked.length < 3) {
      choice = await choose();
      await new Promise((resolve) => later(resolve, 5));
    }
    console.log(JSON.stringify([asked, [...reasons, choice.reason]]));
    """
    body, reason = {
        "pause": ({}, "sticky"),
        "conclude": ({"winner": "blue"}, "winner"),
        "restart": ({"run": 1}, "assigned"),
    }[change]
    done = app.script(
        source,
        url=service.url,
        key=CLIENT_KEY,
        admin=ADMIN_KEY,
        experiment=experiment,
        change=change,
        body=json.dumps(body),
    )
    assert json.loads(done.stdout) == [["/choose", "/revisions", "/choose"], ["sticky", reason]]


def test_the_manuals_examples_for_node_run(app, service, experiment):
    settings = (
        f"Object.assign(process.env, {{ FANMILL_URL: url, FANMILL_CLIENT_KEY: {CLIENT_KEY!r} }});"
    )
    whole = [e for e in app.examples("javascript.md") if e.startswith("import") and "user-42" in e]
    assert len(whole) == 2
    for example in whole:
        source = settings + example.replace("checkout-button", experiment)
        warnings = app.script(source, url=service.url).stderr.splitlines()
        # A loaded machine may miss the example's default deadline.
        assert [line for line in warnings if "(timeout)" not in line] == []
