"""Giving a new run or a draft its place among the others: a key, a holdout and a part of its layer.

Whoever calls these has raised the revision, which makes every other change wait until the commit.
"""

import secrets

from msgspec import structs
from sqlalchemy import Connection

from fanmill.app.call import Call
from fanmill.app.management.holdouts import require_holdout
from fanmill.app.management.layer_access import check_layer
from fanmill.app.management.measured_events import check_events
from fanmill.app.management.plan import Plan
from fanmill.domain import audit, layers
from fanmill.domain.access import Role
from fanmill.domain.errors import Conflict, Forbidden
from fanmill.domain.layers import Part
from fanmill.domain.values import Millis, to_millis
from fanmill.engine.analysis import Analysis
from fanmill.engine.experiment import Definition, Experiment
from fanmill.engine.history import point
from fanmill.storage.state import evidence, experiments, schedule
from fanmill.storage.state.audit import AuditTrail

_NOTED = (
    "overrides",
    "start_at",
    "holdout",
    "audience",
    "layer",
    "ramp",
    "tags",
    "hypothesis",
    "learning",
)


def new_salt() -> str:
    return secrets.token_hex(8)


def start_time(definition: Definition, now: Millis) -> Millis:
    return max(now, to_millis(definition.start_at or 0))


def add(
    call: Call,
    audit_trail: AuditTrail,
    planned: Plan,
    *,
    draft: bool = False,
    after: Experiment | None = None,
) -> Experiment:
    """A new experiment or, `after` a run that has just been archived, the next."""
    connection, now, definition = audit_trail.connection, audit_trail.now, planned.definition
    require_in_scope(call, definition.key, "editor")
    before = after.definition if after else None
    check_events(call, definition, before=before, shared_events=planned.shared_events)
    check_layer(call, definition, before=before)
    analysis = Analysis.start(definition, [arm.key for arm in definition.arms])
    _require_free(connection, definition.key)
    if not (after and after.definition.holdout == definition.holdout):
        require_holdout(call, connection, definition, may_be_draft=draft)
    if after:
        require_still_holdout(connection, definition)
    made = experiments.add(
        connection,
        definition,
        planned.spec,
        analysis.allocation,
        salt=new_salt(),
        run=after.run + 1 if after else 1,
        started_at=None if draft else start_time(definition, now),
        part=_part(connection, definition, owner=None),
        now=now,
    )
    findings = analysis.findings()
    evidence.add(connection, made.id, analysis.dump(), findings)
    evidence.add_points(
        connection, made.id, [point(made.allocation, findings, at=now, pinned=True)]
    )
    schedule.add(connection, made.id, now=now)
    settings = {name: value for name in _NOTED if (value := getattr(definition, name))}
    keys = [arm.key for arm in definition.arms]
    audit_trail.add(
        made, audit.Created(keys, definition.policy, settings | ({"draft": True} if draft else {}))
    )
    return made


def redraft(
    call: Call, connection: Connection, draft: Experiment, planned: Plan, *, start: bool = False
) -> Experiment:
    """A draft has no decisions, so its analysis begins anew with each change, and at its start."""
    changed, definition = planned.changes, planned.definition
    if not start and planned.spec == draft.spec and not changed:
        return draft
    require_in_scope(call, definition.key, "editor")
    check_events(call, definition, before=draft.definition, shared_events=planned.shared_events)
    check_layer(call, definition, before=draft.definition)
    analysis = Analysis.start(definition, [arm.key for arm in definition.arms])
    experiments.raise_revision(connection)
    if "key" in changed:
        _require_free(connection, definition.key)
        if experiments.is_holdout(connection, draft.key):
            raise Conflict("Other experiments name it as their holdout, so it must keep its `key`.")
    if start or "holdout" in changed:
        is_given = "holdout" not in changed
        require_holdout(call, connection, definition, may_be_draft=not start, is_given=is_given)
    require_still_holdout(connection, definition)
    audit_trail = call.audit_trail(connection)
    now, findings = audit_trail.now, analysis.findings()
    after = structs.replace(
        draft,
        state="running" if start else "draft",
        started_at=start_time(definition, now),
        definition=definition,
        spec=planned.spec,
        allocation=analysis.allocation,
        layer_part=_part(connection, definition, owner=draft.id),
    )
    experiments.save(connection, after, now=now)
    experiments.forget_past(connection, after.id)
    experiments.add_epoch(connection, after, now=now)
    evidence.save(connection, after.id, analysis.dump(), findings)
    evidence.add_points(
        connection, after.id, [point(after.allocation, findings, at=now, pinned=True)]
    )
    schedule.mark_due(connection, [after.id], now=now)
    if changed:
        audit_trail.add(after, audit.Changed(changed))
    if start:
        audit_trail.add(after, audit.Started())
    return after


def require_still_holdout(connection: Connection, definition: Definition) -> None:
    if (why := definition.why_no_holdout) and experiments.is_holdout(connection, definition.key):
        raise Conflict(
            f"`{definition.key}` is a holdout, and could not stay one if {why}. To release its"
            " units, conclude it.",
            code="not_a_holdout",
        )


def require_in_scope(call: Call, key: str, role: Role = "viewer") -> None:
    if not call.may(role, key):
        raise Forbidden.at("key", f"{call.limits(role)}.", code="scoped_key")


def _require_free(connection: Connection, key: str) -> None:
    if experiments.is_taken(connection, key):
        detail = f"There is already an experiment `{key}`. Choose another `key`."
        raise Conflict(detail, code="experiment_exists")


def _part(connection: Connection, definition: Definition, *, owner: int | None) -> Part:
    if (layer := definition.layer) is None:
        return ()
    free = layers.free_part(experiments.taken_parts(connection, layer.key, but=owner))
    if (room := layers.size(free)) < layer.slots:
        raise Conflict.at(
            "layer.share",
            f"the layer `{layer.key}` has {room / layers.SLOTS:.2%} free, and this"
            f" asks for {layer.share:.2%}. Ask for less, or end one of its experiments.",
            code="layer_full",
        )
    return layers.first_slots(free, layer.slots)
