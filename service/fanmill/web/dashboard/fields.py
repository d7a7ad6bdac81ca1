"""Between what is typed into a form and the API's values."""

import re
from decimal import Decimal
from typing import Any, TypeVar

import msgspec
from msgspec import Struct
from werkzeug.datastructures import MultiDict

from fanmill.domain.errors import Invalid

Fields = TypeVar("Fields", bound=Struct)
Form = MultiDict[str, str]

SECONDS = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}
_DECIMAL = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,2})?", re.IGNORECASE)
_WHOLE = re.compile(r"\d{1,30}|[1-9]\d{0,2}([,\s]\d{3}){1,9}")


def read(kind: type[Fields], form: Form, prefix: str = "") -> Fields:
    """A struct of strings. A field that was not sent keeps its default."""
    sent = (name for name in kind.__struct_fields__ if prefix + name in form)
    return kind(**{name: form[prefix + name].replace("\r\n", "\n") for name in sent})


def read_rows(kind: type[Fields], form: Form, prefix: str) -> list[Fields]:
    """Rows whose fields repeat their names."""
    columns = {name: form.getlist(prefix + name) for name in kind.__struct_fields__}
    return [
        kind(**{name: cells[row] for name, cells in columns.items() if row < len(cells)})
        for row in range(max(map(len, columns.values())))
    ]


def number(text: str, field: str, *, times: int = 1) -> float | None:
    value = _decimal(text, field)
    return None if value is None else float(value * times)


def given_number(text: str, field: str) -> float:
    return required(number(text, field), field)


def name(text: str, field: str) -> str:
    if not text.strip():
        raise Invalid(f"`{field}`: expected a name, got nothing.")
    return text.strip()


def percentage(text: str, field: str, *, most: int = 100) -> float | None:
    """As a share: 5 and 5% are both 0.05."""
    value = _decimal(text.strip().removesuffix("%"), field)
    if value is not None and not 0 <= value <= most:
        raise Invalid(f"`{field}`: expected a percentage from 0 to {most:,}, got {text.strip()}.")
    return None if value is None else float(value / 100)


def amount(text: str, field: str, *, is_rate: bool) -> float | None:
    """In a metric's own units, which for a rate are percentage points."""
    return percentage(text, field) if is_rate else number(text, field)


def whole(text: str, field: str) -> int | None:
    if not (text := text.strip()):
        return None
    if not _WHOLE.fullmatch(text):
        raise Invalid(f"`{field}`: expected a whole number such as 10000, got {text}.")
    return int(re.sub(r"\D", "", text))


def seconds(text: str, unit: str, field: str) -> float | None:
    if unit not in SECONDS:
        raise Invalid(f"`{field}`: the unit must be one of {', '.join(SECONDS)}.")
    return number(text, field, times=SECONDS[unit])


def payload(text: str, field: str) -> Any:
    try:
        return msgspec.json.decode(text) if text.strip() else None
    except (msgspec.DecodeError, RecursionError):
        example = '`{"color": "green"}`, or text in straight double quotes'
        raise Invalid(f"`{field}`: expected JSON, such as {example}.") from None


def required(value: float | None, field: str) -> float:
    if value is None:
        raise Invalid(f"`{field}`: expected a number, got nothing.")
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


def _decimal(text: str, field: str) -> Decimal | None:
    if not (text := text.strip().replace("−", "-")):
        return None
    if not _DECIMAL.fullmatch(text):
        # 1,500 is one and a half in some countries, so it is never guessed at.
        cure = "with a point for decimals and no commas" if "," in text else "such as 2.5"
        raise Invalid(f"`{field}`: expected a number {cure}, got {text}.")
    return Decimal(text)
