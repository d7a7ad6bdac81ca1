"""How much longer an experiment will take, in decisions and in time."""

from math import inf

from msgspec import structs

from fanmill.app.reporting.answers import ForecastReport
from fanmill.app.reporting.observation import Observation, Timing
from fanmill.app.wording import duration


def forecast(observed: Observation, timing: Timing) -> ForecastReport | None:
    found = observed.findings.forecast
    if found is None or observed.experiment.ended:
        return None
    stop = observed.experiment.definition.stop
    age = (observed.now - observed.experiment.created_at) / 1000
    least = max((stop.min_seconds or 0) - age, 0)
    most = max((stop.max_seconds or inf) - age, 0)
    # Folding follows traffic at a steady distance, so at the same pace.
    pace = timing.seconds_per_decision
    needed = [count * pace for count in found.decisions] if found.decisions and pace else []
    clamped = [round(min(max(time, least), most)) for time in needed]
    message = "It is too early to say how long this will take."
    if found.outlook == "tied":
        message = "The arms look tied."
        if found.tolerance:
            message += f" A `stop.tolerance` of {found.tolerance:.2g} would end the experiment."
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
    return ForecastReport(**structs.asdict(found), message=message, seconds=seconds)


def _span(ends: list[str]) -> str:
    return " to ".join(dict.fromkeys(ends))
