"""Lists as people type them: `DE, FR, "Washington, D.C."`.

Commas and line breaks part the items. One in straight double quotes is read as a JSON string, so
every text can be typed, and comes back as it was.
"""

import re
from collections.abc import Iterable
from contextlib import suppress

import msgspec

from fanmill.inference.segments import label
from fanmill.web.dashboard.forms import fields

Scalar = str | bool | int | float

_ITEM = re.compile(r'\s*+(?:("(?:[^"\\\n]|\\.)*+")[^\S\n]*|([^,\n"“„][^,\n]*))?(?:[,\n]|\Z)')
_QUOTES = (
    'put a value that holds a comma between straight double quotes, as in `"Washington, D.C."`,'
    " and a comma after them."
)


def scalars(text: str, field: str) -> list[Scalar]:
    """Without quotes, an item is a number, true or false where that changes none of its letters."""
    found: list[Scalar] = []
    at = 0
    while at < len(text):
        if not (item := _ITEM.match(text, at)):
            raise fields.wrong(field, _QUOTES)
        at = item.end()
        if item[1]:
            try:
                found.append(msgspec.json.decode(item[1], type=str))
            except msgspec.DecodeError:
                raise fields.wrong(field, "between quotes, write a backslash twice.") from None
        elif item[2]:
            found.append(_bare(item[2].strip()))
    return found


def texts(text: str, field: str, *, longest: int = 256) -> list[str]:
    found = [label(one) or "" for one in scalars(text, field)]
    for one in found:
        if not 1 <= len(one) <= longest or "\0" in one:
            raise fields.wrong(field, f"expected 1 to {longest} characters in each, with no NUL.")
    return found


def single(text: str, field: str, *, what: str = "value", longest: int = 256) -> str:
    found = texts(text, field, longest=longest)
    if not found:
        raise fields.wrong(field, f"expected one {what}, got nothing.")
    if len(found) > 1:
        words = f"expected one {what}. If it holds a comma, put it between straight double quotes."
        raise fields.wrong(field, words)
    return found[0]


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
