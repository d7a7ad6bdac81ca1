"""Throttling long work, so that most of the time is left for requests."""

import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

REST_FACTOR = 3
SHORTEST_REST_SECONDS = 0.01


def throttled(steps: Iterable[T]) -> Iterator[T]:
    """Follow each step with a rest `REST_FACTOR` times as long. The consumer's time is rest too."""
    started = time.monotonic()
    for step in steps:
        ended = time.monotonic()
        rested = ended + max(SHORTEST_REST_SECONDS, REST_FACTOR * (ended - started))
        yield step
        time.sleep(max(0, rested - time.monotonic()))
        started = time.monotonic()
