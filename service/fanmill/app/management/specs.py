"""An experiment as its owners write it, and the definition that follows from that.

The request bodies here are made from the fields of `Definition`.
"""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any

from msgspec import NODEFAULT, UNSET, Meta, defstruct, field, json, structs

from fanmill.app.management.copies import without_marks
from fanmill.app.parsing import convert
from fanmill.app.reports.answers import ExperimentView
from fanmill.domain.arms import Arm, ArmKey, as_arm
from fanmill.domain.checks import check_all, check_distinct, wrong
from fanmill.domain.declarations import FixedBecause, Sticky, Written, notes
from fanmill.domain.errors import Invalid
from fanmill.domain.field_docs import field_docs
from fanmill.domain.metrics import ExtraMetricSpec, MetricSpec
from fanmill.domain.segments import MAX_ARMS_BY_SEGMENT, MAX_SEGMENTS, Exceptions
from fanmill.domain.stop import StopRules
from fanmill.domain.values import LAST_MILLIS, Count, Input, Key, Positive, to_datetime, to_millis
from fanmill.engine.audience import Audience
from fanmill.engine.design import MAX_METRICS, check_design, why_not_steer_early
from fanmill.engine.experiment import Definition, Prose, Spec, check_arm, check_overrides
from fanmill.engine.stop_defaults import with_defaults
from fanmill.policies import Fixed

FIELDS = Definition.__struct_fields__
FIXED = notes(ExperimentView, FixedBecause)
STICKY = (*notes(Definition, Sticky), *(f"stop.{name}" for name in notes(StopRules, Sticky)))
# A change merges these name by name, and replaces any other field.
TABLES = ("policy", "reward", "stop")
# The fields of a reward that suit any metric.
WAITS = ("window_seconds", "grace_seconds")

# A request may name a shared metric in place of any definition.
NamedMetrics = Annotated[tuple[ExtraMetricSpec | Key, ...], Meta(max_length=MAX_METRICS)]


def body_type(
    name: str, doc: str, fields: dict[str, tuple[Any, Any]], base: type = Input, **methods: Any
) -> Any:
    """A struct for a request, from each of its experiment's fields with a type and a default."""
    docs = field_docs(ExperimentView) | {
        "weights": "For a `fixed` policy: new weights for some arms, by key.",
    }
    docs["reward"] += " A string names a shared metric."
    docs["metrics"] += " A string names a shared metric."
    described = [
        (field, Annotated[kind, Meta(description=docs.get(field))], default)
        for field, (kind, default) in fields.items()
    ]
    options: dict[str, Any] = {"namespace": {"__doc__": doc, **methods}, "module": __name__}
    return defstruct(name, described, bases=(base,), frozen=True, kw_only=True, **options)


def _as_written() -> Iterator[tuple[str, tuple[Any, Any]]]:
    written = notes(ExperimentView, Written)
    for stored in structs.fields(ExperimentView):
        note = written.get(stored.name, Written())
        factory = stored.default_factory
        own = stored.default if factory is NODEFAULT else field(default_factory=factory)
        yield (
            stored.name,
            (note.kind or stored.type, own if note.default is ... else note.default),
        )


def check_names(metrics: Iterable[ExtraMetricSpec | str], segments: Iterable[str]) -> None:
    """No two further metrics share a name, and no two segments."""
    same_metric = (
        "another metric is called {}. Leave one out, or give it a name (a `key`) of its own."
    )
    same_segment = "the attribute {} is named already."

    def key(metric: ExtraMetricSpec | str) -> str:
        return metric if isinstance(metric, str) else metric.key or metric.event

    check_all(
        lambda: check_distinct(metrics, key, "metrics[{}].key", same_metric),
        lambda: check_distinct(segments, lambda name: name, "segments[{}]", same_segment),
    )


def _check_across_fields(spec: Any) -> None:
    def keys() -> list[str]:
        return [as_arm(arm).key for arm in spec.arms]

    def check_policy() -> None:
        # Which arms need a weight depends on the run, so a fixed policy is left to the planner.
        if not isinstance(spec.policy, Fixed):
            spec.policy.check(keys(), first_arms=len(spec.arms))

    def check_start() -> None:
        if spec.start_at is not None and not 0 <= to_millis(spec.start_at) <= LAST_MILLIS:
            raise wrong("start_at", "expected a time from 1970 to 9999 (Unix time is in seconds).")

    same_arm = "another arm is called {}. Give each its own key."
    check_all(
        lambda: check_distinct(spec.arms, lambda arm: as_arm(arm).key, "arms[{}].key", same_arm),
        lambda: check_names(spec.metrics, spec.segments),
        # A reward that is a name is checked once the planner has its definition.
        lambda: None if isinstance(spec.reward, str) else check_design(spec),
        lambda: check_overrides(spec.overrides, keys()),
        lambda: check_arm("stop.default_arm", spec.stop.default_arm, keys()),
        lambda: spec.audience in (None, {}) or Audience(spec.audience),
        check_policy,
        check_start,
    )


_WRITTEN = dict(_as_written()) | {
    "reward": (MetricSpec | Key, MetricSpec()),
    "metrics": (NamedMetrics, ()),
}
OPTIONAL_FIELDS = {name: (kind, UNSET) for name, (kind, _) in _WRITTEN.items()} | {
    # A part of a policy or a reward cannot be checked until it has been merged.
    "policy": (dict[str, Any], UNSET),
    "reward": (dict[str, Any] | Key, UNSET),
    "weights": (dict[ArmKey, Positive], UNSET),
}

ExperimentSpec = body_type(
    "ExperimentSpec",
    "A new experiment. What is left out gets its default when the experiment starts.",
    {name: _WRITTEN[name] for name in FIELDS} | {"draft": (bool, UNSET)},
    __post_init__=_check_across_fields,
)
Change = body_type(
    "Change",
    "What is left out stays. `policy`, `reward`, `stop` and `weights` are merged name by name, and"
    " null switches a stop rule off. A field that cannot change may be sent as it is, so an"
    " experiment can be read, edited and sent back.",
    OPTIONAL_FIELDS,
)
Restart = body_type(
    "Restart",
    "A change to any field but `key`. `run` is the present one, so a repeat changes nothing.",
    OPTIONAL_FIELDS | {"run": (Count, NODEFAULT)},
)


class NewArm(Arm, frozen=True):
    weight: Positive | None = None
    """For a `fixed` policy. An arm with none gets the mean of the others' weights."""


class Winner(Input, frozen=True):
    winner: ArmKey
    """The arm to end on. Naming the proposed winner signs the proposal off."""
    note: Prose | None = None
    """Why, for the record."""
    exceptions: Exceptions | None = None
    """The values of a segment that get another arm, such as `{"desktop": "green"}`. The attribute
    is that of `stop.by_segment`, or else the only one in `segments`. Left out, a proposed arm or a
    variant that has won keeps its exceptions. `{}` drops them."""


def plain(value: object) -> Any:
    """The value as JSON would give it back."""
    return json.decode(json.encode(value))


def same(one: object, other: object) -> bool:
    """Whether two values are the same JSON. In Python, `True == 1`."""
    return json.encode(one, order="sorted") == json.encode(other, order="sorted")


def resolve(spec: Spec) -> Definition:
    """Check a spec, and fill in this release's defaults. Its shared metrics have been copied."""
    written = convert(without_marks(spec), ExperimentSpec)
    arms = tuple(as_arm(arm) for arm in written.arms)
    reward = written.reward.resolve(event=written.key)
    metrics = tuple(metric.beside(reward) for metric in written.metrics)
    start = None if written.start_at is None else to_millis(written.start_at)
    may_steer = why_not_steer_early(written.policy, reward) is None
    resolved: dict[str, Any] = {
        "segments": _with_listed_segment(written.segments, written.stop),
        "arms": arms,
        "reward": reward,
        "metrics": metrics,
        "stop": with_defaults(
            written.stop,
            spec.get("stop", ()),
            policy=written.policy,
            window_seconds=reward.window_seconds,
            control=arms[0].key,
        ),
        "steer_early": may_steer if written.steer_early is UNSET else written.steer_early,
        "overrides": {unit: arm for unit, arm in written.overrides.items() if arm is not None},
        "start_at": None if start is None else to_datetime(start),
        "tags": tuple(dict.fromkeys(written.tags)),
        "audience": None if written.audience == {} else written.audience,
    }
    definition = Definition(**{name: getattr(written, name) for name in FIELDS} | resolved)
    if definition.stop.by_segment:
        _check_by_segment(definition)
    return definition


def require_usable_tolerance(definition: Definition) -> None:
    """Any two arms are within a tolerance that covers the reward's whole range."""
    reward, (low, high) = definition.reward, definition.reward.bounds
    has_range = reward.is_rate or reward.type == "bounded"
    if has_range and (definition.stop.tolerance or 0) >= high - low:
        words = "expected less than the reward's whole range, or any two arms would be a tie."
        raise Invalid.at("stop.tolerance", words)


def _with_listed_segment(segments: tuple[str, ...], stop: StopRules) -> tuple[str, ...]:
    return tuple(dict.fromkeys((*segments, *(stop.by_segment or ()))))


def _check_by_segment(definition: Definition) -> None:
    if definition.stop.duration_seconds is None:
        words = "a test with a winner by segment (`stop.by_segment`) needs a duration."
        raise wrong("stop.duration_seconds", words)
    if len(definition.segments) > MAX_SEGMENTS:
        words = (
            f"expected {MAX_SEGMENTS} at most, counting the one that gets its own winners, {{}}."
        )
        raise wrong("segments", words, definition.segments[-1])
    if len(definition.arms) > MAX_ARMS_BY_SEGMENT:
        words = f"expected {MAX_ARMS_BY_SEGMENT} at most, in a test with a winner by segment."
        raise wrong("arms", words)
