"""Figures as they may be quoted."""

from msgspec import structs

from fanmill.domain.findings import Comparison
from fanmill.domain.values import Interval

# A lift's interval that holds 0 and is wider than this, such as −100% to +1,271%, says nothing.
WIDEST_OPEN_LIFT = 2


def around(estimate: float | None, interval: Interval | None) -> Interval | None:
    return interval if estimate is None or interval is None else holding(estimate, interval)


def holding(estimate: float, interval: Interval) -> Interval:
    """The interval, widened to hold its own estimate. A wider interval is always valid.

    The two weigh the days differently, so they can part when the gap between the arms changes.
    """
    return min(interval[0], estimate), max(interval[1], estimate)


def consistent(found: Comparison) -> Comparison:
    """The comparison with no estimate outside its interval, which is how programs get it."""
    return structs.replace(
        found,
        interval=around(found.difference, found.interval),
        lift_interval=around(found.lift, found.lift_interval),
    )


def quotable(found: Comparison) -> Comparison:
    """The comparison as people get it: consistent, and with no lift that says nothing."""
    found = consistent(found)
    if found.lift_interval is None or _says_nothing(*found.lift_interval):
        return structs.replace(found, lift=None, lift_interval=None)
    return found


def _says_nothing(low: float, high: float) -> bool:
    # A cost or a revenue cannot fall by more than all of it, and a profit then changes its sign.
    return low < -1 or (low <= 0 <= high and high - low > WIDEST_OPEN_LIFT)
