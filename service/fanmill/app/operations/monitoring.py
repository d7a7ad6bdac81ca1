"""What Prometheus scrapes: this node's counters, and the whole installation's gauges."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import get_args

from prometheus_client import REGISTRY, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from fanmill.app import telemetry
from fanmill.app.service import Service
from fanmill.domain.allocation import State
from fanmill.domain.errors import Overloaded, Unavailable
from fanmill.domain.rewards import RewardStatus
from fanmill.engine.experiment import Experiment
from fanmill.engine.participation import Reason
from fanmill.storage.redis.link import RedisDown
from fanmill.storage.redis.spool import SET_ASIDE, STREAM
from fanmill.storage.state import outbox, schedule
from fanmill.storage.traffic import counts


def exposition(service: Service) -> bytes:
    """The text of `/metrics`. During an outage, the gauges that cannot be read are left out."""
    telemetry.keep_files()
    # A series that first appeared at 1 would show no increase, and so raise no alert.
    for reason in get_args(Reason):
        telemetry.decisions(reason)
    for status in get_args(RewardStatus):
        telemetry.rewards(status)
    shared = telemetry.FOLDER in os.environ
    counters = MultiProcessCollector(None) if shared else REGISTRY  # type: ignore[no-untyped-call]
    return generate_latest(counters) + generate_latest(_Gauges(service))


class _Gauges(Collector):
    """Gauges read from the database and Redis at each scrape, so that all workers agree."""

    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        yield from self._of_database()
        yield from self._of_redis()
        entries = self._service.catalog.view.entries.values()
        states = Counter(e.state if isinstance(e, Experiment) else "unreadable" for e in entries)
        experiments = GaugeMetricFamily("fanmill_experiments", "Experiments.", labels=["state"])
        for state in (*get_args(State), "unreadable"):
            experiments.add_metric([state], states[state])
        yield experiments

    def _of_database(self) -> Iterator[Metric]:
        database, clock = self._service.database, self._service.clock
        with suppress(Unavailable, Overloaded):
            waiting = database.read(lambda db: (schedule.earliest(db), counts.oldest_delta(db)))
            lag = max([0, *(clock.now() - since for since in waiting if since is not None)])
            depth = database.run(outbox.depth)
            yield _gauge("analyser_lag_seconds", "Age of the oldest work due.", lag / 1000)
            yield _gauge("outbox_depth", "Notifications yet to be delivered.", depth)
        yield _gauge("database_up", "1 if the database is reachable.", database.available)
        yield _gauge("clock_skew_seconds", "Our time less the database's.", clock.skew / 1000)

    def _of_redis(self) -> Iterator[Metric]:
        if spool := self._service.spool:
            yield _gauge("redis_up", "1 if Redis can queue rewards.", spool.works())
        with suppress(RedisDown):
            queued, aside = (spool.depth(stream) if spool else 0 for stream in (STREAM, SET_ASIDE))
            yield _gauge("spool_depth", "Rewards that Redis holds for the database.", queued)
            yield _gauge("set_aside_depth", "Rewards that are set aside, and tried again.", aside)


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"fanmill_{name}", meaning, value=value)
