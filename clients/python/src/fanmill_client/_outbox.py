"""Rewards and aliases on their way to the service.

An item stays here until the service has accepted or refused it. Both kinds are safe to send
twice, so any doubt is settled by sending again.
"""

import random
import threading
import time
from collections import Counter, OrderedDict
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

import msgspec

from fanmill_client import _stamps, _wire
from fanmill_client._errors import (
    Conflict,
    DeadlineExceeded,
    FanmillError,
    Invalid,
    Refused,
    Unavailable,
)
from fanmill_client._held import Held, passes_with_an_upgrade
from fanmill_client._log import QuietLog
from fanmill_client._memory import Memory
from fanmill_client._stamps import Reward
from fanmill_client._transport import MAX_ANSWER_BYTES, Requester, bad_answer, decode

_GATHER_SECONDS = 0.02
_ATTEMPT_SECONDS = 10.0
_FIRST_BACKOFF_SECONDS = 0.1
_LONGEST_BACKOFF_SECONDS = 5.0
_IDLE_SECONDS = 5.0
# The service accepts these rewards, so nothing else would tell the app that their amounts are lost.
_NOT_COUNTED = {
    "conflict": "its `idempotency_key` was sent before with another value. Give each its own key",
    "unknown_currency": "its `currency` has no rate. Give one in the installation's defaults",
}
# Draws from the system, so forked workers differ and an app's seeded `random` is left alone.
_jitter = random.SystemRandom()
_NOT_JOINED = (
    "`unit` already belongs to another person. Give the visitor a new anonymous id at log-out, and"
    " pass the id so far before the new one."
)


class Alias(NamedTuple):
    unit: str
    alias: str


class _Joined(msgspec.Struct):
    unit: str
    alias: str
    joined: bool = True


class Outbox:
    """One thread sends at a time: the background one, or a caller who is waiting in `drain`."""

    def __init__(
        self,
        transport: Requester,
        log: QuietLog,
        *,
        size: int,
        background: bool,
        memory: Memory,
    ) -> None:
        self._transport = transport
        self._log = log
        self._size = size
        self._background = background
        self._memory = memory
        self._changed = threading.Condition()
        # Items are numbered in one series, so that `drain` can wait for just the earlier ones.
        self._serial = 0
        self._rewards: OrderedDict[int, Reward] = OrderedDict()
        self._held: Held[Reward] = Held(size)
        self._aliases: OrderedDict[Alias, int] = OrderedDict()
        self._joining: dict[str, list[Alias]] = {}
        self._has_thread = self._sending = self._closed = False
        self._batch_items = _wire.BATCH_ITEMS
        self._backoff = _FIRST_BACKOFF_SECONDS
        self._backoff_until = self._retry_after_until = 0.0
        self._refusal: Refused | None = None
        self.last_failure: FanmillError | None = None
        self.counts: Counter[str] = Counter()

    def __len__(self) -> int:
        return len(self._rewards) + len(self._held.items) + len(self._aliases)

    def add(self, item: Reward | Alias) -> None:
        """Queue an item. Rewards and aliases have separate bounds, so neither blocks the other."""
        with self._changed:
            if item in self._aliases:
                return
            waiting = self._aliases if isinstance(item, Alias) else self._rewards
            if self._closed:
                raise Unavailable("the client is closed", code="closed")
            if len(waiting) >= self._size:
                detail = f"{self._size:,} are waiting already; see `queue_size`"
                raise Unavailable(detail, code="queue_full")
            self._serial += 1
            if isinstance(item, Alias):
                self._aliases[item] = self._serial
                for unit in set(item):
                    self._joining.setdefault(unit, []).append(item)
            else:
                self._rewards[self._serial] = item
            if self._background and not self._has_thread:
                # If no thread can start, the next item tries again and `drain` needs none.
                with suppress(RuntimeError):
                    threading.Thread(target=self._run, name="fanmill-outbox", daemon=True).start()
                    self._has_thread = True
            elif len(self._rewards) + len(self._aliases) == 1:
                self._changed.notify_all()

    def count(self, outcome: str) -> None:
        with self._changed:
            self.counts[outcome] += 1

    def waiting_aliases(self, unit: str) -> tuple[Alias, ...]:
        return tuple(self._joining.get(unit, ()))

    def take_refusal(self) -> Refused | None:
        """The first refusal since this method was last called."""
        with self._changed:
            refusal, self._refusal = self._refusal, None
        return refusal

    def send_alias(self, item: Alias, deadline: float) -> None:
        """Raises `Unavailable` if the alias has to stay."""
        refusal, joined = None, False
        try:
            body = msgspec.json.encode(item._asdict())
            joined = decode(self._transport.post("/alias", body, deadline), _Joined).joined
        except Refused as error:
            refusal = error
        if joined:
            self._memory.join(*item)
        else:
            self._memory.separate(*item)
        with self._changed:
            if self._aliases.pop(item, None) is None:
                return
            for unit in set(item):
                self._joining[unit].remove(item)
                if not self._joining[unit]:
                    del self._joining[unit]
            self._tally(refusal)
            self._changed.notify_all()
        if refusal is not None:
            self._log.warn("an alias was refused", refusal)
        elif not joined:
            self._log.warn("an alias was not joined", Conflict(_NOT_JOINED, code="not_joined"))

    def drain(self, deadline: float, *, insist: bool) -> bool:
        """Send what was added before now, and say whether all of it has left.

        `insist` starts the backoff afresh, and waits for held rewards too. The server's
        `Retry-After` holds either way.
        """
        with self._changed:
            last = self._serial
            if insist:
                self._backoff = _FIRST_BACKOFF_SECONDS
                self._backoff_until = self._held.until = 0.0
        # An attempt with no time left would fail, and lengthen the backoff for the next caller.
        latest_start = deadline if insist else (time.monotonic() + deadline) / 2
        while True:
            with self._changed:
                oldest = [*islice(self._rewards, 1), *islice(self._aliases.values(), 1)]
                held = self._held.items if insist or self._held.due() else ()
                if all(serial > last for serial in chain(oldest, held)):
                    return True
                now, due = time.monotonic(), self._due()
                if now >= deadline or due >= latest_start:
                    return False
                if self._sending or now < due:
                    self._changed.wait(min((deadline if self._sending else due) - now, 60))
                    continue
                self._sending = True
            self._attempt(min(deadline, now + _ATTEMPT_SECONDS))

    def close(self) -> int:
        """Drop the items that are still queued, and give their number."""
        with self._changed:
            left = len(self)
            self.counts["dropped"] += left
            self._closed = True
            self._rewards.clear()
            self._held.items.clear()
            self._aliases.clear()
            self._joining.clear()
            self._changed.notify_all()
        return left

    def _due(self) -> float:
        held_until = 0.0 if self._rewards or self._aliases else self._held.until
        return max(self._backoff_until, self._retry_after_until, held_until)

    def _run(self) -> None:
        """The background thread's loop. It ends when idle, so an unused client holds no thread."""
        while True:
            if len(self._rewards) < self._batch_items:
                time.sleep(_GATHER_SECONDS)
            with self._changed:
                if not self:
                    if not self._closed:
                        self._changed.wait(_IDLE_SECONDS)
                    if not self:
                        self._has_thread = False
                        return
                    continue
                pause = self._due() - time.monotonic()
                if self._sending or pause > 0:
                    self._changed.wait(None if self._sending else pause)
                    continue
                self._sending = True
            self._attempt(time.monotonic() + _ATTEMPT_SECONDS)

    def _attempt(self, deadline: float) -> None:
        """Send the aliases, then a batch of rewards. The caller has set `_sending`."""
        failures = []
        try:
            for send in (self._send_aliases, self._send_rewards):
                try:
                    send(deadline)
                except Unavailable as error:
                    failures.append(error)
                except Exception as error:
                    failures.append(Unavailable(repr(error), code="unexpected"))
        finally:
            with self._changed:
                self._sending = False
                self._schedule(failures)
                self._changed.notify_all()
        if failures and not self._closed:
            self._log.warn("delivery failed and will be retried", failures[0])

    def _schedule(self, failures: list[Unavailable]) -> None:
        if not failures:
            self.last_failure = self.last_failure if self._held.items else None
            self._backoff = _FIRST_BACKOFF_SECONDS
            return
        self.last_failure = failures[0]
        now = time.monotonic()
        self._backoff_until = now + self._backoff * _jitter.uniform(0.5, 1)
        self._backoff = min(2 * self._backoff, _LONGEST_BACKOFF_SECONDS)
        asked = max(failure.retry_after or 0.0 for failure in failures)
        self._retry_after_until = now + asked * _jitter.uniform(1, 1.2)

    def _send_aliases(self, deadline: float) -> None:
        with self._changed:
            aliases = list(islice(self._aliases, 100))
        for item in aliases:
            if item in self._aliases:
                self.send_alias(item, deadline)

    def _send_rewards(self, deadline: float) -> None:
        with self._changed:
            waiting = chain(self._rewards.items(), self._held.due())
            candidates = list(islice(waiting, self._batch_items))
        batch = _wire.first_batch(_stamps.stamped(reward for _, reward in candidates))
        if not batch:
            return
        errors: list[FanmillError | None]
        allowed = deadline - time.monotonic()
        try:
            errors = self._post_rewards(batch, deadline)
            if deadline - time.monotonic() > allowed / 2:
                self._batch_items = min(2 * self._batch_items, _wire.BATCH_ITEMS)
        except DeadlineExceeded:
            # Events with many listeners may take the service too long however often they are sent.
            self._batch_items = max(1, len(batch) // 2)
            raise
        except Refused as refusal:
            if isinstance(refusal, Invalid) and len(batch) > 1:
                # Too large for a proxy, or spoilt by one item: smaller batches save the rest.
                self._batch_items = len(batch) // 2
                return
            errors = [refusal] * len(batch)
        for (serial, reward), error in zip(candidates, errors, strict=False):
            if not isinstance(error, Unavailable):
                fate = self._settle(serial, error)
                if fate and error:
                    self._log.warn(f"a reward was {fate}", error, about=reward.name)
        for error in errors:
            if isinstance(error, Unavailable):
                raise error

    def _settle(self, serial: int, error: FanmillError | None) -> str | None:
        """Act on the service's answer for a reward, and say what became of it."""
        with self._changed:
            reward = self._rewards.pop(serial, None) or self._held.items.pop(serial, None)
            if reward is None:
                return None
            if not passes_with_an_upgrade(error):
                return self._tally(error)
            self.last_failure = error
            if self._held.keep(serial, reward):
                return "kept for another try"
            self.counts["dropped"] += 1
            return "dropped"

    def _post_rewards(self, batch: list[bytes], deadline: float) -> list[FanmillError | None]:
        # One event's answer names every experiment that it reached.
        max_bytes = 16 * MAX_ANSWER_BYTES
        body = self._transport.post("/reward/batch", _wire.batch_body(batch), deadline, max_bytes)
        items = [decode(raw, _wire.BatchItem) for raw in _wire.results(body, len(batch))]
        if any(item.error is None and item.results is None for item in items):
            raise bad_answer("an item has neither `results` nor `error`")
        for code in {c for i in items for r in i.results or () for c in (r.status, r.warning)}:
            if code in _NOT_COUNTED:
                self._log.warn("an amount was not counted", Refused(_NOT_COUNTED[code], code=code))
        return [item.error.as_error() if item.error else None for item in items]

    def _tally(self, error: FanmillError | None) -> str:
        outcome = "delivered" if error is None else "refused"
        self.counts[outcome] += 1
        if isinstance(error, Refused) and self._refusal is None:
            self._refusal = error
        return outcome
