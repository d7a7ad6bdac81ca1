"""Where a test stands on its clock, and how it can be extended."""

from msgspec import Struct

from fanmill.app.reports.overview import Detail
from fanmill.app.wording import counted, duration
from fanmill.domain.stop import LONGEST_DURATION_SECONDS
from fanmill.engine.stop_defaults import WEEK_SECONDS
from fanmill.web.dashboard.forms.fields import SECONDS, said_time


class Extension(Struct, frozen=True):
    """`seconds` is the new duration."""

    seconds: float
    label: str


def clock_words(detail: Detail) -> str:
    """For a test with a duration. The verdict gives the dates, or says why the clock stands."""
    planned, clock = detail.experiment.stop.duration_seconds or 0, detail.clock
    if detail.experiment.is_climbing:
        return f"It runs for up to {said_time(planned)} at the ramp’s last step."
    if not clock.has_started:
        return f"It runs for up to {said_time(planned)}."
    if clock.seconds < planned:
        return f"It has run for {duration(clock.seconds)} of its {said_time(planned)}."
    settling = "" if detail.report.proposal else " The last outcomes are settling."
    return f"Its duration of {said_time(planned)} is over.{settling}"


def extension(detail: Detail) -> Extension | None:
    """A week more, or as many weeks as it takes to pass the time that has run.

    A release of under a week goes by days. None where the end is not in sight yet, or where a
    longer duration would not put it off.
    """
    stop, report, ran = detail.experiment.stop, detail.report, detail.clock.seconds
    if not (stop.duration_seconds and detail.clock.has_started) or detail.experiment.is_climbing:
        return None
    if stop.max_seconds and stop.max_seconds <= stop.duration_seconds:
        return None
    if report.proposal:
        has_other_grounds = stop.tolerance or stop.relative_tolerance or stop.max_decisions
        if report.proposal.basis not in ("duration", "no_winner") or (
            has_other_grounds and ran < stop.duration_seconds
        ):
            return None
    is_short = detail.experiment.ramp and stop.duration_seconds < WEEK_SECONDS
    unit, size = ("day", SECONDS["days"]) if is_short else ("week", WEEK_SECONDS)
    more = 1 + int(max(ran - stop.duration_seconds, 0) // size)
    seconds = stop.duration_seconds + more * size
    label = f"Extend by {f'a {unit}' if more == 1 else counted(more, unit)}"
    return Extension(seconds, label) if seconds <= LONGEST_DURATION_SECONDS else None
