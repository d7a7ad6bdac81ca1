"""Group commit: one writer per worker commits whatever is queued, and only then answers."""

import queue
import threading
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import gevent
from sqlalchemy import Connection

from fanmill.domain.errors import Overloaded, Unavailable
from fanmill.storage.database import UNREACHABLE, URGENT_SECONDS, Database

Context = TypeVar("Context")
Item = TypeVar("Item")
Result = TypeVar("Result")
# Writes a group's items in one transaction, and gives a result for each.
Handler = Callable[[Context, Connection, list[Item]], Sequence[Result]]

MAX_WAITING_REQUESTS = 256
MAX_WAITING_ITEMS = 10_000
MAX_GROUP_ITEMS = 2000
GATHER_REQUESTS = 32
GATHER_TURNS = 4
_EVEN_WHEN_BUSY = 2
TOO_MANY = "The service has more requests than it can take. Try again shortly."


class _Job:
    __slots__ = ("abandoned", "done", "handler", "items", "result")

    def __init__(self, handler: Handler[Any, Any, Any], items: list[Any]) -> None:
        self.handler = handler
        self.items = items
        self.result: Sequence[Any] | Exception = ()
        self.abandoned = False
        self.done = threading.Lock()
        self.done.acquire()


class Writer(Generic[Context]):
    """There is no timer: a group is whatever arrived while the last one was being committed."""

    def __init__(self, database: Database, context: Context) -> None:
        self._database = database
        self._context = context
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._waiting: dict[_Job, int] = {}
        self._thread = threading.Thread(target=self._drain, name="writer", daemon=True)
        self._thread.start()

    def submit(
        self, handler: Handler[Context, Item, Result], items: list[Item]
    ) -> Sequence[Result]:
        """Wait until `items` are committed. After Unavailable, they may yet be."""
        if not self._database.available:
            raise Unavailable(UNREACHABLE)
        if self.is_full() or (
            len(items) > 1 and sum(self._waiting.values()) + len(items) > MAX_WAITING_ITEMS
        ):
            raise Overloaded(TOO_MANY)
        job = _Job(handler, items)
        self._waiting[job] = len(items)
        self._jobs.put(job)
        if not job.done.acquire(timeout=URGENT_SECONDS):
            job.abandoned = True
            raise Unavailable(UNREACHABLE)
        if isinstance(job.result, Exception):
            raise job.result
        return job.result

    def is_full(self) -> bool:
        return len(self._waiting) >= MAX_WAITING_REQUESTS

    def close(self) -> None:
        self._jobs.put(None)
        self._thread.join()

    def _drain(self) -> None:
        while (job := self._jobs.get()) is not None:
            if self._database.cooperative:
                self._gather()
            groups = {job.handler: [job]}
            size = len(job.items)
            while size < MAX_GROUP_ITEMS and not self._jobs.empty():
                if (job := self._jobs.get()) is None:
                    self._jobs.put(None)
                    break
                groups.setdefault(job.handler, []).append(job)
                size += len(job.items)
            for handler, jobs in groups.items():
                self._commit(handler, [job for job in jobs if not job.abandoned])
                for job in jobs:
                    del self._waiting[job]
                    job.done.release()

    def _gather(self) -> None:
        """Let requests that have reached their sockets join: a commit costs more than several.

        A turn of the loop waits for nothing. In a crowd it is long, and groups are large anyway.
        """
        before = None
        for turn in range(GATHER_TURNS):
            waiting = len(self._waiting)
            # We are woken ahead of the requests that the same turn found, so the first shows none.
            if waiting >= GATHER_REQUESTS or (turn > 1 and waiting == before):
                return
            before = waiting
            gevent.idle(priority=_EVEN_WHEN_BUSY)

    def _commit(self, handler: Handler[Any, Any, Any], jobs: list[_Job]) -> None:
        items = [item for job in jobs for item in job.items]
        if not items:
            return
        try:
            results = self._database.run_urgently(lambda db: handler(self._context, db, items))
        except Exception as error:
            # One request's fault must not fail the others, so each is tried alone.
            for job in jobs:
                if isinstance(error, Unavailable):
                    job.result = Unavailable(error.detail)
                elif len(jobs) == 1:
                    job.result = error
                else:
                    self._commit(handler, [job])
            return
        start = 0
        for job in jobs:
            job.result = results[start : start + len(job.items)]
            start += len(job.items)
