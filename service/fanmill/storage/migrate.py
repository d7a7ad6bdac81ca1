"""Bringing a database up to this release's schema."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, Engine, exc

from fanmill.domain.errors import Conflict, Unavailable
from fanmill.storage.dialect import Lock, hold, is_postgres, transaction

VERSION_TABLE = "fanmill_version"


def migrate(engine: Engine) -> None:
    """Migrate in one transaction, under a lock, so that nodes which start together do it once."""
    try:
        with engine.connect() as connection:
            _migrate(connection)
    except exc.DBAPIError as error:
        cause = " ".join(str(error.orig).split())
        raise Unavailable(f"FANMILL_DATABASE_URL: cannot open the database: {cause}") from error


def _migrate(connection: Connection) -> None:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_scripts()).replace("%", "%%"))
    known = [script.revision for script in ScriptDirectory.from_config(config).walk_revisions()]
    if _is_current(connection, known):
        return
    if not is_postgres(connection):
        connection.exec_driver_sql("PRAGMA journal_mode = WAL")
    elif connection.exec_driver_sql("SHOW server_encoding").scalar() != "UTF8":
        raise Conflict("FANMILL_DATABASE_URL: the database must have the encoding UTF8.")
    with transaction(connection):
        hold(connection, Lock.MIGRATION)
        if not _is_current(connection, known):
            command.upgrade(config, "head")


def _is_current(connection: Connection, known: list[str]) -> bool:
    context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
    found = context.get_current_revision()
    if found is not None and found not in known:
        raise Conflict(
            f"FANMILL_DATABASE_URL: a newer release of Fanmill wrote this database (schema {found};"
            f" this one knows {known[0]}). Upgrade Fanmill. Nothing was changed."
        )
    return found == known[0]


def _scripts() -> Path:
    """Inside the package when installed from a wheel; at the top of a checkout."""
    package = Path(__file__).parents[1]
    installed = package / "migrations"
    return installed if installed.is_dir() else package.parents[1] / "migrations"
