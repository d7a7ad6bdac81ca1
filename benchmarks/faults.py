"""The fault drills at full length: `python -m benchmarks.faults [NAME ...]`.

Each starts an installation of its own on loopback, breaks it under load, and ends with the audit
that the tests use. It prints what clients were told in each phase, and how long they waited.
"""

import argparse
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np
import psutil

from fanmill.cli.terminal import print_table, say
from testbed.faults import drills, half_working
from testbed.faults.installation import Installation, Size, installation


class Scenario(NamedTuple):
    faults: list[Callable[[Installation], None]]
    postgres: bool
    with_redis: bool = False
    pooled: bool = False
    clock: bool = False


KILLS = [drills.kill_workers, drills.kill_analysers_in_a_fold, drills.kill_nodes]
OUTAGES = [drills.stop_postgres, drills.freeze_postgres, drills.kill_postgres]
REDIS = [drills.kill_redis, drills.freeze_redis, drills.flush_redis]
SCENARIOS = {
    "kills-sqlite": Scenario(KILLS, postgres=False),
    "kills-postgres": Scenario(KILLS, postgres=True),
    "postgres": Scenario(OUTAGES, postgres=True, with_redis=True),
    "redis": Scenario(REDIS, postgres=True, with_redis=True),
    "both": Scenario([drills.lose_both], postgres=True, with_redis=True),
    "disk": Scenario([drills.fill_the_disk], postgres=False),
    "refused-rewards": Scenario(
        [half_working.refuse_queued_rewards], postgres=True, with_redis=True
    ),
    "demoted-redis": Scenario([half_working.demote_redis], postgres=True, with_redis=True),
    "clock-sqlite": Scenario([half_working.jump_the_clock], postgres=False, clock=True),
    "clock-postgres": Scenario([half_working.jump_the_clock], postgres=True, clock=True),
    "idle-connections": Scenario([half_working.close_idle_connections], postgres=True),
    "pgbouncer": Scenario(
        [half_working.go_on, drills.kill_workers, drills.stop_postgres],
        postgres=True,
        with_redis=True,
        pooled=True,
    ),
    "overload-sqlite": Scenario([drills.overload], postgres=False),
    "overload-postgres": Scenario([drills.overload], postgres=True),
}


@contextmanager
def worker_memory(site: Installation) -> Iterator[list[float]]:
    """The largest worker's resident megabytes, twice a second."""
    samples: list[float] = []
    done = threading.Event()

    def sample() -> None:
        while not done.wait(0.5):
            with suppress(psutil.NoSuchProcess):
                sizes = [w.memory_info().rss / 1e6 for node in site.nodes for w in node.workers()]
                samples.extend([max(sizes)] if sizes else [])

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield samples
    finally:
        done.set()
        sampler.join()


def run(name: str, size: Size) -> None:
    parts = SCENARIOS[name]._asdict()
    faults = parts.pop("faults")
    began = time.monotonic()
    with installation(size, **parts) as site:
        with worker_memory(site) as memory:
            site.load()
            site.wait_until_well()
            for fault in faults:
                fault(site)
        stored = site.audit()
    headers = ["Phase", "Answer", "Count", "Median ms", "p99 ms", "Longest ms"]
    print_table(headers, answer_times(site.traffic.phases), title=name, left=(0, 1))
    decisions, rewards, batches = (len(stored.rows[t]) for t in ("decisions", "rewards", "batches"))
    say(f"The audit passed: {decisions:,} decisions, {rewards:,} rewards, {batches:,} batches.")
    say(f"Rewards that came in time and still ended late: {stored.late_though_in_time():,}.")
    say(f"The largest worker: {memory[0]:.0f} MB at first, {max(memory):.0f} MB at most.")
    say(f"It took {time.monotonic() - began:.0f} s.")
    say()


def answer_times(phases: dict[str, Any]) -> Iterator[list[str]]:
    for name, phase in phases.items():
        seconds = defaultdict(list)
        for answer in phase.answers:
            seconds[f"{answer.route} {answer.outcome}"].append(answer.seconds)
        for outcome, times in sorted(seconds.items()):
            quantiles = 1000 * np.percentile(times, [50, 99, 100])
            yield [name, outcome, f"{len(times):,}", *(f"{q:,.1f}" for q in quantiles)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(SCENARIOS))
    parser.add_argument("--seconds", type=float, default=20, help="the length of each outage")
    parser.add_argument("--kills", type=int, default=10, help="the number of kills of each kind")
    options = parser.parse_args()
    if unknown := set(options.names) - SCENARIOS.keys():
        parser.error(f"{', '.join(unknown)}: choose from {', '.join(SCENARIOS)}")
    size = Size(
        clients=16,
        pause=0.05,
        window=5,
        calm=1,
        outage=options.seconds,
        rounds=options.kills,
        durable=True,
    )
    for name in options.names or SCENARIOS:
        run(name, size)


if __name__ == "__main__":
    main()
