"""`fanmill export`: download an experiment's decisions, rewards or events."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import click

from fanmill.cli.admin.remote import Remote, experiment_path, url_option
from fanmill.domain.errors import Invalid


@click.command()
@click.argument("experiment")
@click.option(
    "--rows",
    type=click.Choice(("decisions", "rewards", "events")),
    default="decisions",
    show_default=True,
    help="What each row is.",
)
@click.option(
    "--format",
    "form",
    type=click.Choice(("csv", "jsonl")),
    help="[default: jsonl if FILE ends in .jsonl, else csv]",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    default="-",
    help="Write here, not to stdout.",
)
@url_option
def command(experiment: str, rows: str, form: str | None, output: Path, url: str) -> None:
    """Write out an experiment's decisions, rewards or logged events."""
    query = {"rows": rows, "format": form or ("jsonl" if output.suffix == ".jsonl" else "csv")}
    with (
        Remote(url) as remote,
        remote.stream("GET", experiment_path(experiment, "export"), query=query) as response,
        _opened(output) as file,
    ):
        file.writelines(response.iter_bytes())


@contextmanager
def _opened(output: Path) -> Iterator[BinaryIO]:
    """Open the output. A file gets its name only when whole, so half an export cannot pass."""
    piped = str(output) == "-"
    try:
        if piped:
            yield sys.stdout.buffer
            sys.stdout.buffer.flush()
            return
        if output.exists() and not output.is_file():
            with output.open("wb") as device:
                yield device
            return
        target = output.resolve()
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".fanmill-export-") as folder:
            with Path(folder, "draft").open("wb") as draft:
                yield draft
            Path(draft.name).replace(target)
    except BrokenPipeError:
        # As after `| head`: click ends quietly.
        raise
    except OSError as error:
        raise Invalid(
            f"Cannot write {'to stdout' if piped else output}: {error.strerror}."
        ) from error
