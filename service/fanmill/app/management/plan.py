"""What it takes to bring an experiment to a spec. Every change is planned here, with no I/O.

A PATCH, a form, a file and a restart differ only in how they arrive at the spec.
"""

from collections.abc import Callable

from msgspec import Struct, structs

from fanmill.app.management.copies import Shared, key_of, with_copies
from fanmill.app.management.inheritance import in_full, over, taken_by
from fanmill.app.management.patches import flattened, nested
from fanmill.app.management.specs import (
    FIELDS,
    FIXED,
    TABLES,
    Change,
    NewArm,
    plain,
    require_usable_tolerance,
    resolve,
    same,
)
from fanmill.app.parsing import convert
from fanmill.domain.arms import Arm, payload_type
from fanmill.domain.audit import FieldChange
from fanmill.domain.checks import wrong
from fanmill.domain.errors import Conflict, FieldError
from fanmill.domain.metrics import MetricSpec
from fanmill.domain.ramp import Ramp
from fanmill.engine.analysis import Analysis
from fanmill.engine.experiment import Definition, Experiment, Spec
from fanmill.engine.marks import TAKEN
from fanmill.engine.stop_defaults import covering
from fanmill.policies import DEFAULT_POLICY, AnyPolicy, Fixed
from fanmill.storage.sql.json_text import dump

Changes = dict[str, FieldChange]
_NOTHING = Shared()


class Plan(Struct, frozen=True, kw_only=True):
    spec: Spec
    definition: Definition
    changes: Changes = {}
    """How the definition changes, apart from the arms that are `added`."""
    added: tuple[NewArm, ...] = ()
    left_out: tuple[int, ...] = ()
    """The positions of the active arms that the spec does not list."""
    shared_events: frozenset[str] = frozenset()
    """The events of the shared metrics and the defaults, which any team may measure."""


def plan(
    spec: Spec,
    before: Experiment | None = None,
    *,
    served: Callable[[int], bool] | None = None,
    shared: Shared = _NOTHING,
) -> Plan:
    """Raises Invalid for a wrong spec, and Conflict for a change that would void the guarantee.

    For a run that goes on, `served` says whether the arm at a position has any decision. Without
    it the spec begins a run, as for a new experiment, a draft or a restart, and gets this release's
    defaults, the installation's, and fresh copies of the shared metrics.
    """
    spec = {name: value for name, value in plain(spec).items() if name not in ("draft", TAKEN)}
    if spec.get("ramp") and "traffic" in spec:
        spec = _without_traffic(spec)
    if before and served:
        return _amendment(_with_taken_of_the_run(spec, before, shared), before, served)
    spec = with_copies(spec, shared, before.spec if before else None)
    taken = taken_by(spec, with_copies(shared.defaults, shared))
    definition = resolve(over(spec, taken))
    if definition.ramp:
        definition = structs.replace(definition, traffic=definition.ramp.steps[0])
    require_usable_tolerance(definition)
    # The policy checks its settings against the arms.
    Analysis.start(definition, [arm.key for arm in definition.arms])
    changes = differences(before.definition, definition) if before else {}
    spec |= {TAKEN: taken} if taken else {}
    return Plan(spec=spec, definition=definition, changes=changes, shared_events=shared.events)


def differences(before: Definition, after: Definition) -> Changes:
    pairs = {name: (getattr(before, name), getattr(after, name)) for name in FIELDS}
    return {name: FieldChange(*pair) for name, pair in pairs.items() if not same(*pair)}


def in_words(field: str, change: FieldChange) -> str:
    """Such as `stop.tolerance from 0.01 to null`."""
    old, new = plain(change.before), plain(change.after)
    pairs = {field: (old, new)}
    if (
        field in TABLES
        and isinstance(old, dict)
        and isinstance(new, dict)
        and old.keys() == new.keys()
    ):
        pairs = {f"{field}.{name}": (old[name], new[name]) for name in old}
    return "; ".join(
        f"{path} from {dump(a)} to {dump(b)}" for path, (a, b) in pairs.items() if not same(a, b)
    )


def cannot_change(field: str, words: str) -> Conflict:
    why = FIXED[field]
    return Conflict(f"You cannot change {words}: {why.reason}. {why.cure}", code="fixed_field")


def require_same_flag_type(before: tuple[Arm, ...], after: tuple[Arm, ...]) -> None:
    """OpenFeature clients get the payload only while all arms have one of the same type."""
    if (kind := payload_type(before)) != payload_type(after):
        wanted = f"a `payload` of the type {kind}" if kind else "payloads that differ in type"
        raise Conflict(
            f"This would change the type of the experiment's flag. Its arms need {wanted}.",
            code="flag_type_changed",
        )


def check_new_arm(arms: tuple[Arm, ...], arm: Arm) -> None:
    """Raises Conflict, with each of the new arm's fields that does not fit a running experiment."""
    faults = {}
    if any(other.key == arm.key for other in arms):
        words = f"the experiment has had an arm `{arm.key}`, and a key is never reused."
        faults["arm_exists"] = FieldError("key", f"{words} Pick another.")
    if (kind := payload_type(arms)) and kind != payload_type((*arms, arm)):
        words = f"expected a JSON {kind}, as the other arms have, or the flag's type would change."
        faults["flag_type_changed"] = FieldError("payload", words)
    if faults:
        raise Conflict.of(faults.values(), code=next(iter(faults)))


def _without_traffic(spec: Spec) -> Spec:
    """A ramp sets the traffic. One that was read and sent back, or the default, says nothing."""
    ramp = convert({"ramp": spec["ramp"]}, Change).ramp
    if spec["traffic"] not in (1, *ramp.steps):
        raise wrong("traffic", "the ramp sets this. Leave out one or the other.")
    return {name: value for name, value in spec.items() if name != "traffic"}


def _traffic_under(ramp: Ramp, experiment: Experiment) -> float:
    """A new ramp begins at its first step, and a changed one goes on from where it is."""
    traffic = experiment.definition.traffic
    if experiment.ended:
        return traffic
    is_new = experiment.definition.ramp is None
    return ramp.steps[0] if is_new else min(max(traffic, ramp.steps[0]), ramp.steps[-1])


def _amendment(spec: Spec, experiment: Experiment, served: Callable[[int], bool]) -> Plan:
    present = experiment.definition
    wanted = resolve(_with_defaults_of_the_run(spec, experiment))
    arms = _with_new_payloads(present, wanted, served)
    amended = structs.replace(wanted, arms=arms, policy=_reweighted(present.policy, wanted, arms))
    if amended.ramp:
        amended = structs.replace(amended, traffic=_traffic_under(amended.ramp, experiment))
    if (present.stop.segment, present.stop.listed_values) != (
        amended.stop.segment,
        amended.stop.listed_values,
    ):
        raise Conflict(
            "You cannot change `stop.by_segment`: its error rate holds only for values that were"
            " listed before any data was seen. Restart the experiment with it.",
            code="fixed_field",
        )
    changes = differences(present, amended)
    for field in changes.keys() & FIXED.keys() - {"arms"}:
        if not (field == "policy" and isinstance(present.policy, Fixed)):
            raise cannot_change(field, in_words(field, changes[field]))
    if present.stop.tolerance != amended.stop.tolerance:
        require_usable_tolerance(amended)

    new = tuple(arm for arm in wanted.arms if present.position(arm.key) is None)
    if new and payload_type(arms):
        require_same_flag_type(arms, arms + new)
    policy = _reweighted(amended.policy, wanted, arms + new)
    weights = wanted.policy.weights or {} if isinstance(wanted.policy, Fixed) else {}
    if isinstance(policy, Fixed) and any(arm.key in weights for arm in new):
        # Record a new arm's weight even if it is the mean, which the arm would get anyway.
        policy = Fixed(weights=policy.weights_of(arm.key for arm in arms + new))
    return Plan(
        spec=spec,
        definition=structs.replace(amended, arms=arms + new, policy=policy),
        changes=changes,
        added=tuple(NewArm(arm.key, arm.payload, weights.get(arm.key)) for arm in new),
        left_out=tuple(
            arm for arm in experiment.allocation.active if wanted.position(arms[arm].key) is None
        ),
    )


def _with_taken_of_the_run(spec: Spec, experiment: Experiment, shared: Shared) -> Spec:
    """A run keeps its copies and its defaults. Only what the spec no longer says gets today's."""
    spec = with_copies(spec, shared, experiment.spec, keep=True)
    taken = experiment.spec.get(TAKEN, {})
    was, now = flattened(experiment.spec), flattened(over(spec, taken))
    keys = [set(map(key_of, one.get("metrics", ()))) for one in (was, now)]
    dropped, dropped_metrics = was.keys() - now.keys() - {TAKEN, "metrics"}, keys[0] - keys[1]
    if shared.defaults and (dropped or dropped_metrics):
        usual = with_copies(shared.defaults, shared, experiment.spec, keep=True)
        today = flattened(taken_by(spec, usual))
        more = nested({path: today[path] for path in today if path in dropped})
        if metrics := [one for one in today.get("metrics", ()) if key_of(one) in dropped_metrics]:
            more["metrics"] = metrics
        taken = over(taken, more)
    return spec | ({TAKEN: taken} if taken else {})


def _as_it_runs(spec: Spec, definition: Definition) -> Spec:
    """The spec with the defaults that it took. Metrics from the two keep the run's order."""
    whole = in_full(spec)
    if "metrics" in spec.get(TAKEN, {}):
        places = {metric.key: place for place, metric in enumerate(definition.metrics)}
        whole["metrics"] = sorted(whole["metrics"], key=lambda one: places.get(key_of(one), -1))
    return whole


def _with_defaults_of_the_run(spec: Spec, experiment: Experiment) -> Spec:
    """Only a field that is written differently from before is resolved again.

    Every other field keeps the value that it has, whatever this release would default to.
    """
    fields = flattened(plain(experiment.definition))
    unless_written = {"policy.type": DEFAULT_POLICY.kind, "reward.type": MetricSpec().type}
    specs = (_as_it_runs(one, experiment.definition) for one in (experiment.spec, spec))
    was, now = (unless_written | flattened(one) for one in specs)
    for path in was.keys() - now.keys():
        fields.pop(path, None)
    for path, value in now.items():
        if path in was and same(value, was[path]):
            continue
        field, is_scalar = path.partition(".")[0], isinstance(value, str | int | float)
        if field in FIXED and is_scalar and value != fields.get(path, value):
            # Refused here, since beside the fields that stay it might only look invalid.
            raise cannot_change(field, in_words(path, FieldChange(fields[path], value)))
        fields[path] = value
    duration, least = experiment.definition.stop.duration_seconds, fields.get("stop.min_seconds")
    if duration and "stop.duration_seconds" not in now and isinstance(least, int | float):
        fields["stop.duration_seconds"] = covering(duration, least)
    return nested(fields | {"arms": spec["arms"]})


def _with_new_payloads(
    present: Definition, wanted: Definition, served: Callable[[int], bool]
) -> tuple[Arm, ...]:
    """The arms that the experiment has, in its order."""
    control = present.arms[0].key
    if wanted.position(control):
        raise Conflict(f"`{control}` is the control, so it must stay first in `arms`.")
    listed = {arm.key: arm for arm in wanted.arms}
    arms = tuple(listed.get(arm.key, arm) for arm in present.arms)
    for position, arm in enumerate(arms):
        if served(position) and not same(arm, present.arms[position]):
            raise Conflict(
                f"`{arm.key}` has been served, so its `payload` cannot be changed: its evidence"
                " would mix two variants. Add the new payload as another arm.",
                code="fixed_field",
            )
    if any(map(served, range(len(arms)))):
        require_same_flag_type(present.arms, arms)
    return arms


def _reweighted(policy: AnyPolicy, wanted: Definition, arms: tuple[Arm, ...]) -> AnyPolicy:
    """The wanted policy. Under `fixed`, an arm that is not listed keeps its weight."""
    if not (isinstance(policy, Fixed) and isinstance(wanted.policy, Fixed)):
        return wanted.policy
    had = policy.weights_of(arm.key for arm in arms)
    listed = wanted.policy.weights_of(arm.key for arm in wanted.arms)
    # A weight for no arm at all is passed on, for the policy to refuse.
    unknown = {key: w for key, w in (wanted.policy.weights or {}).items() if key not in listed}
    weights = had | {key: listed[key] for key in had if key in listed} | unknown
    return policy if weights == had else Fixed(weights=weights)
