"""Group commit: one writer per worker commits whatever is queued, and only then answers.

A request whose items turn out to be much work, such as events with many listeners, is heavy. It is
committed a slice at a time, and all other requests go ahead of each slice.
"""

import logging
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Generic, TypeVar

import gevent
from sqlalchemy import Connection

from fanmill.domain.errors import Overloaded, Unavailable
from fanmill.storage.sql.database import UNREACHABLE, URGENT_SECONDS, Database

log = logging.getLogger(__name__)
Context = TypeVar("Context")
Item = TypeVar("Item")
Result = TypeVar("Result")
# Writes a group's items in one transaction, and gives a result for each.
Handler = Callable[[Context, Connection, list[Item]], Sequence[Result]]

MAX_WAITING_REQUESTS = 256
MAX_WAITING_ITEMS = 10_000
MAX_GROUP_ITEMS = 2000
# Work is counted in plain items. A request becomes heavy once its work exceeds its estimate by more
# than this.
SPARE_WORK = 16
SLICE_WORK = 100
# A slice that has given up its turn this often is finished in one go.
MAX_TURNS = 200
# The rest after a slice, as a multiple of its duration. It leaves SQLite's lock to other workers.
REST_FACTOR = 1.0
GATHER_REQUESTS = 32
GATHER_TURNS = 4
_EVEN_WHEN_BUSY = 2
TOO_MANY = "The service has more requests than it can take. Try again shortly."


class PartlyStored(Unavailable):
    """A heavy request failed midway. `results` are those of the items that were committed."""

    def __init__(self, results: Sequence[Any]) -> None:
        super().__init__("The database took only the items before this one. Send it again.")
        self.results = results


class _Heavier(Exception):
    """Some requests are more work than they seemed. Nothing of their group has been written."""

    def __init__(self, weights: dict["_Job", Sequence[int]]) -> None:
        self.weights = weights


class _Unfinished(Exception):
    """A heavy group has done a part of its reading, and gives up its turn."""


class _Job:
    __slots__ = ("abandoned", "done", "handler", "heavy", "items", "result", "turns", "work")

    def __init__(self, handler: Handler[Any, Any, Any], items: list[Any], work: int = 0) -> None:
        self.handler = handler
        self.items = items
        self.heavy = work > 0
        self.work = work or len(items)
        self.result: Sequence[Any] | Exception = ()
        self.turns = 1
        self.abandoned = False
        self.done = threading.Lock()
        self.done.acquire()


def weigh(connection: Connection, weights: Sequence[int]) -> None:
    """Report each item's work. A handler calls this before it writes anything.

    If a request turns out to be heavy, the handler is aborted and called again without it.
    """
    heavier, start = {}, 0
    for job in connection.info.get("jobs", ()):
        own, start = weights[start : start + len(job.items)], start + len(job.items)
        if sum(own) > job.work + SPARE_WORK:
            heavier[job] = own
    if heavier:
        raise _Heavier(heavier)


def take_turns(connection: Connection) -> None:
    """Let other requests go ahead of a heavy group, by aborting its handler for a later retry.

    Call this only before writing, from a handler that caches what it has read so far.
    """
    jobs = connection.info.get("jobs")
    if jobs and all(job.heavy and job.turns < MAX_TURNS for job in jobs):
        raise _Unfinished


class Writer(Generic[Context]):
    """A worker's writer. With no timer, a group is whatever arrived during the last commit."""

    def __init__(self, database: Database, context: Context) -> None:
        self._database = database
        self._context = context
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._waiting: dict[_Job, int] = {}
        # Heavy requests have limits of their own, so that they cannot crowd the others out.
        self._waiting_heavy: dict[_Job, int] = {}
        self._slices: deque[_Job] = deque()
        self._rested_at = 0.0
        self._thread = threading.Thread(target=self._drain, name="writer", daemon=True)
        self._thread.start()

    def submit(
        self, handler: Handler[Context, Item, Result], items: list[Item]
    ) -> Sequence[Result]:
        """Wait until `items` are committed. After Unavailable, any of them may still be stored."""
        if self.is_full() or (
            len(items) > 1 and sum(self._waiting.values()) + len(items) > MAX_WAITING_ITEMS
        ):
            raise Overloaded(TOO_MANY) if self._database.available else Unavailable(UNREACHABLE)
        return self._await(_Job(handler, items))

    def is_full(self) -> bool:
        return len(self._waiting) >= MAX_WAITING_REQUESTS

    def close(self) -> None:
        self._jobs.put(None)
        self._thread.join()

    def _take_a_turn(self, job: _Job) -> None:
        if not self._database.available:
            raise Unavailable(UNREACHABLE)
        (self._waiting_heavy if job.heavy else self._waiting)[job] = job.work
        self._jobs.put(job)
        if not job.done.acquire(timeout=URGENT_SECONDS):
            job.abandoned = True
            raise Unavailable(UNREACHABLE)

    def _await(self, job: _Job) -> Sequence[Any]:
        self._take_a_turn(job)
        while isinstance(job.result, _Unfinished):
            job.turns += 1
            self._take_a_turn(job)
        if isinstance(job.result, _Heavier):
            # Refuse only before the first slice: a refusal must mean that nothing was stored.
            if not job.heavy and sum(self._waiting_heavy.values()) >= MAX_WAITING_ITEMS:
                raise Overloaded(TOO_MANY)
            return self._await_each(_sliced(job, job.result.weights[job]))
        if isinstance(job.result, Exception):
            raise job.result
        return job.result

    def _await_each(self, slices: Iterator[_Job]) -> Sequence[Any]:
        results: list[Any] = []
        try:
            for one in slices:
                results += self._await(one)
        except PartlyStored as partly:
            raise PartlyStored([*results, *partly.results]) from partly
        except Exception as error:
            if not results:
                raise
            if not isinstance(error, Unavailable):
                log.exception("A heavy request failed part of the way through.")
            raise PartlyStored(results) from error
        return results

    def _drain(self) -> None:
        while (jobs := self._next_group()) is not None:
            self._answer(jobs, self._waiting)
            if self._slices and (began := time.monotonic()) >= self._rested_at:
                self._answer(self._next_slices(), self._waiting_heavy)
                self._rested_at = began + (1 + REST_FACTOR) * (time.monotonic() - began)

    def _next_group(self) -> list[_Job] | None:
        """The next light jobs: none when it is a slice's turn, and None once the writer closes."""
        rest = max(0, self._rested_at - time.monotonic()) if self._slices else None
        jobs: list[_Job] = []
        with suppress(queue.Empty):
            job, size = self._jobs.get(timeout=rest), 0
            if self._database.cooperative:
                self._gather()
            while job is not None:
                if job.heavy:
                    self._slices.append(job)
                else:
                    jobs.append(job)
                    size += job.work
                if size >= MAX_GROUP_ITEMS or self._jobs.empty():
                    return jobs
                job = self._jobs.get()
            self._jobs.put(None)
            return jobs if jobs or self._slices else None
        return jobs

    def _next_slices(self) -> list[_Job]:
        jobs = [self._slices.popleft()]
        room = SLICE_WORK - jobs[0].work
        while self._slices and self._slices[0].work <= room:
            jobs.append(self._slices.popleft())
            room -= jobs[-1].work
        return jobs

    def _answer(self, jobs: list[_Job], waiting: dict[_Job, int]) -> None:
        groups: dict[Handler[Any, Any, Any], list[_Job]] = {}
        for job in jobs:
            groups.setdefault(job.handler, []).append(job)
        for handler, group in groups.items():
            self._commit(handler, [job for job in group if not job.abandoned])
            for job in group:
                del waiting[job]
                job.done.release()

    def _gather(self) -> None:
        """Let requests that have reached their sockets join the group, to save commits.

        A turn of the event loop never waits for traffic. Under load a turn is long, but then the
        groups are large anyway.
        """
        before = None
        for turn in range(GATHER_TURNS):
            waiting = len(self._waiting)
            # The writer wakes before the requests that the same turn found, so the first turn shows
            # no new ones.
            if waiting >= GATHER_REQUESTS or (turn > 1 and waiting == before):
                return
            before = waiting
            gevent.idle(priority=_EVEN_WHEN_BUSY)

    def _commit(self, handler: Handler[Any, Any, Any], jobs: list[_Job]) -> None:
        if not any(job.items for job in jobs):
            return
        try:
            results = self._database.run_urgently(partial(self._handle, handler, jobs))
        except _Heavier as heavier:
            for job in heavier.weights:
                job.result = heavier
            self._commit(handler, [job for job in jobs if job not in heavier.weights])
            return
        except Exception as error:
            # One request's fault must not fail the others, so each is tried alone.
            for job in jobs:
                if isinstance(error, Unavailable):
                    job.result = Unavailable(error.detail)
                elif len(jobs) == 1 or isinstance(error, _Unfinished):
                    job.result = error
                else:
                    self._commit(handler, [job])
            return
        start = 0
        for job in jobs:
            job.result = results[start : start + len(job.items)]
            start += len(job.items)

    def _handle(
        self, handler: Handler[Any, Any, Any], jobs: list[_Job], connection: Connection
    ) -> Sequence[Any]:
        notes = connection.info
        notes["jobs"] = jobs
        try:
            return handler(self._context, connection, [item for job in jobs for item in job.items])
        finally:
            notes.pop("jobs", None)


def _sliced(job: _Job, weights: Sequence[int]) -> Iterator[_Job]:
    start = work = 0
    for index, weight in enumerate(weights):
        if work and work + weight > SLICE_WORK:
            yield _Job(job.handler, job.items[start:index], work)
            start, work = index, 0
        work += max(weight, 1)
    yield _Job(job.handler, job.items[start:], work)
