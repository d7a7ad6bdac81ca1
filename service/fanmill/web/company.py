"""The admin API's routes for teams and grants."""

from functools import partial

from flask import Blueprint, Response

from fanmill.app.access import grants, teams
from fanmill.app.access.grants import GrantList, GrantSpec, GrantView
from fanmill.app.access.teams import SavedTeam, TeamChange, TeamList, TeamSpec, TeamView, WholeTeam
from fanmill.app.call import Call
from fanmill.app.reports.report import Page
from fanmill.web.api import endpoint, respond_once

blueprint = Blueprint("company", __name__, url_prefix="/admin")

reads = partial(endpoint, blueprint, "GET", role="viewer")
administers = partial(endpoint, blueprint, role="admin")


@reads("/teams")
def list_teams(call: Call) -> TeamList:
    """List the teams."""
    return teams.list_teams(call)


@administers("POST", "/teams", answer=SavedTeam, status=201)
def create_team(call: Call, body: TeamSpec) -> Response:
    """Create a team."""
    return respond_once(teams.create(call, body), 201)


@reads("/teams/<key>")
def get_team(call: Call, key: str) -> TeamView:
    """Read a team. Its webhook's address is never shown."""
    return teams.read(call, key)


@administers("PUT", "/teams/<key>", answer=SavedTeam)
def apply_team(call: Call, key: str, body: WholeTeam) -> Response:
    """Create a team, or bring it in line with a whole spec, as `fanmill apply` does."""
    return respond_once(teams.put(call, key, body))


@administers("POST", "/teams/<key>/dry-run")
def rehearse_team(call: Call, key: str, body: WholeTeam) -> SavedTeam:
    """Say what a PUT of this team would do. Nothing is stored."""
    return teams.put(call, key, body, dry_run=True)


@administers("PATCH", "/teams/<key>", answer=SavedTeam)
def change_team(call: Call, key: str, body: TeamChange) -> Response:
    """Change some of a team's fields."""
    return respond_once(teams.change(call, key, body))


@administers("DELETE", "/teams/<key>", status=204)
def delete_team(call: Call, key: str) -> None:
    """Delete a team, with its grants. Its experiments stay."""
    teams.delete(call, key)


@administers("GET", "/grants")
def list_grants(call: Call, query: Page) -> GrantList:
    """List who may do what after signing in, oldest first."""
    return grants.list_grants(call, query)


@administers("POST", "/grants", status=201)
def create_grant(call: Call, body: GrantSpec) -> GrantView:
    """Give a role to an address, a domain or a group. Giving it again changes nothing."""
    return grants.create(call, body)


@administers("DELETE", "/grants/<id>")
def revoke_grant(call: Call, id: str) -> GrantView:
    """Take a grant away. It stops counting at once, in sessions that are open too."""
    return grants.revoke(call, id)
