"""A column's numbers. The cells are read together, since `1,234` alone is ambiguous."""

import re
from collections.abc import Mapping

from fanmill.domain.errors import Invalid
from fanmill.domain.values import MAX_MAGNITUDE
from fanmill.files.sheet import quoted

# As spreadsheets and databases write them, in the commonest languages.
_TRUE = ("true", "t", "yes", "y", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar")
_FALSE = ("false", "f", "no", "n", "falsch", "faux", "falso", "onwaar")
TRUTH = dict.fromkeys(_TRUE, 1.0) | dict.fromkeys(_FALSE, 0.0)

_A_REWARD = f"a reward. Write a number within ±{MAX_MAGNITUDE:g}, true/false or yes/no"

_SIGN = re.compile("[$€£¥₹]")
_CURRENCY = re.compile(r"^([+−-]?)\s?[$€£¥₹]\s*|\s?[$€£¥₹]$")
_FULL_WIDTH = str.maketrans("．，－（）", ".,-()")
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
    check_one_currency(column, lines)
    readings = {mark: _read_all(lines, mark, counts) for mark in decimal or ".,"}
    complete = [values for values in readings.values() if len(values) == len(lines)]
    if not complete:
        raise _unreadable(column, lines, readings, counts)
    first, last = complete[0], complete[-1]
    doubtful = next((text for text in lines if first[text] != last[text]), None)
    if doubtful is not None and not all(_printed(text, delimiter) for text in lines):
        where = f"line {lines[doubtful]}: {quoted(doubtful)} in {quoted(column)}"
        raise Invalid(f"{where} {_either(first[doubtful], last[doubtful])}")
    return first


class NumberColumn:
    """`read_numbers` for a column too long to keep: `see` every cell, and then `read` each.

    A cell that is no number spoils only itself.
    """

    def __init__(self, *, decimal: str | None, delimiter: str) -> None:
        self._decimal, self._delimiter = decimal, delimiter
        # The decimal marks that some cell needs in order to make sense.
        self._proven: set[str] = set()
        self._printed = True
        # The first cell that bears each currency's sign, and its line.
        self.signed: dict[str, tuple[str, int]] = {}
        # Whether every number seen so far is 0 or 1, or a word for yes or no.
        self.is_yes_or_no = True

    def see(self, line: int, text: str) -> None:
        readings = _readings(text, ".,")
        if not readings:
            return
        if len(readings) == 1:
            self._proven.update(readings)
        self._printed &= _printed(text, self._delimiter)
        self.is_yes_or_no &= not {0, 1}.isdisjoint(readings.values())
        if sign := _SIGN.search(text):
            self.signed.setdefault(sign[0], (text, line))

    def read(self, text: str) -> float:
        """The cell's number. An error's text is written to follow the name of the cell."""
        values = list(_readings(text, self._marks()).values())
        if not values and _readings(text, ".,"):
            raise Invalid("does not fit the --decimal given. Leave that out, or change it.")
        if not values:
            raise Invalid(f"is not {_A_REWARD}.")
        if values[0] != values[-1]:
            raise Invalid(_either(*values))
        return values[0]

    def _marks(self) -> str:
        # JSON's own numbers have a point, whatever the flag says.
        if self._printed and not (self._decimal and self._delimiter):
            return "."
        return self._decimal or ("".join(self._proven) if len(self._proven) == 1 else ".,")


def _readings(text: str, marks: str) -> dict[str, float]:
    return {mark: value for mark in marks if (value := _read(text, mark, False)) is not None}


def _printed(text: str, delimiter: str) -> bool:
    """Whether a program may have printed this number, with a decimal point.

    JSON, which has no delimiter, always uses a point. In a comma-separated file, a point in every
    cell is how a program writes fractions to three places.
    """
    return "," not in text and (not delimiter or (delimiter == "," and "." in text))


def _either(with_point: float, with_comma: float) -> str:
    return (
        f"could be {with_point:g} or {with_comma:g}. "
        "Give --decimal point for the first, or --decimal comma for the second."
    )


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
    found = _NUMBER[mark].fullmatch(text) or _NUMBER[mark].fullmatch(_plain(text))
    if found is None:
        return None if counts else TRUTH.get(text.casefold())
    sign, whole, _, fraction, exponent = found.groups("")
    digits = whole if whole.isdecimal() else re.sub(r"\D", "", whole)
    value = float(f"{sign.replace('−', '-')}{digits}.{fraction}0{exponent}")
    if abs(value) > MAX_MAGNITUDE or (counts and (value < 0 or not value.is_integer())):
        return None
    return value


def _plain(text: str) -> str:
    """An amount without its currency's sign, and with its minus in front.

    Accountants write a negative amount in brackets, or with its minus last.
    """
    bare = _CURRENCY.sub(r"\1", text.translate(_FULL_WIDTH))
    if bare.startswith("(") and bare.endswith(")"):
        return "-" + _CURRENCY.sub(r"\1", bare[1:-1].strip())
    return "-" + _CURRENCY.sub(r"\1", bare[:-1].strip()) if bare.endswith(("-", "−")) else bare


def check_one_currency(
    column: str, lines: Mapping[str, int], *, cure: str = "Convert them to one currency."
) -> None:
    signs = list(dict.fromkeys(_SIGN.findall("".join(lines))))
    if len(signs) > 1:
        text = next(text for text in lines if signs[1] in text)
        raise Invalid(
            f"line {lines[text]}: {quoted(text)} in {quoted(column)} follows amounts in "
            f"{signs[0]}. {cure}"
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
        wanted = "a count. Write a whole number, 0 or more" if counts else _A_REWARD
        return Invalid(f"{where} is not {wanted}, or delete the row.")
    if len(stops) == 1:
        return Invalid(f"{where} does not fit the --decimal given. Leave that out, or change it.")
    other = spellings[stops[0][0]]
    return Invalid(
        f"{where} has another decimal mark than {quoted(other)} on line {lines[other]}. "
        "Use one throughout."
    )
