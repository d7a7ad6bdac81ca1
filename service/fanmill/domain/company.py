"""People, teams, and the grants that say what a person may do."""

from collections.abc import Iterable, Mapping
from typing import Literal

from msgspec import Struct

from fanmill.domain.access import Caller, Permit, Scope, covers
from fanmill.domain.values import Millis

# What a grant goes by.
Kind = Literal["email", "domain", "group"]
PersonRole = Literal["viewer", "editor", "admin"]


class Team(Struct, frozen=True, kw_only=True):
    """A team's webhook is a secret, and so is not a part of this."""

    key: str
    experiments: tuple[str, ...]
    events: tuple[str, ...] = ()
    has_webhook: bool = False

    def has(self, key: str) -> bool:
        """Whether the experiment with this key is one of the team's."""
        return covers(self.experiments, key)

    def owns(self, name: str) -> bool:
        """Whether a holdout or a layer is the team's own. The pattern `*` claims none."""
        return covers(tuple(one for one in self.experiments if one.strip("*")), name)

    def lies_within(self, scope: Scope) -> bool:
        return all(covers(scope, pattern) for pattern in self.experiments)


class Person(Struct, frozen=True, kw_only=True):
    """What the provider `issuer` vouched for when someone signed in."""

    issuer: str
    name: str
    # These two are None unless the provider has verified them.
    email: str | None = None
    domain: str | None = None
    groups: frozenset[str] = frozenset()


class Grant(Struct, frozen=True, kw_only=True):
    """Gives a role to whoever has the address, domain or group `name`."""

    id: int
    kind: Kind
    name: str
    role: PersonRole
    team: str | None
    created_at: Millis

    def is_for(self, person: Person) -> bool:
        if self.kind == "group":
            return self.name in person.groups
        return self.name == {"email": person.email, "domain": person.domain}.get(self.kind)


def caller_for(person: Person, grants: Iterable[Grant], teams: Mapping[str, Team]) -> Caller | None:
    """All that a person's grants add up to. None if they have no grant."""
    permits = []
    for grant in grants:
        if not grant.is_for(person):
            continue
        if grant.team is None:
            permits.append(Permit(grant.role))
        elif team := teams.get(grant.team):
            permits.append(Permit(grant.role, team.experiments, team.events))
    return Caller.holding(person.name, *permits) if permits else None


def fold_case(address: str) -> str:
    """Lower the true capitals. `str.lower` would also turn the Kelvin sign into a plain `k`."""
    return "".join(one.lower() if one.lower().upper() == one else one for one in address)
