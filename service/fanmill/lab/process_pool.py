"""Spread independent runs over the machine's cores."""

import os
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from time import monotonic
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# Work shorter than this would be done before other processes had started.
WORTH_SPREADING_SECONDS = 3.0
CHUNK_SECONDS = 0.25
# With more cores than this, a container's quota is more likely the limit than the host's cores.
MOST_JOBS = 16


def in_parallel(
    work: Callable[[Item], Result], items: Sequence[Item], *, jobs: int | None = None
) -> Iterator[Result]:
    """`map`, in order. `work` must be picklable: a module's function, or a partial of one."""
    if not items:
        return
    began = monotonic()
    first = work(items[0])
    each = monotonic() - began
    yield first
    jobs = min(jobs or _cores(), len(items) - 1)
    if jobs < 2 or each * len(items) < WORTH_SPREADING_SECONDS:
        yield from map(work, items[1:])
        return
    # The arrays are small, so BLAS threads would only fight the other processes.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    with ProcessPoolExecutor(
        jobs,
        mp_context=get_context("spawn"),
        initializer=signal.signal,
        initargs=(signal.SIGINT, signal.SIG_DFL),
    ) as pool:
        yield from pool.map(work, items[1:], chunksize=max(1, int(CHUNK_SECONDS / each)))


def _cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, MOST_JOBS)
