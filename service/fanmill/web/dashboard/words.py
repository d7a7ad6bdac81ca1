"""What the dashboard calls things, and the sentences that it makes of events."""

from datetime import datetime
from typing import Any

import msgspec

from fanmill.app.reporting.answers import ArmReport, ExperimentView, Report
from fanmill.app.reporting.summary import ready_sentence
from fanmill.app.wording import counted, duration, listed
from fanmill.domain import audit
from fanmill.policies import AnyPolicy
from fanmill.storage.audit import Event
from fanmill.web.dashboard.figures import compact, count, share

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
        "Splits a set number of units evenly, then ends on the leader, however thin the evidence.",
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
# In place of the confidence: a word, and a note under it.
CAVEATS = {
    "min_seconds": ("Not yet", "until the shortest run is over"),
    "unopposed": ("–", "no rival is left to compare"),
}
WARNINGS = {
    "late_rewards": "Rewards arrive late",
    "clipped_rewards": "Rewards fall outside the range",
    "no_rewards": "No rewards are arriving",
    "unmatched_rewards": "Rewards find no decision",
    "sample_ratio_mismatch": "Sample ratio mismatch",
    "sigma_too_small": "Sigma is too small",
    "analyser_behind": "The analyser is behind",
    "guardrail_at_risk": "A guardrail is at risk",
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


def time_left(report: Report, experiment: ExperimentView, now: datetime) -> tuple[str, str]:
    """The forecast as a figure, and a note under it."""
    forecast, stop = report.forecast, experiment.stop
    if report.state == "archived":
        return "–", "it is archived"
    if report.proposal:
        return "Ready", "it awaits sign-off"
    if forecast and forecast.decisions:
        decisions = _range([compact(end) for end in forecast.decisions])
        if not forecast.seconds:
            return decisions, "more decisions"
        time = _range([duration(max(end, 1)) for end in forecast.seconds])
        if forecast.seconds[0] == forecast.seconds[1] and (stop.min_seconds or stop.max_seconds):
            return time, "set by the stop rules"
        return time, f"{decisions} more decisions"
    if forecast:
        if stop.max_seconds and report.state == "running":
            left = stop.max_seconds - (now - experiment.created_at).total_seconds()
            return f"Up to {duration(max(left, 1))}", "set by the stop rules"
        if stop.max_decisions:
            return f"Up to {count(max(stop.max_decisions - report.decisions, 1))}", "more decisions"
        tied = forecast.outlook == "tied"
        return ("No end in sight", "the arms look tied") if tied else ("Too early", "to forecast")
    if report.confidence.status == "collecting":
        return "–", "no forecast"
    if leader_is_uncleared(report):
        return "Waiting", "for the guardrails"
    return "Enough data", "but see the warning" if report.warnings else "you can conclude it now"


def leader_is_uncleared(report: Report) -> bool:
    return any(arm.key == report.leader and arm.cleared is False for arm in report.arms)


def arm_facts(arm: ArmReport, report: Report, control: str) -> str:
    """What to know of an arm before making it the winner."""
    harm = arm.elimination and arm.elimination.metric
    facts = {
        "control": arm.key == control,
        "leading": arm.key == report.leader,
        "eliminated": arm.state == "eliminated" and not harm,
        "failed a guardrail": harm,
        "not cleared by the guardrails": arm.cleared is False and arm.state == "active",
    }
    return ", ".join(fact for fact, holds in facts.items() if holds)


def happened(event: Event) -> str:
    match entry := event.entry:
        case audit.Created():
            return f"Created with {listed(entry.arms)}."
        case audit.Changed():
            return " ".join(_changed(name, c.before, c.after) for name, c in entry.fields.items())
        case audit.ArmAdded():
            return f"{entry.arm} was added."
        case audit.ArmRemoved():
            return f"{entry.arm} was removed."
        case audit.Eliminated():
            why = f"for harming the guardrail {entry.metric}" if entry.metric else f"by {entry.by}"
            after = counted(entry.decisions, "decision")
            return f"{entry.arm} was eliminated {why}, after {after}."
        case audit.HeldBack():
            guardrail = f" on the guardrail {entry.metric}" if entry.metric else ""
            return f"{entry.arm} was held back: so far it looks worse than {entry.by}{guardrail}."
        case audit.Released():
            return f"{entry.arm} is no longer held back."
        case audit.Ready():
            return ready_sentence(entry)
        case audit.ProposalWithdrawn():
            return f"The proposal of {entry.winner} was withdrawn."
        case audit.Concluded():
            after = counted(entry.decisions, "decision")
            why = BASES.get(entry.basis) or _spelt(entry.basis)
            did = "Signed off" if entry.signed_off and event.actor else "Concluded on"
            note = f" Note: {entry.note}" if entry.note else ""
            return f"{did} {entry.winner} after {after}. {why}.{note}"
        case audit.Warned():
            return entry.message
        case audit.Purged():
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
