"""The `fanmill` command, run in this process."""

from functools import partial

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


def cells(output):
    """Each line with single spaces, so that a table's row can be written out in a test."""
    return [" ".join(line.split()) for line in output.splitlines()]
