"""A definition with any of its fields changed, as for a draft, a new run or a re-analysis."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec import structs

from fanmill.app.management.changes import given, reweighted
from fanmill.app.management.specs import Change, ExperimentSpec
from fanmill.app.parsing import convert
from fanmill.domain.arms import Arm, as_arm
from fanmill.engine.design import why_not_steer_early
from fanmill.engine.experiment import Definition
from fanmill.policies import Fixed

Table = dict[str, Any]


def redefined(definition: Definition, sent: Mapping[str, Any]) -> Definition:
    """`reward`, `policy` and `stop` are merged name by name, and any other field replaced."""
    present, changes = msgspec.to_builtins(definition), msgspec.to_builtins(sent)
    if definition.steer_early or why_not_steer_early(definition.policy, definition.reward):
        # It was left to its default, which the changes may turn the other way.
        del present["steer_early"]
    kept = {
        "reward": _kept_of_reward(present["reward"], changes.get("reward", {})),
        "policy": present["policy"]
        if _same("type", present["policy"], changes.get("policy", {}))
        else {},
        "stop": present["stop"],
    }
    merged = {name: table | changes[name] for name, table in kept.items() if name in changes}
    return convert(present | changes | merged, ExperimentSpec).resolve()


def changed_freely(present: Definition, change: Change, arms: Sequence[Arm]) -> Definition:
    """`arms` are those that it keeps, unless the change lists some."""
    sent = {k: v for k, v in given(change).items() if k in Definition.__struct_fields__}
    known = {arm.key: arm for arm in present.arms}
    # As in any PATCH, an arm that is sent as a bare key keeps its payload.
    listed = [
        known.get(arm, arm) if isinstance(arm, str) else arm for arm in sent.get("arms", arms)
    ]
    if isinstance(present.policy, Fixed) and present.policy.weights:
        weights = present.policy.weights_of(as_arm(arm).key for arm in listed)
        present = structs.replace(present, policy=Fixed(weights=weights))
    keys = {as_arm(arm).key for arm in listed}
    pinned = {unit: arm for unit, arm in present.overrides.items() if arm in keys}
    definition = redefined(present, {"overrides": pinned} | sent | {"arms": listed})
    return structs.replace(definition, policy=reweighted(definition, change.weights or {}))


def _kept_of_reward(present: Table, sent: Table) -> Table:
    """Another event or another type is another metric, which a range or a default would not fit."""
    kept = ["window_seconds", "grace_seconds"]
    if _same("event", present, sent):
        kept += ["event", "goal"]
        if _same("type", present, sent):
            return present
    return {name: present[name] for name in kept}


def _same(name: str, present: Table, sent: Table) -> bool:
    return sent.get(name) in (None, present[name])
