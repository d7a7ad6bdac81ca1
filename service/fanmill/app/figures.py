"""Figures as people read them. What is not known is a dash."""

from math import floor, log10

from msgspec import Struct

from fanmill.app.wording import counted, duration
from fanmill.domain.metrics import Metric
from fanmill.domain.values import Interval

UNKNOWN = "–"


def count(value: float) -> str:
    return f"{round(value):,}".replace("-", "−")


def number(value: float, *, signed: bool = False, digits: int = 3) -> str:
    """With at least `digits` significant digits."""
    if value == 0:
        return "0"
    sign = "+" if signed else ""
    size = floor(log10(abs(value)))
    style = f",.{max(digits - 1 - size, 0)}f" if -6 < size < 12 else f".{digits}g"
    return f"{value:{sign}{style}}".replace("-", "−")


def compact(value: float) -> str:
    """Two significant digits, for estimates."""
    rounded = float(f"{value:.2g}")
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if rounded >= size:
            return f"{rounded / size:,g}{suffix}"
    return f"{rounded:g}"


def share(value: float) -> str:
    """A share shows as 0% or 100% only if it is exactly that."""
    if 0 < value < 0.001:
        return "<0.1%"
    if 0.999 < value < 1:
        return ">99.9%"
    return f"{round(value * 100, 1):g}%"


def certainty(value: float) -> str:
    """Rounded down, so that a confidence never seems to reach its target before it does."""
    return ">99.9%" if value > 0.999 else f"{floor(value * 1000 + 1e-9) / 10:g}%"


def mean(value: float | None, *, is_rate: bool) -> str:
    if value is None:
        return UNKNOWN
    if is_rate:
        return f"{value:.2%}" if value >= 0.001 else f"{number(value * 100, digits=2)}%"
    return number(value, digits=4)


def lift(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    return f"{value:+,.{0 if abs(value) >= 1 else 1}%}".replace("-", "−")


def lift_estimate(value: float | None, ends: Interval | None) -> str:
    return f"{lift(value)} ({lift(ends[0])} to {lift(ends[1])})" if ends else lift(value)


def rough_duration(seconds: float) -> str:
    """In whole units."""
    unit = next((size for size in (86400, 3600, 60) if seconds >= size), 1)
    return duration(max(seconds // unit, 1) * unit)


class Units(Struct, frozen=True):
    """One metric's figures. A rate is a percentage, and its differences are in points."""

    metric: Metric

    @property
    def is_rate(self) -> bool:
        return self.metric.is_rate

    def mean(self, value: float | None) -> str:
        return mean(value, is_rate=self.is_rate)

    def interval(self, ends: Interval | None) -> str:
        if ends is None:
            return ""
        return " to ".join(self._within(end, ends) + "%" * self.is_rate for end in ends)

    def amount(self, value: float) -> str:
        """A size that a person set, such as a margin."""
        return f"{value * 100:g} pp" if self.is_rate else f"{value:g}"

    def total(self, value: float | None) -> str:
        """A gain or a loss over many decisions, with its sign."""
        if value is None:
            return UNKNOWN
        if self.is_rate:
            return number(round(value), signed=True, digits=1)
        return number(value, signed=True)

    def sum(self, value: float | None) -> str:
        """A sum of outcomes, which for a rate is a count."""
        if value is None:
            return UNKNOWN
        return count(value) if self.is_rate else number(value, digits=4)

    def difference(self, value: float, ends: Interval | None = None) -> str:
        """As precise as the interval calls for or, without one, as the difference's own size."""
        ends = ends or (0, abs(value))
        return self._within(value, ends, sign="+") + " pp" * self.is_rate

    def estimate(self, value: float, ends: Interval) -> str:
        return f"{self.difference(value, ends)} ({self.difference_interval(ends)})"

    def counts(self, total: float | None, outcomes: int, events: int | None = None) -> str:
        """What a mean was made from."""
        if not (outcomes or self.is_rate):
            return "none"
        if events is not None:
            return f"{count(events)} from {counted(outcomes, 'unit')}"
        if self.is_rate:
            return f"{count(total or 0)} of {count(outcomes)}"
        if total is None:
            return counted(outcomes, "unit")
        return f"{number(total or 0, digits=4)} from {count(outcomes)}"

    def difference_interval(self, ends: Interval) -> str:
        return " to ".join(self._within(end, ends, sign="+") for end in ends)

    def _within(self, value: float, ends: Interval, *, sign: str = "") -> str:
        """With the decimals that the interval's width calls for."""
        scale = 100 if self.is_rate else 1
        width = (ends[1] - ends[0]) * scale
        if not 1e-6 < width < 1e9:
            return number(value * scale, signed=bool(sign))
        decimals = max(1 - floor(log10(width)), self.is_rate)
        if sign and not round(value * scale, decimals):
            # An interval that has only just left zero must not seem to touch it.
            return number(value * scale, signed=True, digits=1)
        return f"{value * scale:{sign},.{decimals:d}f}".replace("-", "−")
