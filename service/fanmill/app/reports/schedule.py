"""When a running experiment ends at the latest, and when its next verdict is due."""

from collections.abc import Iterator
from datetime import datetime
from math import ceil

from fanmill.app.reports.observation import Observation
from fanmill.app.wording import duration, moment
from fanmill.domain.timeline import LAUNCH_DECISIONS, WEEK_MILLIS
from fanmill.domain.values import LAST_MILLIS, Millis, to_datetime


def ends_by(observed: Observation) -> datetime | None:
    experiment = observed.experiment
    stop = experiment.definition.stop
    ends = [_judged_at(observed, stop.duration_millis)]
    if stop.max_seconds and _is_counting(observed):
        ends.append(min(experiment.started_at + round(stop.max_seconds * 1000), LAST_MILLIS))
    return min((to_datetime(end) for end in ends if end is not None), default=None)


def next_verdict_at(observed: Observation) -> datetime | None:
    stop = observed.experiment.definition.stop
    running_time = observed.findings.timeline.next_verdict(stop)
    if running_time is None or not stop.whole_weeks:
        return None
    if stop.by_segment:
        return ends_by(observed)
    if observed.findings.before_min_seconds and stop.min_seconds:
        # The weeks that end within the shortest run decide nothing.
        first = ceil(stop.min_seconds * 1000 / WEEK_MILLIS) * WEEK_MILLIS
        running_time = max(running_time, min(first, stop.duration_millis or first))
    if (due := _judged_at(observed, running_time)) is None:
        return None
    return min(filter(None, (to_datetime(due), ends_by(observed))))


def in_words(observed: Observation) -> Iterator[str]:
    """When the next verdict and the end are due, or why the clock is not running."""
    experiment, timeline = observed.experiment, observed.findings.timeline
    if not experiment.has_begun(observed.now):
        return
    if experiment.definition.stop.has_clock:
        if experiment.state == "paused":
            yield "The clock stands still during the pause."
        elif timeline.is_climbing(observed.now):
            yield "The duration begins at the last step."
        elif timeline.first is None and not observed.decisions:
            yield "The clock starts at the first decision."
        elif timeline.first is not None and timeline.began(observed.now) is None:
            yield f"The clock waits for the {LAUNCH_DECISIONS}th decision."
    yield from _last_step_in_words(observed)
    now, verdict, end = to_datetime(observed.now), next_verdict_at(observed), ends_by(observed)
    if end and end <= now:
        yield "The time is up, and the last verdict is due."
        return
    if verdict and verdict != end:
        yield f"The next verdict is due {f'on {moment(verdict)}' if verdict > now else 'now'}."
    if end:
        last = ", when its next verdict is due" if verdict == end else ""
        yield f"The experiment ends by {moment(end)}{last}."


def _last_step_in_words(observed: Observation) -> Iterator[str]:
    """Why a safe release does not ship, though a variant is shown to be the best."""
    findings, experiment = observed.findings, observed.experiment
    ramp, control = experiment.definition.ramp, experiment.allocation.control
    would_ship = findings.confidence.status != "collecting" and findings.leader != control
    if ramp and findings.awaits_last_step and would_ship:
        yield (
            f"Nothing ships until the last step has run for {duration(ramp.step_seconds)} and its"
            " outcomes have settled, because a fault may show only under that load."
        )


def _is_counting(observed: Observation) -> bool:
    experiment = observed.experiment
    return experiment.state == "running" and not (
        experiment.allocation.proposal or observed.reanalysed
    )


def _judged_at(observed: Observation, running_time: Millis | None) -> Millis | None:
    """When the outcomes of the decisions up to this running time will have settled."""
    if running_time is None or not _is_counting(observed):
        return None
    definition = observed.experiment.definition
    if (at := observed.findings.timeline.when(running_time, now=observed.now)) is None:
        return None
    waits = [definition.reward.wait_millis]
    if running_time == definition.stop.duration_millis:
        # The last verdict also waits for the guardrails that have yet to clear an arm.
        metrics = zip(definition.metrics, observed.findings.metrics[1:], strict=True)
        active = observed.experiment.allocation.active
        waits += [
            metric.wait_millis
            for metric, found in metrics
            if found.guardrail and any(found.guardrail[arm] == "pending" for arm in active)
        ]
    return at + max(waits)
