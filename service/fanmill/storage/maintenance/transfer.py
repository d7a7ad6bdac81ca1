"""Copying a whole installation from SQLite to PostgreSQL, for `fanmill copy-database`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psycopg
from sqlalchemy import Connection, Engine, Table, cast, column, exc, func, select, table
from sqlalchemy.dialects.postgresql import REGCLASS

from fanmill.domain.errors import Conflict, NotFound, Unavailable
from fanmill.storage.maintenance.migration import is_busy, is_current, upgrade
from fanmill.storage.sql.database import cause
from fanmill.storage.sql.dialect import transaction
from fanmill.storage.sql.tables import installation, metadata

PAGE_ROWS = 5000

_SQLITE_SEQUENCES = table("sqlite_sequence", column("name"), column("seq"))


@contextmanager
def sole_use(source: Engine) -> Iterator[Connection]:
    """A connection that keeps everyone else out of the SQLite file, or a refusal.

    A snapshot would be consistent too, but a server that went on writing would acknowledge rewards
    that the copy never gets.
    """
    file = Path(source.url.database or "")
    if not file.is_file():
        raise NotFound(
            f"There is no database at {file}. Set FANMILL_DATA_DIR as for `fanmill serve`."
        )
    try:
        with source.connect() as connection:
            connection.exec_driver_sql("PRAGMA locking_mode = EXCLUSIVE").all()
            with transaction(connection):
                if not is_current(connection, name=str(file)):
                    raise Conflict(
                        f"{file} does not have this release's schema. Run `fanmill serve` on it"
                        " once, stop that, and copy again."
                    )
                yield connection
    except exc.DBAPIError as error:
        if is_busy(error):
            raise Conflict(
                f"{file} is in use. Stop `fanmill serve` first, or what it writes from now on"
                " would be left behind. Nothing was copied."
            ) from error
        raise Unavailable(f"Cannot read {file}: {cause(error)}") from error
    finally:
        source.dispose()


def row_counts(connection: Connection) -> dict[str, int]:
    counting = {one.name: select(func.count()).select_from(one) for one in metadata.sorted_tables}
    return {name: connection.execute(query).scalar_one() for name, query in counting.items()}


def copy_all(source: Connection, target: Engine, advance: Callable[[int], None]) -> None:
    """Make the tables and fill them in one transaction, so that a failure leaves nothing behind."""
    try:
        with target.connect() as connection, transaction(connection):
            upgrade(connection, name="--to")
            _claim(connection)
            for one in metadata.sorted_tables:
                _copy_rows(source, connection, one, advance)
                _continue_ids(source, connection, one)
                connection.exec_driver_sql(f"ANALYZE {_quoted(connection, one.name)}")
    except (exc.DBAPIError, psycopg.Error) as error:
        if not isinstance(getattr(error, "orig", error), psycopg.Error):
            raise
        raise Unavailable(f"--to: {cause(error)}. Nothing was copied.") from error
    finally:
        target.dispose()


def _claim(target: Connection) -> None:
    """Lock the target, and refuse it unless it is empty. Freshly migrated tables are empty."""
    names = ", ".join(_quoted(target, one.name) for one in metadata.sorted_tables)
    target.exec_driver_sql(f"LOCK TABLE {names} IN EXCLUSIVE MODE")
    target.execute(installation.delete())
    filled = [one.name for one in metadata.sorted_tables if _has_rows(target, one)]
    if filled:
        raise Conflict(
            f"--to: the database is not empty; it has rows in {', '.join(filled)}."
            " Give a new database. Nothing was copied."
        )


def _copy_rows(
    source: Connection, target: Connection, one: Table, advance: Callable[[int], None]
) -> None:
    columns = ", ".join(_quoted(target, name) for name in one.c.keys())  # noqa: SIM118
    statement = f"COPY {_quoted(target, one.name)} ({columns}) FROM STDIN"
    driver: Any = target.connection.driver_connection
    with (
        source.execute(select(one).order_by(*one.primary_key)) as rows,
        driver.cursor() as cursor,
        cursor.copy(statement) as stream,
    ):
        for page in rows.partitions(PAGE_ROWS):
            for row in page:
                stream.write_row(row)
            advance(len(page))


def _continue_ids(source: Connection, target: Connection, one: Table) -> None:
    """Move the sequence past every id used, since events still refer to deleted experiments."""
    if (numbered := one.autoincrement_column) is None:
        return
    remembered = select(_SQLITE_SEQUENCES.c.seq).filter_by(name=one.name)
    last = max(source.scalar(query) or 0 for query in (select(func.max(numbered)), remembered))
    if last:
        sequence = func.pg_get_serial_sequence(_quoted(target, one.name), numbered.name)
        target.execute(select(func.setval(cast(sequence, REGCLASS), last)))


def _has_rows(connection: Connection, one: Table) -> bool:
    return connection.execute(select(*one.primary_key).limit(1)).first() is not None


def _quoted(connection: Connection, name: str) -> str:
    return connection.dialect.identifier_preparer.quote(name)
