import sqlite3
from contextlib import closing
from functools import partial

import pytest
from sqlalchemy import event, inspect, text

from fanmill.domain.errors import Conflict, Unavailable
from fanmill.storage.maintenance.migration import VERSION_TABLE, migrate
from fanmill.storage.sql.database import open_engine
from fanmill.storage.sql.tables import metadata


@pytest.fixture(params=["sqlite", "postgres"])
def empty_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'new.db'}"
    return request.getfixturevalue("empty_postgres_url")


@pytest.fixture
def connect():
    engines = []

    def opened(url, statements=None):
        engines.append(engine := open_engine(url))
        if statements is not None:
            event.listen(engine, "before_cursor_execute", lambda *call: statements.append(call[2]))
        return engine

    yield opened
    for engine in engines:
        engine.dispose()


def test_nodes_that_start_together_migrate_once(empty_url, connect, together):
    statements = []
    engines = [connect(empty_url, statements) for _ in range(6)]
    together(*(partial(migrate, engine) for engine in engines))
    assert sum("CREATE TABLE decisions" in statement for statement in statements) == 1
    assert set(inspect(engines[0]).get_table_names()) == {*metadata.tables, VERSION_TABLE}


def test_a_migration_that_fails_leaves_nothing_behind(empty_url, connect):
    engine = connect(empty_url)
    with engine.connect() as connection:
        connection.execute(text("CREATE TABLE sessions (of_another_program integer)"))
    with pytest.raises(Unavailable, match=r"sessions.* already exists"):
        migrate(engine)
    assert inspect(engine).get_table_names() == ["sessions"]


def test_a_database_from_a_newer_release_is_refused_untouched(database_url, connect):
    with connect(database_url).connect() as connection:
        connection.execute(text(f"UPDATE {VERSION_TABLE} SET version_num = '9999'"))
    statements = []
    with pytest.raises(Conflict, match=r"newer release.*9999"):
        migrate(connect(database_url, statements))
    assert statements
    assert all(s.lstrip().startswith(("SELECT", "PRAGMA main.table_info")) for s in statements)


def test_a_restored_sqlite_file_gets_its_write_ahead_log_back(sqlite_url, connect):
    with closing(sqlite3.connect(sqlite_url.removeprefix("sqlite:///"))) as connection:
        connection.execute("PRAGMA journal_mode = DELETE")
    migrate(engine := connect(sqlite_url))
    with engine.connect() as connection:
        assert connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal"


def test_a_sqlite_too_old_is_refused_before_anything_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.34.1")
    with pytest.raises(Conflict, match=r"needs SQLite 3\.35 or later.*has 3\.34\.1"):
        migrate(open_engine(f"sqlite:///{tmp_path}/fanmill.db"))
    assert list(tmp_path.iterdir()) == []
