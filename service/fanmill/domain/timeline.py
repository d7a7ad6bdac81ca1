"""The clock that `duration_seconds` and `whole_weeks` share.

The clock starts at the first decision, or at the 100th if that comes over a day later, so a test
may be created before its code ships. It stops while the test is paused. What it shows is the
*running time*.
"""

from msgspec.structs import replace

from fanmill.domain.stop import StopRules
from fanmill.domain.values import DAY_MILLIS, Millis, Strict

WEEK_MILLIS = 7 * DAY_MILLIS
LAUNCH_DECISIONS = 100


class Timeline(Strict, frozen=True, kw_only=True):
    # When the first decision was made, and the 100th.
    first: Millis | None = None
    launch: Millis | None = None
    # When each pause began and ended, in order. One that goes on has no end.
    pauses: tuple[tuple[Millis, Millis | None], ...] = ()
    # The duration that the test started with, and then when it was changed, and to what.
    planned: float | None = None
    changes: tuple[tuple[Millis, float | None], ...] = ()
    # How many full weeks have had their verdict, and whether the whole duration has.
    weeks_judged: int = 0
    is_over: bool = False

    def began(self, at: Millis) -> Millis | None:
        """When the clock started, as far as is known at this time. None while it waits."""
        if self.first is None:
            return None
        latest = self.first + DAY_MILLIS
        if self.launch is None:
            return self.first if at <= latest else None
        return self.first if self.launch <= latest else self.launch

    def running_time(self, at: Millis) -> Millis:
        """Until the 100th decision, at most a day counts: after that the clock starts anew."""
        if self.first is None:
            return 0
        if self.launch is None:
            at = min(at, self.first + DAY_MILLIS)
        began = self.began(at) or self.first
        paused = sum(max(min(end or at, at) - max(start, began), 0) for start, end in self.pauses)
        return at - began - paused

    def when(self, running_time: Millis, *, now: Millis) -> Millis | None:
        """When the clock shows this. None if it is waiting to start, or paused short of that."""
        if (began := self.began(now)) is None:
            return None
        at = began + running_time
        for start, end in self.pauses:
            if start < at and end is None:
                return None
            if start < at and end is not None:
                at += max(end - max(start, began), 0)
        return at

    def duration_at(self, at: Millis) -> Millis | None:
        """The duration that was in force for a decision made at this time."""
        seconds = self.planned
        for changed, new in self.changes:
            seconds = new if changed < at else seconds
        return None if seconds is None else round(seconds * 1000)

    def with_duration(self, seconds: float | None, *, now: Millis) -> "Timeline":
        return replace(self, changes=(*self.changes, (now, seconds)))

    def next_verdict(self, stop: StopRules) -> Millis | None:
        """The running time up to which outcomes must settle for the next verdict."""
        week = (self.weeks_judged + 1) * WEEK_MILLIS if stop.whole_weeks else None
        ends = [end for end in (week, stop.duration_millis) if end is not None]
        return None if self.is_over else min(ends, default=None)
