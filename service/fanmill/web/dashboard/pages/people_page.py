"""The People page: giving grants, and taking them away."""

from contextlib import suppress

from flask import Response, request
from werkzeug.wrappers import Response as AnyResponse

from fanmill.app.access import grants, teams
from fanmill.app.parsing import convert
from fanmill.app.reports.report import Page
from fanmill.domain.errors import NotFound, Refusal
from fanmill.web.dashboard.forms import fields
from fanmill.web.dashboard.forms.company_fields import GrantFields
from fanmill.web.dashboard.forms.submission import WrongFields
from fanmill.web.dashboard.routing import Visit, from_htmx, go_to, page, render


@page("GET", "/people", role="admin")
def list_grants(visit: Visit) -> Response:
    return _page(visit, GrantFields(team=request.args.get("team", "")))


@page("POST", "/people", role="admin")
def create_grant(visit: Visit) -> AnyResponse:
    form = fields.read(GrantFields, request.form)
    try:
        spec = form.spec()
        grants.create(visit, spec)
    except Refusal as refusal:
        if [one.path for one in refusal.errors] == ["team"]:
            refusal = WrongFields({"team": refusal.errors[0].message})
        return _page(visit, form, refusal)
    return go_to(".list_grants", done="saved")


@page("GET", "/people/<grant_id>/revoke", role="admin")
def ask_to_revoke_grant(visit: Visit, grant_id: str) -> Response:
    return render("revoke_grant.html", grant=grants.read(visit, grant_id), in_dialog=from_htmx())


@page("POST", "/people/<grant_id>/revoke", role="admin")
def revoke_grant(visit: Visit, grant_id: str) -> AnyResponse:
    # It is gone already if a colleague was quicker.
    with suppress(NotFound):
        grants.revoke(visit, grant_id)
    return go_to(".list_grants", done="saved")


def _page(visit: Visit, form: GrantFields, refusal: Refusal | None = None) -> Response:
    asked = convert({"limit": 1000, "cursor": request.args.get("cursor")}, Page, from_text=True)
    keys = [team.key for team in teams.list_teams(visit).teams]
    return render(
        "people.html",
        refusal.status if refusal else 200,
        form=form,
        error=refusal,
        found=grants.list_grants(visit, asked),
        # A team that has just been deleted stays chosen, or a second press would grant everything.
        teams={"": "All experiments"} | {key: f"Team {key}" for key in (*keys, form.team) if key},
        has_provider=visit.service.settings.oidc_issuer is not None,
    )
