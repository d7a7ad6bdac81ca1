"""Programs in which a background thread and a flush at exit are not enough to deliver."""

import multiprocessing
import os
import signal
import sys
from collections.abc import Callable
from typing import Any


class Host:
    """An ordinary process, in which the background thread runs."""

    runs_threads = True

    def why_callers_wait(self) -> str | None:
        """Why each call must send its own reward here, or None if a queued reward is safe."""
        return None


class _Doomed(Host):
    """A process that is frozen or killed without notice once its work is done."""

    runs_threads = False

    def __init__(self, why: str) -> None:
        self._why = why

    def why_callers_wait(self) -> str:
        return self._why


class _ThreadlessUwsgi(Host):
    """uWSGI without threads: idle workers hold the GIL, so rewards leave after each response."""

    runs_threads = False

    def __init__(self, uwsgi: Any, deliver: Callable[[], None]) -> None:
        self._uwsgi = uwsgi
        self._hook: Callable[[], None] | None = None
        # uWSGI looks for the hook once, when it has loaded the app.
        lazy = {"lazy", "lazy-apps"} & uwsgi.opt.keys()
        if uwsgi.worker_id() == 0 or (lazy and not self._in_request()):
            apps_hook = getattr(uwsgi, "after_req_hook", lambda: None)

            def hook() -> None:
                deliver()
                apps_hook()

            uwsgi.after_req_hook = self._hook = hook

    def why_callers_wait(self) -> str | None:
        hooked = self._hook and self._hook is getattr(self._uwsgi, "after_req_hook", None)
        if hooked and self._in_request():
            return None
        return "uWSGI runs no threads. Start it with `--enable-threads`"

    def _in_request(self) -> bool:
        try:
            return bool(self._uwsgi.connection_fd() > 0)
        except SystemError:
            return False


def uwsgi_without_threads(deliver: Callable[[], None]) -> Host | None:
    """Call this on import, while uWSGI may still be loading the app."""
    if "uwsgi" not in sys.modules:
        return None
    uwsgi = sys.modules["uwsgi"]
    if getattr(uwsgi, "has_threads", True) or "gevent" in uwsgi.opt:
        return None
    return _ThreadlessUwsgi(uwsgi, deliver)


def this_process() -> Host:
    if "AWS_LAMBDA_FUNCTION_NAME" in os.environ:
        return _Doomed("AWS Lambda freezes a function that has returned. Pass `synchronous=True`")
    # Celery's children have such a name too, but handle the signal.
    in_pool = "PoolWorker" in multiprocessing.current_process().name
    if in_pool and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        return _Doomed("a `multiprocessing.Pool` kills its workers. Pass `synchronous=True`")
    return Host()
