"""How much longer an experiment will take, in decisions and in time."""

from math import inf

from fanmill.app.reports.answers import ForecastReport
from fanmill.app.reports.observation import Observation, Timing
from fanmill.app.wording import duration
from fanmill.domain.metrics import REWARD

# An app that reports this share of its decisions reports them all, apart from those in flight.
ALWAYS_REPORTED = 0.95


def forecast(observed: Observation, timing: Timing) -> ForecastReport | None:
    found = observed.findings.forecast
    if (
        found is None
        or observed.experiment.ended
        or not observed.experiment.has_begun(observed.now)
    ):
        return None
    stop = observed.experiment.definition.stop
    age = (observed.now - observed.experiment.started_at) / 1000
    least = max((stop.min_seconds or 0) - age, 0)
    most = max((stop.max_seconds or inf) - age, 0)
    # Folding follows traffic at a steady distance, so at the same pace.
    pace = timing.seconds_per_decision
    wait = _wait(observed, timing)
    needed = [wait + count * pace for count in found.decisions] if found.decisions and pace else []
    clamped = [round(min(max(time, least), most)) for time in needed]
    tolerance = found.tolerance if observed.experiment.state == "running" else None
    message = "It is too early to say how long this will take."
    if found.outlook == "tied":
        message = "The arms look tied."
        if tolerance:
            message += f" A `stop.tolerance` of {tolerance:.2g} would end the experiment."
    elif found.decisions:
        message = f"About {_span([f'{count:,}' for count in found.decisions])} more decisions"
        if needed:
            message += f": {_span([duration(time) for time in needed])} at the present traffic"
        message += "."
    if needed and needed[0] < least:
        message += f" `stop.min_seconds` holds it for another {duration(least)} at least."
    if needed and needed[1] > most:
        message += f" `stop.max_seconds` ends it in {duration(most)} at the latest."
    seconds = (clamped[0], clamped[1]) if clamped else None
    return ForecastReport(
        outlook=found.outlook,
        message=message,
        decisions=found.decisions,
        seconds=seconds,
        tolerance=tolerance,
    )


def _wait(observed: Observation, timing: Timing) -> float:
    """The seconds until the next decision is folded, where outcomes wait for their windows."""
    reward = observed.experiment.definition.reward
    reported = observed.total(REWARD, "answered") >= ALWAYS_REPORTED * observed.decisions
    if reward.aggregation == "first" and reported and observed.pending <= observed.findings.folded:
        return 0
    ends = (timing.oldest_pending or observed.now) + reward.wait_millis
    return max(ends - observed.now, 0) / 1000


def _span(ends: list[str]) -> str:
    return " to ".join(dict.fromkeys(ends))
