"""The commands talk only to a service of their own release."""

from importlib.metadata import version

import httpx
import pytest

from fanmill.cli.admin import remote
from tests.support.command import fanmill, route


@pytest.fixture
def service_says(monkeypatch):
    """The command is 1.4.0. Gives the paths that it asks a service with this health check for."""
    monkeypatch.setattr(remote, "version", lambda package: "1.4.0")

    def set_up(**health):
        paths = []

        def answer(request):
            paths.append(request.url.path)
            pages = [{"status": "ok", **health}, {"keys": [], "next_cursor": "2"}]
            last = {"keys": [], "next_cursor": None}
            return httpx.Response(200, json=[*pages, last][len(paths) - 1])

        route(monkeypatch, httpx.MockTransport(answer))
        return paths

    return set_up


@pytest.mark.parametrize(
    ("health", "named"),
    [({"version": "1.5.0"}, "1.5.0"), ({"version": "0.4.0"}, "0.4.0"), ({}, "0.2.0 or older")],
)
def test_another_release_is_refused_before_anything_is_sent(service_says, health, named):
    paths = service_says(**health)
    (line,) = fanmill("keys", "create", "app", "--role", "client", code=1).stderr.splitlines()
    assert f"is Fanmill 1.4.0, but {remote.DEFAULT_URL} runs {named}. Use the `fanmill`" in line
    assert paths == ["/healthz"]


def test_a_patch_release_passes_and_is_asked_for_its_version_once(service_says):
    paths = service_says(version="1.4.2")
    fanmill("keys", "list")
    assert paths == ["/healthz", "/admin/keys", "/admin/keys"]


def test_the_health_check_gives_the_version(quick_api):
    assert quick_api.call("GET", "/healthz") == {"status": "ok", "version": version("fanmill")}
