"""A circuit breaker: after repeated failures, callers stop waiting for the service."""

import threading
import time

from fanmill_client._errors import Unavailable
from fanmill_client._log import logger

FAILURES_TO_OPEN = 5
_FIRST_PAUSE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 5.0


class Breaker:
    """An open breaker lets one call through after each pause, as a probe. The pauses double."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._failures = 0
        self._cause = ""
        self._pause = _FIRST_PAUSE_SECONDS
        self._probe_at = 0.0

    def admit(self, deadline: float) -> None:
        if self._failures < FAILURES_TO_OPEN:
            return
        with self._lock:
            if time.monotonic() < self._probe_at:
                raise Unavailable(
                    f"not waiting for the service after repeated failures, the last: {self._cause}",
                    code="circuit_open",
                )
            self._pause = min(2 * self._pause, _LONGEST_PAUSE_SECONDS)
            self._probe_at = deadline + self._pause

    def failed(self, error: Unavailable) -> None:
        with self._lock:
            self._failures += 1
            self._cause = error.detail
            self._probe_at = time.monotonic() + self._pause

    def succeeded(self) -> None:
        if not self._failures:
            return
        with self._lock:
            was_open = self._failures >= FAILURES_TO_OPEN
            self._failures = 0
            self._pause = _FIRST_PAUSE_SECONDS
        if was_open:
            logger.info("Fanmill: the service answers again")
