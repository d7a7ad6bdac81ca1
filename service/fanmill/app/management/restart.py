"""Beginning a spoiled experiment again under the same key, and keeping the run that it had."""

from collections.abc import Callable

from msgspec import structs
from sqlalchemy import Connection

from fanmill.app.call import Call
from fanmill.app.data import runs
from fanmill.app.management import registration
from fanmill.app.management.copies import in_change
from fanmill.app.management.edits import claim, commit
from fanmill.app.management.patches import carried_over, merged
from fanmill.app.management.plan import Changes, require_same_flag_type
from fanmill.app.management.shared import plan_run, read_shared
from fanmill.app.management.specs import same
from fanmill.domain import audit
from fanmill.domain.arms import payload_type
from fanmill.domain.errors import Conflict, Invalid
from fanmill.domain.values import MAX_KEY_LENGTH
from fanmill.engine.experiment import Experiment, Spec
from fanmill.storage.state import evidence, experiments


def restart(call: Call, key: str, body: Spec) -> Experiment:
    """`body` has been checked against `Restart`."""
    if body.get("draft"):
        raise Invalid.at("draft", "a restart leaves no gap, so its new run cannot be a draft.")

    shared = call.service.database.run(read_shared)

    def next_spec(old: Experiment) -> Spec:
        # An experiment that is read and sent back holds what the old run taught.
        stale = body.get("learning") == old.definition.learning
        sent = {name: value for name, value in body.items() if not (stale and name == "learning")}
        return merged(old.definition, carried_over(old), in_change(sent, shared, old.spec))

    return restart_as(call, key, body["run"], next_spec)


def restart_as(
    call: Call, key: str, run: int, next_spec: Callable[[Experiment], Spec]
) -> Experiment:
    """One run ends and the next begins in one commit, so every call finds one or the other."""

    def write(connection: Connection) -> Experiment:
        old = claim(call, connection, key)
        if run < old.run:
            return old
        if run > old.run:
            detail = f"`run` must be the present one, which is {old.run}. Nothing was changed."
            raise Conflict(detail, code="wrong_run")
        if old.state == "draft":
            raise Conflict(
                "A draft has no run to end. Change it, and start it.", code="wrong_state"
            )
        runs.require_present(connection, old)
        planned = plan_run(connection, next_spec(old), old)
        if "key" in planned.changes:
            raise Conflict("You cannot change `key`: a restart keeps it.", code="fixed_field")
        if payload_type(old.definition.arms):
            require_same_flag_type(old.definition.arms, planned.definition.arms)
        experiments.raise_revision(connection)
        archived = _archived(old, _archive_key(connection, old))
        audit_trail = call.audit_trail(connection)
        experiments.save(connection, archived, now=audit_trail.now)
        # Otherwise a fold that began a moment ago would store the run as it was.
        evidence.outdate(connection, [old.id])
        new = registration.add(call, audit_trail, planned, after=old)
        entry = _restarted(old, new, archived.key, planned.changes)
        for one in (archived, new):
            audit_trail.add(one, entry)
        return new

    return commit(call, write)


def _restarted(
    old: Experiment, new: Experiment, archived_as: str, changes: Changes
) -> audit.Restarted:
    """A definition still lists its removed arms, so the arms are compared without those."""
    removed = [arm.key for arm in old.allocation.arms if arm.state == "removed"]
    arms = tuple(arm for arm in old.definition.arms if arm.key not in removed)
    changes = {name: change for name, change in changes.items() if name != "arms"}
    if not same(arms, new.definition.arms):
        changes["arms"] = audit.FieldChange(arms, new.definition.arms)
    kept_out = tuple(key for key in removed if new.definition.position(key) is None)
    return audit.Restarted(
        run=new.run,
        archived_as=archived_as,
        changes=changes,
        brought_back=tuple(key for key in removed if key not in kept_out),
        kept_out=kept_out,
    )


def _archived(old: Experiment, key: str) -> Experiment:
    """The old run keeps its reward's event, which may have defaulted to its key."""
    renaming = {"key": key, "reward": {"event": old.definition.reward.event}}
    spec = merged(old.definition, old.spec, renaming)
    definition = structs.replace(old.definition, key=key)
    return structs.replace(old, state="archived", definition=definition, spec=spec)


def _archive_key(connection: Connection, old: Experiment) -> str:
    key = f"{old.key}.run-{old.run}"
    if len(key) > MAX_KEY_LENGTH:
        raise Conflict(
            f"This run would be kept as `{key}`, but a key has {MAX_KEY_LENGTH} characters at"
            " most. Create a new experiment with a shorter key instead.",
            code="key_too_long",
        )
    if experiments.is_taken(connection, key):
        raise Conflict(
            f"This run would be kept as `{key}`, but there is already such an experiment."
            " Archive and delete that one first.",
            code="experiment_exists",
        )
    return key
