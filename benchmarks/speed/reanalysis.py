"""A re-analysis from the log and the log's pruning, beside /choose; and the log's size."""

import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import closing

import click

from benchmarks.speed import load
from benchmarks.speed.neighbours import probe
from testbed.processes import Server, wait_for

PATH = "/admin/experiments/test/analyses"
# One unit in so many has an event.
EVERY = 4


def fill(server: Server, decisions: int) -> int:
    units = load.fresh_units()[:decisions]
    for start in range(0, decisions, 1000):
        page = [load.unit(number) for number in units[start : start + 1000]]
        server.api.choose_many(page)
        server.api.batch(
            "reward", [{"event": "purchase", "unit": u, "value": 9.5} for u in page[::EVERY]]
        )
    load.wait_until_folded(server)
    return decisions // EVERY


def query(server: Server, statement: str) -> int:
    with closing(sqlite3.connect(next(server.folder.rglob("fanmill.db")))) as connection:
        return int(connection.execute(statement).fetchone()[0])


def beside(server: Server, name: str, is_done: Callable[[], bool]) -> None:
    """Probe /choose until it is done, and watch the analyser's memory."""
    (analyser,) = wait_for(server.analysers)
    started, sizes, ended = time.monotonic(), [analyser.memory_info().rss], []

    def watch() -> None:
        while not is_done():
            sizes.append(analyser.memory_info().rss)
            time.sleep(0.2)
        ended.append(time.monotonic())

    watcher = threading.Thread(target=watch)
    watcher.start()
    probes = []
    while watcher.is_alive():
        probes.append(probe(server, 3))
    tails, others = zip(*probes, strict=True)
    print(
        f"{name}: {ended[0] - started:.0f} s; the analyser went from {sizes[0] / 1e6:.0f} MB to at"
        f" most {max(sizes) / 1e6:.0f} MB; /choose p99 {load.spread(tails, '.1f')} ms,"
        f" {sum(others)} not assigned",
        flush=True,
    )


@click.command(help=__doc__)
@click.option("--decisions", default=1_000_000, show_default=True)
@click.option("--postgres", is_flag=True)
def main(decisions: int, postgres: bool) -> None:
    with load.fanmill(postgres=postgres) as server:
        for key in ("test", "live"):
            server.api.create(key, policy={"type": "fixed"}, **load.FOLDING)
        events = fill(server, decisions)
        print(
            f"quiet: /choose p99 {load.spread([probe(server, 3)[0] for _ in range(3)], '.1f')} ms"
        )
        reward = {"type": "bounded", "min": 0, "max": 100, "aggregation": "sum"}
        body = {"reward": reward | {"event": "purchase", "window_seconds": 8}}
        path = f"{PATH}/{server.api.call('POST', PATH, body)['id']}"
        beside(server, "re-analysis", lambda: server.api.call("GET", path)["state"] != "running")
        arms = server.api.call("GET", path)["report"]["arms"]
        assert sum(arm["rewards"] for arm in arms) == events, "some events were not counted"
        if postgres:
            return
        size = query(server, "SELECT sum(pgsize) FROM dbstat WHERE name LIKE 'event_log%'")
        print(f"{size / events:.0f} bytes for each of {events:,} logged events")
        server.stop()
        server.env["FANMILL_EVENT_DAYS"] = "0"
        server.start()
        remain = "SELECT EXISTS (SELECT 1 FROM event_log)"
        wait_for(lambda: query(server, "SELECT log_since IS NULL FROM installation"))
        beside(server, "pruning them all", lambda: not query(server, remain))


if __name__ == "__main__":
    main()
