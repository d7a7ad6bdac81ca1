"""Prometheus counters. Under `fanmill serve` each process keeps its own in a shared directory.

No label holds users' text, so the number of series is bounded.
"""

from functools import cache
from time import perf_counter

from prometheus_client import Counter, Histogram

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5)

# Looking a series up by its labels costs more than counting, so the look-ups are cached.
_requests = cache(
    Counter("fanmill_requests", "HTTP requests answered.", ["route", "method", "status"]).labels
)
_latency = cache(
    Histogram("fanmill_request_seconds", "Time to answer.", ["route"], buckets=_SECONDS).labels
)
decisions = cache(Counter("fanmill_decisions", "Arms chosen, by reason.", ["reason"]).labels)
rewards = cache(Counter("fanmill_rewards", "Rewards judged, by status.", ["status"]).labels)
set_aside = Counter("fanmill_rewards_set_aside", "Queued rewards that could not be stored at once.")


def answered(route: str, method: str, status: int, *, since: float) -> None:
    _requests(route, method, status).inc()
    _latency(route).observe(perf_counter() - since)
