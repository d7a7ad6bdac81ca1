"""What every use case is given: the service and the caller. Experiments are looked up here."""

from msgspec import Struct
from sqlalchemy import Connection

from fanmill.app.catalog import View
from fanmill.app.service import Service
from fanmill.domain.access import Caller, covers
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
        return self.caller is not None and self.caller.experiments is not None

    @property
    def is_browser(self) -> bool:
        """Whether the caller's key is one that anyone can read in a page."""
        return self.caller is not None and self.caller.role == "browser"

    def sees(self, key: str) -> bool:
        """Whether the caller may see this experiment. Outside a key's scope, none exists."""
        return self.caller is None or covers(self.caller.experiments, key)

    def may_list(self, experiment: Experiment, *, now: Millis) -> bool:
        """Whether a list may name the experiment. A page learns of none that has yet to begin."""
        return not self.is_browser or experiment.has_begun(now)

    def require_unscoped(self) -> None:
        if self.is_scoped:
            raise Forbidden(
                "This reaches every experiment, and your key is for some only. Use a key that has"
                " no `experiments`.",
                code="scoped_key",
            )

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
