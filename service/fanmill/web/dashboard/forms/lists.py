"""Lists as people type them: `DE, FR, "Washington, D.C."`.

Commas and line breaks part the items. An item in straight double quotes is read as a JSON string,
so every text can be typed, and comes back as it was.
"""

import re
from collections.abc import Iterable
from contextlib import suppress

import msgspec

from fanmill.domain.segments import label
from fanmill.web.dashboard.forms import fields
from fanmill.web.dashboard.forms.submission import Entry

Scalar = str | bool | int | float

_ITEM = re.compile(r'\s*+(?:("(?:[^"\\\n]|\\.)*+")[^\S\n]*|([^,\n"“„][^,\n]*))?(?:[,\n]|\Z)')
_QUOTES = (
    'put a value that holds a comma between straight double quotes, as in `"Washington, D.C."`,'
    " and a comma after them."
)


def scalars(text: str) -> Entry:
    """Without quotes, an item is a number, true or false where that changes none of its letters."""
    found: list[Scalar] = []
    at = 0
    while at < len(text):
        if not (item := _ITEM.match(text, at)):
            return Entry(text, _QUOTES)
        at = item.end()
        if item[1]:
            try:
                found.append(msgspec.json.decode(item[1], type=str))
            except msgspec.DecodeError:
                return Entry(text, "between quotes, write a backslash twice.")
        elif item[2]:
            found.append(_bare(item[2].strip()))
    return Entry(found)


def texts(text: str) -> Entry:
    """Each item once."""
    entry = scalars(text)
    return entry if entry.fault else Entry(list(dict.fromkeys(map(label, entry.value))))


def single(text: str, *, what: str = "value") -> Entry:
    entry = scalars(text)
    if entry.fault:
        return entry
    if len(entry.value) == 1:
        return Entry(label(entry.value[0]))
    cure = ". If it holds a comma, put it between straight double quotes."
    return Entry(text, f"expected one {what}{cure if entry.value else ', got nothing.'}")


def typed(values: Iterable[Scalar]) -> str:
    return ", ".join(_typed(label(value) or "") for value in values)


def _typed(text: str) -> str:
    is_plain = text and text == text.strip() and text.isprintable()
    return text if is_plain and not re.search('^["“„]|,', text) else fields.typed_json(text)


def _bare(text: str) -> Scalar:
    with suppress(msgspec.DecodeError):
        value: Scalar = msgspec.json.decode(text, type=bool | int | float)
        if label(value) == text:
            return value
    return text
