"""Giving people roles, listing who has which, and taking them away."""

import re
from collections import Counter
from collections.abc import Callable
from datetime import datetime
from typing import get_args

from msgspec import Struct
from sqlalchemy import Connection

from fanmill.app.call import Call
from fanmill.app.reports.report import Page, next_cursor
from fanmill.domain.audit import GrantCreated, GrantRevoked
from fanmill.domain.checks import wrong
from fanmill.domain.company import Grant, Kind, PersonRole, fold_case
from fanmill.domain.errors import Conflict, Invalid, NotFound
from fanmill.domain.values import Identifier, Input, Key, to_datetime
from fanmill.storage.access import grants, teams
from fanmill.storage.state import experiments
from fanmill.storage.state.audit import AuditTrail

# Each page that a person opens reads all the grants.
MAX_GRANTS = 2000

_DOMAIN = r"[\w-]+(\.[\w-]+)+"
_FORMS: dict[Kind, tuple[str, str]] = {
    "email": (rf"[^\s@,*<>]+@{_DOMAIN}", "one address, such as maria@example.com."),
    "domain": (_DOMAIN, "one whole domain, such as example.com, with no `@` or `*`."),
    "group": (r"\S(.*\S)?", "the group as the provider names it, with no spaces around it."),
}


class GrantSpec(Input, frozen=True, kw_only=True):
    """A role for people who sign in. It has exactly one of `email`, `domain` and `group`."""

    email: Identifier | None = None
    """For the person with this address, once the provider has verified it."""
    domain: Identifier | None = None
    """For everyone with a verified address at exactly this domain, and not at its subdomains."""
    group: Identifier | None = None
    """For everyone whose `groups` claim has this value, in the same case."""
    role: PersonRole
    """What these people may do."""
    team: Key | None = None
    """Limits the role to this team's experiments."""

    def __post_init__(self) -> None:
        if len(self._given) != 1:
            raise wrong("", "give exactly one of `email`, `domain` and `group`.")
        kind, name = self._given[0]
        pattern, expected = _FORMS[kind]
        if isinstance(name, str) and not re.fullmatch(pattern, name):
            raise wrong(kind, f"expected {expected}")

    @property
    def _given(self) -> list[tuple[Kind, str]]:
        named = ((kind, getattr(self, kind)) for kind in get_args(Kind))
        return [(kind, name) for kind, name in named if name is not None]

    @property
    def holder(self) -> tuple[Kind, str]:
        kind, name = self._given[0]
        return kind, name if kind == "group" else fold_case(name)


class GrantView(Struct, frozen=True, kw_only=True):
    id: int
    """Names the grant when it is taken away."""
    email: str | None = None
    """The address that the grant is for, in lower case."""
    domain: str | None = None
    """The domain that the grant is for, in lower case."""
    group: str | None = None
    """The group that the grant is for."""
    role: PersonRole
    """What these people may do."""
    team: str | None
    """The team whose experiments the role is limited to. Null for all experiments."""
    created_at: datetime
    """When the grant was given."""


class GrantList(Struct, frozen=True, kw_only=True):
    grants: list[GrantView]
    """Oldest first."""
    next_cursor: str | None
    """The `cursor` for the next page. Null on the last page."""


def create(call: Call, spec: GrantSpec) -> GrantView:
    """A grant that exists already is not given twice, so that revoking it once is enough."""
    wanted = (*spec.holder, spec.role, spec.team)

    def write(connection: Connection) -> Grant:
        # Raising the revision makes changes take turns, so the team cannot go meanwhile.
        experiments.raise_revision(connection)
        if spec.team is not None and spec.team not in teams.everyone(connection):
            raise Invalid.at("team", f"there is no team `{spec.team}`. Create the team first.")
        present = grants.everyone(connection)
        for one in present:
            if (one.kind, one.name, one.role, one.team) == wanted:
                return one
        if len(present) >= MAX_GRANTS:
            raise Conflict(f"There may be {MAX_GRANTS:,} grants at most. Grant to groups instead.")
        audit_trail = call.audit_trail(connection)
        made = grants.add(connection, *wanted, now=audit_trail.now)
        audit_trail.add(None, GrantCreated(made.id, *wanted))
        return made

    return _view(call.service.database.write(write))


def list_grants(call: Call, page: Page) -> GrantList:
    stored = call.service.database.run(grants.everyone)
    found = [one for one in stored if one.id > (page.cursor or 0)]
    cursor = next_cursor([one.id for one in found], page)
    return GrantList(grants=[_view(one) for one in found[: page.limit]], next_cursor=cursor)


def count_by_team(call: Call) -> Counter[str | None]:
    return Counter(one.team for one in call.service.database.run(grants.everyone))


def read(call: Call, grant_id: str) -> GrantView:
    stored = call.service.database.run(grants.everyone)
    found = [one for one in stored if str(one.id) == grant_id]
    return _view(_only(found))


def revoke(call: Call, grant_id: str) -> GrantView:
    def write(connection: Connection) -> Grant:
        experiments.raise_revision(connection)
        audit_trail = call.audit_trail(connection)
        return _only(revoke_where(audit_trail, lambda grant: str(grant.id) == grant_id))

    return _view(call.service.database.write(write))


def revoke_where(audit_trail: AuditTrail, matches: Callable[[Grant], bool]) -> list[Grant]:
    """The caller has raised the revision."""
    found = list(filter(matches, grants.everyone(audit_trail.connection)))
    for one in found:
        grants.remove(audit_trail.connection, one)
        audit_trail.add(None, GrantRevoked(one.id, one.kind, one.name, one.role, one.team))
    return found


def _only(found: list[Grant]) -> Grant:
    if not found:
        detail = "There is no such grant. They are listed at /admin/grants."
        raise NotFound(detail, code="unknown_grant")
    return found[0]


def _view(grant: Grant) -> GrantView:
    holder: dict[str, str] = {grant.kind: grant.name}
    return GrantView(
        id=grant.id,
        role=grant.role,
        team=grant.team,
        created_at=to_datetime(grant.created_at),
        **holder,
    )
