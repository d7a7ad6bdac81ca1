"""One experiment's /choose, quiet and beside a caller whose rewards are much work."""

import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing import get_context

import click
import httpx
import msgspec
import numpy as np

from benchmarks.speed import load
from testbed.api import Api
from testbed.processes import Server

PAUSE_SECONDS = 0.005
UNITS = 1000
IDS = 1000
SPEND = {"type": "bounded", "min": 0, "max": 100, "aggregation": "sum", "window_seconds": 3600}
# Sends one request, and gives the number of rewards in it.
Sender = Callable[[Api, int], int]


def events(api: Api, listeners: int) -> Sender:
    """Batches of 1,000 events, for units that are in all the experiments that listen."""
    units = [f"shopper-{number}" for number in range(UNITS)]
    for key in _listening(api, "purchase", listeners):
        api.choose_many(units, key)
    body = msgspec.json.encode(
        {"requests": [{"event": "purchase", "unit": unit, "value": 1} for unit in units]}
    )

    def send(api: Api, _: int) -> int:
        api.http.post("/reward/batch", content=body).raise_for_status()
        return UNITS

    return send


def device(api: Api, listeners: int) -> Sender:
    """Single events for a unit of 1,000 ids, of which one in ten had decisions of its own."""
    ids = [f"visitor-{number}" for number in range(IDS)]
    for key in _listening(api, "tap", listeners):
        api.choose_many(ids[::10], key)
    for one in ids[1:]:
        api.alias(one, ids[0])

    def send(api: Api, number: int) -> int:
        results = api.track("tap", ids[number % IDS], value=1, idempotency_key=str(time.time_ns()))
        assert [one["status"] for one in results] == ["recorded"] * listeners
        return 1

    return send


LOADS = {"events": events, "device": device}


def _listening(api: Api, event: str, listeners: int) -> list[str]:
    keys = [f"{event}-{number}" for number in range(listeners)]
    for key in keys:
        api.create(key, policy={"type": "fixed"}, reward=SPEND | {"event": event})
    return keys


@contextmanager
def _client(server: Server) -> Iterator[Api]:
    with httpx.Client(base_url=server.url, timeout=120, trust_env=False) as http:
        yield Api(http)


def probe(server: Server, seconds: float) -> tuple[float, int]:
    """The p99 in milliseconds of enrolling new units, and how many were not `assigned`.

    Connections are changed often, so that the loaded worker has its share.
    """
    units, waits, others = iter(load.fresh_units()), [], 0
    ends = time.monotonic() + seconds
    while time.monotonic() < ends:
        with _client(server) as api:
            api.http.get("/healthz")
            for unit in itertools.islice(units, 25):
                started = time.perf_counter()
                others += api.choose(load.unit(unit), "live")["reason"] != "assigned"
                waits.append(1000 * (time.perf_counter() - started))
                time.sleep(PAUSE_SECONDS)
    return float(np.percentile(waits, 99)), others


def beside(server: Server, send: Sender, seconds: float) -> tuple[float, int, float]:
    """The probe's figures, and the neighbour's rewards a second. It has a process of its own."""
    forking = get_context("fork")
    stop, sent, began = forking.Event(), forking.Value("q", 0), time.monotonic()

    def keep_sending() -> None:
        with _client(server) as api:
            while not stop.is_set():
                sent.value += send(api, sent.value)

    neighbour = forking.Process(target=keep_sending)
    neighbour.start()
    try:
        figures = probe(server, seconds)
    finally:
        stop.set()
        neighbour.join()
    assert neighbour.exitcode == 0, "the neighbour's requests failed"
    return *figures, sent.value / (time.monotonic() - began)


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(LOADS)))
@click.option("--postgres", is_flag=True)
@click.option("--listeners", default=50, show_default=True)
@click.option("--seconds", default=10.0, show_default=True)
@click.option("--pairs", default=3, show_default=True)
def main(
    names: tuple[str, ...], postgres: bool, listeners: int, seconds: float, pairs: int
) -> None:
    for name in names or LOADS:
        with load.fanmill(postgres=postgres) as server:
            server.api.create("live", **load.FOLDING)
            send = LOADS[name](server.api, listeners)
            probe(server, min(seconds, 3))
            runs = [(*probe(server, seconds), *beside(server, send, seconds)) for _ in range(pairs)]
            quiet, quiet_others, loaded, others, rates = zip(*runs, strict=True)
            ratios = [after / before for before, after in zip(quiet, loaded, strict=True)]
            print(
                f"{name}, {listeners} listeners, {'PostgreSQL' if postgres else 'SQLite'}:"
                f" /choose p99 {load.spread(quiet, '.1f')} ms quiet,"
                f" {load.spread(loaded, '.1f')} ms loaded, ratio {load.spread(ratios, '.1f')};"
                f" {sum(quiet_others + others)} not assigned;"
                f" the neighbour sent {load.spread(rates, '.0f')} rewards a second"
            )


if __name__ == "__main__":
    main()
