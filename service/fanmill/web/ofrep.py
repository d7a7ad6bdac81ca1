"""OpenFeature's remote evaluation protocol, OFREP 0.3: a flag is an experiment."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, Literal

import msgspec
from flask import Blueprint, Response
from msgspec import Struct, field, json, structs

from fanmill.app.call import Call
from fanmill.app.catalog import View
from fanmill.app.decisions import choose
from fanmill.app.decisions.requests import MAX_LIST_ITEMS, Attribute, ChooseRequest
from fanmill.app.parsing import convert
from fanmill.domain.arms import payload_type
from fanmill.domain.errors import Invalid, Refusal
from fanmill.domain.values import Identifier
from fanmill.engine.experiment import Experiment
from fanmill.engine.participation import Reason, Why
from fanmill.web.api import current_request, endpoint, respond
from fanmill.web.problems import Problem, problem

blueprint = Blueprint("ofrep", __name__, url_prefix="/ofrep/v1/evaluate")

ErrorCode = Literal["PARSE_ERROR", "TARGETING_KEY_MISSING", "INVALID_CONTEXT", "FLAG_NOT_FOUND"]

# These reasons are reported as STATIC. With DISABLED, some providers would put the app's own
# default in place of the control's value.
_STATIC: frozenset[Reason] = frozenset(("winner", "paused", "not_enrolled"))
_ERROR_CODES: dict[str, ErrorCode] = {
    "invalid_json": "PARSE_ERROR",
    "targeting_key_missing": "TARGETING_KEY_MISSING",
}
_LARGEST_EXACT_FLOAT = 2**53


class EvaluationRequest(Struct, frozen=True):
    """An OpenFeature evaluation context."""

    context: dict[str, Any] | None = None
    """`targetingKey` is the unit. Of the rest, only the attributes that a flag needs are kept."""


class EvaluationMetadata(Struct, frozen=True, omit_defaults=True):
    """What `/choose` would have said."""

    reason: Reason
    """How the arm was chosen."""
    probability: float | None = None
    """The chance with which the arm was drawn."""
    epoch: int | None = None
    """The number of the allocation that the arm was drawn from."""
    why: Why | None = None
    """What kept out a unit that is not enrolled."""
    ticket: str | None = None
    """In a preview: send it to /choose to store the decision."""
    revision: str | None = None
    """The choice holds for as long as /revisions gives this revision."""


class Evaluation(Struct, frozen=True):
    """One flag's value for one unit."""

    key: str
    """The experiment's key."""
    value: Any
    """The arm's payload if all arms have payloads of one type, and otherwise the arm's key."""
    variant: str
    """The arm's key."""
    reason: Literal["SPLIT", "STATIC"]
    """`STATIC` for a winner, a pause or a unit that is not enrolled, and otherwise `SPLIT`."""
    metadata: EvaluationMetadata
    """What `/choose` would have said."""


class BulkEvaluation(Struct, frozen=True):
    flags: list[Evaluation]
    """One evaluation for each flag."""


class EvaluationFailure(Problem, frozen=True, kw_only=True):
    """A problem like any other, with the fields that OFREP providers read."""

    key: str
    """The flag that was asked for."""
    error_code: ErrorCode = field(name="errorCode")
    """OpenFeature's name for the kind of error."""
    error_details: str = field(name="errorDetails")
    """The same as `detail`."""


@endpoint(blueprint, "POST", "/flags/<path:key>", role="browser")
def evaluate_flag(call: Call, key: str, body: EvaluationRequest) -> Evaluation:
    """Evaluate a flag for OpenFeature. Like `/choose`, this enrols the unit."""
    view = call.service.catalog.covering([key])
    experiment, context = call.cached(view, key), body.context or {}
    attributes = _needed(view, experiment, _attributes(context))
    request = ChooseRequest(experiment=key, unit=_unit(context), attributes=attributes)
    choice = choose.choose(call, request)
    return _evaluation(experiment, choice, static=choice.reason in _STATIC)


@endpoint(blueprint, "POST", "/flags", role="browser", answer=BulkEvaluation)
def evaluate_flags(call: Call, body: EvaluationRequest) -> Response:
    """Preview every flag for OpenFeature, with tickets. A matching If-None-Match gets 304."""
    view, context = call.service.catalog.view, body.context or {}
    unit, sent, now = _unit(context), _attributes(context), call.service.clock.now()
    known, requests = [], []
    for e in call.readable(view):
        # An attribute that is past a limit costs only the flags that read it.
        with suppress(Invalid):
            own = _needed(view, e, sent)
            requests.append(
                ChooseRequest(experiment=e.key, unit=unit, preview=True, attributes=own)
            )
            known.append(e)
    flags = [
        _evaluation(experiment, choice, static=experiment.state != "running")
        for experiment, choice in zip(known, choose.choose_many(call, requests), strict=True)
        # A refusal means that the attributes are too big, or the experiment has just been deleted.
        if not isinstance(choice, Refusal)
        # A tester who is pinned to an arm gets it before the start.
        and (call.may_list(experiment, now=now) or unit in experiment.pins)
    ]
    response = respond(BulkEvaluation(flags))
    tag = hashlib.sha256(response.get_data()).hexdigest()[:32]
    # Compare tags weakly, since a proxy that compresses the answer marks its tag as weak.
    if current_request().if_none_match.contains_weak(tag):
        response = Response(status=304)
    response.set_etag(tag)
    return response


@blueprint.after_request
def _reshape_failure(response: Response) -> Response:
    """Give a wrong request or an unknown flag OFREP's form. OFREP leaves other failures open."""
    if response.status_code not in (400, 404, 422):
        return response
    found = json.decode(response.get_data(), type=Problem)
    missing = found.status == 404
    code = "FLAG_NOT_FOUND" if missing else _ERROR_CODES.get(found.code, "INVALID_CONTEXT")
    failure = EvaluationFailure(
        **structs.asdict(problem(404 if missing else 400, found.code, found.detail, found.errors)),
        key=(current_request().view_args or {}).get("key", ""),
        error_code=code,
        error_details=found.detail,
    )
    return respond(failure, failure.status)


def _unit(context: dict[str, Any]) -> str:
    unit = context.get("targetingKey")
    if unit is None or unit == "":
        detail = "`context.targetingKey` is required: the id of whoever keeps the arm."
        raise Invalid(detail, code="targeting_key_missing")
    text = str(unit) if type(unit) is int else unit
    return convert(text, Identifier, within="context.targetingKey")


def _attributes(context: dict[str, Any]) -> Callable[[str], dict[str, Attribute]]:
    """A look-up that gives {name: value}, or {} if the context has no valid attribute so named.

    A list is never dropped, since its unit would then pass `not`. It loses only the items that no
    condition can name, such as objects, and is refused if it is too long.
    """

    @cache
    def named(name: str) -> dict[str, Attribute]:
        value: Any = context.get(name)
        if not isinstance(value, list):
            return {name: value} if name in context and _is_scalar(value) else {}
        if len(value) > MAX_LIST_ITEMS:
            words = f"expected {MAX_LIST_ITEMS} items at most, got {len(value):,}."
            raise Invalid.at(f"context.{name}", words)
        return {name: list(filter(_is_scalar, value))}

    return named


def _is_scalar(value: Any) -> bool:
    """Whether /choose would take the value as an item of a list."""
    try:
        msgspec.convert({"experiment": "any", "attributes": {"any": [value]}}, ChooseRequest)
    except msgspec.ValidationError:
        return False
    return True


def _needed(
    view: View, experiment: Experiment, sent: Callable[[str], dict[str, Attribute]]
) -> dict[str, Attribute]:
    """Only the attributes that the experiment or its holdout uses.

    A context often holds personal data, and values that are meant for other systems.
    """
    names = sorted(view.attributes_used_by(experiment))
    return {name: value for one in names for name, value in sent(one).items()}


def _evaluation(experiment: Experiment, choice: choose.Choice, *, static: bool) -> Evaluation:
    kind = payload_type(experiment.definition.arms)
    value: Any = choice.payload if kind else choice.arm
    # To a typed provider 2 and 2.5 are an integer and a float, and a flag must be just one.
    if kind == "number" and abs(value) <= _LARGEST_EXACT_FLOAT:
        value = float(value)
    metadata = EvaluationMetadata(
        choice.reason, choice.probability, choice.epoch, choice.why, choice.ticket, choice.revision
    )
    return Evaluation(experiment.key, value, choice.arm, "STATIC" if static else "SPLIT", metadata)
