"""The clock that `duration_seconds` and `whole_weeks` share.

The clock starts at the first decision, or at the 100th if that comes over a day later, so a test
may be created before its code ships. It stops while the test is paused, and while a ramp is short
of its last step. What it shows is the *running time*.
"""

from operator import itemgetter

from msgspec.structs import replace

from fanmill.domain.stop import StopRules
from fanmill.domain.values import DAY_MILLIS, Millis, Strict

WEEK_MILLIS = 7 * DAY_MILLIS
LAUNCH_DECISIONS = 100

# When each of some spans of time began and ended, in order. One that goes on has no end.
Spans = tuple[tuple[Millis, Millis | None], ...]


class Timeline(Strict, frozen=True, kw_only=True):
    # When the first decision was made, and the 100th.
    first: Millis | None = None
    launch: Millis | None = None
    pauses: Spans = ()
    # The times during which a ramp was short of its last step.
    climbs: Spans = ()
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
        paused = sum(max(min(end or at, at) - max(start, began), 0) for start, end in self._stops())
        return at - began - paused

    def when(self, running_time: Millis, *, now: Millis) -> Millis | None:
        """When the clock shows this. None if it is waiting to start, or paused short of that."""
        began = self.began(now)
        return None if began is None else _later(began, running_time, skipping=self._stops())

    def after(self, since: Millis, unpaused: Millis) -> Millis | None:
        """When this much time has passed outside the pauses. None if a pause still delays that."""
        return _later(since, unpaused, skipping=self.pauses)

    def is_climbing(self, at: Millis) -> bool:
        return any(start <= at and (end is None or at < end) for start, end in self.climbs)

    def climbing(self, is_climbing: bool, *, now: Millis) -> "Timeline":
        """Note whether a ramp is short of its last step from now on."""
        is_open = bool(self.climbs) and self.climbs[-1][1] is None
        if is_open == is_climbing:
            return self
        if is_climbing:
            return replace(self, climbs=(*self.climbs, (now, None)))
        return replace(self, climbs=(*self.climbs[:-1], (self.climbs[-1][0], now)))

    def _stops(self) -> Spans:
        """The times at which the clock stands still. A pause during a climb counts once."""
        if not self.climbs:
            return self.pauses
        merged: list[tuple[Millis, Millis | None]] = []
        for start, end in sorted(self.pauses + self.climbs, key=itemgetter(0)):
            if not merged or ((last := merged[-1][1]) is not None and last < start):
                merged.append((start, end))
            else:
                merged[-1] = merged[-1][0], None if end is None or last is None else max(end, last)
        return tuple(merged)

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


def _later(since: Millis, elapsed: Millis, *, skipping: Spans) -> Millis | None:
    at = since + elapsed
    for start, end in skipping:
        if start < at and end is None:
            return None
        if start < at and end is not None:
            at += max(end - max(start, since), 0)
    return at
