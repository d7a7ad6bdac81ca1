"""When a running experiment ends at the latest, and when its next verdict is due."""

from datetime import datetime

from fanmill.app.reports.observation import Observation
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
    due = _judged_at(observed, observed.findings.timeline.next_verdict(stop))
    if due is None or not stop.whole_weeks:
        return None
    return min(filter(None, (to_datetime(due), ends_by(observed))))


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
