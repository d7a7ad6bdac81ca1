"""The time that /choose takes while a large experiment is exported, backed up and deleted."""

import sqlite3
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import click
import httpx
import numpy as np

from benchmarks.speed import load
from testbed.api import Api
from testbed.processes import Server, wait_for

PAUSE_SECONDS = 0.005


def probe(server: Server, name: str, work: Callable[[], object]) -> None:
    """Enrol new units one after another for as long as `work` runs."""
    units, waits, degraded = iter(load.fresh_units()), [], 0
    memory, began = _memory(server), time.perf_counter()
    with httpx.Client(base_url=server.url, trust_env=False) as http, ThreadPoolExecutor() as pool:
        api, working = Api(http), pool.submit(work)
        while not working.done():
            started = time.perf_counter()
            degraded += api.choose(load.unit(next(units)), "live")["reason"] != "assigned"
            waits.append(1000 * (time.perf_counter() - started))
            time.sleep(PAUSE_SECONDS)
        working.result()
    median, p99, longest = np.percentile(waits, [50, 99, 100])
    print(
        f"{name}: {time.perf_counter() - began:.0f} s; /choose median {median:.1f} ms,"
        f" p99 {p99:.1f} ms, longest {longest:.0f} ms, {degraded} of {len(waits):,} degraded;"
        f" workers' memory {(_memory(server) - memory) / 1e6:+.0f} MB"
    )


def _fill(server: Server, decisions: int) -> None:
    """One decision in sixteen gets a reward."""
    for first in range(0, decisions, 1000):
        units = map(load.unit, range(first, min(first + 1000, decisions)))
        server.api.visit(units, lambda choice: 1 if choice["unit"].endswith("0") else None)


def _memory(server: Server) -> int:
    return sum(worker.memory_info().rss for worker in server.workers())


def _run(server: Server, *arguments: str) -> None:
    command = [sys.executable, "-m", "fanmill.cli", *arguments]
    env = server.env | {"FANMILL_URL": server.url}
    subprocess.run(command, env=env, cwd=server.folder, check=True, stdout=subprocess.DEVNULL)


def _delete(server: Server) -> None:
    server.api.steer("archive")
    server.api.call("DELETE", "/admin/experiments/test")
    with closing(sqlite3.connect(server.folder / "data" / "fanmill.db")) as database:
        count = "SELECT count(*) FROM experiments"
        wait_for(lambda: database.execute(count).fetchall() == [(1,)], 3600)


@click.command()
@click.option("--decisions", default=1_000_000, show_default=True)
def main(decisions: int) -> None:
    with load.fanmill() as server:
        for key in ("test", "live"):
            server.api.create(key, **load.FOLDING)
        _fill(server, decisions)
        load.wait_until_folded(server)
        print(f"{server.api.status()['decisions']:,} decisions on SQLite")
        probe(server, "at rest", lambda: time.sleep(10))
        probe(server, "export", lambda: _run(server, "export", "test"))
        probe(server, "backup", lambda: _run(server, "backup", "backup.db"))
        probe(server, "deletion", lambda: _delete(server))


if __name__ == "__main__":
    main()
