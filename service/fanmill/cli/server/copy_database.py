"""`fanmill copy-database`: move an installation from SQLite to PostgreSQL."""

import os
import re
from contextlib import suppress

import click
from sqlalchemy import URL, exc, make_url

from fanmill.app.settings import ENCODED, POSTGRES_URL, read_settings
from fanmill.cli.terminal import print_table, progress, say
from fanmill.domain.errors import Invalid
from fanmill.storage.maintenance.transfer import copy_all, row_counts, sole_use
from fanmill.storage.sql.database import open_engine


@click.command()
@click.option("--to", "target", required=True, metavar="URL", help="An empty PostgreSQL database.")
def command(target: str) -> None:
    """Copy a stopped installation from SQLite to PostgreSQL.

    The source is the database that `fanmill serve` would use, and is left as it is.
    """
    address = _postgres_address(target)
    source = read_settings(os.environ).database
    if source.get_backend_name() != "sqlite":
        raise Invalid(
            "FANMILL_DATABASE_URL names the source, which must be SQLite: unset it to copy from"
            " the data directory. Between PostgreSQL servers, use pg_dump."
        )
    with sole_use(open_engine(source)) as connection:
        counts = row_counts(connection)
        with progress("Copying", sum(counts.values())) as advance:
            copy_all(connection, open_engine(address), advance)
    print_table(["Table", "Rows"], [(name, f"{rows:,}") for name, rows in counts.items() if rows])
    say()
    say("Copied. Now set FANMILL_DATABASE_URL to the new database, and start Fanmill.")
    say("Give every node the same FANMILL_ADMIN_KEY and FANMILL_CLIENT_KEY as before.")


def _postgres_address(text: str) -> URL:
    with suppress(exc.ArgumentError, ValueError):
        if re.match(POSTGRES_URL, text):
            return make_url(text)
    # The address is not echoed, since it may hold a password.
    raise Invalid(f"--to must be postgresql://USER:PASSWORD@HOST/DATABASE, {ENCODED}.")
