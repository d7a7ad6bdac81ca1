"""The steps of an experiment's life, from its creation to its deletion. Sign-off is `conclude`."""

from collections.abc import Callable

from sqlalchemy import Connection

from fanmill.app.call import Call
from fanmill.app.management import registration
from fanmill.app.management.edits import Edit, claim, commit
from fanmill.app.management.patches import patched
from fanmill.app.management.plan import plan
from fanmill.domain import audit
from fanmill.domain.allocation import State
from fanmill.domain.errors import Conflict, Invalid
from fanmill.engine.experiment import Experiment, Spec
from fanmill.storage.state import experiments


def create(call: Call, spec: Spec) -> Experiment:
    planned, draft = plan(spec), bool(spec.get("draft"))

    def write(connection: Connection) -> Experiment:
        experiments.raise_revision(connection)
        return registration.add(call, call.audit_trail(connection), planned, draft=draft)

    return commit(call, write)


def start(call: Call, key: str) -> Experiment:
    """A draft begins now, or at its `start_at` if that is still to come."""

    def write(connection: Connection) -> Experiment:
        found = claim(call, connection, key)
        if found.state == "draft":
            return registration.redraft(
                call, connection, found, plan(found.spec, found), start=True
            )
        if found.state != "running":
            raise Conflict(
                f"Only a draft can be started, and this is {found.state}.", code="wrong_state"
            )
        return found

    return commit(call, write)


def pause(call: Call, key: str) -> Experiment:
    return _step(call, key, lambda edit: edit.move("paused", audit.Paused(), since=("running",)))


def resume(call: Call, key: str) -> Experiment:
    return _step(call, key, lambda edit: edit.move("running", audit.Resumed(), since=("paused",)))


def archive(call: Call, key: str) -> Experiment:
    since: tuple[State, ...] = ("running", "paused", "concluded")
    return _step(call, key, lambda edit: edit.move("archived", audit.Archived(), since=since))


def conclude(call: Call, key: str, winner: str, *, note: str | None = None) -> Experiment:
    def take(edit: Edit) -> None:
        definition = edit.experiment.definition
        if (arm := definition.position(winner)) is None:
            raise Invalid.at("winner", f"expected one of the arms: {definition.arms_in_words}.")
        if arm != edit.analysis.allocation.winner:
            edit.require("running", "paused", "concluded", to="be concluded")
            edit.analysis.conclude(arm, now=edit.now, note=(note or "").strip() or None)

    return _step(call, key, take)


def send_to_control(call: Call, key: str) -> Experiment:
    """The emergency stop, which works in every state."""

    def take(edit: Edit) -> None:
        allocation = edit.analysis.allocation
        if edit.experiment.state != "archived":
            edit.analysis.conclude(allocation.control, now=edit.now)
        elif allocation.winner not in (None, allocation.control):
            # An archived experiment's winner is final, but need not be served.
            edit.bring_to(patched(edit.experiment, {"traffic": 0}))

    return _step(call, key, take)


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

    commit(call, write)


def _step(call: Call, key: str, take: Callable[[Edit], None]) -> Experiment:
    def write(connection: Connection) -> Experiment:
        found = claim(call, connection, key)
        if found.state == "draft":
            detail = "The experiment is a draft, which serves the control. Start it, or delete it."
            raise Conflict(detail, code="wrong_state")
        edit = Edit(call, connection, found)
        take(edit)
        return edit.save()

    return commit(call, write)
