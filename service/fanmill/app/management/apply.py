"""Bringing an experiment in line with a whole spec, as `fanmill apply` does for each in a file."""

from collections.abc import Iterator
from typing import Annotated

from msgspec import Meta, Struct
from sqlalchemy import Connection

from fanmill.app.call import Call
from fanmill.app.management import defaults, registration
from fanmill.app.management.copies import Shared, with_copies
from fanmill.app.management.defaults import Defaults
from fanmill.app.management.edits import Edit, claim
from fanmill.app.management.measured_events import check_events
from fanmill.app.management.patches import with_sticky_fields
from fanmill.app.management.plan import in_words, plan
from fanmill.app.management.shared import read_shared
from fanmill.app.management.shared_metrics import MAX_SHARED_METRICS, SharedMetric
from fanmill.app.management.specs import ExperimentSpec, resolve
from fanmill.app.management.versions import Conditional
from fanmill.app.parsing import convert
from fanmill.domain.errors import Conflict, Invalid
from fanmill.domain.values import Input
from fanmill.engine.experiment import Experiment, Spec
from fanmill.storage.state import experiments


class Applied(Struct, frozen=True):
    steps: list[str]
    """What was done, or would be, in words. It is empty if nothing differs."""
    warnings: list[str]
    """What the spec asks for in vain."""


class Assumed(Input, frozen=True, kw_only=True):
    """The shared metrics and the defaults that are to be saved before the experiment."""

    metrics: Annotated[tuple[SharedMetric, ...], Meta(max_length=MAX_SHARED_METRICS)] = ()
    """The shared metrics that would be created or replaced."""
    defaults: Defaults | None = None
    """The defaults that would replace the installation's."""

    def shared(self, connection: Connection, key: str) -> Shared:
        """What the experiment with this key would be given, were these saved."""
        stored, named = read_shared(connection, key), [one.named() for one in self.metrics]
        metrics = stored.metrics | {str(one.key): one.document() for one in named}
        if self.defaults is None:
            return Shared(metrics, stored.defaults)
        defaults.check(self.defaults, metrics)
        usual = defaults.partial_experiment(self.defaults)
        return Shared(metrics, {} if experiments.is_holdout(connection, key) else usual)


class Rehearsal(ExperimentSpec, frozen=True, kw_only=True):  # type: ignore[call-arg,misc]
    """An experiment, as for a PUT."""

    assuming: Assumed | None = None
    """What `fanmill apply` would save first, for a file that holds more than experiments."""


def apply(call: Call, key: str, spec: Spec, *, remove_arms: bool, dry_run: bool) -> Applied:
    """All the steps are taken in one commit, or with `dry_run` only rehearsed."""
    if spec["key"] != key:
        raise Invalid.at("key", f"expected `{key}`, as in the path.")
    registration.require_in_scope(call, key)
    spec = dict(spec)
    assumed = convert(spec.pop("assuming", None) or {}, Assumed)

    def work(connection: Connection) -> Applied:
        shared = assumed.shared(connection, key)
        # A caller who names a version means an experiment that exists, so none is created.
        if not (experiments.is_taken(connection, key) or isinstance(call, Conditional)):
            anew, draft = plan(spec, shared=shared), bool(spec.get("draft"))
            if dry_run:
                check_events(call, anew.definition, before=None, shared_events=shared.events)
            else:
                experiments.raise_revision(connection)
                registration.add(call, call.audit_trail(connection), anew, draft=draft)
            arms = ", ".join(arm.key for arm in anew.definition.arms)
            return Applied([f"create{' as a draft' * draft}, with the arms {arms}"], [])
        found = call.stored(connection, key) if dry_run else claim(call, connection, key)
        copied = with_copies(spec, shared, found.spec, keep=found.state != "draft")
        wanted = with_sticky_fields(copied, found.spec)
        if found.state == "draft":
            planned, start = plan(wanted, found, shared=shared), spec.get("draft") is False
            if dry_run:
                check_events(
                    call, planned.definition, before=found.definition, shared_events=shared.events
                )
            else:
                registration.redraft(call, connection, found, planned, start=start)
            changed = [f"change the draft's {', '.join(planned.changes)}"] * bool(planned.changes)
            return Applied(changed + ["start"] * start, [])
        edit = Edit(call, connection, found)
        steps = list(_amend(edit, wanted, shared, remove_arms=remove_arms))
        if not dry_run:
            edit.save()
        return Applied(steps, list(_warnings(found, wanted)))

    if dry_run:
        return call.service.database.read(work)
    applied = call.service.database.write(work)
    call.service.announce_change()
    return applied


def _amend(edit: Edit, spec: Spec, shared: Shared, *, remove_arms: bool) -> Iterator[str]:
    before = edit.experiment
    planned = edit.bring_to(spec, shared)
    proposal = None if before.ended else before.allocation.proposal
    if proposal and before.definition.stop.sign_off and not planned.definition.stop.sign_off:
        raise Conflict(
            f"`{before.arm_key(proposal.winner)}` awaits sign-off, and without `stop.sign_off` the"
            " experiment would conclude. Conclude it yourself, or add the rule to the file."
        )
    yield from (f"change {in_words(*change)}" for change in planned.changes.items())
    for new in planned.added:
        yield f"add the arm {new.key}{f', with a weight of {new.weight}' if new.weight else ''}"
    for arm in () if before.ended else planned.left_out:
        # A removal is for good, so a slip in a file must not make one.
        if not remove_arms:
            raise Conflict(
                f"the arm `{before.arm_key(arm)}` is active, but not in the file. List it, or"
                " remove it for good with --remove-arms."
            )
        edit.remove_arm(arm)
        yield f"remove the arm {before.arm_key(arm)}"


def _warnings(found: Experiment, wanted: Spec) -> Iterator[str]:
    listed = resolve(wanted)
    for arm in found.allocation.arms:
        if arm.state == "removed" and listed.position(arm.key) is not None:
            yield f"the arm {arm.key} was removed, and the file cannot bring it back."
