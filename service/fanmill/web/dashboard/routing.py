"""Declaring a page: who may see it, what protects it, and how it fails."""

import hmac
import logging
import re
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from typing import Any, TypeVar
from urllib.parse import quote

from flask import Blueprint, Response, g, redirect, request, url_for
from werkzeug.exceptions import HTTPException
from werkzeug.wrappers import Response as AnyResponse

from fanmill.app.access import sessions
from fanmill.app.call import Call
from fanmill.domain.access import Caller, Role
from fanmill.domain.errors import Forbidden, NotFound, Refusal
from fanmill.domain.values import to_datetime
from fanmill.web import problems
from fanmill.web.api import current_service
from fanmill.web.dashboard import navigation
from fanmill.web.dashboard.templating import environment

log = logging.getLogger(__name__)
View = TypeVar("View", bound=Callable[..., AnyResponse])

SESSION_COOKIE = "fanmill_session"
# Browsers read `//host` and `/\host` as another site, and skip tabs and newlines to get there.
OWN_PATH = re.compile(r"/(?!/)[!-\[\]-~]*")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; font-src 'self';"
        " connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

blueprint = Blueprint("dashboard", __name__, static_folder="static", static_url_path="/static")


class Visit(Call, frozen=True):
    """The first argument of a page that needs signing in. The parts of its path follow."""

    caller: Caller
    token: str


def page(
    method: str, path: str, *, role: Role = "viewer", whole: bool = False
) -> Callable[[View], View]:
    """Register a page behind the sign-in. A POST must carry its session's CSRF token.

    A part of the path that is called `key` names an experiment, in which the visitor must have the
    role. With `whole`, they must have it in every experiment.
    """

    def register(view: View) -> View:
        def answer(**arguments: Any) -> AnyResponse:
            g.since = current_service().clock.now()
            visit = current_visit()
            if visit is None:
                return _to_sign_in()
            if method == "POST":
                require_own_form(visit.token)
            visit.require(role, key=arguments.get("key"), whole=whole)
            return view(visit, **arguments)

        answer.role = role  # type: ignore[attr-defined]
        blueprint.add_url_rule(path, view.__name__, answer, methods=[method])
        return view

    return register


def current_visit() -> Visit | None:
    service, token = current_service(), request.cookies.get(SESSION_COOKIE)
    if token and (caller := sessions.caller(service, token)):
        g.visit = visit = Visit(service, caller, token)
        return visit
    return None


def csrf_token(secret: str) -> str:
    """Made from a cookie that no other site can read, so every node can check it."""
    return hmac.new(secret.encode(), b"csrf", "sha256").hexdigest()


def require_own_form(secret: str | None) -> None:
    # A sibling subdomain can plant cookies, but cannot make the browser say this.
    own = request.headers.get("Sec-Fetch-Site", "none") in ("same-origin", "none")
    sent = request.form.get("csrf", "").encode()
    if not (own and secret and hmac.compare_digest(sent, csrf_token(secret).encode())):
        raise Forbidden(
            "This form has expired, or came from another site. Go back to it, and send it again.",
            code="foreign_form",
        )


def render(template: str, status: int = 200, **values: Any) -> Response:
    visit: Visit | None = g.get("visit")
    is_about_experiment = request.path.startswith("/experiments/")
    experiment = (request.view_args or {}).get("key") if is_about_experiment else None
    shared = {
        "caller": visit.caller if visit else None,
        "csrf": csrf_token(visit.token) if visit else "",
        "may_edit": visit is not None and visit.may("editor", experiment),
        "is_admin": visit is not None and visit.may_everywhere("admin"),
        "visit": visit,
        "navigation": navigation,
        "now": to_datetime(current_service().clock.now()),
        "asked_at": g.get("since"),
        "error": None,
    }
    html = environment.get_template(template).render(shared | values)
    return Response(html, status, mimetype="text/html")


def go_to(endpoint: str, **values: Any) -> AnyResponse:
    return redirect(url_for(endpoint, **values), HTTPStatus.SEE_OTHER)


def from_htmx() -> bool:
    return "HX-Request" in request.headers


def _to_sign_in() -> AnyResponse:
    if from_htmx():
        # The page reloads itself, and so is the one that the visitor comes back to.
        return Response(status=HTTPStatus.UNAUTHORIZED, headers={"HX-Refresh": "true"})
    if request.method == "POST":
        return go_to(".sign_in_form", next=_forms_page(), ended=1)
    wanted = request.full_path.removesuffix("?")
    return go_to(".sign_in_form", next=None if wanted == "/" else wanted)


def _forms_page() -> str | None:
    """The page that a form was sent from, as a path within the dashboard."""
    origin = r"https?://[^/]+" + re.escape(quote(request.script_root))
    found = re.fullmatch(f"{origin}({OWN_PATH.pattern})", request.referrer or "")
    return found[1] if found and request.method == "POST" else None


@blueprint.after_request
def _protect(response: AnyResponse) -> AnyResponse:
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    return response


@blueprint.errorhandler(Exception)
def _explain(error: Exception) -> Response:
    if isinstance(error, Refusal):
        status, detail = error.status, error.detail
        if error.code == "unknown_experiment":
            detail = "There is no such experiment. It may have been deleted."
    elif isinstance(error, HTTPException):
        status, detail = error.code or 500, error.description or ""
    else:
        log.error("%s %s failed.", request.method, request.url_rule, exc_info=error)
        status, detail = 500, "Fanmill failed. The cause is in its log."
    # What was typed is still in the browser, unless there is nothing left to type it into.
    back = None if status == HTTPStatus.NOT_FOUND else _forms_page()
    return render("error.html", status, title=HTTPStatus(status).phrase, detail=detail, back=back)


@blueprint.app_errorhandler(HTTPStatus.NOT_FOUND)
@blueprint.app_errorhandler(HTTPStatus.METHOD_NOT_ALLOWED)
def _no_such_route(error: HTTPException) -> AnyResponse:
    """A page for a browser, and the API's answer for anything else."""
    wanted = request.accept_mimetypes.best_match(("application/json", "text/html"))
    if request.method != "GET" or wanted != "text/html":
        return problems.answer(error, route=None)
    with suppress(Refusal):
        current_visit()
    return _protect(_explain(NotFound("There is no page at this address.")))
