"""What the Python client adds to a request: `python benchmarks/sdk.py`.

It starts a service of its own, and times `choose` against the same request made with bare
httpcore on a kept-alive connection, blocking or async as the client is. They take turns, so all
meet the same noise. Forced choices are the strictest case: the service does least for them.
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
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import httpcore

from fanmill_client import AdminClient, AsyncClient, Client, Unavailable

GOAL = 1.5
TURN = 50
BASELINES = {"Client": "bare", "AsyncClient": "bare async"}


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
    times: dict[str, list[float]] = defaultdict(list)

    def bare(pool: httpcore.ConnectionPool | httpcore.AsyncConnectionPool) -> Any:
        body = (template % next(units)).encode()
        return pool.request("POST", target, headers=headers, content=body)

    def choose(client: Client | AsyncClient) -> Any:
        return client.choose("button", next(units), default="", force=force)

    async def take_turn(name: str, call: Callable[[], Any]) -> None:
        for _ in range(TURN):
            start = time.perf_counter()
            answer = call()
            if "async" in name.lower():
                answer = await answer
            times[name].append(time.perf_counter() - start)
            if isinstance(answer, httpcore.Response) and answer.status != 200:
                raise SystemExit("The bare request was refused.")

    async def run() -> None:
        async with (
            httpcore.AsyncConnectionPool() as async_pool,
            AsyncClient(url, key, timeout=10, strict=True) as async_client,
        ):
            for _ in range(calls // TURN):
                await take_turn("bare", lambda: bare(pool))
                await take_turn("Client", lambda: choose(client))
                await take_turn("bare async", lambda: bare(async_pool))
                await take_turn("AsyncClient", lambda: choose(async_client))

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
                blocking = median / medians["bare"]
                print(f"{case:<10}{name:<13}{median * 1e6:>7.0f} µs{blocking:>7.2f} × bare")
            ratios += [medians[client] / medians[bare] for client, bare in BASELINES.items()]
        in_call, rate = time_rewards(url, key, 3 * calls)
    print(f"reward returns in {in_call * 1e6:.0f} µs; {rate:,.0f} are delivered a second")
    if max(ratios) > GOAL:
        raise SystemExit(f"A choose cost more than {GOAL} times a bare request.")


if __name__ == "__main__":
    main()
