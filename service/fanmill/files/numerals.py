"""A column's numbers. Its cells are read together, since `1,234` alone could be either of two."""

import re
from collections.abc import Mapping

from fanmill.domain.errors import Invalid
from fanmill.domain.values import MAX_MAGNITUDE
from fanmill.files.sheet import quoted

# As spreadsheets and databases write them, in the commonest languages.
_TRUE = ("true", "t", "yes", "y", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar")
_FALSE = ("false", "f", "no", "n", "falsch", "faux", "falso", "onwaar")
TRUTH = dict.fromkeys(_TRUE, 1.0) | dict.fromkeys(_FALSE, 0.0)

_CURRENCY = re.compile(r"^([+−-]?)[$€£¥₹]\s?|\s?[$€£¥₹]$")
_NUMBER = {
    mark: re.compile(
        r"([+−-]?)"
        rf"([1-9]\d{{0,2}}([{grouping}\s'’])\d{{3}}(?:\3\d{{3}})*|\d+|(?=[{mark}]\d))"
        rf"(?:[{mark}](\d*))?([eE][+-]?\d+)?"
    )
    for mark, grouping in (".,", ",.")
}


def read_numbers(
    column: str,
    lines: Mapping[str, int],
    *,
    decimal: str | None = None,
    delimiter: str = ",",
    counts: bool = False,
) -> dict[str, float]:
    """The value of each spelling in `lines`, which gives the line where it first stands.

    Unless given, the `decimal` mark is the one under which the whole column makes sense.
    """
    _check_currency(column, lines)
    readings = {mark: _read_all(lines, mark, counts) for mark in decimal or ".,"}
    complete = [values for values in readings.values() if len(values) == len(lines)]
    if not complete:
        raise _unreadable(column, lines, readings, counts)
    first, last = complete[0], complete[-1]
    doubtful = next((text for text in lines if first[text] != last[text]), None)
    # Between commas, a point in every cell is how a program writes fractions to three places.
    printed = delimiter == "," and all("." in text for text in lines)
    if doubtful is not None and not printed:
        raise Invalid(
            f"line {lines[doubtful]}: {quoted(doubtful)} in {quoted(column)} could be "
            f"{first[doubtful]:g} or {last[doubtful]:g}. "
            "Give --decimal point for the first, or --decimal comma for the second."
        )
    return first


def _read_all(lines: Mapping[str, int], mark: str, counts: bool) -> dict[str, float]:
    """Stops before the first spelling that makes no sense under this decimal mark."""
    values = {}
    for text in lines:
        value = _read(text, mark, counts)
        if value is None:
            break
        values[text] = value
    return values


def _read(text: str, mark: str, counts: bool) -> float | None:
    found = _NUMBER[mark].fullmatch(text) or _NUMBER[mark].fullmatch(_CURRENCY.sub(r"\1", text))
    if found is None:
        return None if counts else TRUTH.get(text.casefold())
    sign, whole, _, fraction, exponent = found.groups("")
    digits = whole if whole.isdecimal() else re.sub(r"\D", "", whole)
    value = float(f"{sign.replace('−', '-')}{digits}.{fraction}0{exponent}")
    if abs(value) > MAX_MAGNITUDE or (counts and (value < 0 or not value.is_integer())):
        return None
    return value


def _check_currency(column: str, lines: Mapping[str, int]) -> None:
    signs = list(dict.fromkeys(re.findall("[$€£¥₹]", "".join(lines))))
    if len(signs) > 1:
        text = next(text for text in lines if signs[1] in text)
        raise Invalid(
            f"line {lines[text]}: {quoted(text)} in {quoted(column)} follows amounts in "
            f"{signs[0]}. Convert them to one currency."
        )


def _unreadable(
    column: str, lines: Mapping[str, int], readings: dict[str, dict[str, float]], counts: bool
) -> Invalid:
    spellings = list(lines)
    stops = sorted((len(values), mark) for mark, values in readings.items())
    text = spellings[stops[-1][0]]
    where = f"line {lines[text]}: {quoted(text)} in {quoted(column)}"
    if not text:
        cure = "Give --blank zero, or --blank skip to leave the row out"
        return Invalid(f"line {lines[text]}: {quoted(column)} is empty. {cure}.")
    if all(_read(text, mark, counts) is None for mark in ".,"):
        wanted = (
            "a count. Write a whole number, 0 or more"
            if counts
            else f"a reward. Write a number within ±{MAX_MAGNITUDE:g}, true/false or yes/no"
        )
        return Invalid(f"{where} is not {wanted}, or delete the row.")
    if len(stops) == 1:
        return Invalid(f"{where} does not fit the --decimal given. Leave that out, or change it.")
    other = spellings[stops[0][0]]
    return Invalid(
        f"{where} has another decimal mark than {quoted(other)} on line {lines[other]}. "
        "Use one throughout."
    )
