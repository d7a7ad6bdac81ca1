"""Errors as RFC 9457 problem details."""

import logging
from http import HTTPStatus

from flask import Response
from msgspec import Struct
from werkzeug.exceptions import HTTPException, MethodNotAllowed

from fanmill.domain.errors import Invalid, Refusal, TooMany
from fanmill.web.api import respond

log = logging.getLogger(__name__)

_HTTP_ERRORS = {
    404: ("not_found", "There is no such route. They are listed at /openapi.json."),
    405: ("method_not_allowed", "This route does not take that method. See the Allow header."),
    413: ("body_too_large", "The body is over the limit of 1 MiB. Send it in smaller parts."),
}


class WrongField(Struct, frozen=True):
    """A field of the request that was refused."""

    path: str
    """Where the field is, such as `metrics[1].guardrail.margin`. Empty for the body as a whole."""
    message: str
    """What is wrong with the field, and what would be right."""


class Problem(Struct, frozen=True, kw_only=True):
    """Why a request was refused. A refused request changes nothing."""

    type: str = "about:blank"
    """Always `about:blank`. Go by `code`."""
    title: str
    """The name of the HTTP status."""
    status: int
    """The HTTP status."""
    code: str
    """A stable name for the kind of refusal, for programs."""
    detail: str
    """What was wrong and what would be right, for people."""
    errors: tuple[WrongField, ...] = ()
    """The fields at fault: at least one in a 422, and at most 50, or 5 for an item of a batch."""


def problem(status: int, code: str, detail: str, errors: tuple[WrongField, ...] = ()) -> Problem:
    title = HTTPStatus(status).phrase
    return Problem(title=title, status=status, code=code, detail=detail, errors=errors)


def of_refusal(refusal: Refusal) -> Problem:
    errors = tuple(WrongField(one.path, one.message) for one in refusal.errors)
    if isinstance(refusal, Invalid) and not errors:
        errors = (WrongField("", refusal.detail),)
    return problem(refusal.status, refusal.code, refusal.detail, errors)


def answer(error: Exception, *, route: object) -> Response:
    if isinstance(error, Refusal):
        response = _answer(of_refusal(error))
        if isinstance(error, TooMany):
            response.headers["Retry-After"] = str(error.seconds)
        return response
    if isinstance(error, HTTPException):
        return _http_error(error)
    log.error("%s failed.", route, exc_info=error)
    return _answer(problem(500, "internal_error", "Fanmill failed. The cause is in its log."))


def _answer(found: Problem) -> Response:
    response = respond(found, found.status, "application/problem+json")
    if found.status == HTTPStatus.UNAUTHORIZED:
        response.headers["WWW-Authenticate"] = "Bearer"
    elif found.status == HTTPStatus.SERVICE_UNAVAILABLE:
        response.headers["Retry-After"] = "1"
    return response


def _http_error(error: HTTPException) -> Response:
    status = error.code or 500
    code, detail = _HTTP_ERRORS.get(status, ("bad_request", error.description or ""))
    response = _answer(problem(status, code, detail))
    if isinstance(error, MethodNotAllowed):
        response.headers["Allow"] = ", ".join(sorted(error.valid_methods or ()))
    return response
