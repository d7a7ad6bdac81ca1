"""Saving evidence on SQLite, where every request waits for it."""

from pathlib import Path

import pytest
from sqlalchemy.exc import IntegrityError

from fanmill.storage.sql.dialect import transaction
from fanmill.storage.state import evidence

MEGABYTE = 2**20


@pytest.fixture
def connection(quick_api):
    quick_api.create()
    with quick_api.service.database.engine.connect() as opened:
        yield opened


def save(connection, analysis):
    with transaction(connection):
        evidence.save(connection, 1, analysis, evidence.findings(connection, 1))


def test_new_evidence_costs_its_own_size_and_not_the_old_ones_too(connection, sqlite_url):
    save(connection, b"a" * MEGABYTE)
    connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").all()

    save(connection, b"b" * (MEGABYTE + 1))

    written = Path(sqlite_url.removeprefix("sqlite:///") + "-wal").stat().st_size
    assert MEGABYTE < written < 1.2 * MEGABYTE


def test_whatever_is_deleted_next_is_wiped_even_after_a_failed_save(connection):
    def wiping():
        return connection.exec_driver_sql("PRAGMA secure_delete").scalar()

    connection.exec_driver_sql(
        "CREATE TRIGGER refuse BEFORE UPDATE ON analyses WHEN length(NEW.course) > 1"
        " BEGIN SELECT RAISE(ABORT, 'refused'); END"
    )
    for _ in range(2):
        save(connection, b"a")
        assert wiping() == 1
        with pytest.raises(IntegrityError):
            save(connection, b"refused")
        assert wiping() == 1
