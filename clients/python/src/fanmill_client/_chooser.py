"""Asking for arms: within a deadline, behind the breaker, and with something to fall back on."""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar
from uuid import uuid4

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
from fanmill_client._transport import MAX_ANSWER_BYTES, Poster, bad_answer, decode
from fanmill_client._values import Attributes, Choice, ChoiceRequest

T = TypeVar("T")

# A payload's 64 KiB, with room to spare.
_MAX_RESULT_BYTES = 128 * 1024


class _Question(msgspec.Struct, omit_defaults=True):
    experiment: str
    unit: str
    attributes: dict[str, Any] | None = None
    force: str | None = None
    preview: bool = False


class _Asked(NamedTuple):
    position: int
    question: _Question


class Chooser:
    def __init__(self, transport: Poster, outbox: Outbox, log: QuietLog, *, strict: bool) -> None:
        self._transport = transport
        self._outbox = outbox
        self._log = log
        self._strict = strict
        self._breaker = Breaker()
        self.memory = Memory()
        self.closed = False

    def choose(self, request: ChoiceRequest, deadline: float) -> Choice:
        unit = None
        try:
            question = self._question(request)
            unit = question.unit

            def ask() -> Choice:
                body = self._encode(question, self.join_first([question.unit], deadline))
                return decode(self._transport.post("/choose", body, deadline), Choice)

            return self._accept(question, self.guarded(ask, deadline))
        except Exception as error:
            return self._fall_back(request, unit, error)

    def choose_many(self, requests: Sequence[ChoiceRequest], deadline: float) -> list[Choice]:
        choices: dict[int, Choice] = {}
        waiting: list[_Asked] = []
        for position, request in enumerate(requests):
            try:
                waiting.append(_Asked(position, self._question(request)))
            except Exception as error:
                choices[position] = self._fall_back(request, None, error)
        while waiting:
            results: Sequence[Choice | Exception]
            try:
                questions = [asked.question for asked in waiting[: _wire.BATCH_ITEMS]]
                results = self._ask_batch(questions, deadline)
            except Exception as error:
                results = [error] * len(waiting)
            for (position, question), result in zip(waiting, results, strict=False):
                if isinstance(result, Exception):
                    result = self._fall_back(requests[position], question.unit, result)
                choices[position] = result
            del waiting[: len(results)]
        return [choices[position] for position in range(len(requests))]

    def guarded(self, call: Callable[[], T], deadline: float) -> T:
        """Make a call that someone is waiting for, unless the service keeps failing."""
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

    def _question(self, request: ChoiceRequest) -> _Question:
        return _Question(
            _wire.key("experiment", request.experiment),
            # Made up here, so that a repeated request is the same decision.
            uuid4().hex if request.unit is None else _wire.identifier("unit", request.unit),
            self._attributes(request.attributes) if request.attributes else None,
            None if request.force is None else _wire.text("force", request.force),
            bool(request.preview),
        )

    def _attributes(self, given: Attributes) -> dict[str, Any]:
        """A bad attribute is left out: refusing the unit would skew who is in the experiment."""
        kept: dict[str, Any] = {}
        for pair in given.items():
            try:
                if len(kept) == _wire.MAX_ATTRIBUTES:
                    raise _wire.invalid(f"`attributes` takes at most {_wire.MAX_ATTRIBUTES}")
                name, value = _wire.attribute(*pair)
                kept[name] = value
            except Invalid as error:
                if self._strict:
                    raise
                self._log.warn("an attribute was left out", error)
        return kept

    def _encode(self, question: _Question, stand_ins: dict[str, str]) -> bytes:
        if question.unit in stand_ins:
            question = msgspec.structs.replace(question, unit=stand_ins[question.unit])
        return msgspec.json.encode(question)

    def _ask_batch(self, questions: list[_Question], deadline: float) -> list[Choice | Exception]:
        """The results for as many of the questions as fit in one request."""

        def ask() -> list[Choice | Exception]:
            stand_ins = self.join_first((question.unit for question in questions), deadline)
            batch = _wire.first_batch(self._encode(question, stand_ins) for question in questions)
            max_bytes = MAX_ANSWER_BYTES + len(batch) * _MAX_RESULT_BYTES
            body = _wire.batch_body(batch)
            answer = self._transport.post("/choose/batch", body, deadline, max_bytes)
            return [
                problem.as_error()
                if (problem := decode(result, _wire.BatchItem).error)
                else self._accept(question, decode(result, Choice))
                for question, result in zip(
                    questions, _wire.results(answer, len(batch)), strict=False
                )
            ]

        return self.guarded(ask, deadline)

    def _accept(self, question: _Question, choice: Choice) -> Choice:
        if choice.experiment != question.experiment or not choice.arm:
            raise bad_answer("it names another experiment, or no arm")
        if choice.unit != question.unit:
            choice = msgspec.structs.replace(choice, unit=question.unit)
        if question.force is None and not question.preview:
            self.memory.remember(choice.experiment, choice.unit, choice.arm, choice.payload)
        return choice

    def _fall_back(self, request: ChoiceRequest, unit: str | None, error: Exception) -> Choice:
        if self._strict:
            raise error
        experiment = request.experiment if isinstance(request.experiment, str) else ""
        self.note_fallback(experiment, error)
        # An experiment that has been deleted is over for the units that were in it, too.
        seen = None if isinstance(error, NotFound) else self.memory.arm(experiment, unit or "")
        arm = request.default if seen is None else seen
        payload = request.default_payload if seen is None else None
        if payload is None and isinstance(arm, str):
            payload = self.memory.payload(experiment, arm)
        return Choice(
            experiment=experiment, unit=unit or "", arm=arm, payload=payload, reason="fallback"
        )
