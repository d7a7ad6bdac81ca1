"""State that belongs to one process, and work to do when that process ends."""

import atexit
import os
import signal
import threading
from collections.abc import Callable
from typing import Generic, NoReturn, TypeVar

T = TypeVar("T")

_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGINT)


class PerProcess(Generic[T]):
    """A value made on first use in each process.

    So a forked child shares no socket, lock or queue with its parent. Comparing process ids also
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


def at_exit(action: Callable[[], object], *, seconds: float, needed: Callable[[], object]) -> None:
    """Run `action`, which takes up to `seconds`, when this process ends, but not a fork of it.

    Two ways out run no hooks, so both functions are wrapped, in a process that has used a client.
    The workers of RQ, Celery, multiprocessing and forking servers leave through `os._exit`. uvicorn
    shuts down on SIGTERM, restores the default handler, and dies by `signal.raise_signal`. Unless
    the action is `needed`, the process exits at once, before any other thread or greenlet runs.
    """
    pid, leave, raise_signal = os.getpid(), os._exit, signal.raise_signal

    def run() -> None:
        if os.getpid() == pid:
            action()

    def run_if_needed() -> None:
        if os.getpid() == pid and needed():
            # In a thread, because a watchdog must get out even if a lock is held for good.
            last = threading.Thread(target=action, name="fanmill-exit", daemon=True)
            last.start()
            last.join(seconds + 1)

    def run_and_leave(status: int) -> NoReturn:
        try:
            run_if_needed()
        finally:
            leave(status)

    def run_and_raise(number: int, /) -> None:
        try:
            if number in _ENDING_SIGNALS and signal.getsignal(number) == signal.SIG_DFL:
                run_if_needed()
        finally:
            raise_signal(number)

    atexit.register(run)
    # Pickle finds a function by its name, as for `pool.submit(os._exit, 1)`.
    run_and_leave.__module__, run_and_leave.__qualname__ = "os", "_exit"
    run_and_raise.__module__, run_and_raise.__qualname__ = "signal", "raise_signal"
    os._exit, signal.raise_signal = run_and_leave, run_and_raise
