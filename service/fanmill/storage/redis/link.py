"""The connection to Redis, whose failure must never slow a caller for long."""

import logging
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from redis import ConnectionPool, ReadOnlyError, Redis, RedisError, ResponseError
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.exceptions import AskError, ClusterCrossSlotError, ClusterDownError, NoPermissionError
from redis.retry import Retry

log = logging.getLogger(__name__)
T = TypeVar("T")

TIMEOUT_SECONDS = 0.5
REST_SECONDS = 1.0
# When the database goes, hundreds of requests turn to Redis at once. They share this many sockets.
CONNECTIONS = 16
QUEUE_SECONDS = 1.0
LOG_SECONDS = 60.0
CHANGES = "fanmill:changes"
_NEVER_SET = "fanmill:probe"
# `AskError` covers MOVED too. The client has no class for the refusals that the pattern matches.
_SET_UP_ERRORS = (AskError, ClusterCrossSlotError, ClusterDownError, NoPermissionError)
_SET_UP_WORDS = re.compile(
    r"cluster mode|unknown (redis )?command|\bACL\b|executing the script", re.I
)


class RedisDown(Exception):
    """Redis refused the command, or did not answer, now or a moment ago."""


def open_pool(url: str) -> ConnectionPool:
    """A connection pool. The URL may set the time-outs, but not how answers are decoded."""
    defaults: dict[str, Any] = {
        "socket_timeout": TIMEOUT_SECONDS,
        "socket_connect_timeout": TIMEOUT_SECONDS,
        **({} if url.startswith("unix:") else {"socket_keepalive": True}),
    }
    fixed: dict[str, Any] = {
        "decode_responses": False,
        "encoding": "utf-8",
        # The client's own retries take seconds to give up. A demoted primary has applied nothing,
        # and a new connection to the same address may reach its successor.
        "retry": Retry(NoBackoff(), 1, supported_errors=(ReadOnlyError,)),
        "retry_on_error": [ReadOnlyError],
    }
    given = parse_url(url)  # type: ignore[no-untyped-call]
    return ConnectionPool(**defaults | given | fixed)


def is_set_up_wrongly(error: Exception) -> bool:
    """Whether a refusal comes from Redis's configuration, and so will not pass by itself."""
    if isinstance(error, _SET_UP_ERRORS):
        return True
    return isinstance(error, ResponseError) and _SET_UP_WORDS.search(str(error)) is not None


class RedisLink:
    def __init__(self, url: str) -> None:
        self._client = Redis.from_pool(open_pool(url))
        self._turns = threading.BoundedSemaphore(CONNECTIONS)
        self._down = False
        self._refusal_logged_at: float | None = None
        self._resting_until = 0.0

    def call(self, work: Callable[[Redis], T]) -> T:
        """Run `work`, or raise RedisDown. While Redis is down, only one call a second tries it."""
        if not self._turns.acquire(timeout=QUEUE_SECONDS):
            raise RedisDown
        try:
            return self._attempt(work)
        finally:
            self._turns.release()

    def takes_writes(self) -> bool:
        """Test with a write that changes nothing, as a replica or a full Redis still reads."""
        with suppress(RedisDown):
            self.call(lambda client: client.set(_NEVER_SET, b"", xx=True))
            return True
        return False

    def _attempt(self, work: Callable[[Redis], T]) -> T:
        if self._down:
            if time.monotonic() < self._resting_until:
                raise RedisDown
            self._resting_until = time.monotonic() + REST_SECONDS
        try:
            result = work(self._client)
        except ResponseError as error:
            # Redis did answer, and may well take other commands.
            self._answered()
            now, logged_at = time.monotonic(), self._refusal_logged_at
            if logged_at is None or now - logged_at > LOG_SECONDS:
                self._refusal_logged_at = now
                log.warning("Redis refuses commands: %s", error)
            raise RedisDown from error
        except (RedisError, OSError) as error:
            if not self._down:
                self._down = True
                log.warning("Redis is unreachable: %s", error)
            self._resting_until = time.monotonic() + REST_SECONDS
            raise RedisDown from error
        self._answered()
        return result

    def _answered(self) -> None:
        if self._down:
            self._down = False
            log.info("Redis is reachable again.")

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
