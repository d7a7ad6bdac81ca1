"""Beginning a spoiled experiment again under the same key, and keeping the run that it had."""

from collections.abc import Callable
from functools import partial

from msgspec import structs
from sqlalchemy import Connection

from fanmill.app.call import Call
from fanmill.app.management import changes, lifecycle, starting
from fanmill.app.management.redefining import changed_freely
from fanmill.app.management.specs import Restart
from fanmill.domain import audit
from fanmill.domain.arms import payload_type
from fanmill.domain.errors import Conflict, Invalid
from fanmill.domain.values import MAX_KEY_LENGTH
from fanmill.engine.experiment import Definition, Experiment
from fanmill.storage.state import evidence, experiments


def restart(call: Call, key: str, body: Restart) -> Experiment:
    if body.draft:
        raise Invalid("`draft`: a restart leaves no gap, so its new run cannot be a draft.")
    return restart_as(call, key, body.run, partial(_changed, body))


def restart_as(
    call: Call, key: str, run: int, redefine: Callable[[Experiment], Definition]
) -> Experiment:
    """One run ends and the next begins in one commit, so every call finds one or the other."""

    def write(connection: Connection) -> Experiment:
        old = lifecycle.claim(call, connection, key)
        if run < old.run:
            return old
        if run > old.run:
            detail = f"`run` must be the present one, which is {old.run}. Nothing was changed."
            raise Conflict(detail, code="wrong_run")
        if old.state == "draft":
            raise Conflict(
                "A draft has no run to end. Change it, and start it.", code="wrong_state"
            )
        if old.state == "archived" and old.key.endswith(suffix := f".run-{old.run}"):
            present = old.key.removesuffix(suffix)
            if experiments.is_taken(connection, present):
                detail = f"`{old.key}` is a past run of `{present}`. Restart `{present}` instead."
                raise Conflict(detail, code="wrong_state")
        definition = redefine(old)
        if definition.key != old.key:
            raise Conflict("`key` cannot be changed: a restart keeps it.", code="fixed_field")
        if payload_type(old.definition.arms):
            changes.require_same_flag_type(old.definition.arms, definition.arms)
        experiments.raise_revision(connection)
        renamed = structs.replace(old.definition, key=_archive_key(connection, old))
        archived = structs.replace(old, state="archived", definition=renamed)
        audit_trail = call.audit_trail(connection)
        experiments.save(connection, archived, now=audit_trail.now)
        # Or a fold that began a moment ago would store the run as it was.
        evidence.outdate(connection, [old.id])
        new = starting.add(call, audit_trail, definition, after=old)
        changed = changes.differences(old.definition, definition)
        for one in (archived, new):
            entry = audit.Restarted(run=new.run, archived_as=archived.key, changes=changed)
            audit_trail.add(one, entry)
        return new

    return lifecycle.commit(call.service, write)


def _changed(body: Restart, old: Experiment) -> Definition:
    """Eliminated arms come back. Those that a person removed stay out, if two are left."""
    arms = old.definition.arms
    left = [arm for n, arm in enumerate(arms) if old.allocation.arms[n].state != "removed"]
    return changed_freely(old.definition, body, left if len(left) > 1 else arms)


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
