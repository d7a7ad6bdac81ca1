"""Named columns of a delimited text file, as a spreadsheet or a database exports it."""

import csv
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from msgspec import Struct

from fanmill.domain.errors import Invalid

DELIMITERS = ",;\t|"
HEADER_WITHIN_LINES = 100
LONGEST_QUOTE = 60

# Bytes that the encoding does not explain, and the NULs of UTF-16 or of a workbook.
UNDECODED = re.compile(r"[\x00\udc80-\udcff]")
ENCODING_CURE = "Save it as CSV in UTF-8, or give --encoding, such as cp1252 or utf-16"


class Header(Struct, frozen=True, kw_only=True):
    line: int
    delimiter: str
    names: tuple[str, ...]


class Sheet:
    """The rows below the first line that names every one of `columns` (two at least).

    That line also settles the delimiter, so nothing is guessed from the data.
    """

    def __init__(self, lines: Iterable[str], columns: Sequence[str]) -> None:
        lines = iter(lines)
        head = list(islice(lines, HEADER_WITHIN_LINES))
        self.header = _find_header(head, columns)
        self._lines = chain(head[self.header.line :], lines)

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        """Each row's line number and its cells. Blank rows are passed over."""
        header = self.header
        reader = csv.reader(
            self._lines, delimiter=header.delimiter, skipinitialspace=True, strict=True
        )
        named = max(number for number, name in enumerate(header.names, 1) if name)
        line, width = header.line + 1, 0
        try:
            for cells in reader:
                if "".join(cells).strip():
                    # A stray delimiter shifts the cells after it, so every row must be as wide.
                    width = width or max(len(cells), named)
                    if len(cells) != width or "".join(cells[len(header.names) :]).strip():
                        raise _ragged(header, line, cells, width)
                    yield line, cells
                line = header.line + reader.line_num + 1
        except csv.Error as error:
            raise Invalid(
                f"line {line}: a quotation mark is not closed where its cell ends ({error}). "
                'Put the whole cell in quotes, and write one inside it as "".'
            ) from error


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    """Bytes that do not decode are kept as they are: they only matter in a cell that is used."""
    try:
        with path.open(encoding=encoding, errors="surrogateescape", newline="") as file:
            yield from file
    except OSError as error:
        raise Invalid(f"cannot be read: {error.strerror}.") from error
    except LookupError as error:
        raise Invalid(f"--encoding {quoted(encoding)} is unknown. Try cp1252 or utf-16.") from error
    except UnicodeError as error:
        raise Invalid(f"is not {encoding} text. {ENCODING_CURE}.") from error


def tidy(text: str) -> str:
    """Without the differences that nobody can see: spacing, and how accents are composed."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def quoted(text: str) -> str:
    """A cell as a message shows it."""
    return repr(text if len(text) <= LONGEST_QUOTE else f"{text[:LONGEST_QUOTE]}…")


def loose(name: str) -> str:
    return re.sub(r"[\s_\ufeff-]", "", tidy(name).casefold())


def _find_header(head: list[str], columns: Sequence[str]) -> Header:
    candidates = sorted(_candidates(head), key=lambda header: header.line)
    if not candidates:
        raise Invalid("is empty. It needs a line of column names, and rows below it.")

    def missing(header: Header) -> list[str]:
        names = set(map(loose, header.names))
        return [column for column in columns if loose(column) not in names]

    nearest = min(candidates, key=lambda header: len(missing(header)))
    if not missing(nearest):
        return nearest
    if len(missing(nearest)) == len(columns):
        nearest = max(candidates, key=lambda header: sum(map(bool, header.names)))
    if UNDECODED.search("".join(head[: nearest.line])):
        raise Invalid(f"is a workbook, or text in another encoding. {ENCODING_CURE}.")
    raise Invalid(
        f"has no column {' or '.join(map(quoted, missing(nearest)))}. Line {nearest.line} has "
        f"{', '.join(quoted(name) for name in nearest.names[:40] if name)}."
    )


def _candidates(head: list[str]) -> Iterator[Header]:
    for delimiter in DELIMITERS:
        reader = csv.reader(head, delimiter=delimiter, skipinitialspace=True)
        try:
            for cells in reader:
                if any(names := tuple(map(tidy, cells))):
                    yield Header(line=reader.line_num, delimiter=delimiter, names=names)
        except csv.Error:
            # Under the wrong delimiter, a whole line can be too long for one cell.
            continue


def position(header: Header, column: str) -> int:
    names = list(enumerate(header.names))
    found = [number for number, name in names if name == tidy(column)] or [
        number for number, name in names if loose(name) == loose(column)
    ]
    if len(found) > 1:
        raise Invalid(
            f"line {header.line}: columns {found[0] + 1} and {found[1] + 1} are both called "
            f"{quoted(column)}. Rename one."
        )
    return found[0]


def _ragged(header: Header, line: int, cells: list[str], width: int) -> Invalid:
    expected = len(header.names) if len(cells) == width else width
    cure = (
        "Fill the row in, or delete it if it is a note"
        if len(cells) < expected
        else f"Put quotes around any cell that holds a {header.delimiter!r}"
    )
    return Invalid(
        f"line {line}: {quoted(header.delimiter.join(cells))} has {len(cells)} "
        f"cell{'' if len(cells) == 1 else 's'}, where the table has {expected}. {cure}."
    )
