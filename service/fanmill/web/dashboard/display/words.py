"""What the dashboard calls things, and the sentences that it makes of events."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from itertools import zip_longest
from typing import Any

import msgspec

from fanmill.app.figures import compact, count, share
from fanmill.app.reanalysis.questions import Reanalysis
from fanmill.app.reports import claims
from fanmill.app.reports.answers import ArmReport, ExperimentView, Report
from fanmill.app.reports.summary import ended_after, ready_sentence
from fanmill.app.wording import counted, duration, listed, named
from fanmill.domain import audit
from fanmill.domain.metrics import Metric
from fanmill.policies import AnyPolicy, Fixed
from fanmill.storage.state.audit import Event
from fanmill.web.dashboard.forms import overrides
from fanmill.web.dashboard.forms.fields import rest_of, said, said_time, typed_json
from fanmill.web.dashboard.forms.settings import BY_PATH, Prose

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
    "numeric": "Any amount, such as revenue",
    "bounded": "An amount within a range, such as a rating",
    "sub_gaussian": "An amount with a known spread",
}
GOALS = {"maximize": "Higher is better", "minimize": "Lower is better"}
RATE_AGGREGATIONS = {"first": "Count the first", "last": "Count the last"}
AGGREGATIONS = {"sum": "Add them up", "mean": "Take the unit’s mean", **RATE_AGGREGATIONS}
FURTHER_AGGREGATIONS = AGGREGATIONS | {"per_event": "Average over all events, as for order value"}
COVARIATE_SOURCES = {"": "None", "event": "An event’s earlier total", "attribute": "An attribute"}
ROLES = {
    "viewer": "Viewer: reads and exports",
    "editor": "Editor: also creates and steers experiments",
    "admin": "Admin: also manages keys and erases units",
    "client": "Client: your app’s server, which chooses and reports",
    "browser": "Browser: sits in a web page, where anyone can read it",
}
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
    "tie": ("Tie", "within the tolerance"),
    "narrowed": ("Reached earlier", "the lead has since narrowed"),
}
WARNINGS = {
    "late_rewards": "Rewards arrive late",
    "clipped_rewards": "Rewards fall outside the range",
    "no_rewards": "No rewards are arriving",
    "unmatched_rewards": "Rewards find no decision",
    "sample_ratio_mismatch": "Sample ratio mismatch",
    "sigma_too_small": "Sigma is too small",
    "analyser_behind": "The analyser is behind",
    "placeholder_unit": "A placeholder is used as a unit",
    "guardrail_at_risk": "A guardrail is at risk",
}
# Shown once after a change, by the query's `done`.
DONE = {
    "created": "Created. The experiment is running.",
    "scheduled": "Created. The experiment will start at its time.",
    "drafted": "Saved as a draft. It enrols nobody until you start it.",
    "started": "Started. It is no longer a draft.",
    "revoked": "The key was revoked.",
    "saved": "Saved.",
    "unchanged": "Nothing was edited.",
    "paused": "Paused. Units that have an arm keep it.",
    "resumed": "Resumed.",
    "concluded": "Concluded.",
    "stopped": "Everyone now gets the control.",
    "archived": "Archived.",
    "deleted": "The experiment was deleted.",
    "added": "The arm was added.",
    "removed": "The arm was removed.",
    "restarted": "Restarted. The run before is archived.",
    "asked": "The re-analysis has begun.",
    "erased": "The unit was erased.",
}
_PARTS = {"min": "lowest value", "max": "highest value", "default": "default value"}
_PROGRESS = {
    "phase": "phase {}",
    "epsilon": "ε is {:.3g}",
    "pulls_per_arm": "exploring {:,} outcomes per arm",
    "outcomes_per_arm": "{:,} outcomes per arm",
    "outcomes_needed": "{:,} to go in all",
}
UNSEEN = "One that your key is not for"
MOST_QUOTED = 300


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


def is_waiting(experiment: ExperimentView, now: datetime) -> bool:
    """Whether it is a draft, or its start time is still to come."""
    if experiment.started_at is None:
        return True
    is_open = experiment.state in ("running", "paused")
    return is_open and experiment.start_at is not None and now < experiment.started_at


def state(experiment: ExperimentView, now: datetime) -> str:
    is_scheduled = experiment.state == "running" and is_waiting(experiment, now)
    return "scheduled" if is_scheduled else experiment.state


def left_out(experiment: ExperimentView) -> str:
    """Who gets the control even after a winner, apart from those outside the traffic."""
    kinds = {"outside the audience": experiment.audience, "held out": experiment.holdout}
    return " or ".join(kind for kind, has in kinds.items() if has)


def covariates(metric: Metric, removed: float | None) -> str:
    """What a metric's covariates are, and the share of its variance that they have `removed`."""
    names = ", ".join(
        named(one.attribute) or f"{one.event} in the {said_time((one.days or 0) * 86400)} before"
        for one in metric.covariates or ()
    )
    if not names:
        return ""
    if removed is None:
        return f"Covariates ({names}) are not in use: too few outcomes have settled."
    return f"Covariates ({names}) removed {share(max(removed, 0))} of the variance."


def warning_title(code: str) -> str:
    return WARNINGS.get(code) or _spelt(code)


def verdict(report: Report) -> tuple[str, str]:
    """The summary's first sentence, and the rest. An arm's key may itself hold a full stop."""
    key = report.winner or (report.proposal.winner if report.proposal else report.ahead) or ""
    end = report.summary.find(". ", max(report.summary.find(key), 0) + len(key))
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
    if is_waiting(experiment, now):
        return "–", "it has not started"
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
            left = stop.max_seconds - (now - (experiment.started_at or now)).total_seconds()
            return f"Up to {duration(max(left, 1))}", "set by the stop rules"
        if stop.max_decisions:
            return f"Up to {count(max(stop.max_decisions - report.decisions, 1))}", "more decisions"
        tied = forecast.outlook == "tied"
        return ("No end in sight", "the arms look tied") if tied else ("Too early", "to forecast")
    if report.confidence.status == "collecting":
        return "–", "no forecast"
    if claims.has_narrowed(report, experiment.reward.goal):
        return "–", "more data will show whether the lead holds"
    if leader_is_uncleared(report):
        return "Waiting", "for the guardrails"
    return "Enough data", "but see the warning" if report.warnings else "you can conclude it now"


def leader_is_uncleared(report: Report) -> bool:
    return any(arm.key == report.leader and arm.cleared is False for arm in report.arms)


def arm_facts(arm: ArmReport, report: Report, control: str) -> str:
    """What to know of an arm before making it the winner."""
    harm = arm.elimination and arm.elimination.metric
    uneven = claims.gap_misleads(report, report.arms, report.arms.index(arm))
    is_adjusted = report.variance_reduction is not None
    facts = {
        "control": arm.key == control,
        "proposed": report.proposal and arm.key == report.proposal.winner,
        "leading": arm.key == report.ahead,
        "ahead on the early figures": arm.key == claims.early_leader(report),
        "held back": arm.held_back,
        "eliminated": arm.state == "eliminated" and not harm,
        "failed a guardrail": harm,
        "not cleared by the guardrails": arm.cleared is False and arm.state in claims.STILL_IN,
        "its figure covers other times than the control's": uneven and not is_adjusted,
        "its figure does not allow for the covariates": uneven and is_adjusted,
    }
    return ", ".join(fact for fact, holds in facts.items() if holds)


def happened(event: Event, *, is_rate: bool = False) -> str:
    """`is_rate` says whether the reward is one, whose amounts are in percentage points."""
    match entry := event.entry:
        case audit.Created():
            return " ".join(_created(entry))
        case audit.Started():
            return "The draft was started."
        case audit.Changed():
            return " ".join(
                sentence
                for name, change in entry.fields.items()
                for sentence in _changed(name, change.before, change.after, is_rate=is_rate)
            )
        case audit.ArmAdded():
            weight = f", with a weight of {said(entry.weight)}" if entry.weight else ""
            return f"{named(entry.arm)} was added{weight}."
        case audit.ArmRemoved():
            return f"{named(entry.arm)} was removed."
        case audit.Eliminated():
            why = (
                f"for harming the guardrail {entry.metric}"
                if entry.metric
                else f"by {named(entry.by)}"
            )
            after = counted(entry.decisions, "decision")
            return f"{named(entry.arm)} was eliminated {why}, after {after}."
        case audit.HeldBack():
            guardrail = f" on the guardrail {entry.metric}" if entry.metric else ""
            why = f"so far it looks worse than {named(entry.by)}{guardrail}"
            return f"{named(entry.arm)} was held back: {why}."
        case audit.Released():
            return f"{named(entry.arm)} is no longer held back."
        case audit.Ready():
            return ready_sentence(entry)
        case audit.ProposalWithdrawn():
            return f"The proposal of {named(entry.winner)} was withdrawn."
        case audit.Concluded():
            after = ended_after(entry)
            why = BASES.get(entry.basis) or _spelt(entry.basis)
            did = "Signed off" if entry.signed_off else "Concluded on"
            note = f" Note: {named(entry.note)}" if entry.note else ""
            return f"{did} {named(entry.winner)} after {after}. {why}.{note}"
        case audit.Restarted():
            kept = f"Run {entry.run} began, and the one before is kept as {entry.archived_as}."
            return f"{kept} It differs in {_fields(entry.changes)}." if entry.changes else kept
        case audit.Reanalysed():
            changed = f", with changes to {_fields(entry.changes)}" if entry.changes else ""
            return f"Re-analysis {entry.id} was asked for{changed}."
        case audit.Warned():
            return entry.message
        case audit.Purged():
            return "The raw decisions and rewards were dropped. The report stays."
    return f"{_spelt(event.type)}."


def also_asked(found: Reanalysis) -> str:
    """What a re-analysis has beside its reward."""
    parts = {
        counted(len(found.metrics), "further metric"): found.metrics,
        f"by {listed(found.segments)}": found.segments,
        f"{counted(len(found.exclude), 'span')} left out": found.exclude,
    }
    return ", ".join(words for words, has in parts.items() if has)


def _created(entry: audit.Created) -> Iterator[str]:
    yield f"Created {'as a draft ' * ('draft' in entry.settings)}with {listed(entry.arms)}."
    for field, value in entry.settings.items():
        if field in ("audience", "start_at", "layer"):
            yield f"{_label(field)}: {_excerpts(_value(field, value, is_rate=False), '')[0]}."
    if "holdout" in entry.settings:
        yield from _changed("holdout", None, entry.settings["holdout"], is_rate=False)
    yield from overrides.changes({}, entry.settings.get("overrides", {}))


def _fields(names: Iterable[str]) -> str:
    return listed([f"`{name}`" for name in names], most=10)


def _changed(field: str, before: Any, after: Any, *, is_rate: bool) -> Iterator[str]:
    """Each difference in a sentence, in the words and units of the form that sets it."""
    if typed_json(before) == typed_json(after):
        return
    if field == "overrides":
        yield from overrides.changes(before, after)
    elif field == "holdout":
        # It is not named, since the reader's key may not be for it.
        moved = "moved to another" if before else "put under a"
        yield f"It was {moved if after else 'taken out of its'} holdout."
    elif field == "stop":
        for name in before | after:
            yield from _changed(f"stop.{name}", before.get(name), after.get(name), is_rate=is_rate)
    elif field == "policy" and before["type"] == after["type"] == "fixed" and after["weights"]:
        keys = after["weights"]
        old, new = (_split(Fixed(weights=p["weights"]).weights_of(keys)) for p in (before, after))
        yield f"The weights went from {old} to {new}."
    elif field == "arms" and _keys(before) == _keys(after):
        for was, arm in zip(before, after, strict=True):
            old, new = _excerpts(typed_json(was["payload"]), typed_json(arm["payload"]))
            if old != new:
                yield f"The payload of {named(arm['key'])} went from {named(old)} to {named(new)}."
    elif field == "reward" or (field == "policy" and before["type"] == after["type"]):
        yield from _parts_changed(f"the {field}", before, after)
    elif field == "metrics" and _keys(before) == _keys(after):
        for was, metric in zip(before, after, strict=True):
            yield from _parts_changed(f"the metric {metric['key']}", was, metric)
    else:
        if isinstance(BY_PATH.get(field), Prose):
            old, new = (_value(field, text, is_rate=is_rate) for text in _excerpts(before, after))
        else:
            old, new = _excerpts(*(_value(field, one, is_rate=is_rate) for one in (before, after)))
        went = "was written anew" if old == new else f"went from {named(old)} to {named(new)}"
        yield f"{_label(field)} {went}."


def _parts_changed(what: str, before: dict[str, Any], after: dict[str, Any]) -> Iterator[str]:
    for name in before | after:
        if (was := before.get(name)) != (now := after.get(name)):
            part = _PARTS.get(name) or name.removesuffix("_seconds").replace("_", " ")
            yield f"The {part} of {what} went from {_part(name, was)} to {_part(name, now)}."


def _part(name: str, value: Any) -> str:
    match value:
        case None:
            return "none"
        case int() | float():
            return said_time(value) if name.endswith("_seconds") else said(value)
        case dict():
            return " ".join(f"{named(key)} {_part(key, one)}" for key, one in value.items())
        case list() | tuple():
            return listed([_part(name, one) for one in value], most=10) or "none"
    return named(str(value))


def _label(field: str) -> str:
    if setting := BY_PATH.get(field):
        return setting.label
    return "Confidence" if field == "delta" else _spelt(field)


def _value(field: str, value: Any, *, is_rate: bool) -> str:
    if setting := BY_PATH.get(field):
        return setting.say(value, is_rate=is_rate)
    match field:
        case "delta":
            return f"{said(rest_of(value), percent=True)}%"
        case "layer" if value:
            return f"{said(value['share'], percent=True)}% of {value['key']}"
        case "policy":
            return POLICIES.get(value["type"], (value["type"],))[0]
        case "arms" | "metrics":
            return _part(field, _keys(value))
    return _part(field, value)


def _keys(items: Iterable[Mapping[str, Any]]) -> list[str]:
    return [item["key"] for item in items]


def _split(weights: dict[str, float]) -> str:
    return " / ".join(f"{named(key)} {said(weight)}" for key, weight in weights.items())


def _excerpts(*texts: str) -> list[str]:
    """Long texts are cut to the part around their first difference."""
    differing = (at for at, (old, new) in enumerate(zip_longest(*texts)) if old != new)
    start = max(next(differing, 0) - MOST_QUOTED // 2, 0)
    end = start + MOST_QUOTED
    return ["…" * (start > 0) + text[start:end] + "…" * (len(text) > end) for text in texts]


def _range(ends: list[str]) -> str:
    low, high = ends
    if low == high:
        return f"~{low}"
    amount, _, unit = low.partition(" ")
    return f"{amount}–{high}" if unit and high.endswith(f" {unit}") else f"{low} to {high}"


def _spelt(name: str) -> str:
    return name.replace("_", " ").capitalize()
