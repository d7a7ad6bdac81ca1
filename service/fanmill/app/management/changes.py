"""Merging a PATCH into a definition, and refusing what would void the guarantee."""

from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import UNSET, Struct, structs

from fanmill.app.management.fields import CHANGEABLE, FIXED, PARTLY_FIXED, WHY_FIXED
from fanmill.app.management.specs import Change, normal
from fanmill.app.parsing import convert
from fanmill.app.reports.builder import describe
from fanmill.domain.arms import Arm, as_arm, payload_type
from fanmill.domain.audit import FieldChange
from fanmill.domain.errors import Conflict, Invalid
from fanmill.engine.experiment import Definition, Experiment
from fanmill.policies import Fixed

# A null in one of these asks for the default, which the experiment already has.
_OPTIONAL = ("event", "window_seconds", "grace_seconds", "aggregation")


def merged(experiment: Experiment, change: Change, served: Callable[[int], bool]) -> Definition:
    """The definition after `change`. `served` says whether an arm has any decision."""
    definition = experiment.definition
    _require_unchanged(experiment, change)
    changed = {
        field: _merged_field(field, getattr(definition, field), value)
        for field, value in given(change).items()
        if field in CHANGEABLE
    }
    policy, arms = _policy(definition, change), _arms(definition, change, served)
    # Made anew, so that it is checked as a whole.
    changed |= {"policy": policy, "arms": arms}
    return Definition(**structs.asdict(definition) | changed).checked()


def differences(before: Definition, after: Definition) -> dict[str, FieldChange]:
    old, new = structs.asdict(before), structs.asdict(after)
    return {f: FieldChange(old[f], new[f]) for f in old if not _same(old[f], new[f])}


def _merged_field(field: str, present: object, sent: Any) -> Any:
    """A table is merged name by name, and anything else replaced."""
    if not isinstance(present, Struct):
        return normal(field, sent)
    return convert(given(present) | given(sent), type(present), within=field)


def require_same_flag_type(before: tuple[Arm, ...], after: tuple[Arm, ...]) -> None:
    """OpenFeature clients get the payload only while all arms have one of the same type."""
    if (kind := payload_type(before)) != payload_type(after):
        wanted = f"a `payload` of the type {kind}" if kind else "payloads that differ in type"
        raise Conflict(
            f"This would change the type of the experiment's flag. Its arms need {wanted}.",
            code="flag_type_changed",
        )


def given(struct: Struct) -> dict[str, Any]:
    return {name: value for name, value in structs.asdict(struct).items() if value is not UNSET}


def _same(one: Any, other: Any) -> bool:
    """As JSON, since in Python `True == 1`."""
    return msgspec.json.encode(one, order="sorted") == msgspec.json.encode(other, order="sorted")


def _plain(value: Any) -> Any:
    return msgspec.json.decode(msgspec.json.encode(value))


def _fixed(field: str) -> Conflict:
    return Conflict(f"`{field}` cannot be changed here: {WHY_FIXED[field]}", code="fixed_field")


def require_same_state(experiment: Experiment, change: Change) -> None:
    """For a draft, of which all else may change."""
    current = msgspec.to_builtins(describe(experiment))
    for field, value in given(change).items():
        if field in FIXED and field not in Definition.__struct_fields__ and value != current[field]:
            raise _fixed(field)


def _require_unchanged(experiment: Experiment, change: Change) -> None:
    current = _plain(describe(experiment))
    sent = _plain(given(change))
    if change.metrics is not UNSET:
        reward = experiment.definition.reward
        sent["metrics"] = _plain([m.beside(reward) for m in change.metrics])
    for field in FIXED:
        whole = field not in (*PARTLY_FIXED, "reward")
        if whole and sent.get(field, current[field]) != current[field]:
            raise _fixed(field)
    if change.policy and change.policy.get("type") not in (None, current["policy"]["type"]):
        raise _fixed("policy")
    current["reward"].setdefault("covariates", [])
    for field in ("reward", "policy"):
        for name, value in sent.get(field, {}).items():
            if name not in current[field]:
                known = ", ".join(f"`{other}`" for other in current[field])
                detail = f"`{field}`: unknown field `{name}`; the fields are {known}."
                raise Invalid(detail, code="unknown_field")
            unset = value is None and name in _OPTIONAL
            if name != "weights" and not unset and value != current[field][name]:
                raise _fixed(field)


def _policy(definition: Definition, change: Change) -> Any:
    nested = {"type": "fixed", "weights": (change.policy or {}).get("weights")}
    inner = convert(nested, Fixed, within="policy").weights
    return reweighted(definition, (inner or {}) | (change.weights or {}))


def reweighted(definition: Definition, sent: dict[str, float]) -> Any:
    """The policy, with these weights merged in."""
    policy = definition.policy
    if not sent:
        return policy
    if not isinstance(policy, Fixed):
        raise Conflict("Only a `fixed` policy has `weights`.", code="fixed_field")
    # An arm that was added has the mean weight, which must not move with the others'.
    weights = policy.weights_of(arm.key for arm in definition.arms)
    return policy if weights | sent == weights else Fixed(weights=weights | sent)


def _arms(definition: Definition, change: Change, served: Callable[[int], bool]) -> tuple[Arm, ...]:
    """An arm that is sent as a bare key keeps its payload."""
    current = definition.arms
    if change.arms is UNSET:
        return current
    if [as_arm(arm).key for arm in change.arms] != [arm.key for arm in current]:
        raise _fixed("arms")
    pairs = zip(change.arms, current, strict=True)
    arms = tuple(old if isinstance(new, str) or _same(new, old) else new for new, old in pairs)
    for position, arm in enumerate(arms):
        if arm is not current[position] and served(position):
            raise Conflict(
                f"The `payload` of `{arm.key}` cannot be changed: it has been served, and its"
                " evidence would mix two variants. Add it as a new arm instead.",
                code="fixed_field",
            )
    if any(map(served, range(len(arms)))):
        require_same_flag_type(current, arms)
    return arms
