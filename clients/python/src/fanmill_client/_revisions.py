"""What this process knows of each experiment's revision, and how lately it heard so.

The service gives a revision with every decision, and changes it whenever a unit that has one may
get another answer. So a decision may be repeated while its revision is the latest and is fresh.
Freshness is checked at every repeat, and the poll only keeps it up. After a freeze, a quiet spell
or a failed poll, or where no thread can run, the next call goes to the service, and its answer
makes the revision fresh again.
"""

import threading
import time
from contextlib import suppress
from typing import NamedTuple

import msgspec

from fanmill_client._errors import FanmillError
from fanmill_client._log import QuietLog
from fanmill_client._transport import Requester, decode

# The rest of the promised 5 s is for a change to reach all of the service's workers.
FRESH_SECONDS = 4.0
POLL_SECONDS = 2.0
_MAX_EXPERIMENTS = 2_000
# Within the service's 4,000, with room in the request's line for a path prefix.
_MAX_QUERY_CHARACTERS = 3_000


class Moment(NamedTuple):
    """A time by two clocks: the monotonic one stops during sleep, and the wall clock can be set."""

    steady: float
    wall: float

    def age(self) -> float:
        return max(time.monotonic() - self.steady, time.time() - self.wall)


LONG_AGO = Moment(float("-inf"), float("-inf"))


def now() -> Moment:
    return Moment(time.monotonic(), time.time())


class _Heard(NamedTuple):
    revision: str
    # When the request left. The revision may be that old, however late the answer came.
    asked: Moment


class _Answer(msgspec.Struct):
    revisions: dict[str, str]


class Revisions:
    def __init__(self, transport: Requester, log: QuietLog, *, polls: bool) -> None:
        self._transport = transport
        self._log = log
        self._polls = polls
        self._lock = threading.RLock()
        self._heard: dict[str, _Heard] = {}
        self._polled = LONG_AGO

    def latest(self, experiment: str) -> str | None:
        heard = self._heard.get(experiment)
        return heard.revision if heard else None

    def hear(self, experiment: str, revision: str | None, asked: Moment) -> None:
        """Note a revision, unless a later request has answered. None: the experiment has ended."""
        with self._lock:
            if (known := self._heard.get(experiment)) and known.asked > asked:
                return
            if revision is None:
                self._heard.pop(experiment, None)
                return
            self._heard[experiment] = _Heard(revision, asked)
            if len(self._heard) > _MAX_EXPERIMENTS:
                del self._heard[min(self._heard, key=lambda key: self._heard[key].asked)]

    def confirms(self, experiment: str, revision: str) -> bool:
        """Whether `revision` is current. Polls start only here, so an idle client makes none."""
        heard = self._heard.get(experiment)
        if heard is None or heard.revision != revision:
            return False
        age = heard.asked.age()
        if POLL_SECONDS <= age < FRESH_SECONDS and self._polls:
            self._start_poll()
        return age < FRESH_SECONDS

    def _start_poll(self) -> None:
        with self._lock:
            if self._polled.age() < POLL_SECONDS:
                return
            self._polled = now()
            work = (list(self._heard), self._polled)
        # No thread can start while the interpreter exits.
        with suppress(RuntimeError):
            threading.Thread(target=self._poll, args=work, name="fanmill-poll", daemon=True).start()

    def _poll(self, experiments: list[str], asked: Moment) -> None:
        named = ",".join(experiments)
        # Without the names, the service gives every experiment's.
        query = f"?experiments={named}" if len(named) <= _MAX_QUERY_CHARACTERS else ""
        try:
            body = self._transport.get(f"/revisions{query}", FRESH_SECONDS)
            found = decode(body, _Answer).revisions
        except FanmillError as error:
            self._log.warn("repeats will ask the service, since a poll failed", error)
            return
        for experiment in experiments:
            self.hear(experiment, found.get(experiment), asked)
