"""Changing what an experiment is: its fields and its arms."""

from collections.abc import Callable

from sqlalchemy import Connection

from fanmill.app.call import Call
from fanmill.app.management import registration
from fanmill.app.management.copies import in_change
from fanmill.app.management.edits import Edit, claim, commit
from fanmill.app.management.patches import patched
from fanmill.app.management.plan import cannot_change, check_new_arm
from fanmill.app.management.shared import plan_run, read_shared
from fanmill.app.management.specs import FIELDS, FIXED, NewArm, plain
from fanmill.app.reports.builder import describe
from fanmill.domain.errors import Conflict, NotFound
from fanmill.engine.experiment import Experiment, Spec


def patch(
    call: Call, key: str, body: Spec, *, expire: bool = False, may_end: bool = True
) -> Experiment:
    """`body` has been checked against `Change`. See `Edit.save` for the options."""
    shared = call.service.database.run(read_shared)

    def next_spec(found: Experiment) -> Spec:
        present, sent = plain(describe(found)), plain(body)
        for field in sent.keys() & FIXED.keys() - set(FIELDS):
            if sent[field] != present[field]:
                raise cannot_change(field, f"`{field}`")
        spec = patched(found, in_change(sent, shared, found.spec, keep=found.state != "draft"))
        if found.state != "draft" and _keys(spec) != _keys(present):
            raise cannot_change("arms", "`arms`")
        return spec

    return _change(call, key, next_spec, expire=expire, may_end=may_end)


def replace_draft(call: Call, key: str, spec: Spec) -> Experiment:
    def next_spec(found: Experiment) -> Spec:
        if found.state != "draft":
            raise Conflict("The experiment is no longer a draft.", code="wrong_state")
        return spec

    return _change(call, key, next_spec)


def add_arm(call: Call, key: str, arm: NewArm) -> Experiment:
    def next_spec(found: Experiment) -> Spec:
        arms = [*found.definition.arms, {"key": arm.key, "payload": arm.payload}]
        if found.state != "draft":
            check_new_arm(found.definition.arms, arm)
            if arm.weight is None:
                return found.spec | {"arms": arms}
        return patched(found, {"arms": arms, "weights": arm.weight and {arm.key: arm.weight}})

    return _change(call, key, next_spec)


def remove_arm(call: Call, key: str, arm_key: str) -> Experiment:
    def write(connection: Connection) -> Experiment:
        found = claim(call, connection, key)
        if (position := found.definition.position(arm_key)) is None:
            detail = f"There is no arm `{arm_key}`. The arms are {found.definition.arms_in_words}."
            raise NotFound(detail, code="unknown_arm")
        if found.state == "draft":
            others = [arm for arm in found.definition.arms if arm.key != arm_key]
            planned = plan_run(connection, patched(found, {"arms": others}), found)
            return registration.redraft(call, connection, found, planned)
        edit = Edit(call, connection, found)
        edit.remove_arm(position)
        return edit.save()

    return commit(call, write)


def _change(
    call: Call,
    key: str,
    next_spec: Callable[[Experiment], Spec],
    *,
    expire: bool = False,
    may_end: bool = True,
) -> Experiment:
    def write(connection: Connection) -> Experiment:
        found = claim(call, connection, key)
        if found.state == "draft":
            planned = plan_run(connection, next_spec(found), found)
            return registration.redraft(call, connection, found, planned)
        edit = Edit(call, connection, found)
        edit.bring_to(next_spec(found))
        if expire:
            edit.require("running", "paused", to="be ended")
        return edit.save(expire=expire, may_end=may_end)

    return commit(call, write)


def _keys(spec: Spec) -> list[str]:
    return [arm if isinstance(arm, str) else arm["key"] for arm in spec["arms"]]
