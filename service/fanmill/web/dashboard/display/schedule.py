"""Where a test stands on its clock, and how it can be extended."""

from msgspec import Struct

from fanmill.app.reports.overview import Detail
from fanmill.app.wording import counted, duration
from fanmill.domain.stop import LONGEST_DURATION_SECONDS
from fanmill.engine.stop_defaults import WEEK_SECONDS
from fanmill.web.dashboard.forms.fields import said_time


class Extension(Struct, frozen=True):
    """`seconds` is the new duration."""

    seconds: float
    label: str


def clock_words(detail: Detail) -> str:
    """For a test with a duration. The verdict gives the dates, or says why the clock stands."""
    planned, clock = detail.experiment.stop.duration_seconds or 0, detail.clock
    if not clock.has_started:
        return f"It runs for up to {said_time(planned)}."
    if clock.seconds < planned:
        return f"It has run for {duration(clock.seconds)} of its {said_time(planned)}."
    settling = "" if detail.report.proposal else " The last outcomes are settling."
    return f"Its duration of {said_time(planned)} is over.{settling}"


def extension(detail: Detail) -> Extension | None:
    """A week more, or as many weeks as it takes to pass the time that has run.

    None where a longer duration would not put off the end.
    """
    stop, report, ran = detail.experiment.stop, detail.report, detail.clock.seconds
    if not (stop.duration_seconds and detail.clock.has_started):
        return None
    if stop.max_seconds and stop.max_seconds <= stop.duration_seconds:
        return None
    if report.proposal:
        has_other_grounds = stop.tolerance or stop.relative_tolerance or stop.max_decisions
        if report.proposal.basis not in ("duration", "no_winner") or (
            has_other_grounds and ran < stop.duration_seconds
        ):
            return None
    weeks = 1 + int(max(ran - stop.duration_seconds, 0) // WEEK_SECONDS)
    seconds = stop.duration_seconds + weeks * WEEK_SECONDS
    label = f"Extend by {'a week' if weeks == 1 else counted(weeks, 'week')}"
    return Extension(seconds, label) if seconds <= LONGEST_DURATION_SECONDS else None
