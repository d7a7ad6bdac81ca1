"""`fanmill demo`: a throwaway service with simulated visitors."""

import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from urllib.parse import urlencode

import click
import httpx

from fanmill.app.access import sessions
from fanmill.app.service import Service
from fanmill.app.settings import KEY_VARIABLES, read_settings
from fanmill.cli.demo.visitors import STORIES, Visitors, arrivals
from fanmill.cli.terminal import say

HOST = "127.0.0.1"
USUAL_PORT = 8000
TICK_SECONDS = 0.25
START_SECONDS = 120


@click.command()
@click.option("--port", type=click.IntRange(1, 65535), help="[default: 8000, or any that is free]")
def command(port: int | None) -> None:
    """Watch experiments finish, on simulated visitors and a throwaway database."""
    port = _free_port(port)
    # Being told to stop, or losing the terminal, cleans up as Ctrl-C does.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt), tempfile.TemporaryDirectory(prefix="fanmill-demo-") as folder:
        # None of a real installation's settings may reach the demo.
        environ = {k: v for k, v in os.environ.items() if not k.startswith("FANMILL_")}
        environ |= {"FANMILL_DATA_DIR": folder, "FANMILL_ADMIN_KEY": secrets.token_urlsafe(24)}
        environ["FANMILL_CLIENT_KEY"] = secrets.token_urlsafe(24)
        try:
            with _serving(port, environ) as http:
                visitors = Visitors(http)
                visitors.create_experiments()
                _welcome(f"http://{HOST}:{port}", environ)
                _feed(visitors)
        except httpx.HTTPError as error:
            raise click.ClickException(f"The demo's service stopped answering: {error}") from error


def _free_port(wanted: int | None) -> int:
    for port in [wanted] if wanted else [USUAL_PORT, 0]:
        with suppress(OSError), socket.create_server((HOST, port)) as probe:
            return int(probe.getsockname()[1])
    raise click.ClickException(f"Port {wanted} is not free. Give another with --port.")


@contextmanager
def _serving(port: int, environ: dict[str, str]) -> Iterator[httpx.Client]:
    program = [sys.executable, "-P", "-m", "fanmill.cli", "serve", "--workers=1", f"--port={port}"]
    # The server gets its own session, so that Ctrl-C reaches it only once, through this process.
    server = subprocess.Popen(program, env=environ, start_new_session=True)
    headers = {"X-API-Key": environ["FANMILL_ADMIN_KEY"]}
    try:
        url = f"http://{HOST}:{port}"
        with httpx.Client(base_url=url, headers=headers, timeout=30, trust_env=False) as http:
            _wait_until_ready(http, server)
            yield http
    finally:
        server.terminate()
        server.wait()


def _wait_until_ready(http: httpx.Client, server: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if http.get("/readyz").is_success:
                return
        time.sleep(0.1)
    raise click.ClickException("The demo's service did not start. The cause is above.")


def _welcome(url: str, environ: dict[str, str]) -> None:
    with closing(Service(read_settings(environ))) as service:
        token = sessions.make_link(service, environ["FANMILL_ADMIN_KEY"])
    query = urlencode({"token": token, "next": f"/experiments/{STORIES[0].key}"}, safe="/")
    say(f"{len(STORIES)} experiments are running on simulated visitors.", style="bold")
    # Print the link unwrapped, since a wrapped link cannot be clicked.
    click.echo(f"\nOpen this link, which signs you in:\n\n  {url}/sign-in/link?{query}\n")
    click.echo(f"To try the API: export FANMILL_URL={url} \\")
    click.echo("  " + " ".join(f"{name}={environ[name]}" for name in KEY_VARIABLES))
    click.echo("\nCtrl-C stops the demo and deletes its data.\n")


def _feed(visitors: Visitors) -> None:
    started = time.monotonic()
    while True:
        elapsed = time.monotonic() - started
        visitors.arrive(until=arrivals(elapsed))
        for line in visitors.news():
            say(f"{elapsed:4.0f} s  {line}")
        time.sleep(TICK_SECONDS)
