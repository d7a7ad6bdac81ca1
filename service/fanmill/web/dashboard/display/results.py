"""Laying out a report: which arms come first, their marks, and the interval bars."""

from collections.abc import Collection, Iterable, Sequence
from math import inf
from statistics import median
from typing import Literal

from msgspec import Struct

from fanmill.app.reports import claims, warm_up
from fanmill.app.reports.answers import ArmReport, EarlyFigures, MetricArm, Report, ShownArm
from fanmill.domain.findings import Comparison
from fanmill.domain.metrics import Goal

# So many arms have a colour and a shape of their own, and a line in the charts.
MARKS = 8
# A bar's axis reaches at most this many times as far as the typical interval.
WIDEST = 2.5
# Per cent of a bar's width that is left free at each end.
EDGE = 3


class Bar(Struct, frozen=True, kw_only=True):
    """A difference and its interval, in per cent of the width, with zero at 50.

    An end that lies beyond the axis is `cut`.
    """

    low: float
    high: float
    point: float | None
    cut_low: bool
    cut_high: bool
    shows: Literal["better", "worse", "open"]


class Axis(Struct, frozen=True):
    """The scale that the bars of one table share, which runs from −`reach` to `reach`."""

    reach: float
    goal: Goal

    def place(self, value: float) -> float:
        return round(50 + (50 - EDGE) * min(max(value / (self.reach or 1), -1), 1), 2)

    def bar(self, comparison: Comparison | None) -> Bar | None:
        if comparison is None or comparison.interval is None or comparison.difference is None:
            return None
        low, high = comparison.interval
        good = (low > 0) == (self.goal == "maximize")
        return Bar(
            low=self.place(low),
            high=self.place(high),
            point=self.place(d) if abs(d := comparison.difference) <= self.reach else None,
            cut_low=low < -self.reach,
            cut_high=high > self.reach,
            shows="open" if low <= 0 <= high else "better" if good else "worse",
        )


def axis(arms: Iterable[ShownArm], goal: Goal, margin: float | None = None) -> Axis:
    """A new arm's huge interval is cut, or it would squash the others to dots."""
    shown = (arm.versus_control for arm in arms if not arm.too_few_settled)
    compared = [one for one in shown if one and one.difference is not None]
    reaches = [max(map(abs, one.interval)) for one in compared if one.interval]
    reach = min(max(reaches), WIDEST * median(reaches)) if reaches else 0
    proven = [
        max(map(abs, one.interval))
        for one in compared
        if one.interval and not one.interval[0] <= 0 <= one.interval[1]
    ]
    return Axis(max([reach, 1.2 * (margin or 0), *proven]), goal)


class ArmLine(Struct, frozen=True, kw_only=True):
    """What one row of a table shows of its arm."""

    arm: ShownArm
    is_control: bool
    versus: Comparison | None
    early: EarlyFigures | None
    # When the early figures are from.
    when: str
    span: str | None
    tied: bool
    beaten: bool
    cut_short: bool

    @property
    def has_counts(self) -> bool:
        return not (self.arm.too_few_settled and self.early)

    @property
    def why_no_difference(self) -> str:
        is_open = self.when == "so far"
        if self.is_control:
            return "The baseline"
        if (share := self.arm.warm_up) is not None:
            return f"{'Warming up:' if is_open else 'The warm-up was only'} {warm_up.done(share)}"
        return "Nothing to compare yet" if is_open else "Too few outcomes to compare"

    def tone(self, bar: Bar) -> str:
        return "open" if self.beaten and bar.shows == "better" else bar.shows

    def word(self, bar: Bar) -> str:
        is_harmful = isinstance(self.arm, MetricArm) and self.arm.guardrail == "harmful"
        if is_harmful and bar.shows != "worse":
            return "Harmful lately"
        if bar.shows == "open":
            return "Cut short" if self.cut_short else "Inconclusive"
        return "Better, but lost" if self.tone(bar) == "open" else bar.shows.capitalize()


def line(report: Report, arms: Sequence[ShownArm], key: str) -> ArmLine:
    """`arms` are the rows of one table: the reward's, a further metric's or a segment's."""
    position = next(n for n, arm in enumerate(arms) if arm.key == key)
    arm, main = arms[position], report.arms[position]
    is_in = main.state == "active" and report.state in ("running", "paused")
    return ArmLine(
        arm=arm,
        is_control=position == 0,
        versus=claims.comparison(arm, arms[0]),
        early=claims.shown_early(report, arms)[position],
        when="so far"
        if is_in
        else "at the end"
        if main.state in claims.STILL_IN
        else "when it went out",
        span=main.span,
        tied=arm is main and claims.ties_with_control(report, main),
        beaten=arm is main and main.state == "eliminated",
        cut_short=main.span is not None and "until" in main.span,
    )


def ranked(report: Report) -> list[ArmReport]:
    """A few arms keep their order, so that rows do not jump. Of many, the notable come first."""
    if len(report.arms) <= MARKS:
        return report.arms

    first = {key: place for place, key in enumerate(claims.notable(report))}
    front = report.leader or report.early_leader
    lead = next((arm.observed_mean for arm in report.arms if arm.key == front), None)

    def rank(arm: ArmReport) -> tuple[float, ...]:
        return (
            first.get(arm.key, inf),
            arm.state != "active",
            -(arm.p_value_best or 0),
            # Most p-values stay at 1 for long.
            inf if lead is None or arm.observed_mean is None else abs(arm.observed_mean - lead),
        )

    return sorted(report.arms, key=rank)


def shown(report: Report, marked: Collection[str]) -> list[ArmReport]:
    """The rows of a shortened table. A notable arm has one even when the marks have run out."""
    keys = {*marked, *claims.notable(report)}
    return [arm for arm in ranked(report) if arm.key in keys]


def marks(report: Report, focus: str | None = None) -> dict[str, int]:
    """The marked arms by key, `focus` among them. An arm keeps its usual mark if that is free."""
    keys = [arm.key for arm in ranked(report)]
    chosen = keys[:MARKS]
    if focus in keys[MARKS:]:
        chosen[-1] = focus
    positions = {arm.key: position for position, arm in enumerate(report.arms)}
    found: dict[str, int] = {}
    for key in chosen:
        wanted = ((positions[key] + step) % MARKS for step in range(MARKS))
        found[key] = next(mark for mark in wanted if mark not in found.values())
    return found
