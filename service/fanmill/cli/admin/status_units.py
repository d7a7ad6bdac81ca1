"""One metric's figures as text, all to the same number of places so that they compare by eye."""

from collections.abc import Iterable
from math import floor, log10
from typing import Self

from msgspec import Struct

from fanmill.domain.values import Interval


class Units(Struct, frozen=True, kw_only=True):
    """A `rate` is shown as a percentage."""

    rate: bool
    places: int

    @classmethod
    def suiting(cls, values: Iterable[float | None], *, rate: bool = False) -> Self:
        """Three significant digits for the largest of `values`."""
        largest = max((abs(value) * (100 if rate else 1) for value in values if value), default=10)
        return cls(rate=rate, places=max(0, 2 - floor(log10(largest))))

    def value(self, value: float | None, *, sign: str = "") -> str | None:
        if value is None:
            return None
        # A bound just below 0 keeps its sign, which is what settles a comparison.
        return f"{value + 0.0:{sign},.{self.places}{'%' if self.rate else 'f'}}"

    def difference(self, value: float | None, interval: Interval | None = None) -> str | None:
        """Between rates it is in points, so that nobody takes it for a lift."""
        text = self.estimate(value, interval, sign="+")
        return text and text.replace("%", " pp", 1).replace("%", "")

    def total(self, value: float | None) -> str | None:
        """A sum of outcomes, which for a rate is a count."""
        return None if value is None else f"{value + 0.0:,.{0 if self.rate else self.places}f}"

    def estimate(
        self, value: float | None, interval: Interval | None, *, sign: str = ""
    ) -> str | None:
        text = self.value(value, sign=sign)
        if text is None or interval is None:
            return text
        low, high = (self.value(bound, sign=sign) for bound in interval)
        return f"{text} [{low}, {high}]"
