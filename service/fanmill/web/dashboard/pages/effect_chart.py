"""Laying out many tests' effects: one chart of them all, and a table that has pages."""

from collections.abc import Sequence
from math import ceil, floor, log10

from flask import request
from msgspec import Struct

from fanmill.app.figures import Units
from fanmill.app.reports import claims
from fanmill.app.reports.effects import MeasuredEffect
from fanmill.domain.metrics import Metric

ROWS_A_PAGE = 50
# The axis holds this share of the intervals whole, so that one wild test does not flatten the rest.
_WHOLE = 0.9


class Column(Struct, frozen=True, kw_only=True):
    """One test in the chart. Places are in percent, from the left and from the top."""

    effect: MeasuredEffect
    x: float
    top: float
    bottom: float
    # None if the estimate lies beyond the axis.
    point: float | None


class Laid(Struct, frozen=True, kw_only=True):
    """`columns` run from the worst effect to the best, and `rows` are the table's present page."""

    columns: list[Column]
    # The lift at the top of the axis. The bottom has its negative.
    reach: float
    has_cut_intervals: bool
    without_lift: int
    rows: list[MeasuredEffect]
    page: int
    pages: int

    @staticmethod
    def units(effect: MeasuredEffect) -> Units:
        return Units(Metric(type=effect.type))

    @staticmethod
    def tone(effect: MeasuredEffect) -> str:
        if effect.in_doubt:
            return "doubted"
        if claims.favours(effect.interval, effect.goal):
            return "better"
        return "worse" if claims.disfavours(effect.interval, effect.goal) else "open"


def lay_out(effects: Sequence[MeasuredEffect]) -> Laid:
    """In the chart, up is better: where lower is better, a fall is drawn as a gain."""
    gains = []
    for one in effects:
        if one.lift is not None and one.lift_interval:
            sign = 1 if one.goal == "maximize" else -1
            low, high = sorted(sign * end for end in one.lift_interval)
            gains.append((sign * one.lift, low, high, one))
    gains.sort(key=lambda gain: gain[0])
    extents = sorted(max(-low, high) for _, low, high, _ in gains) or [0.0]
    reach = _round_up(extents[ceil(_WHOLE * len(extents)) - 1])

    def place(gain: float) -> float:
        return round(50 - 50 * min(max(gain / reach, -1), 1), 2)

    pages = max(ceil(len(effects) / ROWS_A_PAGE), 1)
    page = min(max(request.args.get("page", 1, type=int), 1), pages)
    return Laid(
        columns=[
            Column(
                effect=one,
                x=round(100 * (rank + 0.5) / len(gains), 3),
                top=place(high),
                bottom=place(low),
                point=place(gain) if abs(gain) <= reach else None,
            )
            for rank, (gain, low, high, one) in enumerate(gains)
        ],
        reach=reach,
        has_cut_intervals=extents[-1] > reach,
        without_lift=len(effects) - len(gains),
        rows=list(effects[(page - 1) * ROWS_A_PAGE : page * ROWS_A_PAGE]),
        page=page,
        pages=pages,
    )


def _round_up(lift: float) -> float:
    """To a lift that reads well on an axis, as does its half."""
    lift = max(lift, 0.002)
    unit = 10.0 ** floor(log10(lift))
    return next(step * unit for step in (1, 2, 3, 4, 6, 8, 10, 20) if step * unit >= lift)
