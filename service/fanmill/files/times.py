"""The times in a column. Neither a time zone nor the order of day and month is ever guessed."""

import re
from datetime import datetime, tzinfo
from typing import Literal

from msgspec import Struct

from fanmill.domain.errors import Invalid

# From 2001 to 2286, the number of digits tells seconds from their thousandths and smaller parts.
_UNIX = re.compile(r"([1-9]\d{9})((?:\d{3}){0,3})(?:[.,](\d*))?", re.ASCII)
_NUMBER = re.compile(r"[+-]?\d+(?:[.,]\d*)?(?:[eE][+-]?\d+)?")
# BigQuery ends a time with " UTC", and Snowflake puts a space before the offset.
_ISO = re.compile(
    r"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.,]*|\d{8}T\d{4}[\d.,]*) ?(?:(Z|UTC|GMT)|([+-][\d:]+))?",
    re.IGNORECASE,
)
_DAY = re.compile(r"\d{4}-\d\d-\d\d")
# With the year first, the month always comes next, as in 2025/3/1 9:30.
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?) (\d\d?)(:.*)")
_TO_THE_MINUTE = re.compile(r"[\d/.-]+[T ](\d\d?:|\d\d)\d\d(?![\d:])", re.IGNORECASE)
_SECONDS_IN_FORMAT = re.compile("%[ScX]")


class TimeColumn(Struct, frozen=True, kw_only=True):
    """How a column's times are written: as ISO 8601 or Unix time, unless there is a `format`."""

    format: str | None = None
    # The zone of the times that have no offset of their own.
    zone: tzinfo | None = None
    # Which moment is meant by a local time that comes twice when the clocks go back.
    overlap: Literal["earlier", "later"] | None = None

    def read(self, text: str) -> float:
        """The time in Unix seconds. An error's text is written to follow the name of the cell."""
        if self.format is None and (unix := _UNIX.fullmatch(text)):
            return float("{}.{}{}".format(*unix.groups("")))
        moment = _standard(text) if self.format is None else _formatted(text, self.format)
        return moment.timestamp() if moment.tzinfo else self._local(moment)

    def lacks_seconds(self, text: str) -> bool:
        """Whether the time is written to the minute."""
        if self.format is None:
            return _TO_THE_MINUTE.match(text) is not None
        return "%M" in self.format and not _SECONDS_IN_FORMAT.search(self.format)

    def _local(self, moment: datetime) -> float:
        if self.zone is None:
            raise Invalid("has no time zone. Give --timezone, such as UTC or Europe/Berlin.")
        earlier, later = (moment.replace(tzinfo=self.zone, fold=n).timestamp() for n in (0, 1))
        # In a gap the two folds change places (PEP 495).
        if earlier > later:
            raise Invalid(
                f"never was in {self.zone}, where the clocks went forward. Check --timezone."
            )
        if earlier < later and self.overlap is None:
            raise Invalid(
                f"came twice in {self.zone}, where the clocks went back. Export times in UTC, "
                "or give --overlap earlier or --overlap later."
            )
        return later if self.overlap == "later" else earlier


def _standard(text: str) -> datetime:
    if loose := _YEAR_FIRST.fullmatch(text):
        text = "{}-{:0>2}-{:0>2} {:0>2}{}".format(*loose.groups())
    if found := _ISO.fullmatch(text):
        local, utc, offset = found.groups("")
        try:
            return datetime.fromisoformat(local + ("Z" if utc else offset))
        except ValueError as error:
            raise Invalid(f"is not a time: {error}.") from None
    if _DAY.fullmatch(text):
        raise Invalid(
            "has no time of day, and midnight would come before that day's decisions. "
            "Export the time too, or give --time-format %Y-%m-%d to mean midnight."
        )
    if _NUMBER.fullmatch(text):
        raise Invalid(
            "is not a Unix time with all its digits. "
            "Export it as text, such as 2025-03-01 14:30:00Z."
        )
    raise Invalid(
        "is not written like 2025-03-01 14:30:00Z. Give its --time-format, such as "
        "'%d/%m/%Y %H:%M' for day first, or '%m/%d/%Y %I:%M %p' for month first."
    )


def _formatted(text: str, form: str) -> datetime:
    try:
        return datetime.strptime(text, form)
    except (ValueError, re.error) as error:
        raise Invalid(f"does not fit --time-format: {error}.") from None
