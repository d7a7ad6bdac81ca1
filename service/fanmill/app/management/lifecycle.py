"""The steps of an experiment's life, from its creation to its deletion. Sign-off is `conclude`."""

from collections.abc import Callable, Mapping

from sqlalchemy import Connection

from fanmill.app.call import Call
from fanmill.app.management import registration
from fanmill.app.management.edits import Edit, claim, commit
from fanmill.app.management.patches import patched
from fanmill.app.management.shared import plan_run
from fanmill.app.wording import listed
from fanmill.domain import audit
from fanmill.domain.allocation import State
from fanmill.domain.checks import wrong
from fanmill.domain.errors import Conflict, Invalid
from fanmill.engine.experiment import Definition, Experiment, Spec
from fanmill.storage.state import experiments


def create(call: Call, spec: Spec) -> Experiment:
    def write(connection: Connection) -> Experiment:
        experiments.raise_revision(connection)
        planned, draft = plan_run(connection, spec), bool(spec.get("draft"))
        return registration.add(call, call.audit_trail(connection), planned, draft=draft)

    return commit(call, write)


def start(call: Call, key: str) -> Experiment:
    """A draft begins now, or at its `start_at` if that is still to come."""

    def write(connection: Connection) -> Experiment:
        found = claim(call, connection, key)
        if found.state == "draft":
            planned = plan_run(connection, found.spec, found)
            return registration.redraft(call, connection, found, planned, start=True)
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
    return _step(
        call, key, lambda edit: edit.move("archived", audit.Archived(), since=since), steers=False
    )


def conclude(
    call: Call,
    key: str,
    winner: str,
    *,
    note: str | None = None,
    exceptions: Mapping[str, str] | None = None,
) -> Experiment:
    def take(edit: Edit) -> None:
        found = edit.experiment
        arm = _position(found.definition, "winner", winner)
        wanted = exceptions
        if wanted is None and found.ended and arm == found.allocation.control:
            # This is the kill switch, so nobody keeps a variant.
            wanted = {}
        own = None if wanted is None else _exceptions(found.definition, wanted)
        if arm != found.allocation.winner or wanted not in (None, found.exceptions):
            edit.require("running", "paused", "concluded", to="be concluded")
            noted = (note or "").strip() or None
            edit.analysis.conclude(arm, now=edit.now, note=noted, exceptions=own)

    return _step(call, key, take)


def _position(definition: Definition, path: str, arm_key: str) -> int:
    if (arm := definition.position(arm_key)) is None:
        raise Invalid.at(path, f"expected one of the arms: {definition.arms_in_words}.")
    return arm


def _exceptions(definition: Definition, exceptions: Mapping[str, str]) -> dict[str, int]:
    if exceptions and definition.exception_attribute is None:
        raise Invalid.at(
            "exceptions",
            "these need an attribute to go by: that of `stop.by_segment`, or the only one in"
            " `segments`. This experiment has neither.",
        )
    if values := definition.stop.listed_values:
        for value in exceptions.keys() - values:
            words = "expected one of the listed values (in `stop.by_segment`): {}."
            raise wrong(f"exceptions.{value}", words, listed(values, most=len(values)))
    return {
        value: _position(definition, f"exceptions.{value}", arm_key)
        for value, arm_key in exceptions.items()
    }


def send_to_control(call: Call, key: str) -> Experiment:
    """The emergency stop, which works in every state."""

    def take(edit: Edit) -> None:
        edit.record_emergency_stop()
        allocation = edit.analysis.allocation
        if edit.experiment.state != "archived":
            edit.analysis.conclude(allocation.control, now=edit.now, exceptions={})
        elif edit.experiment.serves_variant:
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


def _step(call: Call, key: str, take: Callable[[Edit], None], *, steers: bool = True) -> Experiment:
    """A step that `steers` is meant to reach the app's units, so a past run refuses it."""

    def write(connection: Connection) -> Experiment:
        found = claim(call, connection, key)
        if found.state == "draft":
            detail = "The experiment is a draft, which serves the control. Start it, or delete it."
            raise Conflict(detail, code="wrong_state")
        edit = Edit(call, connection, found)
        if steers:
            edit.require_present_run()
        take(edit)
        return edit.save()

    return commit(call, write)
