"""The ids in a column. An id that a spreadsheet changed would match nobody, or somebody else."""

import re

from fanmill.domain.errors import Invalid
from fanmill.files.sheet import ENCODING_CURE

_NOT_TEXT = re.compile(r"[\x00\ud800-\udfff\ufffd]")
_MANGLED = re.compile(
    r"""
      \d ([.,]\d+)? [eE]\+ \d+                  # 1.23457E+15
    | \d+ [.,]00?                               # 1234.0
    | \d{1,3} ([,\s'’]\d{3})+ ([.,]00?)?        # 1,234,567
    | [1-9]\d{0,2} (\.\d{3}){1,2} (,00?)?       # 1.234.567, but not an IP address
    | =".*" | \#[A-Z/0]+[!?] | \#N/A            # a formula, or its error
    | .* [\x01-\x1f] .*                         # cells that have run together
    """,
    re.VERBOSE | re.DOTALL,
)


def read_id(text: str, *, verbatim: bool) -> str:
    """Check an id. An error's text is written to follow the name of the cell."""
    if _NOT_TEXT.search(text):
        raise Invalid(f"shows that the file has another encoding. {ENCODING_CURE}.")
    if not verbatim and _MANGLED.fullmatch(text):
        raise Invalid(
            "looks like an id that a spreadsheet or a data frame has changed. Export the column "
            "as text, or give --verbatim-ids if your app writes it so."
        )
    return text
