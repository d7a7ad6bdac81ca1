"""When a simulated experiment's decisions are made."""

from bisect import bisect_right
from itertools import accumulate
from math import ceil

from fanmill.domain.values import DAY_MILLIS, Millis


class Traffic:
    """So many decisions on each day, spread evenly over it. The last day's pace goes on."""

    def __init__(self, *per_day: float) -> None:
        self._per_day = per_day
        self._before = [0, *accumulate(per_day[:-1])]

    def time_of(self, decision: float) -> Millis:
        """When a decision is made. The first is number 0, and is made at time 0."""
        day = bisect_right(self._before, decision) - 1
        return day * DAY_MILLIS + int(
            (decision - self._before[day]) * DAY_MILLIS / self._per_day[day]
        )

    def made_before(self, at: Millis) -> int:
        day = min(at // DAY_MILLIS, len(self._per_day) - 1)
        made = ceil(self._before[day] + (at - day * DAY_MILLIS) * self._per_day[day] / DAY_MILLIS)
        # Rounding may leave the next decision a millisecond early.
        return made + (self.time_of(made) < at)


# For runs whose calendar does not matter.
EVERY_MILLISECOND = Traffic(DAY_MILLIS)
