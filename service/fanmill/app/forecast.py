"""How much longer an experiment will take, in decisions and in time."""

from math import inf

from msgspec import structs
from sqlalchemy import Connection

from fanmill.app.answers import ForecastReport
from fanmill.app.observation import Observation
from fanmill.app.wording import duration
from fanmill.storage import ledger

# The present traffic is measured over this many of the latest decisions.
TRAFFIC_SAMPLE = 1000


def forecast(connection: Connection, seen: Observation) -> ForecastReport | None:
    found = seen.findings.forecast
    if found is None or seen.experiment.ended:
        return None
    stop = seen.experiment.definition.stop
    age = (seen.now - seen.experiment.created_at) / 1000
    least = max((stop.min_seconds or 0) - age, 0)
    most = max((stop.max_seconds or inf) - age, 0)
    pace = _pace(connection, seen)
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


def _pace(connection: Connection, seen: Observation) -> float | None:
    """Seconds per decision. Folding follows traffic at a steady distance, so at the same pace."""
    sample = min(seen.decisions, TRAFFIC_SAMPLE)
    if not sample or seen.experiment.state != "running":
        return None
    since = ledger.nth_latest(connection, seen.experiment.id, sample)
    return None if since is None else max(seen.now - since, 1) / 1000 / sample
