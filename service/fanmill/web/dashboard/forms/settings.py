"""The fields that may change while an experiment runs.

A line in one of the groups puts a field in New experiment, Clone, Settings and Events.
"""

from collections.abc import Iterable

from msgspec import UNSET, convert

from fanmill.domain.metrics import Metric
from fanmill.engine.design import why_not_steer_early
from fanmill.policies import AnyPolicy
from fanmill.web.dashboard.forms.controls import (
    Amount,
    Audience,
    DefaultArm,
    Duration,
    Menu,
    Overrides,
    Percentage,
    Plain,
    Prose,
    Setting,
    Start,
    Switch,
    Tags,
    Time,
)


def _steers(experiment: Plain) -> bool:
    policy, kind = experiment["policy"], experiment["reward"]["type"]
    return why_not_steer_early(convert(policy, AnyPolicy), Metric(type=kind)) is None


def _has_clock(experiment: Plain) -> bool:
    policy: AnyPolicy = convert(experiment["policy"], AnyPolicy)
    return not policy.own_schedule


def stop_rules(arms: Iterable[str]) -> tuple[Setting, ...]:
    """The stop rules, with these arms on offer as the default arm."""
    return tuple(DEFAULT_ARM.among(arms) if one is DEFAULT_ARM else one for one in STOP_RULES)


_EARLY = "While windows are open, send fewer new units to an arm that looks worse."
_THIN = "Then end, however thin the evidence."

DESCRIPTION = Prose("description", "Description", default="")
TRAFFIC = Percentage("traffic", "Traffic", default=1.0)
DURATION = Duration(
    "stop.duration_seconds",
    "Duration",
    "It ends once the outcomes of this time are in, or sooner.",
    default=UNSET,
    fits=_has_clock,
)
WHOLE_WEEKS = Menu(
    "stop.whole_weeks",
    "Whole weeks",
    "Ship only at the end of a full week, so that every weekday counts.",
    default=UNSET,
    fits=_has_clock,
    css="if-clock",
)
DEFAULT_ARM = DefaultArm(
    "stop.default_arm",
    "Default arm",
    "It ends on this arm unless another is shown to be better.",
    default=UNSET,
    choices=(None,),
)
STOP_RULES: tuple[Setting, ...] = (
    DURATION,
    WHOLE_WEEKS,
    DEFAULT_ARM,
    Amount("stop.tolerance", "Tolerance", "End once no other arm can be better by more than this."),
    Percentage(
        "stop.relative_tolerance", "Relative tolerance", "The same, as a share of that arm’s mean."
    ),
    Time("stop.min_seconds", "Shortest run", "Until then, only a guardrail drops an arm."),
    Time("stop.max_seconds", "Longest run", _THIN),
    Setting("stop.max_decisions", "Most decisions", _THIN),
    Switch(
        "stop.sign_off",
        "Sign-off",
        "Propose the ending, and wait for a person to conclude.",
        default=False,
    ),
)
STEERING: tuple[Setting, ...] = (
    Switch("steer_early", "Early steering", _EARLY, default=True, fits=_steers, css="if-steers"),
)
AUDIENCE = Audience("audience", "Audience")
OVERRIDES = Overrides("overrides", "Overrides", default={})
START = Start("start_at", "Start time", "If this is empty or has passed, it starts at once.")
RECORD: tuple[Setting, ...] = (
    Tags("tags", "Tags", "With commas between them. The list can be filtered by these.", ()),
    Prose("hypothesis", "Hypothesis", "What you expect to happen, and why.", default=""),
    Prose("learning", "Learning", "What the result taught you.", default=""),
)
BY_PATH = {
    one.path: one
    for one in (DESCRIPTION, TRAFFIC, *STEERING, *STOP_RULES, AUDIENCE, OVERRIDES, START, *RECORD)
}
