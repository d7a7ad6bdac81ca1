"""An experiment's history in columns, as the page's charts draw it."""

from datetime import datetime
from math import log

from msgspec import Struct

from fanmill.app.reports.answers import DayArm, History, HistoryArm, Report
from fanmill.app.reports.overview import Detail
from fanmill.domain.values import Interval

Column = list[float | None]


class Band(Struct, frozen=True):
    middle: Column
    low: Column
    high: Column


class Line(Struct, frozen=True, kw_only=True):
    """One arm. `out` is the point at which it was eliminated or removed, where its bands end."""

    key: str
    mark: int
    state: str
    out: int | None
    share: list[float]
    mean: Band
    difference: Band
    daily: Band


class Charts(Struct, frozen=True, kw_only=True):
    """`others` is the share of the arms that have no line. Times are seconds since 1970."""

    is_rate: bool
    ended: bool
    now: float
    times: list[float]
    decisions: list[int]
    days: list[float]
    lines: list[Line]
    others: list[float] | None


def charts(detail: Detail, history: History, marks: dict[str, int], now: datetime) -> Charts:
    points = [{arm.key: arm for arm in point.arms} for point in history.history]
    others = [sum(a.probability for a in arms.values() if a.key not in marks) for arms in points]
    days = [{arm.key: arm for arm in day.arms} for day in history.days]
    scant = [arm.key for arm in detail.report.arms if arm.too_few_settled]
    return Charts(
        is_rate=detail.experiment.reward.is_rate,
        ended=detail.report.state in ("concluded", "archived"),
        now=now.timestamp(),
        times=[point.at.timestamp() for point in history.history],
        decisions=[point.decisions for point in history.history],
        days=[day.at.timestamp() for day in history.days],
        lines=[
            _line(
                key,
                mark,
                [arms.get(key) for arms in points],
                [d.get(key) for d in days],
                scant=scant,
            )
            for key, mark in marks.items()
        ],
        others=others if len(detail.report.arms) > len(marks) else None,
    )


def version(report: Report, marks: dict[str, int]) -> str:
    """Changes with each 1% more outcomes, so that a busy experiment's history is seldom read.

    It also changes with the marks, or the charts' colours would differ from the table's.
    """
    settled = sum(arm.settled for arm in report.arms)
    return f"{int(log(settled + 1, 1.01))} {report.epoch} {report.state} {sorted(marks.items())}"


def _line(
    key: str,
    mark: int,
    points: list[HistoryArm | None],
    days: list[DayArm | None],
    *,
    scant: list[str],
) -> Line:
    """As in the table, the arms with `scant` outcomes have no figures."""
    gone = (n for n, arm in enumerate(points) if arm and arm.state in ("eliminated", "removed"))
    out = next(gone, None)
    live = [
        arm if key not in scant and (out is None or n <= out) else None
        for n, arm in enumerate(points)
    ]
    compared = [arm.versus_control if arm else None for arm in live]
    last = points[-1 if out is None else out]
    return Line(
        key=key,
        mark=mark,
        state=last.state if last else "active",
        out=out,
        share=[arm.probability if arm else 0 for arm in points],
        mean=_band([(arm.mean, arm.interval) if arm else (None, None) for arm in live]),
        difference=_band([(c.difference, c.interval) if c else (None, None) for c in compared]),
        daily=_band([(day.difference, day.interval) if day else (None, None) for day in days]),
    )


def _band(estimates: list[tuple[float | None, Interval | None]]) -> Band:
    return Band(
        middle=[middle for middle, _ in estimates],
        low=[ends[0] if ends else None for _, ends in estimates],
        high=[ends[1] if ends else None for _, ends in estimates],
    )
