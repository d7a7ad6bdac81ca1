"""Reading the rows of an upload as rewards. The file is read several times, never held whole."""

import hashlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct

from fanmill.app.decisions.requests import RewardRequest
from fanmill.app.parsing import convert
from fanmill.cli.admin.upload.columns import FLAGS, find_columns
from fanmill.domain.errors import Invalid
from fanmill.files.ids import read_id
from fanmill.files.json_lines import JsonLines, all_fields, is_json
from fanmill.files.numerals import NumberColumn
from fanmill.files.sheet import MISSING, BadRow, OnBad, Sheet, position, quoted, read_lines, tidy
from fanmill.files.times import TimeColumn

# An empty cell, as databases write it.
_NULLS = frozenset(("", "\\N", "\\\\N", "NULL", "null"))


class Source(Struct, frozen=True, kw_only=True):
    """A file, and how to read it."""

    path: Path
    # The columns that flags name, by field.
    named: dict[str, str]
    # The event or the experiment of the whole file, by field.
    fixed: dict[str, str]
    where: tuple[tuple[str, str], ...]
    encoding: str
    decimal: str | None
    blank: Literal["none", "zero", "skip"] | None
    times: TimeColumn
    verbatim_ids: bool


class Row(NamedTuple):
    line: int
    reward: msgspec.Raw


class RewardFile:
    """A file of rewards. It is surveyed on opening, to refuse a bad file before any is sent."""

    def __init__(self, source: Source) -> None:
        self._source = source
        before = _version(source.path)
        self._open = _opener(source)
        self._header = header = self._open(_pass_over).header
        self._columns = find_columns(header, source.named, source.fixed, dict(source.where))
        self.has_keys = "idempotency_key" in self._columns
        self._values = NumberColumn(
            self._name("value"), decimal=source.decimal, delimiter=header.delimiter
        )
        an_id = partial(read_id, verbatim=source.verbatim_ids)
        self._readers: dict[str, Callable[[str], object]] = dict.fromkeys(FLAGS, an_id)
        self._readers |= {"value": self._values.read, "at": source.times.read}
        self.rows = 0
        self._survey()
        with source.path.open("rb") as file:
            self._hash = hashlib.file_digest(file, "sha256").hexdigest()[:24]
        if _version(source.path) != before:
            raise Invalid("is still being written. Import it when it is whole.")
        self._check_some_row_reads()

    def rewards(self, on_bad: OnBad, on_skipped: Callable[[], None]) -> Iterator[Row]:
        for line, cells in self._cells(on_bad, on_skipped):
            try:
                yield Row(line, msgspec.Raw(msgspec.json.encode(self._reward(line, cells))))
            except Invalid as error:
                on_bad(BadRow(line, error.detail))

    def _survey(self) -> None:
        def count(*row: BadRow) -> None:
            self.rows += 1

        first_blank, has_values = None, False
        for line, cells in self._cells(count, count):
            count()
            if "value" in cells:
                self._values.see(line, cells["value"])
                has_values = True
            elif first_blank is None and "unit" in cells:
                first_blank = line
        if first_blank and has_values and self._values.is_yes_or_no and not self._source.blank:
            raise Invalid(
                f"line {first_blank}: {quoted(self._name('value'))} is empty, and elsewhere says "
                "yes or no. Give --blank zero for no, --blank skip to leave such rows out, or "
                "--blank none to send them without a value, which a binary metric counts as yes."
            )

    def _check_some_row_reads(self) -> None:
        """Refuse a file with no readable row: a flag is missing, and saying so once is enough."""
        bad: list[BadRow] = []
        rows = self.rewards(lambda row: None if bad else bad.append(row), lambda: None)
        if next(rows, None) is None and bad:
            raise Invalid(f"has no row that can be read. The first is {bad[0].detail}")

    def _cells(
        self, on_bad: OnBad, on_skipped: Callable[[], None]
    ) -> Iterator[tuple[int, dict[str, str]]]:
        """The wanted rows, each with the cells that are not empty, by field."""
        source, columns = self._source, self._columns.items()
        wanted = [(position(self._header, name), tidy(value)) for name, value in source.where]
        blank = source.blank if "value" in self._columns else None
        # Files that were joined end to end repeat their header.
        heading = {field: self._name(field) for field in self._columns}
        for line, row in self._open(on_bad):
            cells = {
                f: text for f, number in columns if (text := row[number].strip()) not in _NULLS
            }
            if blank == "zero":
                cells.setdefault("value", "0")
            if (
                cells == heading
                or (blank == "skip" and "value" not in cells)
                or any(tidy(row[number]) != value for number, value in wanted)
            ):
                on_skipped()
            else:
                yield line, cells

    def _reward(self, line: int, cells: dict[str, str]) -> dict[str, Any]:
        source = self._source
        if "unit" not in cells or (not source.verbatim_ids and MISSING.fullmatch(cells["unit"])):
            shown = f" ({quoted(cells['unit'])})" if "unit" in cells else ""
            raise Invalid(f"{quoted(self._name('unit'))} is empty{shown}. A reward needs a unit.")
        if "at" in self._columns and "at" not in cells:
            raise Invalid(f"{quoted(self._name('at'))} is empty. Say when it happened.")
        if self.has_keys and "idempotency_key" not in cells:
            raise Invalid(
                f"{quoted(self._name('idempotency_key'))} is empty, so the row would count again "
                "in another export. Fill it in, or give --idempotency-key '' to use no keys."
            )
        reward: dict[str, Any] = {"idempotency_key": f"{self._hash}:{line}", **source.fixed}
        for field, text in cells.items():
            try:
                if source.fixed.get(field, text) != text:
                    raise Invalid(
                        f"is not the --{field} given. Pick rows with --where, "
                        f"or give {FLAGS[field]} '' to override the column."
                    )
                reward[field] = self._readers[field](text)
            except Invalid as error:
                where = f"{quoted(text)} in {quoted(self._name(field))}"
                raise Invalid(f"{where} {error.detail}") from None
        convert(reward, RewardRequest)
        return reward

    def _name(self, field: str) -> str:
        return self._header.names[self._columns[field]] if field in self._columns else field


def _opener(source: Source) -> Callable[[OnBad], Sheet | JsonLines]:
    """A function that reads the file again from its start."""
    lines = partial(read_lines, source.path, source.encoding)
    named = filter(None, ({"unit": "unit"} | source.named).values())
    needed = [*named, *dict(source.where)]
    if is_json(source.path, next(lines(), "")):
        # A warehouse leaves nulls out, so a field may first appear on the last line.
        fields = all_fields(lines())
        return lambda on_bad: JsonLines(lines(), needed, on_bad, fields=fields)
    return lambda on_bad: Sheet(lines(), needed, on_bad)


def _version(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _pass_over(row: BadRow) -> None:
    pass
