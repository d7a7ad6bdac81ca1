"""The rate and the peak memory of `fanmill import`, for a small file and a large one."""

import json
import os
import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

import click
import psutil

from benchmarks.speed import load
from testbed.api import CLIENT_KEY
from testbed.processes import Server

GOAL_ROWS_A_SECOND = 5000
REWARD = {"type": "bounded", "min": 0, "max": 500, "aggregation": "sum", "event": "purchase"}


def _orders(server: Server, rows: int) -> Path:
    """Every row is a new unit's, and is recorded, which is the most work that a row can be."""
    numbers = load.fresh_units()[:rows]
    file = server.folder / "orders.csv"
    with file.open("w") as orders:
        orders.write("unit,event,value,at\n")
        for first in range(0, rows, 1000):
            units = [load.unit(number) for number in numbers[first : first + 1000]]
            server.api.choose_many(units)
            at = f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S.%f} UTC"
            orders.writelines(f"{u},purchase,{int(u[:4], 16) / 4},{at}\n" for u in units)
    return file


def _peak_bytes(process: psutil.Popen) -> int:
    """Sampled, because the kernel's own peak for a child starts at the size of its parent."""
    peak = 0
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.05)
    return peak


def measure(rows: int, *, postgres: bool) -> float:
    with load.fanmill(postgres=postgres) as server:
        server.api.create(policy={"type": "fixed"}, reward=REWARD)
        command = [sys.executable, "-m", "fanmill.cli", "import", _orders(server, rows), "--json"]
        settings = {"FANMILL_URL": server.url, "FANMILL_CLIENT_KEY": CLIENT_KEY, "NO_PROXY": "*"}
        started = time.perf_counter()
        with psutil.Popen(command, env=os.environ | settings, stdout=subprocess.PIPE) as process:
            peak = _peak_bytes(process)
            seconds = time.perf_counter() - started
            statuses = json.load(process.stdout)["statuses"]
    if statuses != {"recorded": rows}:
        raise click.ClickException(f"Not every row was recorded: {statuses}")
    print(f"{rows:,} rows: {seconds:.1f} s, {rows / seconds:,.0f} a second, {peak / 1e6:.0f} MB")
    return rows / seconds


@click.command()
@click.option("--rows", default=1_000_000, show_default=True, help="The small file has a tenth.")
@click.option("--postgres", is_flag=True, help="With Redis, in place of SQLite.")
def main(rows: int, postgres: bool) -> None:
    """The time is the whole command's, with its start and its first reading of the file."""
    measure(rows // 10, postgres=postgres)
    if measure(rows, postgres=postgres) < GOAL_ROWS_A_SECOND:
        raise click.ClickException(f"The goal is {GOAL_ROWS_A_SECOND:,} rows a second.")


if __name__ == "__main__":
    main()
