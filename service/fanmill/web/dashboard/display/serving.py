"""Who gets which arm once a test has ended, and whether any app still asks."""

from datetime import datetime

from fanmill.app.figures import rough_duration
from fanmill.app.last_asked import HOUR_MILLIS
from fanmill.app.reports.answers import ExperimentView
from fanmill.app.reports.exceptions import by_arm
from fanmill.app.wording import listed, named

_HOUR = HOUR_MILLIS / 1000


def values_of(experiment: ExperimentView, arm: str) -> str:
    """Such as "device is phone or tv", for an arm that is served as an exception."""
    values = listed(by_arm(experiment.exceptions).get(arm, ()), conjunction="or")
    return values and f"{named(experiment.exception_attribute)} is {values}"


def exceptions(experiment: ExperimentView) -> str:
    """A sentence for each arm that is served as an exception."""
    return " ".join(
        f"Units whose {values_of(experiment, arm)} get {named(arm)}."
        for arm in by_arm(experiment.exceptions)
    )


def quiet_for(experiment: ExperimentView, now: datetime) -> str | None:
    """The least time since the last call, if that is an hour or more. Only its hour is known."""
    at = experiment.last_asked_at
    seconds = (now - at).total_seconds() - _HOUR if at else 0
    return rough_duration(seconds) if seconds >= _HOUR else None


def last_asked(experiment: ExperimentView, now: datetime) -> str:
    if experiment.last_asked_at is None:
        return "No call recorded"
    quiet = quiet_for(experiment, now)
    return f"No call for {quiet}" if quiet else "Called in the last 2 hours"
