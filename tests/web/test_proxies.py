"""The service behind a proxy: a real nginx, SCRIPT_NAME, and the headers that others rewrite."""

import re
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from fanmill_client import Client
from testbed.api import ADMIN_KEY, CLIENT_KEY
from testbed.processes import Process, find_program, free_port, wait_for

MANUAL = Path(__file__).parents[2] / "docs" / "deployment.md"
NGINX = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
    uwsgi_temp_path .; scgi_temp_path .;
    upstream fanmill {{ server 127.0.0.1:{upstream}; }}
    server {{
        listen 127.0.0.1:{port};
        {location}
        location = /favicon.ico {{ return 204; }}
        location / {{ return 404; }}
    }}
}}
"""


@pytest.fixture
def proxied(start_server, tmp_path):
    """The service's address behind nginx, which is set up as the manual says."""
    program = find_program("nginx", "nginx-light")
    server, port, nginx = start_server(workers=1, trusted_proxies=1), free_port(), Process()
    (location,) = re.findall(r"```nginx\n(location /fanmill/.*?)```", MANUAL.read_text(), re.S)
    config = NGINX.format(upstream=server.port, port=port, location=location)
    (tmp_path / "nginx.conf").write_text(config)
    nginx.spawn([program, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"], tmp_path / "log")
    url = f"http://127.0.0.1:{port}/fanmill"

    def answers():
        assert nginx.process.poll() is None, (tmp_path / "log").read_text()
        return httpx.get(f"{url}/healthz", trust_env=False).is_success

    try:
        wait_for(answers, ignoring=[httpx.TransportError])
        yield url
    finally:
        nginx.kill()


@pytest.mark.drill
def test_the_dashboard_and_the_sdk_work_behind_a_proxy_that_strips_a_prefix(proxied):
    program, faults = find_program("chromium", "chromium"), []
    with sync_playwright() as playwright:
        options = ["--disable-background-networking"]
        page = playwright.chromium.launch(executable_path=program, args=options).new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("response", lambda answer: answer.status < 400 or faults.append(answer.url))

        page.goto(f"{proxied}/new")
        page.get_by_label("Key").fill(ADMIN_KEY)
        page.keyboard.press("Enter")
        page.wait_for_url(f"{proxied}/new")
        page.locator("[name=key]").fill("button")
        page.locator("[name='arms.key']").nth(1).fill("green")
        page.get_by_label("Window: unit").first.select_option("seconds")
        page.get_by_role("button", name="Create and start").click()
        page.wait_for_url(lambda url: url.startswith(f"{proxied}/experiments/button"))
        with Client(proxied, CLIENT_KEY, timeout=30, strict=True) as client:
            assert client.choose("button", "u", default="none").reason == "assigned"
        page.goto(f"{proxied}/experiments/button")
        page.get_by_role("link", name="Conclude").click()
        expect(page.get_by_role("dialog")).to_be_visible(timeout=60_000)

        tabs = [f"/experiments/button{tab}" for tab in ("", "/settings", "/code")]
        for path in ("/", "/units?unit=u", "/reference", *tabs):
            html = page.goto(proxied + path).text()
            assert re.findall(r'="(/(?!fanmill/)[^"]*)"', html) == [], path
        assert proxied in page.content()
    assert faults == []


@pytest.mark.parametrize(
    ("proxies", "header", "prefix"),
    [
        (0, "/ab", ""),
        (1, "/ab", "/ab"),
        (1, "/tools/ab/", "/tools/ab"),
        (1, "/", ""),
        (2, "/forged, /ab", "/ab"),
        (1, "//other.example", ""),
        (1, "/\\other.example", ""),
        (1, "https://other.example", ""),
    ],
)
def test_only_a_trusted_proxys_plain_path_is_a_prefix(
    open_api, sqlite_url, proxies, header, prefix
):
    api = open_api(sqlite_url, trusted_proxies=proxies)
    answer = api.http.get("/", headers={"X-Forwarded-Prefix": header})
    assert answer.headers["Location"] == f"{prefix}/sign-in"


def test_with_script_name_every_route_answers_with_the_prefix_and_without(
    start_server, monkeypatch
):
    # The start of `/healthz`, which is not under it.
    monkeypatch.setenv("SCRIPT_NAME", "/health")
    api = start_server(workers=1).api
    api.create()
    for prefix in ("", "/health"):
        assert api.http.get(f"{prefix}/healthz").json()["status"] == "ok"
        chosen = api.http.post(f"{prefix}/choose", json={"experiment": "test"})
        assert chosen.json()["reason"] == "assigned"
        assert api.http.get(prefix or "/").headers["Location"] == "/health/sign-in"


def test_a_forwarded_address_is_one_whatever_its_port(open_api, sqlite_url):
    api = open_api(sqlite_url, trusted_proxies=1, browser_rate=3)
    api.create()
    page = api.holding("browser", experiments=["test"])

    def statuses(*addresses):
        body = {"experiment": "test", "unit": "u"}
        headers = ({"X-Forwarded-For": f"198.51.100.9, {one}"} for one in addresses)
        return [page.http.post("/choose", json=body, headers=one).status_code for one in headers]

    allowed = [200, 200, 200, 429]
    assert statuses("192.0.2.1:1", "192.0.2.1:50000", "::ffff:192.0.2.1:80", "192.0.2.1") == allowed
    assert (
        statuses("[2001:db8::1]:1", "[2001:db8::1]", "2001:db8::1:50000", "2001:db8::1") == allowed
    )
    assert statuses("192.0.2.2:1", "[2001:db8:1::1]:1") == [200, 200]


@pytest.mark.parametrize("form", ['"{}-gzip"', 'W/"{}-br"', '"other-zstd", "{}-zstd"'])
def test_an_etag_holds_after_a_proxy_has_added_its_encoding(quick_api, form):
    def rewritten(answer):
        return form.format(answer.headers["ETag"].strip('"'))

    http, path = quick_api.http, "/admin/experiments/test"
    quick_api.create()
    seen = {"If-Match": rewritten(http.get(path))}
    edits = [http.patch(path, json={"traffic": share}, headers=seen) for share in (0.5, 0.2)]
    assert [one.status_code for one in edits] == [200, 412]

    flags, body = "/ofrep/v1/evaluate/flags", {"context": {"targetingKey": "u"}}
    seen = {"If-None-Match": rewritten(http.post(flags, json=body))}
    assert http.post(flags, json=body, headers=seen).status_code == 304
