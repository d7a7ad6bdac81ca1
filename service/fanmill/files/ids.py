"""The ids in a column. An id that a spreadsheet changed would match nobody, or somebody else."""

import re
from decimal import Decimal

from fanmill.domain.errors import Invalid
from fanmill.files.sheet import ENCODING_CURE, MISSING

_NOT_TEXT = re.compile(r"[\x00\ud800-\udfff\ufffd]")
# A whole number as data frames write a float: 17850.0, or 1.2345678E7.
_FLOAT = re.compile(r"-?(?:(?:0|[1-9]\d*)[.,]00?|[1-9]\.\d{1,20}[eE]\+?\d\d?)", re.ASCII)
# A float holds every whole number below this exactly.
_EXACT_BELOW = 2**53
_MANGLED = re.compile(
    r"""
      \d ([.,]\d+)? [eE]\+ \d+                  # 1.23457E+15
    | \d \.\d+ [eE] \d+                         # 1.2E7
    | -? \d+ [.,]00?                            # 12345678901234568.0
    | \d{1,3} ([,\s'’]\d{3})+ ([.,]00?)?        # 1,234,567
    | [1-9]\d{0,2} (\.\d{3}){1,2} (,00?)?       # 1.234.567, but not an IP address
    | =".*" | \#[A-Z/0]+[!?] | \#N/A            # a formula, or its error
    | .* [\x01-\x1f] .*                         # cells that have run together
    """,
    re.VERBOSE | re.DOTALL,
)


def is_missing(text: str) -> bool:
    """Whether an id is what a program writes for having none."""
    return MISSING.fullmatch(text) is not None or text.casefold() == "none"


def read_id(text: str, *, verbatim: bool) -> str:
    """The id in a cell. An error's text is written to follow the name of the cell."""
    if _NOT_TEXT.search(text):
        raise Invalid(f"shows that the file has another encoding. {ENCODING_CURE}.")
    if verbatim:
        return text
    if _FLOAT.fullmatch(text) and (whole := _whole(text)):
        return whole
    if _MANGLED.fullmatch(text):
        raise Invalid(
            "looks like an id that a spreadsheet or a data frame has changed. Export the column "
            "as text, or give --verbatim-ids if your app writes it so."
        )
    return text


def _whole(text: str) -> str | None:
    """A float's whole number, if the text spells out its every digit and a float can hold them."""
    number = Decimal(text.replace(",", "."))
    is_spelt_out = int(number.as_tuple().exponent) <= 0
    is_exact = abs(number) < _EXACT_BELOW and number == int(number)
    return str(int(number)) if is_spelt_out and is_exact else None
