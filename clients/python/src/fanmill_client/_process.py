"""State that belongs to one process, and work to do when that process ends."""

import atexit
import multiprocessing
import multiprocessing.util
import os
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class PerProcess(Generic[T]):
    """A value made on first use in each process.

    A forked child so shares no socket, lock or queue with its parent. Comparing process ids also
    catches servers that fork without telling Python, and making the value late lets gevent patch
    a worker first.
    """

    def __init__(self, make: Callable[[], T], disown: Callable[[T], object] | None = None) -> None:
        self._make = make
        self._disown = disown
        self._values: dict[int, T] = {}

    def get(self) -> T:
        pid = os.getpid()
        value = self._values.get(pid)
        if value is None:
            # `setdefault` is atomic, where a lock might have been inherited in its locked state.
            value = self._values.setdefault(pid, self._make())
            for ancestor in set(self._values) - {pid}:
                inherited = self._values.pop(ancestor, None)
                if inherited is not None and self._disown is not None:
                    self._disown(inherited)
        return value


def at_exit(action: Callable[[], object]) -> None:
    """Run `action` when this process ends, but not when a fork of it does."""
    pid = os.getpid()

    def run() -> None:
        if os.getpid() == pid:
            action()

    if multiprocessing.parent_process() is None:
        atexit.register(run)
    else:
        # Its workers leave through `os._exit`, which skips `atexit`.
        multiprocessing.util.Finalize(None, run, exitpriority=0)
