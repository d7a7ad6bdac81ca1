"""The Keys page: creating and revoking keys."""

import re

from flask import Response, request
from msgspec import Struct
from werkzeug.wrappers import Response as AnyResponse

from fanmill.app.access import keys
from fanmill.app.access.keys import KeySpec, NewKey
from fanmill.app.parsing import convert
from fanmill.app.reports.report import Page
from fanmill.domain.errors import Conflict, Refusal
from fanmill.domain.values import Key
from fanmill.web.dashboard.forms import fields, lists
from fanmill.web.dashboard.forms.submission import Entry, Submission, WrongFields
from fanmill.web.dashboard.routing import Visit, from_htmx, go_to, page, render


class KeyFields(Struct, frozen=True, kw_only=True):
    name: str = ""
    role: str = ""
    experiments: str = ""
    events: str = ""

    def spec(self) -> KeySpec:
        entries = {
            "name": fields.text(self.name),
            "role": fields.required(fields.text(self.role), "choose one."),
            "experiments": _names(self.experiments),
            "events": _names(self.events if self.role in keys.ROLES_WITH_EVENTS else ""),
        }
        return Submission(entries).checked(KeySpec)


@page("GET", "/keys", role="admin")
def list_keys(visit: Visit) -> Response:
    return _page(visit, KeyFields())


@page("POST", "/keys", role="admin")
def create_key(visit: Visit) -> Response:
    """The answer is the only place that ever shows the key, so it is no redirect."""
    form = fields.read(KeyFields, request.form)
    try:
        made = keys.create(visit, form.spec())
    except Conflict:
        taken = "there is or was a key of this name, and events must tell keys apart."
        return _page(visit, form, WrongFields({"name": taken}))
    except Refusal as refusal:
        return _page(visit, form, refusal)
    return _page(visit, KeyFields(), made=made)


@page("GET", "/keys/revoke", role="admin")
def ask_to_revoke(visit: Visit) -> Response:
    return render("revoke.html", name=_named(), in_dialog=from_htmx())


@page("POST", "/keys/revoke", role="admin")
def revoke_key(visit: Visit) -> AnyResponse:
    keys.revoke(visit, _named())
    return go_to(".list_keys", done="revoked")


def _named() -> str:
    return convert(request.args.get("name", "").strip(), Key, within="name")


def _names(text: str) -> Entry:
    """No name holds a space, so spaces part them too."""
    return lists.texts(re.sub(r"\s", ",", text)) if text.strip() else Entry()


def _page(
    visit: Visit, form: KeyFields, refusal: Refusal | None = None, *, made: NewKey | None = None
) -> Response:
    asked = convert({"limit": 1000, "cursor": request.args.get("cursor")}, Page, from_text=True)
    status = refusal.status if refusal else 200
    found = keys.list_keys(visit, asked)
    return render("keys.html", status, form=form, error=refusal, made=made, found=found)
