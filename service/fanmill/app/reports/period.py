"""A span of time, from the `since` and `until` of a query."""

from contextlib import suppress
from datetime import UTC, date, datetime
from typing import Annotated, NamedTuple, Self

from msgspec import Meta

from fanmill.domain.errors import Invalid
from fanmill.domain.values import DAY_MILLIS, LAST_MILLIS, Millis, to_millis

# A date, or a time with its offset.
Time = Annotated[str, Meta(max_length=40)]


class Period(NamedTuple):
    """From `start` up to, but not including, `end`."""

    start: Millis
    end: Millis

    @classmethod
    def of(cls, since: str | None, until: str | None) -> Self:
        """A date stands for its whole day in UTC, so both the first and the last day count."""
        start = _moment("since", since) if since else 0
        end = _moment("until", until) + DAY_MILLIS * _is_date(until) if until else LAST_MILLIS + 1
        if since and until and end <= start:
            raise Invalid.at("until", "expected a time after the period's start (`since`).")
        return cls(start, end)

    def holds(self, at: Millis | None) -> bool:
        return at is not None and self.start <= at < self.end


def _moment(name: str, text: str) -> Millis:
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        raise Invalid.at(
            name, "expected a date such as 2026-01-31, or a time such as 2026-01-31T09:00:00Z."
        ) from None
    return to_millis(moment if moment.tzinfo else moment.replace(tzinfo=UTC))


def _is_date(text: str) -> bool:
    with suppress(ValueError):
        return bool(date.fromisoformat(text.strip()))
    return False
