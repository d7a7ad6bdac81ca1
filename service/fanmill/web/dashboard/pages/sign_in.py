"""Signing in, with a key or at the company's provider, and signing out."""

import re
import secrets
from collections.abc import Callable
from http import HTTPStatus
from importlib import import_module
from urllib.parse import quote, unquote, urlencode

from flask import Response, redirect, request
from flask.blueprints import BlueprintSetupState
from werkzeug.wrappers import Response as AnyResponse

from fanmill.app.access import sessions
from fanmill.app.access.attempts import CALLBACK_PATH, Attempt
from fanmill.domain.errors import NotFound, Refusal, TooMany, Unauthorized
from fanmill.web.api import current_gate, current_service
from fanmill.web.dashboard import routing
from fanmill.web.dashboard.routing import SESSION_COOKIE, Visit, blueprint, go_to, page, render

# Before there is a session, the form's CSRF token is made from this cookie.
FORM_COOKIE = "fanmill_sign_in"
# While someone is at the provider, a cookie holds the attempt's secret and the page to go on to.
# Its name ends with the start of the `state`, so that two tabs can sign in at once.
ATTEMPT_COOKIE = "fanmill_attempt_"
ATTEMPT_SECONDS = 900
START_PATH = "/sign-in/provider"
# A longer address would not fit into that cookie.
MAX_NEXT_LENGTH = 1000

_NOT_BEGUN_HERE = (
    "You were not signed in. This answer from the provider has expired, has been used already, or"
    " was meant for another browser. Try again."
)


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


@blueprint.record
def _load_single_sign_on(state: BlueprintSetupState) -> None:
    """Authlib is slow to import. Do that only where it is used, and before serving begins."""
    if state.app.extensions["fanmill"].settings.oidc_issuer:
        import_module("fanmill.app.access.single_sign_on")


@blueprint.get(START_PATH)
def go_to_provider() -> AnyResponse:
    _require_provider()
    from fanmill.app.access.single_sign_on import provider_address

    attempt = Attempt(secrets.token_urlsafe(32))
    try:
        address = provider_address(current_service().settings, attempt)
    except Refusal as refusal:
        return _form(refusal)
    wanted = _next() if len(_next()) <= MAX_NEXT_LENGTH else "/"
    return _with_cookie(
        redirect(address, HTTPStatus.SEE_OTHER),
        _attempt_cookie(attempt.state),
        f"{attempt.secret}:{quote(wanted)}",
        seconds=ATTEMPT_SECONDS,
        within=CALLBACK_PATH,
    )


@blueprint.get(CALLBACK_PATH)
def return_from_provider() -> AnyResponse:
    _require_provider()
    from fanmill.app.access.single_sign_on import identify

    service, state = current_service(), request.args.get("state", "")
    secret, _, rest = request.cookies.get(_attempt_cookie(state), "").partition(":")
    attempt, wanted = Attempt(secret), _own(unquote(rest))
    if not (secret and secrets.compare_digest(attempt.state.encode(), state.encode())):
        return _form(Unauthorized(_NOT_BEGUN_HERE), wanted="/")
    try:
        # The limit on failed sign-ins is against guessing keys. If it counted here, a slow or
        # wrongly set up provider would lock a whole office out, and the admin's key with it.
        token = sessions.admit(service, identify(service.settings, attempt, request.args))
    except Refusal as refusal:
        response = _form(refusal, wanted=wanted)
    else:
        seconds = sessions.PERSON_SECONDS
        response = _with_cookie(_onward(wanted), SESSION_COOKIE, token, seconds=seconds)
    return _with_cookie(response, _attempt_cookie(state), "", seconds=0, within=CALLBACK_PATH)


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


def _require_provider() -> None:
    if not current_service().settings.oidc_issuer:
        raise NotFound("Single sign-on is not set up here. Sign in with a key.")


def _attempt_cookie(state: str) -> str:
    return ATTEMPT_COOKIE + re.sub(r"[^0-9a-f]", "", state[:16])


def _form(refusal: Refusal | None = None, *, wanted: str | None = None) -> AnyResponse:
    settings, wanted = current_service().settings, wanted or _next()
    # The link goes by the public address, since the provider will come back to that host's cookies.
    start = settings.public_address(f"{START_PATH}?{urlencode({'next': wanted})}")
    secret = request.cookies.get(FORM_COOKIE) or secrets.token_urlsafe(32)
    response: Response = render(
        "sign_in.html",
        refusal.status if refusal else HTTPStatus.OK,
        error=refusal,
        csrf=routing.csrf_token(secret),
        next=wanted,
        single_sign_on=settings.oidc_issuer and start,
    )
    if isinstance(refusal, TooMany):
        response.headers["Retry-After"] = str(refusal.seconds)
    return _with_cookie(response, FORM_COOKIE, secret)


def _next() -> str:
    return _own(request.values.get("next", ""))


def _own(wanted: str) -> str:
    return wanted if routing.OWN_PATH.fullmatch(wanted) else "/"


def _onward(wanted: str | None = None) -> AnyResponse:
    return redirect(request.script_root + (wanted or _next()), HTTPStatus.SEE_OTHER)


def _with_cookie(
    response: AnyResponse, name: str, value: str, *, seconds: int | None = None, within: str = ""
) -> AnyResponse:
    # Lax, so that a link from a chat opens signed in. No page changes an experiment on a GET.
    response.set_cookie(
        name,
        value,
        max_age=seconds,
        path=request.script_root + within or "/",
        httponly=True,
        samesite="Lax",
        secure=request.is_secure or _is_at_secure_public_address(),
    )
    return response


def _is_at_secure_public_address() -> bool:
    """True also behind a proxy that ends TLS and does not say so."""
    public = current_service().settings.public_address("/") or ""
    return public.startswith(f"https://{request.host}/")
