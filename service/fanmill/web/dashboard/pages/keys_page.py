"""The Keys page: creating and revoking keys."""

import re

from flask import Response, request
from werkzeug.wrappers import Response as AnyResponse

from fanmill.app.access import keys
from fanmill.app.access.browser_events import named_events
from fanmill.app.access.keys import KeyView, NewKey
from fanmill.app.parsing import convert
from fanmill.app.reports.report import Page
from fanmill.domain.access import SCOPE_PATTERN
from fanmill.domain.errors import Conflict, Refusal
from fanmill.domain.values import Key
from fanmill.web.dashboard.forms import fields
from fanmill.web.dashboard.forms.company_fields import KeyFields, words
from fanmill.web.dashboard.forms.submission import WrongFields
from fanmill.web.dashboard.routing import Visit, from_htmx, go_to, page, render


@page("GET", "/keys", role="admin")
def list_keys(visit: Visit) -> Response:
    return _page(visit, KeyFields())


@page("POST", "/keys", role="admin")
def create_key(visit: Visit) -> Response:
    """The answer is the only place that ever shows the key, so it is no redirect."""
    form = fields.read(KeyFields, request.form)
    try:
        made = keys.create(visit, form.spec(request.form.getlist("ticked")))
    except Conflict:
        taken = "there is or was a key of this name, and events must tell keys apart."
        return _page(visit, form, WrongFields({"name": taken}))
    except Refusal as refusal:
        return _page(visit, form, refusal)
    return _page(visit, KeyFields(), made=made)


@page("GET", "/keys/events", role="admin")
def offer_events(visit: Visit) -> Response:
    offered = _offered(visit, fields.read(KeyFields, request.args))
    return render("offered_events.html", offered=offered, ticked=request.args.getlist("ticked"))


@page("GET", "/keys/revoke", role="admin")
def ask_to_revoke(visit: Visit) -> Response:
    return render("revoke.html", name=_named(), in_dialog=from_htmx())


@page("POST", "/keys/revoke", role="admin")
def revoke_key(visit: Visit) -> AnyResponse:
    keys.revoke(visit, _named())
    return go_to(".list_keys", done="revoked")


def _named() -> str:
    return convert(request.args.get("name", "").strip(), Key, within="name")


def _offered(visit: Visit, form: KeyFields) -> dict[str, list[str]]:
    patterns = [one for one in words(form.experiments) if re.match(SCOPE_PATTERN, one)]
    return named_events(visit, tuple(patterns[:50])) if form.role == "browser" else {}


def _unsendable(visit: Visit, key: KeyView) -> list[str]:
    if key.role != "browser" or key.revoked_at:
        return []
    return [event for event in named_events(visit, key.experiments) if event not in key.events]


def _page(
    visit: Visit, form: KeyFields, refusal: Refusal | None = None, *, made: NewKey | None = None
) -> Response:
    asked = convert({"limit": 1000, "cursor": request.args.get("cursor")}, Page, from_text=True)
    status = refusal.status if refusal else 200
    found = keys.list_keys(visit, asked)
    return render(
        "keys.html",
        status,
        form=form,
        error=refusal,
        made=made,
        found=found,
        offered=_offered(visit, form),
        ticked=request.form.getlist("ticked"),
        unsendable={one.name: _unsendable(visit, one) for one in found.keys},
    )
