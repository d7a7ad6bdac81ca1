"""What commands print: results on stdout, warnings and progress on stderr.

Every string is shown as text, never as rich's markup or as the terminal's escape codes.
"""

import io
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager

import click
import msgspec
from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

UNKNOWN = "–"

# Control codes, and the overrides that would reverse the rest of a line.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# A name between Unicode isolates, which keep its writing direction from affecting the line.
_ISOLATED = re.compile("\u2068([^\u2066-\u2069]*)\u2069")
# A pipe or a file has no edge to wrap at.
_UNLIMITED_WIDTH = 10_000

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, not a table.")


def printable(text: str) -> str:
    """The text on one line, with its control characters spelt out."""
    parts = (
        _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), part)
        for part in _ISOLATED.split(text)
    )
    return "".join(f"\u2068{part}\u2069" if n % 2 else part for n, part in enumerate(parts))


def say(text: str = "", *, style: str = "") -> None:
    _console().print(Text(printable(text), style=style))


def warn(text: str) -> None:
    _console(stderr=True).print(Text.assemble(("Warning: ", "bold yellow"), printable(text)))


def print_json(value: object) -> None:
    """Print structs or plain values, indented."""
    click.echo(msgspec.json.format(msgspec.json.encode(value), indent=2))


def print_table(
    headers: Sequence[str],
    rows: Iterable[Sequence[str | None]],
    *,
    title: str | None = None,
    left: Collection[int] = (0,),
) -> None:
    """Columns are aligned right, as figures, but for those in `left`. None shows as a dash."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column, header in enumerate(headers):
        # Wrap cells, since a figure cut short on a narrow screen would read as another figure.
        table.add_column(
            Text(printable(header)), justify="left" if column in left else "right", overflow="fold"
        )
    for row in rows:
        table.add_row(*(Text(UNKNOWN if cell is None else printable(cell)) for cell in row))
    if title is not None:
        say(title, style="bold")
    _console().print(table)


@contextmanager
def progress(description: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Show a bar while the block runs, if stderr is a terminal. Yields `advance(steps)`."""
    console = _console(stderr=True)
    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    ) as bar:
        task = bar.add_task(printable(description), total=total)
        yield lambda steps: bar.advance(task, steps)


def _console(*, stderr: bool = False) -> Console:
    console = Console(stderr=stderr)
    if isinstance(console.file, io.TextIOWrapper):
        # A name that the terminal's encoding lacks must not cost the whole result.
        console.file.reconfigure(errors="backslashreplace")
    if not console.is_terminal:
        console.width = _UNLIMITED_WIDTH
    return console
