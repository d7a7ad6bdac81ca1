"""What the Python client adds to a request: `python benchmarks/sdk.py`.

It starts a service of its own, and times `choose` against the same request made with bare
httpcore on a kept-alive connection. The two take turns, so both meet the same noise. Forced
choices are the strictest case, because the service does least for them.
"""

import argparse
import asyncio
import itertools
import os
import secrets
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import httpcore

from fanmill_client import AdminClient, AsyncClient, Client, Unavailable

GOAL = 1.5
TURN = 50


@contextmanager
def service() -> Iterator[tuple[str, str]]:
    """A new service with one experiment. Gives its URL and client key."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url, admin_key, key = f"http://127.0.0.1:{port}", secrets.token_hex(), secrets.token_hex()
    command = [sys.executable, "-m", "fanmill.cli", "serve", f"--port={port}", "--workers=1"]
    with tempfile.TemporaryDirectory() as folder:
        environment = {k: v for k, v in os.environ.items() if not k.startswith("FANMILL_")}
        environment |= {
            "FANMILL_DATA_DIR": folder,
            "FANMILL_ADMIN_KEY": admin_key,
            "FANMILL_CLIENT_KEY": key,
        }
        with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
            try:
                with AdminClient(url, admin_key) as admin:
                    while process.poll() is None:
                        with suppress(Unavailable):
                            admin.create("button", ["blue", "green"])
                            break
                        time.sleep(0.1)
                yield url, key
            finally:
                process.terminate()


def compare(url: str, key: str, calls: int, force: str | None) -> dict[str, float]:
    """The median seconds for each way of asking. Every call is for a new unit."""
    units = (f"{force}-{number}" for number in itertools.count())
    headers = [(b"Authorization", f"Bearer {key}".encode()), (b"Content-Type", b"application/json")]
    template = '{"experiment":"button","unit":"%s"' + (f',"force":"{force}"}}' if force else "}")
    target = httpcore.URL(f"{url}/choose")
    times: dict[str, list[float]] = {"bare": [], "Client": [], "AsyncClient": []}

    def bare() -> None:
        body = (template % next(units)).encode()
        if pool.request("POST", target, headers=headers, content=body).status != 200:
            raise SystemExit("The bare request was refused.")

    def take_turn(name: str, call: Callable[[], object]) -> None:
        for _ in range(TURN):
            start = time.perf_counter()
            call()
            times[name].append(time.perf_counter() - start)

    async def run() -> None:
        async with AsyncClient(url, key, timeout=10, strict=True) as awaited:
            for _ in range(calls // TURN):
                take_turn("bare", bare)
                take_turn(
                    "Client", lambda: client.choose("button", next(units), default="", force=force)
                )
                for _ in range(TURN):
                    start = time.perf_counter()
                    await awaited.choose("button", next(units), default="", force=force)
                    times["AsyncClient"].append(time.perf_counter() - start)

    with httpcore.ConnectionPool() as pool, Client(url, key, timeout=10, strict=True) as client:
        asyncio.run(run())
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def time_rewards(url: str, key: str, calls: int) -> tuple[float, float]:
    """The median seconds in `reward`, and the rewards delivered each second."""
    seconds = []
    with Client(url, key, strict=True) as client:
        began = time.perf_counter()
        for number in range(calls):
            start = time.perf_counter()
            client.reward("button", f"None-{number}")
            seconds.append(time.perf_counter() - start)
        client.flush(120)
        return statistics.median(seconds), calls / (time.perf_counter() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=3000, help="for each way of asking")
    calls = max(parser.parse_args().calls, TURN)
    ratios = []
    with service() as (url, key):
        for case, force in [("new unit", None), ("forced", "green")]:
            medians = compare(url, key, calls, force)
            for name, median in medians.items():
                ratios.append(median / medians["bare"])
                print(f"{case:<10}{name:<13}{median * 1e6:>7.0f} µs{ratios[-1]:>7.2f} × bare")
        in_call, rate = time_rewards(url, key, 3 * calls)
    print(f"reward returns in {in_call * 1e6:.0f} µs; {rate:,.0f} are delivered a second")
    if max(ratios) > GOAL:
        raise SystemExit(f"A choose cost more than {GOAL} times a bare request.")


if __name__ == "__main__":
    main()
