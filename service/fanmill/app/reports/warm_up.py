"""What to say while a `numeric` reward is warming up, and so has no intervals."""

from collections.abc import Iterator
from math import ceil, floor

from fanmill.app.figures import compact
from fanmill.app.reports.answers import ArmReport, Report
from fanmill.app.reports.claims import STILL_IN
from fanmill.app.wording import listed
from fanmill.domain.allocation import CONTROL
from fanmill.inference.large_values import LARGE_OUTCOMES
from fanmill.inference.numeric_evidence import WARM_UP_OUTCOMES

# With less of the warm-up done, its pace is too uncertain to forecast from.
FORECAST_FROM = 0.1


def done(share: float) -> str:
    """Rounded down, so that a warm-up never seems to be over before it is."""
    return f"{floor(share * 100 + 1e-9)}% done"


def progress(report: Report) -> float | None:
    """The share that is done, if no variant that is still in can be compared until it all is."""
    waiting = _waiting(report)
    if not waiting or len(waiting) < sum(arm.state in STILL_IN for arm in report.arms) - 1:
        return None
    return max(arm.warm_up or 0 for arm in waiting)


def in_words(report: Report, *, is_open: bool, is_announced: bool = False) -> Iterator[str]:
    """With `is_announced`, the headline has already given the `progress`."""
    waiting, share = _waiting(report), progress(report)
    if not (waiting and report.decisions):
        return
    tense = "is" if is_open else "was only"
    if share is None:
        least = min(arm.warm_up or 0 for arm in waiting)
        yield f"The warm-up of {listed([arm.key for arm in waiting])} {tense} {done(least)}."
    elif not is_announced:
        yield f"The reward's warm-up {tense} {done(share)}."
    yield (
        f"The arms are compared once {WARM_UP_OUTCOMES} settled units have an amount, and each arm"
        f" has shown {LARGE_OUTCOMES} large ones."
    )
    if is_open and share and share >= FORECAST_FROM:
        settled = sum(arm.settled for arm in report.arms if arm.state in STILL_IN)
        more = compact(ceil(settled / share - settled))
        yield f"At this pace, that takes about {more} more settled units."


def _waiting(report: Report) -> list[ArmReport]:
    if report.arms[CONTROL].state not in STILL_IN:
        return []
    return [arm for arm in report.arms if arm.warm_up is not None and arm.state in STILL_IN]
