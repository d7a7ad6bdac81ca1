"""Signing in and out."""

import secrets
from collections.abc import Callable
from http import HTTPStatus

from flask import Response, redirect, request
from werkzeug.wrappers import Response as AnyResponse

from fanmill.app.access import sessions
from fanmill.domain.errors import Refusal, TooMany
from fanmill.web.api import current_gate, current_service
from fanmill.web.dashboard import routing
from fanmill.web.dashboard.routing import SESSION_COOKIE, Visit, blueprint, go_to, page, render

# Before there is a session, the form's CSRF token is made from this cookie.
FORM_COOKIE = "fanmill_sign_in"


@blueprint.get("/sign-in")
def sign_in_form() -> AnyResponse:
    return _onward() if routing.current_visit() else _form()


@blueprint.post("/sign-in")
def sign_in() -> AnyResponse:
    def open_session() -> str:
        return sessions.sign_in(current_service(), request.form.get("key", "").strip())

    try:
        routing.require_own_form(request.cookies.get(FORM_COOKIE))
    except Refusal as refusal:
        return _form(refusal)
    return _attempt(open_session)


@blueprint.get("/sign-in/link")
def follow_link() -> AnyResponse:
    return _attempt(lambda: sessions.follow_link(current_service(), request.args.get("token", "")))


@page("POST", "/sign-out")
def sign_out(visit: Visit) -> AnyResponse:
    sessions.sign_out(visit.service, visit.token)
    return _with_cookie(go_to(".sign_in_form"), SESSION_COOKIE, "", seconds=0)


def _attempt(open_session: Callable[[], str]) -> AnyResponse:
    try:
        with current_gate().sign_ins.attempt(request.remote_addr or ""):
            token = open_session()
    except Refusal as refusal:
        return _form(refusal)
    return _with_cookie(_onward(), SESSION_COOKIE, token, seconds=sessions.KEY_SECONDS)


def _form(refusal: Refusal | None = None) -> AnyResponse:
    secret = request.cookies.get(FORM_COOKIE) or secrets.token_urlsafe(32)
    response: Response = render(
        "sign_in.html",
        refusal.status if refusal else HTTPStatus.OK,
        error=refusal,
        csrf=routing.csrf_token(secret),
        next=_next(),
    )
    if isinstance(refusal, TooMany):
        response.headers["Retry-After"] = str(refusal.seconds)
    return _with_cookie(response, FORM_COOKIE, secret)


def _next() -> str:
    wanted = request.values.get("next", "")
    return wanted if routing.OWN_PATH.fullmatch(wanted) else "/"


def _onward() -> AnyResponse:
    return redirect(request.script_root + _next(), HTTPStatus.SEE_OTHER)


def _with_cookie(
    response: AnyResponse, name: str, value: str, *, seconds: int | None = None
) -> AnyResponse:
    # Lax, so that a link from a chat opens signed in. No page changes an experiment on a GET.
    response.set_cookie(
        name,
        value,
        max_age=seconds,
        path=request.script_root or "/",
        httponly=True,
        samesite="Lax",
        secure=request.is_secure,
    )
    return response
