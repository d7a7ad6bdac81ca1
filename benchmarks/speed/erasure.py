"""The time that /choose takes while a unit with very many events is looked up and erased."""

import time

import click
import httpx

from benchmarks.speed import load
from benchmarks.speed.housekeeping import probe
from testbed.api import Api

SPEND = {"type": "bounded", "min": 0, "max": 100, "aggregation": "sum", "event": "order"}


@click.command()
@click.option("--events", default=100_000, show_default=True)
@click.option("--postgres", is_flag=True, help="With Redis, in place of SQLite.")
def main(events: int, postgres: bool) -> None:
    with (
        load.fanmill(postgres=postgres) as server,
        httpx.Client(base_url=server.url, timeout=600, trust_env=False) as http,
    ):
        api, sent = Api(http), {"event": "order", "unit": "huge", "value": 1}
        api.create(reward=SPEND)
        api.create("live", **load.FOLDING)
        api.choose("huge")
        api.batch("reward", [{**sent, "idempotency_key": load.unit(n)} for n in range(events)])
        print(f"{events:,} events on {'PostgreSQL' if postgres else 'SQLite'}")
        probe(server, "at rest", lambda: time.sleep(5))
        found = http.get("/admin/units", params={"unit": "huge"}).raise_for_status()
        print(f"look-up: {found.elapsed.total_seconds():.2f} s, {len(found.content) / 1e3:.0f} kB")
        probe(server, "erasure", lambda: print(api.call("DELETE", "/admin/units", unit="huge")))


if __name__ == "__main__":
    main()
