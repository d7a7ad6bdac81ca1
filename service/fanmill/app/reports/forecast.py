"""How much longer an experiment will take, in decisions and in time."""

from datetime import datetime
from math import ceil, inf

from fanmill.app.reports import schedule
from fanmill.app.reports.answers import ForecastReport
from fanmill.app.reports.observation import Observation, Timing
from fanmill.app.wording import duration
from fanmill.domain.metrics import REWARD
from fanmill.domain.timeline import WEEK_MILLIS
from fanmill.domain.values import to_millis

# An app that reports this share of its decisions reports them all, apart from those in flight.
ALWAYS_REPORTED = 0.95
_EXTEND = "You may extend the duration, which does not spoil the result."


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
    budget, planned = max((stop.max_seconds or inf) - age, 0), _time_left(observed)
    most = min(budget, planned)
    # Folding follows traffic at a steady distance, so at the same pace.
    pace = timing.seconds_per_decision
    wait = _wait(observed, timing)
    needed = [wait + count * pace for count in found.decisions] if found.decisions and pace else []
    clamped = [round(min(_at_verdict(observed, max(time, least)), most)) for time in needed]
    tolerance = found.tolerance if observed.experiment.state == "running" else None
    is_short = bool(needed) and needed[0] > most
    said = ["It is too early to say how long this will take."]
    if found.outlook == "tied":
        said = ["The arms look tied."]
        if tolerance:
            said.append(f"A `stop.tolerance` of {tolerance:.2g} would end the experiment.")
    elif needed and needed[1] < clamped[0] == clamped[1] and stop.whole_weeks:
        said = [f"The evidence should be enough for the verdict in {duration(clamped[0])}."]
    elif found.decisions:
        more = f"About {_span([f'{count:,}' for count in found.decisions])} more decisions"
        times = _span([duration(time) for time in clamped])
        said = [f"{more}: {times} at the present traffic." if times else f"{more}."]
        if is_short:
            said = [f"{more} are needed for proof."]
    if needed and needed[0] < least:
        said.append(f"`stop.min_seconds` holds it for another {duration(least)} at least.")
    if planned < budget:
        if is_short or found.outlook == "tied":
            said.append(f"Proof is unlikely in the {duration(planned)} left. {_EXTEND}")
        elif needed and needed[1] > planned:
            said.append(f"The time may be up before there is proof. {_EXTEND}")
        elif not needed:
            said.append(f"The duration leaves {duration(planned)} at most.")
    elif needed and needed[1] > most:
        said.append(f"`stop.max_seconds` ends it in {duration(most)} at the latest.")
    return ForecastReport(
        outlook=found.outlook,
        message=" ".join(said),
        decisions=found.decisions,
        seconds=(clamped[0], clamped[1]) if clamped else None,
        tolerance=tolerance,
    )


def _time_left(observed: Observation) -> float:
    """The seconds until the duration ends the test. A clock that stands still is taken to go on."""
    definition, timeline = observed.experiment.definition, observed.findings.timeline
    if (planned := definition.stop.duration_millis) is None:
        return inf
    if timeline.when(planned, now=observed.now) is not None and (end := schedule.ends_by(observed)):
        return _seconds_until(end, observed)
    has_begun = timeline.began(observed.now) is not None
    used = timeline.running_time(observed.now) if has_begun else 0
    return (max(planned - used, 0) + definition.reward.wait_millis) / 1000


def _at_verdict(observed: Observation, seconds: float) -> float:
    """Under `whole_weeks`, a variant waits for the end of a week. A leading control does not."""
    due, allocation = schedule.next_verdict_at(observed), observed.experiment.allocation
    control = allocation.control
    if due is None or observed.findings.leader == control or control not in allocation.active:
        return seconds
    first, week = _seconds_until(due, observed), WEEK_MILLIS / 1000
    return first + max(ceil((seconds - first) / week), 0) * week


def _seconds_until(moment: datetime, observed: Observation) -> float:
    return max(to_millis(moment) - observed.now, 0) / 1000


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
