"""Asking for arms: within a deadline, behind the breaker, and with something to fall back on."""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

import msgspec

from fanmill_client import _wire
from fanmill_client._breaker import Breaker
from fanmill_client._errors import (
    DeadlineExceeded,
    FanmillError,
    Invalid,
    NotFound,
    Refused,
    Unavailable,
)
from fanmill_client._log import QuietLog
from fanmill_client._memory import Memory
from fanmill_client._outbox import Outbox
from fanmill_client._questions import Question, Questions
from fanmill_client._revisions import Moment, now
from fanmill_client._transport import MAX_ANSWER_BYTES, Requester, bad_answer, decode
from fanmill_client._values import Choice, ChoiceRequest

T = TypeVar("T")

# A payload's 64 KiB, with room to spare.
_MAX_RESULT_BYTES = 128 * 1024


class _Asked(NamedTuple):
    position: int
    question: Question


class Chooser:
    def __init__(
        self, transport: Requester, outbox: Outbox, memory: Memory, log: QuietLog, *, strict: bool
    ) -> None:
        self._transport = transport
        self._outbox = outbox
        self._log = log
        self._strict = strict
        self._breaker = Breaker()
        self._questions = Questions(log, strict=strict)
        self.memory = memory
        self.closed = False

    @property
    def caching(self) -> bool:
        return self.memory.caches and not self.closed

    def repeat(self, request: ChoiceRequest) -> Choice | None:
        """The unit's decision from the cache, with no I/O. None where the service must be asked."""
        if not self.caching or request.unit is None:
            return None
        if request.preview or request.force is not None or request.ticket is not None:
            return None
        try:
            if self._strict:
                # The attributes play no part in a repeat, but a mistake in them must still raise.
                self._questions.of(request)
            experiment = _wire.key("experiment", request.experiment)
            unit = _wire.identifier("unit", request.unit)
        except Invalid:
            return None
        return self.memory.repeat(experiment, experiment, unit)

    def choose(self, request: ChoiceRequest, deadline: float) -> Choice:
        unit = None
        try:
            question = self._questions.of(request)
            unit = question.unit
            return self._ask(question, deadline)
        except Exception as error:
            return self._fall_back(request, unit, error)

    def choose_many(
        self, requests: Sequence[ChoiceRequest], repeats: Sequence[Choice | None], deadline: float
    ) -> list[Choice]:
        """`repeats` holds what `repeat` gave for each request."""
        choices = {position: choice for position, choice in enumerate(repeats) if choice}
        waiting: list[_Asked] = []
        for position, request in enumerate(requests):
            try:
                if position not in choices:
                    waiting.append(_Asked(position, self._questions.of(request)))
            except Exception as error:
                choices[position] = self._fall_back(request, None, error)
        while waiting:
            results: Sequence[Choice | Exception]
            try:
                questions = [asked.question for asked in waiting[: _wire.BATCH_ITEMS]]
                results = self._ask_batch(questions, deadline)
            except Exception as error:
                results = [error] * len(waiting)
            answered, waiting = waiting[: len(results)], waiting[len(results) :]
            for (position, question), result in zip(answered, results, strict=True):
                if isinstance(result, Choice):
                    choices[position] = result
                else:
                    choices[position] = self._fall_back(requests[position], question.unit, result)
        return [choices[position] for position in range(len(requests))]

    def guarded(self, call: Callable[[], T], deadline: float) -> T:
        """Make a call behind the circuit breaker, which fails it at once during an outage."""
        if self.closed:
            raise Unavailable("the client is closed", code="closed")
        if time.monotonic() >= deadline:
            raise DeadlineExceeded("the time ran out before the service was asked", code="timeout")
        self._breaker.admit(deadline)
        try:
            result = call()
        except Unavailable as error:
            self._breaker.failed(error)
            raise
        except Refused:
            self._breaker.succeeded()
            raise
        self._breaker.succeeded()
        return result

    def join_first(self, units: Iterable[str], deadline: float) -> dict[str, str]:
        """Deliver these units' waiting aliases, and give the id to ask under where that fails.

        The service can still choose while its database is down, and only the id from before
        the log-in then gets the arm that the visitor has been seeing.
        """
        stand_ins: dict[str, str] = {}
        failed = False
        for unit in units:
            for item in self._outbox.waiting_aliases(unit):
                if not failed:
                    try:
                        self._outbox.send_alias(item, deadline)
                        continue
                    except Unavailable:
                        failed = True
                stand_ins.setdefault(unit, item.unit)
        return stand_ins

    def note_fallback(self, experiment: str, error: Exception) -> FanmillError:
        known = (
            error
            if isinstance(error, FanmillError)
            else Unavailable(repr(error), code="unexpected")
        )
        self._outbox.count("fallbacks")
        # An outage is one cause, however many experiments it touches.
        about = experiment if isinstance(known, (NotFound, Invalid)) else ""
        self._log.warn("using a fallback", known, about=about)
        return known

    def remember(self, slot: str, choice: Choice, asked: Moment) -> None:
        settled = not self._outbox.waiting_aliases(choice.unit)
        self.memory.remember(slot, choice, asked, settled=settled)

    def _ask(self, question: Question, deadline: float) -> Choice:
        def ask() -> Choice:
            stand_ins = self.join_first([question.unit], deadline)
            asked = now()
            answer = self._transport.post("/choose", question.encode(stand_ins), deadline)
            return self._accept(question, decode(answer, Choice), asked)

        return self.guarded(ask, deadline)

    def _ask_batch(self, questions: list[Question], deadline: float) -> list[Choice | Exception]:
        """The results for as many of the questions as fit in one request."""

        def ask() -> list[Choice | Exception]:
            stand_ins = self.join_first((question.unit for question in questions), deadline)
            batch = _wire.first_batch(question.encode(stand_ins) for question in questions)
            max_bytes = MAX_ANSWER_BYTES + len(batch) * _MAX_RESULT_BYTES
            body, asked = _wire.batch_body(batch), now()
            answer = self._transport.post("/choose/batch", body, deadline, max_bytes)
            return [
                problem.as_error()
                if (problem := decode(result, _wire.BatchItem).error)
                else self._accept(question, decode(result, Choice), asked)
                for question, result in zip(
                    questions, _wire.results(answer, len(batch)), strict=False
                )
            ]

        return self.guarded(ask, deadline)

    def _accept(self, question: Question, choice: Choice, asked: Moment) -> Choice:
        if choice.experiment != question.experiment or not choice.arm:
            raise bad_answer("it names another experiment, or no arm")
        if choice.unit != question.unit:
            choice = msgspec.structs.replace(choice, unit=question.unit)
        # A ticket that stored nothing is answered as a preview.
        if question.force is None and not question.preview and choice.reason != "preview":
            self.remember(choice.experiment, choice, asked)
        return choice

    def _fall_back(self, request: ChoiceRequest, unit: str | None, error: Exception) -> Choice:
        if self._strict:
            raise error
        experiment = request.experiment if isinstance(request.experiment, str) else ""
        self.note_fallback(experiment, error)
        # An experiment that has been deleted is over for the units that were in it, too. And a
        # ticket's preview, whose arm the caller has shown, is newer than any remembered arm.
        outdated = isinstance(error, NotFound) or request.ticket is not None
        last = None if outdated else self.memory.last(experiment, experiment, unit or "")
        arm, payload = last or (request.default, request.default_payload)
        if last is None and payload is None and isinstance(arm, str):
            payload = self.memory.payload(experiment, arm)
        return Choice(
            experiment=experiment, unit=unit or "", arm=arm, payload=payload, reason="fallback"
        )
