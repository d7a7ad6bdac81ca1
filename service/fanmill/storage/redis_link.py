"""The connection to Redis, whose failure must never slow a caller for long."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry

log = logging.getLogger(__name__)
T = TypeVar("T")

TIMEOUT_SECONDS = 0.5
REST_SECONDS = 1.0
CHANGES = "fanmill:changes"


class RedisDown(Exception):
    """Redis did not answer, now or a moment ago."""


class RedisLink:
    def __init__(self, url: str) -> None:
        # The client's own retries take seconds to give up.
        self._client = Redis.from_url(
            url,
            socket_timeout=TIMEOUT_SECONDS,
            socket_connect_timeout=TIMEOUT_SECONDS,
            retry=Retry(NoBackoff(), 0),
            max_connections=2000,
        )
        self._resting_until: float | None = None

    def call(self, work: Callable[[Redis], T]) -> T:
        """Run `work`, or raise RedisDown. While it is down, one call a second finds out anew."""
        if self._resting_until is not None:
            if time.monotonic() < self._resting_until:
                raise RedisDown
            self._resting_until = time.monotonic() + REST_SECONDS
        try:
            result = work(self._client)
        except (RedisError, OSError) as error:
            if self._resting_until is None:
                log.warning("Redis is unreachable: %s", error)
            self._resting_until = time.monotonic() + REST_SECONDS
            raise RedisDown from error
        if self._resting_until is not None:
            log.info("Redis is reachable again.")
            self._resting_until = None
        return result

    def announce_change(self) -> None:
        """Tell every node to look at the database now. Their polling covers a lost message."""
        with suppress(RedisDown):
            self.call(lambda client: client.publish(CHANGES, b""))

    def listen(self, changed: threading.Event, stopping: threading.Event) -> None:
        """Set `changed` at each announcement, until `stopping`."""
        while not stopping.is_set():
            try:
                with self._client.pubsub(ignore_subscribe_messages=True) as channel:
                    channel.subscribe(CHANGES)
                    while not stopping.is_set():
                        if channel.get_message(timeout=TIMEOUT_SECONDS):
                            changed.set()
            except (RedisError, OSError):
                stopping.wait(REST_SECONDS)

    def close(self) -> None:
        self._client.close()
