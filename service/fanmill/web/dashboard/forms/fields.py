"""Between what is typed into a form and the API's values.

A `field` is a path such as `metrics[0].window_seconds`. Its limits are those that the API's structs
declare at that path, said in the form's units.
"""

import re
from collections.abc import Callable
from datetime import UTC, datetime, tzinfo
from decimal import Decimal
from operator import ge, gt, le, lt
from typing import Any, TypeVar
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Struct
from msgspec.inspect import FloatType, IntType, StrType
from werkzeug.datastructures import MultiDict

from fanmill.app.management.specs import ExperimentSpec, NewArm
from fanmill.app.parsing import PATTERN_WORDS, types_at
from fanmill.domain.arms import Arm
from fanmill.domain.errors import Invalid
from fanmill.web.dashboard.forms.validation import WrongFields

Fields = TypeVar("Fields", bound=Struct)
Form = MultiDict[str, str]

SECONDS = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}
_DECIMAL = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,2})?", re.IGNORECASE)
_WHOLE = re.compile(r"\d{1,30}|[1-9]\d{0,2}([,\s]\d{3}){1,9}")
_BOUNDS = {gt: "more than", ge: "at least", lt: "less than", le: "at most"}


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


def wrong(field: str, words: str) -> WrongFields:
    return WrongFields({field: words})


def number(text: str, field: str) -> float | None:
    return _within(_decimal(text, field), field, said)


def given_number(text: str, field: str) -> float:
    return required(number(text, field), field)


def weight(text: str, field: str) -> float:
    value = _decimal(text.strip().removesuffix("%"), field)
    return required(_within(value, field, said, declared=(NewArm, "weight")), field)


def prose(
    text: str, field: str, *, what: str = "text", kind: type = ExperimentSpec, declared: str = ""
) -> str:
    """`declared` is the path in `kind` that holds the limits, if not `field`."""
    text = text.strip()
    for limits in types_at(kind, declared or field, StrType):
        if limits.max_length and len(text) > limits.max_length:
            most = limits.max_length
            raise wrong(field, f"expected at most {most:,} characters, got {len(text):,}.")
        if text and limits.pattern and not re.search(limits.pattern, text):
            raise wrong(field, f"expected {what} {PATTERN_WORDS[limits.pattern]}.")
    return text


def optional_name(text: str, field: str) -> str | None:
    return prose(text, field, what="a name") or None


def name(text: str, field: str, *, kind: type = ExperimentSpec, declared: str = "") -> str:
    if not (found := prose(text, field, what="a name", kind=kind, declared=declared)):
        raise wrong(field, "expected a name, got nothing.")
    return found


def percentage(text: str, field: str, *, most: int = 100) -> float | None:
    """As a share: 5 and 5% are both 0.05."""
    value = _decimal(text.strip().removesuffix("%"), field)
    if value is None:
        return None
    if not 0 <= value <= most:
        raise wrong(field, f"expected a percentage from 0 to {most:,}, got {text.strip()}.")
    return _within(value / 100, field, lambda share: said(share, percent=True))


def amount(text: str, field: str, *, is_rate: bool) -> float | None:
    """In a metric's own units, which for a rate are percentage points."""
    return percentage(text, field) if is_rate else number(text, field)


def whole(text: str, field: str) -> int | None:
    """A count, which is never 0."""
    if not (text := text.strip()):
        return None
    if not _WHOLE.fullmatch(text):
        raise wrong(field, f"expected a whole number such as 10000, got {text}.")
    value = int(re.sub(r"\D", "", text))
    if not value:
        raise wrong(field, "expected at least 1.")
    _within(Decimal(value), field, said)
    return value


def seconds(text: str, unit: str, field: str) -> float | None:
    if unit not in SECONDS:
        raise wrong(field, f"the unit must be one of {', '.join(SECONDS)}.")
    value = _decimal(text, field)
    return None if value is None else _within(value * SECONDS[unit], field, said_time)


def zone(text: str) -> tzinfo:
    try:
        return ZoneInfo(text.strip() or "UTC")
    except (KeyError, OSError, ValueError):
        raise wrong("zone", "expected the name of a time zone, such as Europe/Berlin.") from None


def moment(text: str, within: tzinfo, field: str) -> datetime:
    try:
        typed_at = datetime.fromisoformat(text.strip())
    except ValueError:
        typed_at = None
    if typed_at is None or not 1971 <= typed_at.year < 9999:
        raise wrong(field, "expected a date and a time, such as 2026-03-01 14:30.")
    return (typed_at if typed_at.tzinfo else typed_at.replace(tzinfo=within)).astimezone(UTC)


def typed_moment(at: datetime) -> str:
    """In UTC. A browser's control shows seconds only where there are some."""
    return (
        at.astimezone(UTC)
        .replace(tzinfo=None)
        .isoformat(timespec="milliseconds")
        .removesuffix(".000")
        .removesuffix(":00")
    )


def payload(text: str, field: str) -> Any:
    try:
        return Arm("any", msgspec.json.decode(text)).payload if text.strip() else None
    except Invalid as invalid:
        raise wrong(field, invalid.detail.replace("`payload`", "it")) from None
    except (msgspec.DecodeError, RecursionError):
        example = '`{"color": "green"}`, or text in straight double quotes'
        raise wrong(field, f"expected JSON, such as {example}.") from None


def required(value: float | None, field: str) -> float:
    if value is None:
        raise wrong(field, "expected a number, got nothing.")
    return value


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


def _decimal(text: str, field: str) -> Decimal | None:
    if not (text := text.strip().replace("−", "-")):
        return None
    if not _DECIMAL.fullmatch(text):
        # 1,500 is one and a half in some countries, so it is never guessed at.
        cure = "with a point for decimals and no commas" if "," in text else "such as 2.5"
        raise wrong(field, f"expected a number {cure}, got {text}.")
    return Decimal(text)


def _within(
    value: Decimal | None,
    field: str,
    say: Callable[[float], str],
    *,
    declared: tuple[type, str] | None = None,
) -> float | None:
    """`declared` is the struct and path that hold the limits, if not a new experiment's `field`."""
    if value is None:
        return None
    kind, path = declared or (ExperimentSpec, field)
    for limits in (*types_at(kind, path, FloatType), *types_at(kind, path, IntType)):
        for holds, words in _BOUNDS.items():
            bound = getattr(limits, holds.__name__)
            if bound is not None and not holds(float(value), bound):
                raise wrong(field, f"expected {words} {say(bound)}.")
    return float(value)
