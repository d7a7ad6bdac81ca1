"""The Teams page, and the page of one team. No page ever holds a webhook's address."""

from contextlib import suppress

from flask import Response, request
from werkzeug.wrappers import Response as AnyResponse

from fanmill.app.access import teams
from fanmill.app.access.grants import count_by_team
from fanmill.app.access.teams import SavedTeam, TeamView
from fanmill.domain.errors import NotFound, Refusal
from fanmill.web.dashboard.forms import fields
from fanmill.web.dashboard.forms.company_fields import TeamFields
from fanmill.web.dashboard.forms.merging import FormMerge, as_drawn
from fanmill.web.dashboard.forms.submission import WrongFields
from fanmill.web.dashboard.routing import Visit, from_htmx, go_to, page, render


@page("GET", "/teams", role="admin")
def list_teams(visit: Visit) -> Response:
    return _list(visit, TeamFields())


@page("POST", "/teams", role="admin")
def create_team(visit: Visit) -> AnyResponse:
    form = fields.read(TeamFields, request.form)
    try:
        return _saved(visit, teams.create(visit, form.spec()))
    except Refusal as refusal:
        is_taken = refusal.code == "team_exists"
        said = (
            WrongFields({"key": "there is already a team of this name."}) if is_taken else refusal
        )
        return _list(visit, form, said)


@page("GET", "/teams/<name>", role="admin")
def team_form(visit: Visit, name: str) -> Response:
    team = teams.read(visit, name)
    return _form(team, TeamFields.of(team))


@page("POST", "/teams/<name>", role="admin")
def change_team(visit: Visit, name: str) -> AnyResponse:
    team = teams.read(visit, name)
    merge = FormMerge(request.form, fields.read(TeamFields, request.form), TeamFields.of(team))
    try:
        merge.refuse_clashes()
        return _saved(visit, teams.change(visit, name, merge.form.change()))
    except Refusal as refusal:
        return _form(team, merge.form, refusal)


@page("GET", "/teams/<name>/delete", role="admin")
def ask_to_delete_team(visit: Visit, name: str) -> Response:
    team = teams.read(visit, name)
    grants = count_by_team(visit)[name]
    return render("delete_team.html", team=team, grants=grants, in_dialog=from_htmx())


@page("POST", "/teams/<name>/delete", role="admin")
def delete_team(visit: Visit, name: str) -> AnyResponse:
    # It is gone already if a colleague was quicker.
    with suppress(NotFound):
        teams.delete(visit, name)
    return go_to(".list_teams", done="saved")


def _form(team: TeamView, form: TeamFields, refusal: Refusal | None = None) -> Response:
    status, was = refusal.status if refusal else 200, as_drawn(TeamFields.of(team))
    return render("team.html", status, team=team, form=form, was=was, error=refusal)


def _saved(visit: Visit, team: SavedTeam) -> AnyResponse:
    if team.webhook_secret:
        # This answer is the only place that ever shows the secret, so it is no redirect.
        return _list(visit, TeamFields(), made=team)
    return go_to(".list_teams", done="saved" if team.steps else "unchanged")


def _list(
    visit: Visit, form: TeamFields, refusal: Refusal | None = None, *, made: SavedTeam | None = None
) -> Response:
    return render(
        "teams.html",
        refusal.status if refusal else 200,
        form=form,
        error=refusal,
        made=made,
        teams=teams.list_teams(visit).teams,
        grants=count_by_team(visit),
    )
