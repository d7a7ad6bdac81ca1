"""Warnings that say why, without flooding the log during an outage."""

import logging
import threading
import time

from fanmill_client._errors import FanmillError

logger = logging.getLogger("fanmill_client")

_QUIET_SECONDS = 60.0
_MAX_CAUSES = 50


class QuietLog:
    """Logs each cause once a minute, with the number of repeats that were not logged."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._causes: dict[tuple[str, str, str], tuple[float, int]] = {}

    def warn(self, what: str, error: FanmillError, *, about: str = "") -> None:
        now = time.monotonic()
        with self._lock:
            cause = (what, error.code, about)
            if cause not in self._causes and len(self._causes) >= _MAX_CAUSES:
                cause = (what, "", "")
            quiet_until, held_back = self._causes.get(cause, (now, 0))
            if now < quiet_until:
                self._causes[cause] = (quiet_until, held_back + 1)
                return
            self._causes[cause] = (now + _QUIET_SECONDS, 0)
        logger.warning(
            "Fanmill: %s%s: %s [%s]%s",
            what,
            f" for {about!r}" if about else "",
            " ".join(error.detail.split())[:500],
            error.code[:100],
            f" (and {held_back:,} more like it)" if held_back else "",
        )
