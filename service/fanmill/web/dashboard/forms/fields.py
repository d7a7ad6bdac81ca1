"""Converting what is typed into a form to the API's units, and back.

No limit is checked here. An empty control gives an entry that is left out of the body.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from typing import Any, TypeVar
from zoneinfo import ZoneInfo

import msgspec
from msgspec import UNSET, Struct, structs
from werkzeug.datastructures import MultiDict

from fanmill.domain.values import to_datetime, to_millis
from fanmill.web.dashboard.forms.submission import Compound, Entry

Fields = TypeVar("Fields", bound=Struct)
Form = MultiDict[str, str]

SECONDS = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}
_DECIMAL = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,2})?", re.IGNORECASE)
_WHOLE = re.compile(r"\d{1,30}|[1-9]\d{0,2}([,\s]\d{3}){1,9}")


def read(kind: type[Fields], form: Form, prefix: str = "") -> Fields:
    """A struct of strings. A field that was not sent keeps its default."""
    sent = (name for name in kind.__struct_fields__ if prefix + name in form)
    return kind(**{name: lines(form[prefix + name]) for name in sent})


def read_rows(kind: type[Fields], form: Form, prefix: str) -> list[Fields]:
    """Rows whose fields repeat their names."""
    columns = {name: form.getlist(prefix + name) for name in kind.__struct_fields__}
    return [
        kind(**{name: lines(cells[row]) for name, cells in columns.items() if row < len(cells)})
        for row in range(max(map(len, columns.values())))
    ]


def lines(text: str) -> str:
    """A browser sends every kind of line break as CR LF."""
    return re.sub(r"\r\n?", "\n", text)


def text(typed: str) -> Entry:
    return Entry(typed.strip() or UNSET)


def choice(chosen: str, *, usual: str) -> Entry:
    """A menu that was left on the API's default counts as not filled in."""
    return Entry(UNSET if chosen == usual else chosen)


def required(entry: Entry, words: str = "expected a number, got nothing.") -> Entry:
    """For a control where the API's default would be a wrong guess."""
    return structs.replace(entry, value="", fault=words) if entry.value is UNSET else entry


def number(
    typed: str, *, unit: Decimal | int = 1, say: Callable[[float], str] | None = None
) -> Entry:
    if not (typed := typed.strip().replace("−", "-")):
        return Entry(say=say or said)
    if not _DECIMAL.fullmatch(typed):
        # 1,500 is one and a half in some countries, so it is never guessed at.
        cure = "with a point for decimals and no commas" if "," in typed else "such as 2.5"
        return Entry(typed, f"expected a number {cure}, got {typed}.")
    return Entry(float(Decimal(typed) * unit), say=say or said)


def exact_number(typed: str) -> Entry:
    """For a field of any JSON type, where 18 must not turn into 18.0."""
    entry = required(number(typed))
    return entry if entry.fault or not entry.value.is_integer() else Entry(int(entry.value))


def weight(typed: str) -> Entry:
    return number(typed.strip().removesuffix("%"))


def percentage(typed: str, *, most: int = 100) -> Entry:
    """As a share: 5 and 5% are both 0.05."""
    typed = typed.strip()
    entry = number(typed.removesuffix("%"), unit=Decimal("0.01"), say=partial(said, percent=True))
    if isinstance(entry.value, float) and not 0 <= entry.value <= most / 100:
        return Entry(typed, f"expected a percentage from 0 to {most:,}, got {typed}.")
    return entry


def amount(typed: str, *, is_rate: bool) -> Entry:
    """In a metric's own units, which for a rate are percentage points."""
    return percentage(typed) if is_rate else number(typed)


def whole(typed: str) -> Entry:
    if not (typed := typed.strip()):
        return Entry()
    if not _WHOLE.fullmatch(typed):
        return Entry(typed, f"expected a whole number such as 10000, got {typed}.")
    return Entry(int(re.sub(r"\D", "", typed)), say=said)


def seconds(typed: str, unit: str) -> Entry:
    if unit not in SECONDS:
        return Entry(typed, f"the unit must be one of {', '.join(SECONDS)}.")
    return number(typed, unit=SECONDS[unit], say=said_time)


def moment(typed: str, zone: str) -> Entry | Compound:
    """`zone` is what the form's control `zone` holds."""
    if not typed.strip():
        return Entry()
    try:
        within = ZoneInfo(zone.strip() or "UTC")
    except (KeyError, OSError, ValueError):
        words = "expected the name of a time zone, such as Europe/Berlin."
        return Compound(moment(typed, "UTC"), {"zone": words})
    with suppress(ValueError, OverflowError):
        at = datetime.fromisoformat(typed.strip())
        return Entry((at if at.tzinfo else at.replace(tzinfo=within)).astimezone(UTC))
    return Entry(typed, "expected a date and a time, such as 2026-03-01 14:30.")


def typed_moment(at: datetime | float) -> str:
    """In UTC. A browser's control shows seconds only where there are some."""
    written = to_datetime(to_millis(at)).replace(tzinfo=None).isoformat(timespec="milliseconds")
    return written.removesuffix(".000").removesuffix(":00")


def payload(typed: str) -> Entry:
    try:
        return Entry(msgspec.json.decode(typed) if typed.strip() else UNSET)
    except (msgspec.DecodeError, RecursionError):
        example = '`{"color": "green"}`, or text in straight double quotes'
        return Entry(typed, f"expected JSON, such as {example}.")


def rest_of(share: float) -> float:
    """1 − `share`, with no binary rounding: 0.95 gives 0.05."""
    return float(1 - Decimal(repr(share)))


def typed(value: float | None, *, percent: bool = False) -> str:
    """A value as a person would type it."""
    if value is None:
        return ""
    return f"{(Decimal(repr(value)) * (100 if percent else 1)).normalize():f}"


def typed_json(value: Any) -> str:
    return msgspec.json.format(msgspec.json.encode(value), indent=0).decode()


def typed_time(value: float | None) -> tuple[str, str]:
    """In the largest unit that gives a whole number."""
    if value is None:
        return "", "days"
    unit = next((unit for unit, size in SECONDS.items() if value % size == 0), "seconds")
    return typed(value / SECONDS[unit]), unit


def said(value: float, *, percent: bool = False) -> str:
    """A value as it reads in a sentence, with none of it rounded away."""
    return f"{Decimal(typed(value, percent=percent)):,f}"


def said_time(value: float) -> str:
    text, unit = typed_time(value)
    return f"{Decimal(text):,f} {unit.removesuffix('s') if text == '1' else unit}"
