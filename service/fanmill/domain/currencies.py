"""Currencies, and converting amounts so that two currencies are never added together.

An experiment counts each event in one currency for its whole life. Rates only say what another
currency is worth in that one, so giving or changing them never changes what a stored sum means.
"""

from collections.abc import Mapping
from typing import Annotated

from msgspec import Meta, Struct

from fanmill.domain.values import MAX_MAGNITUDE

MAX_CURRENCIES = 300

# A code of ISO 4217. Payment providers write it in either case, and it is stored in capitals.
Currency = Annotated[str, Meta(pattern=r"^[A-Za-z]{3}$(?!\n)")]
Rate = Annotated[float, Meta(ge=1e-9, le=1e9)]
# What one unit of each currency is worth in the base currency.
Rates = Mapping[str, float]


def base_currency(rates: Rates) -> str | None:
    """The first currency that has the rate 1. None if there are no rates."""
    return next((currency for currency, rate in rates.items() if rate == 1), None)


class Exchange(Struct, frozen=True):
    """The rates, and the currency in which one experiment counts each event."""

    rates: Rates = {}
    counted_in: Mapping[str, str] = {}
    # The events that have been sent with a currency. The others may not be money at all.
    priced: frozenset[str] = frozenset()

    def shown(self, event: str) -> str | None:
        """The currency to name beside the event's figures."""
        return self.counted_in.get(event) if event in self.priced else None

    def rate(self, event: str, currency: str | None) -> float | None:
        """None if no rate is known. An amount that names no currency is taken as it is."""
        own = self.counted_in.get(event)
        if currency is None or currency == own:
            return 1.0
        if own and own in self.rates and currency in self.rates:
            return self.rates[currency] / self.rates[own]
        return None

    def amount(self, event: str, value: float, currency: str | None) -> float | None:
        """The value in the experiment's currency. None if no rate is known."""
        rate = self.rate(event, currency)
        return None if rate is None else min(max(value * rate, -MAX_MAGNITUDE), MAX_MAGNITUDE)
