"""What every use case is given: the service and the caller. Experiments are looked up here."""

from msgspec import Struct
from sqlalchemy import Connection

from fanmill.app.catalog import View
from fanmill.app.service import Service
from fanmill.domain.access import Caller
from fanmill.domain.errors import NotFound, Unreadable
from fanmill.engine.experiment import Experiment, UnreadableExperiment
from fanmill.storage import experiments
from fanmill.storage.audit import AuditTrail


class Call(Struct, frozen=True):
    """`caller` is None for Fanmill's own work, and on the routes that need no key."""

    service: Service
    caller: Caller | None

    def stored(self, connection: Connection, key: str) -> Experiment:
        """The experiment as the database has it now."""
        return self._admit(key, experiments.with_key(connection, key))

    def cached(self, view: View, key: str) -> Experiment:
        """The experiment as a view of the catalog has it."""
        return self._admit(key, view.entries.get(key))

    def listed(self, view: View) -> list[Experiment | UnreadableExperiment]:
        """Oldest first."""
        return list(view.entries.values())

    def audit_trail(self, connection: Connection) -> AuditTrail:
        return self.service.audit_trail(connection, self.caller.name if self.caller else None)

    def _admit(self, key: str, found: Experiment | UnreadableExperiment | None) -> Experiment:
        if found is None:
            raise NotFound(
                f"There is no experiment `{key}`. Check the key, or create it at"
                " POST /admin/experiments.",
                code="unknown_experiment",
            )
        if isinstance(found, UnreadableExperiment):
            raise Unreadable(found.cause)
        return found
