"""Uploading rewards in batches. Each has an idempotency key, so a retry cannot count twice."""

import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from msgspec import Struct

from fanmill.app.decisions.requests import MAX_BATCH_ITEMS
from fanmill.app.exchanges import RatedCurrencies
from fanmill.cli.admin.remote import Problem, Remote, Unreachable
from fanmill.cli.admin.upload.reader import Row
from fanmill.cli.terminal import warn
from fanmill.domain.errors import Refusal, Unreadable

# Well below the service's limit on a body, and the usual limit of a proxy.
BATCH_BYTES = 256 * 1024
FIRST_PAUSE_SECONDS = 0.25
LONGEST_PAUSE_SECONDS = 5.0


class Result(Struct, frozen=True):
    status: str
    experiment: str | None = None
    metric: str | None = None
    warning: str | None = None


class Answer(Struct, frozen=True):
    """The answer to one row: a result for each metric that it reached, or an error."""

    results: tuple[Result, ...] = ()
    error: Problem | None = None


class _Answers(Struct, frozen=True):
    results: list[Answer]


class _Patience:
    """Pauses between tries, for `seconds` from the first failure."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._pause = seconds, FIRST_PAUSE_SECONDS
        self._deadline: float | None = None

    def wait(self, cause: str, *, advice: str) -> None:
        """Pause before another try, or raise once the time is up."""
        if self._deadline is None and self._seconds:
            warn(f"{cause} Trying again for up to {self._seconds:g} s.")
        self._deadline = self._deadline or time.monotonic() + self._seconds
        if time.monotonic() >= self._deadline:
            raise Unreachable(f"{cause} {advice}")
        time.sleep(self._pause)
        self._pause = min(2 * self._pause, LONGEST_PAUSE_SECONDS)


Answered = list[tuple[Row, Answer]]


def rated_currencies(remote: Remote, *, patience: float) -> RatedCurrencies:
    waiting = _Patience(patience)
    while True:
        try:
            return remote.get("/currencies", RatedCurrencies)
        except Refusal as refusal:
            if not _may_pass(refusal):
                raise
            waiting.wait(refusal.detail, advice="Nothing was sent.")


def send(remote: Remote, rows: Iterable[Row], *, patience: float) -> Iterator[tuple[Row, Answer]]:
    """Send one batch at a time, so that the service sees the rows in the file's order."""
    batches = _batches(rows)
    batch = next(batches, None)
    with ThreadPoolExecutor(1) as thread:
        while batch:
            # The next batch is read while the service works on this one.
            first_try = thread.submit(_post, remote, batch)
            following = next(batches, None)
            yield from _deliver(remote, batch, first_try.result, patience)
            batch = following


def _batches(rows: Iterable[Row]) -> Iterator[list[Row]]:
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        size += len(row.reward)
        if len(batch) == MAX_BATCH_ITEMS or size >= BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _deliver(
    remote: Remote, batch: list[Row], attempt: Callable[[], Answered], patience: float
) -> Iterator[tuple[Row, Answer]]:
    """Send a batch, and retry its failed rows for `patience` seconds from the first failure."""
    waiting = _Patience(patience)
    while True:
        try:
            answered = attempt()
        except Refusal as refusal:
            if not _may_pass(refusal):
                raise
            cause = refusal.detail
        else:
            batch = []
            for row, answer in answered:
                if answer.error and _may_pass(answer.error):
                    batch.append(row)
                    cause = answer.error.detail
                else:
                    yield row, answer
            if not batch:
                return
        waiting.wait(
            cause,
            advice=f"The import stopped at line {batch[0].line:,}. "
            "Run the same command again: no row will count twice.",
        )
        attempt = partial(_post, remote, batch)


def _post(remote: Remote, batch: list[Row]) -> Answered:
    body = {"requests": [row.reward for row in batch]}
    answers = remote.send("POST", "/reward/batch", _Answers, body=body).results
    if len(answers) != len(batch):
        raise Unreachable(f"{remote.url} did not answer for each row. Check --url.")
    return list(zip(batch, answers, strict=True))


def _may_pass(problem: Refusal | Problem) -> bool:
    # In a rolling upgrade, the next node may be able to read the experiment.
    return problem.status in (408, 429) or problem.status >= 500 or problem.code == Unreadable.code
