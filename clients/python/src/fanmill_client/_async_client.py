"""The client for asyncio apps."""

import asyncio
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any, SupportsFloat, TypeVar

from fanmill_client._client import BaseClient
from fanmill_client._process import PerProcess
from fanmill_client._session import FLUSH_SECONDS
from fanmill_client._values import Attributes, Choice, ChoiceRequest, Unit

T = TypeVar("T")
_Self = TypeVar("_Self", bound="AsyncClient")

# A pool apart from the loop's executor, so that neither the app nor Fanmill can starve the other.
_threads = PerProcess(lambda: ThreadPoolExecutor(64, thread_name_prefix="fanmill-async"))


def _start(call: Callable[[], T]) -> Future[T]:
    """Run a repeatable call in the pool, or in this thread if the pool takes no more work."""
    try:
        return _threads.get().submit(call)
    except RuntimeError:
        # A pool takes no work once the main thread has ended, as in an app's exit hook.
        job: Future[T] = Future()
    job.set_result(call())
    return job


async def off_loop(call: Callable[[], T], deadline: float) -> T:
    """Run, in a thread, a call that keeps to `deadline` and does no I/O once it has passed."""
    loop, job = asyncio.get_running_loop(), _start(call)
    # Not `wrap_future`, which would cancel the call with the task: an alias outlives its request.
    ended = asyncio.Event()

    def wake(_: object) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(ended.set)

    def give_up() -> None:
        if time.monotonic() >= deadline:
            job.cancel()

    job.add_done_callback(wake)
    timer = loop.call_later(deadline - time.monotonic(), give_up)
    try:
        await ended.wait()
    finally:
        timer.cancel()
    # The job is cancelled only if every thread was busy until the time ran out.
    return call() if job.cancelled() else job.result()


class AsyncClient(BaseClient):
    """`Client` for asyncio, with the same arguments and behaviour.

    Network waits happen in threads, so the client never blocks an event loop and belongs to none:
    it can be made at import time and used from any number of loops.
    """

    async def choose(
        self,
        experiment: str,
        unit: Unit | None = None,
        *,
        default: str,
        default_payload: Any = None,
        attributes: Attributes | None = None,
        force: str | None = None,
        preview: bool = False,
        ticket: str | None = None,
        timeout: float | None = None,
    ) -> Choice:
        """The unit's arm, within the deadline. See `Client.choose`."""
        deadline = self._deadline(timeout)
        request = ChoiceRequest(
            experiment, unit, default, default_payload, attributes, force, preview, ticket
        )
        chooser = self._sessions.get().chooser
        if choice := chooser.repeat(request):
            return choice
        return await off_loop(partial(chooser.choose, request, deadline), deadline)

    async def choose_many(
        self, requests: Iterable[ChoiceRequest], *, timeout: float | None = None
    ) -> list[Choice]:
        """A choice for each request, in order. See `Client.choose_many`."""
        listed = list(requests)
        deadline = self._deadline(timeout)
        chooser = self._sessions.get().chooser
        repeats = [chooser.repeat(one) for one in listed]
        ask = partial(chooser.choose_many, listed, repeats, deadline)
        return ask() if all(repeats) else await off_loop(ask, deadline)

    async def reward(
        self,
        experiment: str,
        unit: Unit,
        value: SupportsFloat | None = None,
        *,
        currency: str | None = None,
        idempotency_key: Unit | None = None,
        at: datetime | float | None = None,
    ) -> None:
        """Queue a reward for one experiment. See `Client.reward`."""
        session = self._sessions.get()
        if session.queue_reward(
            "experiment", experiment, unit, value, currency, idempotency_key, at
        ):
            await self._finish(session.deliver_now)

    async def track(
        self,
        event: str,
        unit: Unit,
        value: SupportsFloat | None = None,
        *,
        currency: str | None = None,
        idempotency_key: Unit | None = None,
        at: datetime | float | None = None,
    ) -> None:
        """Queue a reward for everything that listens for `event`. See `Client.track`."""
        session = self._sessions.get()
        if session.queue_reward("event", event, unit, value, currency, idempotency_key, at):
            await self._finish(session.deliver_now)

    async def alias(self, unit: Unit, alias: Unit) -> None:
        """Make two ids one unit. See `Client.alias`."""
        deadline = self._deadline()
        join = partial(self._sessions.get().alias, unit, alias, deadline)
        await (self._finish(join) if self._options.synchronous else off_loop(join, deadline))

    async def flush(self, timeout: float = FLUSH_SECONDS) -> bool:
        """Send what is queued. False if some of it is still waiting after `timeout` seconds."""
        return await self._finish(partial(self._sessions.get().flush, timeout))

    async def close(self, timeout: float = FLUSH_SECONDS) -> None:
        """Flush, drop whatever could not be sent, and release the connections."""
        await self._finish(partial(self._sessions.get().close, timeout))

    async def __aenter__(self: _Self) -> _Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def _finish(self, call: Callable[[], T]) -> T:
        """Run a call in a thread, to its end even if the awaiting task is cancelled."""
        return await asyncio.shield(asyncio.wrap_future(_start(call)))
