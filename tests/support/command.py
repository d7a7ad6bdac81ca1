"""The `fanmill` command, run in this process."""

from functools import partial
from importlib.metadata import version

import httpx
from click.testing import CliRunner

from fanmill.cli import main
from testbed.api import ADMIN_KEY

LOCAL_URL = "http://fanmill.test"


def fanmill(*arguments, code=0, **environment):
    """Run it with the admin key, check its exit code, and give click's result."""
    settings = {"FANMILL_ADMIN_KEY": ADMIN_KEY, "FANMILL_URL": None, "NO_PROXY": "*"} | environment
    settings |= {"FORCE_COLOR": None, "TTY_COMPATIBLE": None}
    result = CliRunner().invoke(
        main, list(map(str, arguments)), env=settings, catch_exceptions=False
    )
    assert result.exit_code == code, result.output
    return result


def route(monkeypatch, transport):
    """Send every command's requests to this transport, in place of the network."""
    monkeypatch.setattr(httpx, "Client", partial(httpx.Client, transport=transport))


def stand_in(monkeypatch, answer):
    """Let `answer(request)` play a service of this release, apart from its health check."""

    def handle(request):
        health = httpx.Response(200, json={"status": "ok", "version": version("fanmill")})
        return health if request.url.path == "/healthz" else answer(request)

    route(monkeypatch, httpx.MockTransport(handle))


def cells(output):
    """Each line with single spaces, so that a table's row can be written out in a test."""
    return [" ".join(line.split()) for line in output.splitlines()]
