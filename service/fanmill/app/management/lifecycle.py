"""Creating experiments and changing them through their life."""

from collections.abc import Callable

from msgspec import Struct, structs
from sqlalchemy import Connection

from fanmill.app.analysis.revision import revise, store
from fanmill.app.call import Call
from fanmill.app.management import changes, starting
from fanmill.app.management.redefining import changed_freely
from fanmill.app.management.specs import Change, ExperimentSpec, NewArm
from fanmill.app.service import Service
from fanmill.domain import audit
from fanmill.domain.allocation import State
from fanmill.domain.arms import Arm, payload_type
from fanmill.domain.errors import Conflict, Invalid, NotFound
from fanmill.domain.metrics import REWARD
from fanmill.engine.analysis import Analysis
from fanmill.engine.experiment import Definition, Experiment
from fanmill.storage.state import evidence, experiments, schedule
from fanmill.storage.state.audit import AuditTrail
from fanmill.storage.traffic import counts, pending


class WouldEnd(Conflict):
    code = "would_end"


class _Edit(Struct):
    """An experiment that one person is changing, while everyone else waits."""

    experiment: Experiment
    analysis: Analysis
    live: counts.LiveCounts
    audit_trail: AuditTrail
    changed: bool = False
    expires: bool = False
    may_end: bool = True

    def note(self, entry: audit.Entry) -> None:
        self.audit_trail.add(self.experiment, entry)
        self.changed = True

    def redefine(self, definition: Definition) -> None:
        self.experiment = structs.replace(self.experiment, definition=definition)
        self.analysis = Analysis.load(definition, self.analysis.dump())

    def reschedule(self) -> None:
        now, experiment = self.audit_trail.now, self.experiment
        if now >= experiment.started_at or experiment.ended:
            raise Conflict("`start_at` cannot be changed here: it has begun.", code="fixed_field")
        begins = starting.start_time(experiment.definition, now)
        self.experiment = structs.replace(experiment, started_at=begins)

    def move(self, state: State, entry: audit.Entry, *, since: tuple[State, ...]) -> None:
        if self.experiment.state != state:
            self.require(*since, to=f"be {entry.__struct_config__.tag}")
            self.experiment = structs.replace(self.experiment, state=state)
            self.note(entry)

    def require(self, *states: State, to: str) -> None:
        if self.experiment.state not in states:
            raise Conflict(
                f"The experiment is {self.experiment.state}, so it cannot {to}. To test again,"
                " restart it. To send everyone to the control, set `traffic` to 0.",
                code="wrong_state",
            )


def create(call: Call, spec: ExperimentSpec) -> Experiment:
    definition = spec.resolve()

    def write(connection: Connection) -> Experiment:
        experiments.raise_revision(connection)
        return starting.add(call, call.audit_trail(connection), definition, draft=bool(spec.draft))

    return commit(call.service, write)


def start(call: Call, key: str) -> Experiment:
    """A draft begins now, or at its `start_at` if that is still to come."""

    def write(connection: Connection) -> Experiment:
        found = claim(call, connection, key)
        if found.state == "draft":
            return starting.redraft(call, connection, found, found.definition, start=True)
        if found.state != "running":
            raise Conflict(
                f"Only a draft can be started, and this is {found.state}.", code="wrong_state"
            )
        return found

    return commit(call.service, write)


def redraft(call: Call, key: str, definition: Definition) -> Experiment:
    """Replace the whole of a draft."""
    return _edit(
        call, key, lambda edit: edit.require(to="be changed as a draft"), lambda _: definition
    )


def change(
    call: Call, key: str, patch: Change, *, expire: bool = False, may_end: bool = True
) -> Experiment:
    """With `expire`, its budget counts as spent at once, though outcomes may be pending.

    Without `may_end`, a change that would conclude it raises WouldEnd, and is not made.
    """

    def apply(edit: _Edit) -> None:
        edit.may_end = may_end
        before = edit.experiment.definition
        after = changes.merged(
            edit.experiment, patch, lambda arm: edit.live[REWARD, arm].decisions > 0
        )
        if differences := changes.differences(before, after):
            edit.redefine(after)
            if "start_at" in differences:
                edit.reschedule()
            edit.note(audit.Changed(differences))
            edit.analysis.reconsider(before.stop)
        if expire:
            edit.require("running", "paused", to="be ended")
            edit.changed = edit.expires = True

    def as_draft(draft: Experiment) -> Definition:
        changes.require_same_state(draft, patch)
        present = draft.definition
        if patch.key and present.reward.event == present.key:
            # The event was left to its default, which is the key.
            reward = structs.replace(present.reward, event=patch.key)
            present = structs.replace(present, reward=reward)
        return changed_freely(present, patch, present.arms)

    return _edit(call, key, apply, as_draft)


def pause(call: Call, key: str) -> Experiment:
    return _edit(call, key, lambda d: d.move("paused", audit.Paused(), since=("running",)))


def resume(call: Call, key: str) -> Experiment:
    return _edit(call, key, lambda d: d.move("running", audit.Resumed(), since=("paused",)))


def archive(call: Call, key: str) -> Experiment:
    since: tuple[State, ...] = ("running", "paused", "concluded")
    return _edit(call, key, lambda d: d.move("archived", audit.Archived(), since=since))


def conclude(call: Call, key: str, winner: str, *, note: str | None = None) -> Experiment:
    def apply(edit: _Edit) -> None:
        arm = edit.experiment.definition.position(winner)
        if arm is None:
            raise Invalid(f"`winner` must be one of the arms: {_arm_keys(edit.experiment)}.")
        if arm != edit.analysis.allocation.winner:
            edit.require("running", "paused", "concluded", to="be concluded")
            edit.analysis.conclude(arm, now=edit.audit_trail.now, note=(note or "").strip() or None)
            edit.changed = True

    return _edit(call, key, apply)


def send_to_control(call: Call, key: str) -> Experiment:
    """The emergency stop, which works in every state."""

    def apply(edit: _Edit) -> None:
        allocation, definition = edit.analysis.allocation, edit.experiment.definition
        if edit.experiment.state != "archived":
            edit.analysis.conclude(allocation.control, now=edit.audit_trail.now)
            edit.changed = allocation.winner != allocation.control
        elif allocation.winner not in (None, allocation.control) and definition.traffic:
            # An archived experiment's winner is final, but need not be served.
            edit.redefine(structs.replace(definition, traffic=0.0))
            edit.note(audit.Changed(changes.differences(definition, edit.experiment.definition)))

    return _edit(call, key, apply)


def add_arm(call: Call, key: str, arm: NewArm) -> Experiment:
    def apply(edit: _Edit) -> None:
        edit.require("running", "paused", to="take a new arm")
        definition = edit.experiment.definition
        edit.analysis.add_arm(arm.key, now=edit.audit_trail.now)
        arms = (*definition.arms, Arm(arm.key, arm.payload))
        if payload_type(definition.arms):
            changes.require_same_flag_type(definition.arms, arms)
        policy = changes.reweighted(definition, {arm.key: arm.weight} if arm.weight else {})
        edit.redefine(structs.replace(definition, arms=arms, policy=policy))
        edit.note(audit.ArmAdded(arm.key, arm.weight))

    def as_draft(draft: Experiment) -> Definition:
        arms = (*draft.definition.arms, Arm(arm.key, arm.payload))
        weights = Change(weights={arm.key: arm.weight} if arm.weight else {})
        return changed_freely(draft.definition, weights, arms)

    return _edit(call, key, apply, as_draft)


def remove_arm(call: Call, key: str, arm_key: str) -> Experiment:
    def apply(edit: _Edit) -> None:
        arm = _position(edit.experiment, arm_key)
        if edit.analysis.allocation.arms[arm].state != "removed":
            edit.require("running", "paused", to="lose an arm")
            edit.analysis.remove_arm(arm, now=edit.audit_trail.now)
            edit.note(audit.ArmRemoved(arm_key))

    def as_draft(draft: Experiment) -> Definition:
        arms = list(draft.definition.arms)
        del arms[_position(draft, arm_key)]
        return changed_freely(draft.definition, Change(), arms)

    return _edit(call, key, apply, as_draft)


def _position(experiment: Experiment, arm_key: str) -> int:
    if (arm := experiment.definition.position(arm_key)) is None:
        detail = f"There is no arm `{arm_key}`. The arms are {_arm_keys(experiment)}."
        raise NotFound(detail, code="unknown_arm")
    return arm


def delete(call: Call, key: str) -> None:
    def write(connection: Connection) -> Experiment:
        experiment = claim(call, connection, key)
        if experiment.state not in ("archived", "draft"):
            detail = (
                "Only a draft or an archived experiment can be deleted. POST to …/archive first."
            )
            raise Conflict(detail, code="wrong_state")
        audit_trail = call.audit_trail(connection)
        experiments.mark_deleted(connection, experiment, now=audit_trail.now)
        audit_trail.add(experiment, audit.Deleted())
        return experiment

    commit(call.service, write)


def _edit(
    call: Call,
    key: str,
    apply: Callable[[_Edit], None],
    as_draft: Callable[[Experiment], Definition] | None = None,
) -> Experiment:
    def write(connection: Connection) -> Experiment:
        before = claim(call, connection, key)
        if before.state == "draft":
            if as_draft is None:
                detail = (
                    "The experiment is a draft, which serves the control. Start it, or delete it."
                )
                raise Conflict(detail, code="wrong_state")
            return starting.redraft(call, connection, before, as_draft(before), start=False)
        analysis = Analysis.load(before.definition, evidence.load(connection, before.id).dumped)
        audit_trail = call.audit_trail(connection)
        edit = _Edit(before, analysis, counts.live(connection, before.id), audit_trail)
        apply(edit)
        if not edit.changed:
            return before
        running, now = edit.experiment.state == "running", audit_trail.now
        if running:
            edit.analysis.look(now=now)
        # With the arm that may just have been added.
        latest = structs.replace(edit.experiment, allocation=edit.analysis.allocation)
        edit.analysis.look_ahead(pending.read(connection, latest), now=now, steer=running)
        # A proposal that was withdrawn above is made again at once if its time is still up.
        limit = edit.experiment.definition.stop.max_seconds
        is_up = limit is not None and now >= edit.experiment.started_at + limit * 1000
        if edit.expires or (before.allocation.proposal and running and is_up):
            edit.analysis.expire(now=now)
        if edit.analysis.allocation.conclusion and not (edit.may_end or before.ended):
            raise WouldEnd("The change would end the experiment.")
        made = counts.decisions(edit.live)
        revision = revise(before, edit.experiment, edit.analysis, decisions=made, now=now)
        store(audit_trail, revision)
        if not (before.definition.why_no_holdout or revision.after.ended):
            starting.require_still_holdout(connection, revision.after.definition)
        schedule.mark_due(connection, [before.id], now=audit_trail.now)
        return revision.after

    return commit(call.service, write)


def claim(call: Call, connection: Connection, key: str) -> Experiment:
    """It is read again once the claim is ours, since we may have waited for another writer."""
    evidence.claim(connection, call.stored(connection, key).id)
    return call.stored(connection, key)


def commit(service: Service, write: Callable[[Connection], Experiment]) -> Experiment:
    experiment = service.database.write(write)
    service.announce_change()
    return experiment


def _arm_keys(experiment: Experiment) -> str:
    return ", ".join(f"`{arm.key}`" for arm in experiment.definition.arms)
