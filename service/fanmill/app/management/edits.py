"""Changing an experiment that has started, together with its analysis, in one transaction."""

from collections.abc import Callable

from msgspec import structs
from sqlalchemy import Connection

from fanmill.app.analysis.clock import read_clock
from fanmill.app.analysis.revision import revise, store
from fanmill.app.call import Call
from fanmill.app.data import runs
from fanmill.app.management import registration
from fanmill.app.management.copies import Shared
from fanmill.app.management.plan import Plan, plan
from fanmill.app.management.shared import read_shared
from fanmill.domain import audit
from fanmill.domain.allocation import State
from fanmill.domain.errors import Conflict
from fanmill.domain.metrics import REWARD
from fanmill.engine.analysis import Analysis
from fanmill.engine.experiment import Experiment, Spec
from fanmill.storage.state import evidence, experiments, schedule
from fanmill.storage.traffic import counts, pending

# The fields that change nothing for any unit, and so may be edited in a past run too.
NOTES = frozenset(("description", "tags", "hypothesis", "learning"))


class WouldEnd(Conflict):
    code = "would_end"


class Edit:
    """The changes are made in memory. Nothing is written until `save`."""

    def __init__(self, call: Call, connection: Connection, experiment: Experiment) -> None:
        self._audit_trail = call.audit_trail(connection)
        self._before = self.experiment = experiment
        self._entries: list[audit.Entry] = []
        self._live = counts.live(connection, experiment.id)
        stored = evidence.load(connection, experiment.id)
        self.analysis = Analysis.load(experiment.definition, stored.dumped)
        self.now = self._audit_trail.now

    def require(self, *states: State, to: str) -> None:
        if self.experiment.state not in states:
            raise Conflict(
                f"The experiment is {self.experiment.state}, so it cannot {to}. To test again,"
                " restart it. To send everyone to the control, set `traffic` to 0.",
                code="wrong_state",
            )

    def require_present_run(self) -> None:
        runs.require_present(self._audit_trail.connection, self.experiment)

    def record_emergency_stop(self) -> None:
        """Call this before the stop. Nothing is recorded if everyone gets the control already."""
        experiment, allocation = self.experiment, self.analysis.allocation
        is_archived_unserved = experiment.state == "archived" and not experiment.definition.traffic
        if not experiment.ended or (experiment.serves_variant and not is_archived_unserved):
            entry = audit.EmergencyStop(allocation.arms[allocation.control].key)
            self._audit_trail.add(experiment, entry, notify=True)

    def move(self, state: State, entry: audit.Entry, *, since: tuple[State, ...]) -> None:
        if self.experiment.state != state:
            self.require(*since, to=f"be {entry.__struct_config__.tag}")
            self.experiment = structs.replace(self.experiment, state=state)
            self._entries.append(entry)

    def bring_to(self, spec: Spec, shared: Shared | None = None) -> Plan:
        """Carry out the plan for this spec. Arms that it leaves out are not removed."""
        before = self.experiment
        shared = shared or read_shared(self._audit_trail.connection, before.key)
        planned = plan(
            spec, before, served=lambda arm: self._live[REWARD, arm].decisions > 0, shared=shared
        )
        if planned.added or planned.changes.keys() - NOTES:
            self.require_present_run()
        if planned.changes:
            self._entries.append(audit.Changed(planned.changes))
        for arm in planned.added:
            self.require("running", "paused", to=f"take the new arm `{arm.key}`")
            self.analysis.add_arm(arm.key, now=self.now)
            self._entries.append(audit.ArmAdded(arm.key, arm.weight))
        self.experiment = structs.replace(before, spec=planned.spec, definition=planned.definition)
        self.analysis = Analysis.load(planned.definition, self.analysis.dump())
        self.analysis.reconsider(before.definition.stop, now=self.now)
        made = counts.by_arm(self._live, arms=len(planned.definition.arms))
        self.analysis.follow_traffic(planned.definition.traffic, made=made, now=self.now)
        if "start_at" in planned.changes:
            if self.now >= before.started_at or before.ended:
                raise Conflict("You cannot change `start_at`: it has begun.", code="fixed_field")
            begins = registration.start_time(planned.definition, self.now)
            self.experiment = structs.replace(self.experiment, started_at=begins)
        return planned

    def remove_arm(self, arm: int) -> None:
        self.require_present_run()
        if (status := self.analysis.allocation.arms[arm]).state != "removed":
            self.require("running", "paused", to="lose an arm")
            self.analysis.remove_arm(arm, now=self.now)
            self._entries.append(audit.ArmRemoved(status.key))

    def save(self, *, expire: bool = False, may_end: bool = True) -> Experiment:
        """Let the policy look again, and store all that follows.

        With `expire`, the budget counts as spent at once, though outcomes may be pending. Without
        `may_end`, a change that would conclude the experiment raises WouldEnd.
        """
        before, after, analysis, now = self._before, self.experiment, self.analysis, self.now
        connection = self._audit_trail.connection
        if not (self._entries or expire or analysis.allocation != before.allocation):
            if after.spec != before.spec:
                experiments.save(connection, after, now=now)
            return after
        for entry in self._entries:
            self._audit_trail.add(after, entry)
        read_clock(connection, after, analysis)
        if running := after.state == "running":
            analysis.look(now=now)
        # The pending totals must have room for an arm that was just added.
        latest = structs.replace(after, allocation=analysis.allocation)
        analysis.look_ahead(pending.read(connection, latest), now=now, steer=running)
        # A proposal that the change withdrew is made again at once if the time is still up.
        limit = after.definition.stop.max_seconds
        is_up = limit is not None and now >= after.started_at + limit * 1000
        if expire or (before.allocation.proposal and running and is_up):
            analysis.expire(now=now)
        if analysis.allocation.conclusion and not (may_end or before.ended):
            raise WouldEnd("The change would end the experiment.")
        revision = revise(before, after, analysis, decisions=counts.decisions(self._live), now=now)
        store(self._audit_trail, revision)
        if not (before.definition.why_no_holdout or revision.after.ended):
            registration.require_still_holdout(connection, revision.after.definition)
        schedule.mark_due(connection, [before.id], now=now)
        return revision.after


def claim(call: Call, connection: Connection, key: str) -> Experiment:
    """Lock the experiment. It is read again afterwards, since another writer may have had it."""
    evidence.claim(connection, call.stored(connection, key).id)
    return call.stored(connection, key)


def commit(call: Call, write: Callable[[Connection], Experiment]) -> Experiment:
    experiment = call.service.database.write(write)
    call.service.announce_change()
    return experiment
