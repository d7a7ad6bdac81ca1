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
# A silence no longer than this may be a hiccup, or a restart that is still loading its log.
BRIEF_SECONDS = 5.0
# When the database goes, hundreds of requests turn to Redis at once. They share this many sockets.
CONNECTIONS = 16
QUEUE_SECONDS = 1.0
CHANGES = "fanmill:changes"


class RedisDown(Exception):
    """Redis did not answer, now or a moment ago. `brief` while that has only just begun."""

    def __init__(self, *, brief: bool = True) -> None:
        super().__init__()
        self.brief = brief


class RedisLink:
    def __init__(self, url: str) -> None:
        # The client's own retries take seconds to give up.
        self._client = Redis.from_url(
            url,
            socket_timeout=TIMEOUT_SECONDS,
            socket_connect_timeout=TIMEOUT_SECONDS,
            socket_keepalive=True,
            retry=Retry(NoBackoff(), 0),
        )
        self._turns = threading.BoundedSemaphore(CONNECTIONS)
        self._down_since: float | None = None
        self._resting_until = 0.0

    def call(self, work: Callable[[Redis], T]) -> T:
        """Run `work`, or raise RedisDown. While it is down, one call a second finds out anew."""
        if not self._turns.acquire(timeout=QUEUE_SECONDS):
            raise self._down()
        try:
            return self._attempt(work)
        finally:
            self._turns.release()

    def _attempt(self, work: Callable[[Redis], T]) -> T:
        if self._down_since is not None:
            if time.monotonic() < self._resting_until:
                raise self._down()
            self._resting_until = time.monotonic() + REST_SECONDS
        try:
            result = work(self._client)
        except (RedisError, OSError) as error:
            if self._down_since is None:
                self._down_since = time.monotonic()
                log.warning("Redis is unreachable: %s", error)
            self._resting_until = time.monotonic() + REST_SECONDS
            raise self._down() from error
        if self._down_since is not None:
            self._down_since = None
            log.info("Redis is reachable again.")
        return result

    def _down(self) -> RedisDown:
        since = self._down_since
        return RedisDown(brief=since is None or time.monotonic() - since < BRIEF_SECONDS)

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
