"""`fanmill backup`: back up a SQLite database. `storage/maintenance/backup.py` does the copy."""

import os
from pathlib import Path

import click

from fanmill.app.settings import read_settings
from fanmill.cli.terminal import say
from fanmill.domain.errors import Conflict, Invalid, NotFound
from fanmill.storage.maintenance.backup import back_up


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
def command(file: Path, force: bool) -> None:
    """Copy the SQLite database to FILE, while the service runs.

    To restore it, copy FILE to fanmill.db in an empty data directory, and serve from there.
    """
    database = _database()
    if file.resolve() in [Path(f"{database}{suffix}") for suffix in ("", "-wal", "-shm")]:
        raise Invalid(f"{file} is part of the live database. Name another file.")
    if file.exists() and not force:
        raise Conflict(f"{file} exists. Name another file, or replace it with --force.")
    try:
        back_up(database, file)
    except OSError as error:
        raise Invalid(f"Cannot write {file}: {error.strerror}.") from error
    say(f"Copied {database} to {file} ({file.stat().st_size / 1e6:,.1f} MB).")


def _database() -> Path:
    url = read_settings(os.environ).database
    if url.get_backend_name() != "sqlite":
        raise Invalid("FANMILL_DATABASE_URL names PostgreSQL. Back that up with `pg_dump`.")
    database = Path(url.database or "").resolve()
    if not database.is_file():
        raise NotFound(
            f"There is no database at {database}. Set FANMILL_DATA_DIR or FANMILL_DATABASE_URL"
            " as for `fanmill serve`."
        )
    return database
