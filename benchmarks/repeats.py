"""What a repeat choice costs with the client's cache: `python benchmarks/repeats.py`.

It needs `pip install -r benchmarks/repeats-requirements.txt`, and starts a service of its own.

First it times repeats beside GrowthBook's SDK, which works an arm out locally. They take turns, so
both meet the same noise. Then 10,000 units each return once a minute for 62 minutes, in which every
entry expires twice, and it counts the requests that leave, polls included. The requests are real
and the minutes are not: the cache's clock is replaced by one that steps 6 ms for each visit, and
stands still while a poll is out.
"""

import argparse
import asyncio
import statistics
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

from growthbook import GrowthBook
from sdk import service

from fanmill_client import AsyncClient, ChoiceRequest, Client, _revisions
from fanmill_client._transport import Transport

GOAL_MICROSECONDS = 10
GOAL_SHARE = 0.95
UNITS = [f"user-{number}" for number in range(10_000)]
OPTIONS: dict[str, Any] = {"timeout": 60, "cache_size": 20_000}
FEATURES = {
    "button": {
        "defaultValue": "blue",
        "rules": [{"key": "button", "variations": ["blue", "green"]}],
    }
}


async def time_repeats(url: str, key: str, rounds: int) -> dict[str, list[float]]:
    """The seconds of each call, for each way of asking."""
    client, async_client = Client(url, key, **OPTIONS), AsyncClient(url, key, **OPTIONS)
    growthbook = GrowthBook(features=FEATURES)
    everyone = [ChoiceRequest("button", unit, "") for unit in UNITS]
    client.choose_many(everyone)
    await async_client.choose_many(everyone)

    def evaluate(unit: str) -> str:
        # GrowthBook's cheapest use: one instance serves every unit, and tracks nothing.
        growthbook.set_attributes({"id": unit})
        return growthbook.get_feature_value("button", "")

    ways: dict[str, Callable[[str], Any]] = {
        "Client": lambda unit: client.choose("button", unit, default=""),
        "AsyncClient": lambda unit: async_client.choose("button", unit, default=""),
        "GrowthBook": evaluate,
    }
    times = defaultdict(list)
    for first in [*range(0, len(UNITS), 100)] * rounds:
        for name, call in ways.items():
            awaited = name == "AsyncClient"
            for unit in UNITS[first : first + 100]:
                start = time.perf_counter()
                _ = await call(unit) if awaited else call(unit)
                times[name].append(time.perf_counter() - start)
    if client.stats.fallbacks or async_client.stats.fallbacks:
        raise SystemExit("A choice fell back.")
    if set(map(evaluate, UNITS)) != {"blue", "green"}:
        raise SystemExit("GrowthBook ran no experiment.")
    client.close()
    await async_client.close()
    return times


def count_requests(url: str, key: str, minutes: int) -> Counter[str]:
    """By route, the requests for all the visits after each unit's first."""
    sent: Counter[str] = Counter()
    seconds, request = 0.0, Transport.request
    clock = SimpleNamespace(monotonic=lambda: seconds, time=lambda: seconds)

    def counted(transport: Transport, method: str, path: str, *rest: Any, **options: Any) -> Any:
        sent[path.partition("?")[0]] += 1
        return request(transport, method, path, *rest, **options)

    with (
        patch.object(_revisions, "time", clock),
        patch.object(Transport, "request", counted),
        Client(url, key, strict=True, **OPTIONS) as client,
    ):
        for minute in range(1 + minutes):
            for unit in UNITS:
                seconds += 60 / len(UNITS)
                client.choose("button", f"returning-{unit}", default="")
                for thread in threading.enumerate():
                    if thread.name == "fanmill-poll":
                        thread.join()
            if minute == 0:
                sent.clear()
    return sent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=30, help="timed repeats for each unit")
    parser.add_argument("--minutes", type=int, default=62, help="for which the units return")
    arguments = parser.parse_args()
    with service() as (url, key):
        times = asyncio.run(time_repeats(url, key, arguments.rounds))
        for name, seconds in times.items():
            median, mean = statistics.median(seconds) * 1e6, statistics.fmean(seconds) * 1e6
            print(f"{name:<13}median {median:>5.1f} µs   mean {mean:>5.1f} µs", flush=True)
        sent = count_requests(url, key, arguments.minutes)
    repeats = len(UNITS) * arguments.minutes
    share = 1 - sent.total() / repeats
    routes = " and ".join(f"{count:,} to {path}" for path, count in sent.most_common())
    print(f"{repeats:,} repeats made {routes}: {share:.1%} made no request")
    if statistics.median(times["Client"]) * 1e6 >= GOAL_MICROSECONDS or share < GOAL_SHARE:
        raise SystemExit(f"The goals are under {GOAL_MICROSECONDS} µs, and {GOAL_SHARE:.0%}.")


if __name__ == "__main__":
    main()
