"""A caller's request for an arm, checked and put as the API takes it."""

from typing import Any
from uuid import uuid4

import msgspec

from fanmill_client import _wire
from fanmill_client._errors import Invalid
from fanmill_client._log import QuietLog
from fanmill_client._values import Attributes, ChoiceRequest

MAX_ATTRIBUTES = 50
# More than the largest attributes come to, and well inside a request's 1 MiB.
_MAX_TICKET_CHARACTERS = 200_000


class Question(msgspec.Struct, omit_defaults=True):
    experiment: str
    unit: str
    attributes: dict[str, Any] | None = None
    force: str | None = None
    preview: bool = False
    ticket: str | None = None

    def encode(self, stand_ins: dict[str, str]) -> bytes:
        # A ticket is good only for the id that it was issued to.
        if self.unit in stand_ins and self.ticket is None:
            return msgspec.json.encode(msgspec.structs.replace(self, unit=stand_ins[self.unit]))
        return msgspec.json.encode(self)


class Questions:
    """A bad attribute is left out: refusing the unit would skew who is in the experiment."""

    def __init__(self, log: QuietLog, *, strict: bool) -> None:
        self._log = log
        self._strict = strict

    def of(self, request: ChoiceRequest) -> Question:
        return Question(
            _wire.key("experiment", request.experiment),
            # A missing unit id is made up here, so that a repeated request is the same decision.
            uuid4().hex if request.unit is None else _wire.identifier("unit", request.unit),
            self._attributes(request.attributes) if request.attributes else None,
            None if request.force is None else _wire.text("force", request.force),
            bool(request.preview),
            None if request.ticket is None else _ticket(request),
        )

    def _attributes(self, given: Attributes) -> dict[str, Any]:
        kept: dict[str, Any] = {}
        for pair in given.items():
            try:
                if len(kept) == MAX_ATTRIBUTES:
                    raise _wire.invalid(f"`attributes` takes at most {MAX_ATTRIBUTES}")
                name, value = _wire.attribute(*pair, self._leave_out)
                kept[name] = value
            except Invalid as error:
                self._leave_out(error)
        return kept

    def _leave_out(self, error: Invalid) -> None:
        if self._strict:
            raise error
        self._log.warn("an attribute's value was left out", error)


def _ticket(request: ChoiceRequest) -> str:
    if request.unit is None or request.preview or request.force is not None:
        raise _wire.invalid(
            "a `ticket` stores what a preview showed, so it needs that preview's `unit`, and"
            " cannot go with `preview` or `force`"
        )
    return _wire.text("ticket", request.ticket, _MAX_TICKET_CHARACTERS)
