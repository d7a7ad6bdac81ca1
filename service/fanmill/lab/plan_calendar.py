"""A plan's decisions as days, within the stop rules."""

from collections.abc import Iterator
from math import ceil, inf

import numpy as np
from msgspec import Struct

from fanmill.domain.timeline import LAUNCH_DECISIONS
from fanmill.inference.arrays import Floats
from fanmill.inference.numeric_evidence import WARM_UP_OUTCOMES
from fanmill.lab.plan_request import PlanRequest
from fanmill.lab.timed_futures import Schedule

DAY = 86400
# The notes mention a budget only if it ends this share of runs, and a window only if it is this
# share of the median length.
WORTH_SAYING = 0.05


class Length(Struct, frozen=True, kw_only=True):
    """How long a run takes."""

    decisions: int
    """The decisions that the result rests on."""
    days: float | None
    """The days until the result is known, with one window if given. Null without `per_day`."""


class Duration(Struct, frozen=True, kw_only=True):
    """How long the simulated runs take."""

    median: Length
    """Half of the runs end by then."""
    p90: Length
    """Nine runs in ten end by then."""
    cut_short: float
    """The share of runs that `max_seconds` or `max_decisions` ends first."""


class Calendar:
    """Turns decisions into days, within the stop rules. Its attributes count decisions."""

    def __init__(self, request: PlanRequest) -> None:
        self._request, stop = request, request.stop
        self._per_day = (request.per_day or 0) * request.traffic
        self._window_days = (request.window_seconds or 0) / DAY
        self.delay = self._per_day * self._window_days
        # When `max_seconds` is up, the decisions of the last window have not settled.
        self._in_time = inf
        if stop.max_seconds and self._per_day:
            self._in_time = max(self._per_day * stop.max_seconds / DAY - self.delay, 0)
        self._most = min(self._in_time, stop.max_decisions or inf)
        # With fewer decisions on the first day, the clock waits for that many.
        self._launch = LAUNCH_DECISIONS if self._per_day < LAUNCH_DECISIONS else 0
        self.schedule = Schedule(
            duration=self._launch + self._per_day * (stop.duration_seconds or 0) / DAY,
            launch=self._launch,
            week=7 * self._per_day if stop.whole_weeks else None,
            earliest=self._per_day * (stop.min_seconds or 0) / DAY,
            budget=self._most,
            warm_up=request.warm_up,
            has_default_arm=stop.default_arm is not None,
        )

    def at_verdicts(self, decisions: Floats) -> Floats:
        """Under `whole_weeks`, a run that could end waits for the end of its week."""
        if not (week := self.schedule.week):
            return decisions
        weeks = np.maximum(np.ceil((decisions - self._launch) / week), 1)
        later: Floats = self._launch + weeks * week
        return later

    def mean_days(self, decisions: Floats) -> float:
        days = float(np.minimum(decisions, self._most).mean()) / self._per_day + self._window_days
        return float(f"{min(days, (self._request.stop.max_seconds or inf) / DAY):.3g}")

    def length(self, decisions: float) -> Length:
        # A sub-Gaussian reward's first batch waits for ten decisions an arm.
        fewest = self._request.arms * (1 if self._request.sigma is None else 10)
        return self._exact(max(ceil(float(f"{decisions:.3g}")), fewest))

    def duration(self, decisions: Floats) -> Duration:
        median, p90 = map(self._within_budget, np.quantile(decisions, (0.5, 0.9)).tolist())
        return Duration(median=median, p90=p90, cut_short=self._cut_short(decisions))

    def notes(self, decisions: Floats) -> Iterator[str]:
        request, stop, median = self._request, self._request.stop, float(np.median(decisions))
        if (cut_short := self._cut_short(decisions)) >= WORTH_SAYING:
            rule = "longest run" if self._most == self._in_time else "limit on decisions"
            uncut = self.length(median)
            days = "" if uncut.days is None else f" ({uncut.days:,.1f} days)"
            yield (
                f"The {rule} will cut the test short in {cut_short:.0%} of runs, whatever the "
                f"evidence. Without it, the median is {uncut.decisions:,} decisions{days}."
            )
        if not self._most:
            yield "The longest run is over before the first window closes."
        elif median <= min(self.schedule.earliest * 1.001, self._most):
            yield "The shortest run sets this length: the evidence would be there sooner."
        elif median <= min(request.warm_up * 1.001, self._most):
            yield (
                f"A numeric reward has no evidence until {WARM_UP_OUTCOMES} outcomes differ from "
                "its default, so no verdict by the evidence comes sooner."
            )
        if self._most and self.delay >= WORTH_SAYING * median:
            yield "The time includes one window, for the last outcomes to settle."
        if self._launch and self._per_day and stop.has_clock:
            yield f"With so few units a day, the clock starts at the {self._launch}th."
        times = (request.window_seconds, stop.min_seconds, stop.max_seconds, stop.has_clock)
        if not self._per_day and any(times):
            yield "Not covered without the units a day: the window, and every rule about time."

    def _cut_short(self, decisions: Floats) -> float:
        return round(float(np.mean(decisions > self._most)), 3)

    def _within_budget(self, decisions: float) -> Length:
        longest = self._request.stop.max_seconds
        # Rounding would move a length off the end of its week, or past the duration.
        is_exact = self._request.is_timed or self.schedule.week
        length = self._exact(max(round(decisions), 1)) if is_exact else self.length(decisions)
        if max(decisions, length.decisions) <= self._most:
            return length
        if longest and self._most == self._in_time:
            return Length(decisions=round(self._most), days=longest / DAY)
        return self._exact(round(self._most))

    def _exact(self, decisions: int) -> Length:
        days = decisions / self._per_day + self._window_days if self._per_day else None
        return Length(decisions=decisions, days=days)
