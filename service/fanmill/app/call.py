"""What every use case is given: the service and the caller. Experiments are looked up here."""

from msgspec import Struct
from sqlalchemy import Connection

from fanmill.app.catalog import View
from fanmill.app.service import Service
from fanmill.domain.access import Caller, Role, covers
from fanmill.domain.company import Team
from fanmill.domain.errors import Forbidden, NotFound, Unreadable
from fanmill.domain.values import Millis
from fanmill.engine.experiment import Experiment, UnreadableExperiment
from fanmill.storage.state import experiments
from fanmill.storage.state.audit import AuditTrail


class Call(Struct, frozen=True):
    """`caller` is None for Fanmill's own work, and on the routes that need no key."""

    service: Service
    caller: Caller | None

    @property
    def is_scoped(self) -> bool:
        """Whether the caller sees only some experiments."""
        return self.caller is not None and self.caller.experiments is not None

    @property
    def is_browser(self) -> bool:
        """Whether the caller's key is one that anyone can read in a page."""
        return self.caller is not None and self.caller.role == "browser"

    @property
    def author_role(self) -> Role:
        """The role in which the caller sets tests up. A viewer can do so only in a dry run."""
        return "editor" if self.may("editor") else "viewer"

    def sees(self, key: str) -> bool:
        """Whether the caller may see this experiment. Outside the caller's scope, none exists."""
        return self.caller is None or covers(self.caller.experiments, key)

    def may_list(self, experiment: Experiment, *, now: Millis) -> bool:
        """Whether a list may name the experiment. A page learns of none that has yet to begin."""
        return not self.is_browser or experiment.has_begun(now)

    def may(self, role: Role, key: str | None = None) -> bool:
        """Whether the caller has the role in the experiment `key` or, with no key, in any."""
        if self.caller is None:
            return True
        if key is None:
            return self.caller.may_act_as(role)
        return covers(self.caller.scope_as(role), key)

    def may_everywhere(self, role: Role) -> bool:
        return self.caller is None or self.caller.scope_as(role) is None

    def require(self, role: Role, *, key: str | None = None, whole: bool = False) -> None:
        """The one check of a role, for every route and page.

        `key` is the experiment that the request is about. If the caller cannot see it, looking it
        up will say that there is none. With `whole`, and for an admin's work, the caller needs the
        role in every experiment.
        """
        if (caller := self.caller) is None:
            return
        if not caller.may_act_as(role):
            needed = "client" if role == "browser" else role
            yours = "you have" if caller.is_person else "your key has"
            raise Forbidden(f"This needs the role `{needed}`, and {yours} `{caller.role}`.")
        if whole or role == "admin":
            if not self.may_everywhere(role):
                remedy = "" if caller.is_person else " Use a key that has no `experiments`."
                detail = f"This reaches every experiment, and {self.limits(role)}.{remedy}"
                raise Forbidden(detail, code="scoped_key")
        elif key is not None and self.sees(key) and not self.may(role, key):
            raise Forbidden(f"You may only look at `{key}`: {self.limits(role)}.")

    def limits(self, role: Role) -> str:
        """Which experiments a scoped caller has the role in, as a clause."""
        caller = self.caller
        own = ", ".join(f"`{one}`" for one in (caller and caller.scope_as(role)) or ())
        whose = f"your role `{role}`" if caller and caller.is_person else "your API key"
        return f"{whose} is only for the experiments {own}"

    def teams(self, view: View) -> dict[str, Team]:
        """The teams all of whose experiments the caller sees, by key."""
        scope = self.caller.experiments if self.caller else None
        return {key: team for key, team in view.teams.items() if team.lies_within(scope)}

    def knows_of(self, name: str) -> bool:
        """Whether the caller may learn that there is a holdout or a layer of this name."""
        return self.sees(name) or self._is_the_companys(name)

    def may_use(self, name: str) -> bool:
        """Whether the caller may put a test under the holdout, or into the layer, of this name.

        Seeing another team's is not enough, since the test would change its results or its room.
        """
        return self.may(self.author_role, name) or self._is_the_companys(name)

    def stored(self, connection: Connection, key: str) -> Experiment:
        """The experiment as the database has it now."""
        return self._admit(key, experiments.with_key(connection, key))

    def cached(self, view: View, key: str) -> Experiment:
        """The experiment as a view of the catalog has it."""
        return self._admit(key, view.entries.get(key))

    def listed(self, view: View) -> list[Experiment | UnreadableExperiment]:
        """The experiments that the caller may see, oldest first."""
        entries = view.entries.values()
        return [one for one in entries if self.sees(one.key)] if self.is_scoped else list(entries)

    def readable(self, view: View) -> list[Experiment]:
        return [one for one in self.listed(view) if isinstance(one, Experiment)]

    def audit_trail(self, connection: Connection) -> AuditTrail:
        return self.service.audit_trail(connection, self.caller.name if self.caller else None)

    def _is_the_companys(self, name: str) -> bool:
        return not any(team.owns(name) for team in self.service.catalog.view.teams.values())

    def _admit(self, key: str, found: Experiment | UnreadableExperiment | None) -> Experiment:
        if found is None or not self.sees(key):
            raise unknown(key)
        if isinstance(found, UnreadableExperiment):
            raise Unreadable(found.cause)
        return found


def unknown(key: str) -> NotFound:
    return NotFound(
        f"There is no experiment `{key}`. Check the key, or create it at POST /admin/experiments.",
        code="unknown_experiment",
    )
