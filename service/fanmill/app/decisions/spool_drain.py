"""Writing queued rewards to the database. A reward that fails is set aside, never dropped.

Writing a reward twice is harmless, so any number of analysers may drain at once.
"""

import logging
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from weakref import WeakKeyDictionary

from msgspec import Struct, structs
from sqlalchemy import Connection

from fanmill.app import telemetry
from fanmill.app.catalog import View
from fanmill.app.decisions.reward import count, pass_on
from fanmill.app.decisions.reward_records import Receipt, record
from fanmill.app.service import Service
from fanmill.domain.errors import Refusal, Unavailable, Unreadable
from fanmill.domain.rewards import Reward
from fanmill.domain.values import Millis
from fanmill.storage.redis.link import RedisDown
from fanmill.storage.redis.spool import SET_ASIDE, STREAM, UNREADABLE, Address, Entry, Note, Spool
from fanmill.storage.sql.database import cause, is_outage, probe
from fanmill.storage.sql.dialect import time_limit
from fanmill.storage.state import schedule

log = logging.getLogger(__name__)

DRAIN_ITEMS = 500
# The most work in one transaction, counted as rewards times their listeners.
DRAIN_CLAIMS = 2000
# A write that takes longer than this counts as failed.
WRITE_SECONDS = 2.0
# How long a pass goes on trying rewards one by one, before folding gets its turn.
ALONE_SECONDS = 1.0
RETRY_MILLIS = 10_000
# How long an experiment's windows wait for a reward that is set aside. Waiting for ever would
# let one reward switch off its guardrails.
HOLD_MILLIS = 300_000
# If Redis is silent for less than this, it may be a hiccup, or a restart still loading its log.
BRIEF_SECONDS = 5.0


class Waiting(Struct, frozen=True):
    """The arrival times of the oldest unstored rewards, which windows must wait for."""

    queued: Millis | None = None
    # By experiment id.
    set_aside: dict[int, Millis] = {}
    # Whether there is more to write or to retry at once.
    more: bool = False


class _Progress(Struct):
    """What one analyser remembers between passes. Losing it only repeats work."""

    # While Redis refuses writes: how far the queue has been read, and what Redis has yet to hear.
    read_through: str | None = None
    stored: dict[str, set[str]] = {}
    failed: dict[str, Entry] = {}
    # The round of retries: when the next round begins, how far this one has come, and the
    # experiments whose rewards failed in it.
    retry_at: Millis = 0
    retried_through: str | None = None
    concerned: set[int] = set()
    warned: set[int] = set()
    silent_since: float | None = None


_progress: WeakKeyDictionary[Service, _Progress] = WeakKeyDictionary()


def drain(service: Service) -> Waiting:
    """Write some queued rewards, and retry some that are set aside.

    The analyser waits for rewards only while Redis answers, or has just stopped.
    """
    if service.spool is None or service.redis is None:
        return Waiting()
    progress = _progress.setdefault(service, _Progress())
    # A write makes the client reconnect if its Redis is a primary that has been demoted.
    service.redis.takes_writes()
    try:
        waiting = _Pass(service, service.spool, progress).run()
    except RedisDown as down:
        progress.silent_since = progress.silent_since or time.monotonic()
        if time.monotonic() - progress.silent_since < BRIEF_SECONDS:
            # Settling now would make every reward that Redis holds late, over a hiccup.
            raise Unavailable("Redis is not answering.") from down
        return Waiting()
    progress.silent_since = None
    return waiting


class _Pass:
    def __init__(self, service: Service, spool: Spool, progress: _Progress) -> None:
        self._service = service
        self._spool = spool
        self._progress = progress
        self._now = service.clock.now()

    def run(self) -> Waiting:
        progress = self._progress
        self._write_queued()
        round_ended = self._now >= progress.retry_at and self._retry()
        self._tell_redis()
        # In this order, an entry that another analyser moves meanwhile is seen in one or the other.
        queued = self._spool.page(STREAM, after=progress.read_through, count=1)
        recent = self._spool.set_aside_since(self._now - HOLD_MILLIS)
        unstored = self._unstored([*recent, *progress.failed.values()])
        self._warn(self._concerned(unstored), round_ended=round_ended)
        oldest = (queued[0].address().at or 1) if queued else None
        more = bool(queued) or progress.retried_through is not None
        return Waiting(oldest, self._holds(unstored), more)

    def _write_queued(self) -> None:
        progress = self._progress
        entries = self._spool.page(STREAM, after=progress.read_through, count=DRAIN_ITEMS)
        for entry, error in self._write(entries):
            progress.read_through = entry.id
            if error is not None:
                refused = isinstance(error, Refusal) and not isinstance(error, Unreadable)
                note = Note(since=self._now, cause=_described(error), refused=refused)
                progress.failed[entry.id] = structs.replace(entry, note=note)
        fresh = (progress.failed.get(entry.id) for entry in entries)
        for reason, number in Counter(e.note.cause for e in fresh if e and e.note).items():
            log.warning("Set aside %d queued reward(s), to be tried again: %s", number, reason)

    def _retry(self) -> bool:
        """Retry the next page of set-aside rewards. True if that was the last page."""
        progress = self._progress
        page = self._spool.page(SET_ASIDE, after=progress.retried_through, count=DRAIN_ITEMS)
        pending = self._unstored(page)
        tried = self._write(pending)
        progress.concerned |= self._concerned(entry for entry, error in tried if error)
        if len(tried) < len(pending):
            progress.retried_through = tried[-1][0].id
        else:
            progress.retried_through = page[-1].id if len(page) == DRAIN_ITEMS else None
        if progress.retried_through is not None:
            return False
        self._write(list(progress.failed.values()))
        progress.retry_at = self._now + RETRY_MILLIS
        return True

    def _write(self, entries: Sequence[Entry]) -> list[tuple[Entry, Exception | None]]:
        """Write as many entries as one pass has time for, and give each with its error, if any."""
        entries = _within_claims(self._service.catalog.view, entries)
        errors: dict[str, Exception | None] = {}
        readable: dict[str, Reward] = {}
        for entry in entries:
            try:
                readable[entry.id] = entry.reward()
            except UNREADABLE as error:
                errors[entry.id] = ValueError(f"this release cannot read the entry: {error}")
        together = self._attempt(list(readable.values())) if readable else []
        if not isinstance(together, Exception):
            errors |= zip(readable, together, strict=True)
        tried: list[tuple[Entry, Exception | None]] = []
        deadline = time.monotonic() + ALONE_SECONDS
        for entry in entries:
            if entry.id not in errors:
                if tried and time.monotonic() > deadline:
                    break
                alone = self._attempt([readable[entry.id]])
                errors[entry.id] = alone if isinstance(alone, Exception) else alone[0]
            if errors[entry.id] is None:
                self._progress.stored.setdefault(entry.stream, set()).add(entry.id)
                if entry.stream == STREAM:
                    self._progress.failed.pop(entry.id, None)
            tried.append((entry, errors[entry.id]))
        return tried

    def _attempt(self, rewards: list[Reward]) -> list[Refusal | None] | Exception:
        """Write the rewards. Give each one's refusal, or the error that failed them all.

        Raises Unavailable in an outage.
        """
        service = self._service

        def work(connection: Connection) -> list[Receipt | Refusal] | Exception:
            try:
                with time_limit(connection, WRITE_SECONDS):
                    return record(service, connection, rewards)
            except Exception as error:
                return error

        receipts = service.database.run(work)
        if isinstance(receipts, Exception):
            if is_outage(receipts):
                # If the database takes another write, the fault lies with these rewards.
                service.database.run(probe)
            return receipts
        if not pass_on(service, rewards):
            return RuntimeError("Redis has no room for an unreadable experiment's share of it")
        count(receipts)
        return [one if isinstance(one, Refusal) else None for one in receipts]

    def _tell_redis(self) -> None:
        """Remove stored entries and set failed ones aside. If Redis refuses, try next pass."""
        progress = self._progress
        with suppress(RedisDown):
            for stream, ids in progress.stored.items():
                self._spool.remove(stream, list(ids))
                ids.clear()
            telemetry.set_aside.inc(self._spool.set_aside(list(progress.failed.values())))
            progress.failed.clear()
            progress.read_through = None

    def _unstored(self, entries: Iterable[Entry]) -> list[Entry]:
        stored = self._progress.stored
        return [entry for entry in entries if entry.id not in stored.get(entry.stream, ())]

    def _concerned(self, entries: Iterable[Entry]) -> set[int]:
        view = self._service.catalog.view
        return {i for entry in entries for i in _experiments(view, entry.address())}

    def _holds(self, entries: Iterable[Entry]) -> dict[int, Millis]:
        holds: dict[int, Millis] = {}
        for entry in entries:
            note, address = entry.note, entry.address()
            if note and address.at and not note.refused and note.since >= self._now - HOLD_MILLIS:
                for i in _experiments(self._service.catalog.view, address):
                    holds[i] = min(address.at, holds.get(i, address.at))
        return holds

    def _warn(self, recent: set[int], *, round_ended: bool) -> None:
        """Flag the experiments that have rewards set aside. Only a whole round clears a flag."""
        progress, database = self._progress, self._service.database
        concerned = recent | progress.concerned
        if round_ended:
            progress.concerned = set()
            progress.warned = database.run(schedule.with_rewards_set_aside)
        else:
            concerned |= progress.warned
        if concerned != progress.warned:
            database.write(partial(schedule.note_rewards_set_aside, ids=concerned, now=self._now))
            progress.warned = concerned


def _experiments(view: View, address: Address) -> list[int]:
    if address.experiment is None:
        return [experiment.id for experiment, _ in view.listeners.get(address.event or "", ())]
    found = view.entries.get(address.experiment)
    return [found.id] if found else []


def _within_claims(view: View, entries: Sequence[Entry]) -> Sequence[Entry]:
    claims = 0
    for index, entry in enumerate(entries):
        claims += len(_experiments(view, entry.address()))
        if index and claims > DRAIN_CLAIMS:
            return entries[:index]
    return entries


def _described(error: Exception) -> str:
    """The error's first line, since the later lines of a database's error may quote the row."""
    return cause(error, first_line=True) or type(error).__name__
