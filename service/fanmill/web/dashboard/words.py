"""What the dashboard calls things, and the sentences that it makes of events."""

from typing import Any

import msgspec

from fanmill.app.answers import Report
from fanmill.app.wording import counted, duration, listed
from fanmill.policies import AnyPolicy
from fanmill.storage.events import Event
from fanmill.web.dashboard.figures import compact, rough_duration, share

# By type: a name, and what it does.
POLICIES = {
    "successive_elimination": (
        "Successive elimination",
        "Splits traffic evenly, drops each arm once it is proven worse, and ends on the last one.",
    ),
    "fixed": ("Fixed split", "A classic A/B test: you set the split, and you say when it ends."),
    "thompson": (
        "Thompson sampling",
        "Serves each arm as often as it is likely to be the best. Earns most, proves more slowly.",
    ),
    "epsilon_greedy": (
        "Epsilon-greedy",
        "Serves the leader, and keeps a small share of the traffic spread over every arm.",
    ),
    "explore_then_commit": (
        "Explore, then commit",
        "Splits traffic evenly for a set time, then ends on the leader, however thin the evidence.",
    ),
}
METRIC_TYPES = {
    "binary": "Yes or no, such as a purchase",
    "bounded": "An amount within a range, such as revenue",
    "sub_gaussian": "An amount with a known spread",
}
AGGREGATIONS = {"first": "Count the first", "last": "Count the last", "sum": "Add them up"}
BASES = {
    "last_arm": "It was the last arm left",
    "tolerance": "No arm beats it by more than the tolerance",
    "committed": "The policy committed to the leader",
    "budget": "The budget ran out",
    "manual": "Chosen by hand",
}
WARNINGS = {
    "late_rewards": "Rewards arrive late",
    "clipped_rewards": "Rewards fall outside the range",
    "no_rewards": "No rewards are arriving",
    "unmatched_rewards": "Rewards find no decision",
    "sample_ratio_mismatch": "Sample ratio mismatch",
    "sigma_too_small": "Sigma is too small",
    "analyser_behind": "The analyser is behind",
}
# Shown once after a change, by the query's `done`.
DONE = {
    "created": "Created. The experiment is running.",
    "saved": "Saved.",
    "paused": "Paused. Units that have an arm keep it.",
    "resumed": "Resumed.",
    "concluded": "Concluded.",
    "stopped": "Everyone now gets the control.",
    "archived": "Archived.",
    "deleted": "The experiment was deleted.",
    "added": "The arm was added.",
    "removed": "The arm was removed.",
    "erased": "The unit was erased.",
}
_PROGRESS = {
    "phase": "phase {}",
    "epsilon": "ε is {:.3g}",
    "pulls_per_arm": "exploring {:,} outcomes per arm",
    "outcomes_per_arm": "{:,} outcomes per arm",
    "outcomes_needed": "{:,} to go in all",
}
_CHANGED_PARTS = {"policy": "weights", "arms": "payloads"}
STOP_RULES = {
    "tolerance": "tolerance",
    "relative_tolerance": "relative tolerance",
    "min_seconds": "shortest run",
    "max_seconds": "longest run",
    "max_decisions": "most decisions",
}


def policy_type(policy: AnyPolicy) -> str:
    return str(policy.__struct_config__.tag)


def policy_name(policy: AnyPolicy) -> str:
    kind = policy_type(policy)
    return POLICIES[kind][0] if kind in POLICIES else _spelt(kind)


def policy_settings(policy: AnyPolicy) -> str:
    settings = msgspec.structs.asdict(policy).items()
    return ", ".join(
        f"{name.replace('_', ' ')} {value}"
        for name, value in settings
        if value is not None and name != "weights"
    )


def warning_title(code: str) -> str:
    return WARNINGS.get(code) or _spelt(code)


def verdict(report: Report) -> tuple[str, str]:
    """The summary's first sentence, and the rest. An arm's key may itself hold a full stop."""
    named = report.winner or report.leader or ""
    end = report.summary.find(". ", max(report.summary.find(named), 0) + len(named))
    return (
        (report.summary, "") if end < 0 else (report.summary[: end + 1], report.summary[end + 2 :])
    )


def progress(report: Report) -> str:
    """The policy's own progress, such as its phase."""
    return ", ".join(
        _PROGRESS.get(name, f"{name.replace('_', ' ')} {{}}").format(value)
        for name, value in report.progress.items()
        if value is not None
    )


def time_left(report: Report) -> tuple[str, str]:
    """The forecast as a figure, and a note under it."""
    forecast = report.forecast
    if report.state == "archived":
        return "–", "it is archived"
    if forecast and forecast.decisions:
        decisions = _range([compact(end) for end in forecast.decisions])
        if forecast.seconds:
            return _range([*map(rough_duration, forecast.seconds)]), f"{decisions} more decisions"
        return decisions, "more decisions"
    if forecast:
        tied = forecast.outlook == "tied"
        return ("No end in sight", "the arms look tied") if tied else ("Too early", "to forecast")
    if report.confidence.status == "collecting":
        return "–", "no forecast"
    if any(arm.cleared is False and arm.state == "active" for arm in report.arms):
        return "Waiting", "for the guardrails"
    return "Enough data", "you can conclude it now"


def happened(event: Event) -> str:
    detail = event.detail
    match event.type:
        case "created":
            return f"Created with {listed(detail['arms'])}."
        case "changed":
            return " ".join(_changed(name, c["from"], c["to"]) for name, c in detail.items())
        case "arm_added" | "arm_removed":
            return f"{detail['arm']} was {event.type.removeprefix('arm_')}."
        case "eliminated":
            metric = detail["metric"]
            why = f"for harming the guardrail {metric}" if metric else f"by {detail['by']}"
            after = counted(detail["decisions"], "decision")
            return f"{detail['arm']} was eliminated {why}, after {after}."
        case "concluded":
            after = counted(detail["decisions"], "decision")
            return f"Concluded on {detail['winner']} after {after}. {BASES[detail['basis']]}."
        case "warning":
            return str(detail["message"])
        case "purged":
            return "The raw decisions and rewards were dropped. The report stays."
    return f"{_spelt(event.type)}."


def _changed(field: str, before: Any, after: Any) -> str:
    if field == "traffic":
        return f"Traffic went from {share(before)} to {share(after)}."
    if field == "stop":
        rules = [_rule(name, value) for name, value in after.items() if value != before.get(name)]
        return f"Stop rules: {', '.join(rules)}."
    return f"The {_CHANGED_PARTS.get(field, field)} changed."


def _rule(name: str, value: float | None) -> str:
    if value is None:
        return f"{STOP_RULES[name]} off"
    return f"{STOP_RULES[name]} {duration(value) if 'seconds' in name else f'{value:,.15g}'}"


def _range(ends: list[str]) -> str:
    low, high = ends
    if low == high:
        return f"~{low}"
    amount, _, unit = low.partition(" ")
    return f"{amount}–{high}" if unit and high.endswith(f" {unit}") else f"{low} to {high}"


def _spelt(name: str) -> str:
    return name.replace("_", " ").capitalize()
