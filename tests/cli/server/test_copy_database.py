import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import inspect

from fanmill.storage.maintenance import transfer
from fanmill.storage.sql import database
from fanmill.storage.sql.database import open_engine
from testbed.faults.audit import Stored, recount
from testbed.faults.traffic import METRICS, create_experiments
from testbed.processes import free_port
from tests.support.command import cells, fanmill

AWKWARD = ["tab\there", "line\nbreak\r", "back\\slash", "\\N", "\\.", "ユーザー🙂", " padded "]


def copy_database(source, target, code=0):
    return fanmill("copy-database", "--to", target, code=code, FANMILL_DATABASE_URL=source).output


def tables_in(url):
    engine = open_engine(url)
    names = inspect(engine).get_table_names()
    engine.dispose()
    return names


def reports(api):
    paths = ["/admin/experiments", "/admin/events", "/admin/keys"]
    paths += ["/admin/experiments/regions/status?segment=country"]
    for key in (*METRICS, "regions"):
        paths += [f"/admin/experiments/{key}/{part}" for part in ("status", "history", "export")]
    return {path: api.http.get(path).raise_for_status().text for path in paths}


def on_file(url):
    return closing(sqlite3.connect(url.removeprefix("sqlite:///"), timeout=0))


@pytest.fixture
def small_source(sqlite_url, open_api):
    api = open_api(sqlite_url)
    api.create()
    api.choose("unit")
    api.service.database.close()
    return sqlite_url


def test_an_installation_moves_whole_and_carries_on(sqlite_url, empty_postgres_url, open_api):
    old = open_api(sqlite_url)
    create_experiments(old, window=60)
    old.create("regions", segments=["country"], reward={"window_seconds": 60})
    units = [*AWKWARD, *(f"unit-{number}" for number in range(10))]
    for key in (*METRICS, "regions"):
        old.choose_many(units, key, attributes={"country": "Côte d'Ivoire\t"})
    for number, unit in enumerate(units):
        old.track("purchase", unit, value=(number + 1) / 3, idempotency_key=unit)
    old.analyse(after=600)
    old.alias("unit-1", "logged-in")
    pending = old.choose("pending", "basket")
    old.call("POST", "/admin/keys", {"name": "shop", "role": "client"})
    old.create("deleted")
    old.steer("archive", "deleted")
    old.call("DELETE", "/admin/experiments/deleted")
    before = reports(old)
    old.service.database.close()
    with on_file(sqlite_url) as file:
        # As retention leaves it: only SQLite's own counter remembers the id.
        file.executescript("DELETE FROM experiments WHERE key IS NULL")

    assert "decisions 52" in cells(copy_database(sqlite_url, empty_postgres_url))

    source, target = Stored(sqlite_url).rows, Stored(empty_postgres_url).rows
    assert {name: set(rows) for name, rows in target.items()} == {
        name: set(rows) for name, rows in source.items()
    }
    new = open_api(empty_postgres_url)
    assert reports(new) == before
    assert new.choose("pending", "basket") == pending | {"reason": "sticky"}
    assert new.reward("pending", "basket", value=3)["status"] == "recorded"
    assert new.reward("\\N", "basket", value=3, idempotency_key="\\N")["status"] == "conflict"
    assert new.choose("logged-in", "basket")["reason"] == "sticky"
    assert new.choose("newcomer", "basket")["reason"] == "assigned"
    new.call("POST", "/admin/keys", {"name": "another", "role": "client"})
    new.create("fifth")
    new.analyse(after=600)
    stored = Stored(empty_postgres_url)
    assert stored.definitions[5]["key"] == "fifth"
    recount(stored, new)


def test_a_target_that_was_only_migrated_counts_as_empty(small_source, postgres_url):
    copy_database(small_source, postgres_url)
    assert len(Stored(postgres_url).rows["decisions"]) == 1


def test_a_target_that_is_not_empty_is_refused_untouched(small_source, postgres_url, open_api):
    open_api(postgres_url).create("theirs")
    before = Stored(postgres_url).rows
    assert "not empty" in copy_database(small_source, postgres_url, code=1)
    assert Stored(postgres_url).rows == before


def test_a_source_that_a_server_has_open_is_refused(
    sqlite_url, empty_postgres_url, open_api, monkeypatch
):
    monkeypatch.setattr(database, "URGENT_SECONDS", 0.1)
    running = open_api(sqlite_url)
    assert "Stop `fanmill serve` first" in copy_database(sqlite_url, empty_postgres_url, code=1)
    assert tables_in(empty_postgres_url) == []
    assert running.create()["state"] == "running"


def test_nobody_can_write_to_the_source_during_the_copy(small_source):
    with transfer.sole_use(open_engine(small_source)), on_file(small_source) as file:  # noqa: SIM117
        with pytest.raises(sqlite3.OperationalError, match="locked"):
            file.execute("DELETE FROM decisions")


def test_a_copy_that_fails_half_way_leaves_the_target_empty(small_source, empty_postgres_url):
    with on_file(small_source) as file:
        file.executescript("UPDATE schedule SET pokes = 'not a number'")
    assert "Nothing was copied" in copy_database(small_source, empty_postgres_url, code=1)
    assert tables_in(empty_postgres_url) == []


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ("UPDATE fanmill_version SET version_num = '9999'", "a newer release"),
        ("DROP TABLE fanmill_version", "Run `fanmill serve` on it once"),
    ],
)
def test_a_source_with_another_schema_is_refused(damage, message, sqlite_url, empty_postgres_url):
    with on_file(sqlite_url) as file:
        file.executescript(damage)
    assert message in copy_database(sqlite_url, empty_postgres_url, code=1)


def test_a_wrong_source_or_target_is_named_without_its_password(sqlite_url, tmp_path):
    nowhere = f"postgresql://user:hunter2@127.0.0.1:{free_port()}/fanmill"
    (tmp_path / "notes.txt").write_text("not a database, though long enough to be one" * 20)
    cases = [
        (sqlite_url, "sqlite:///other.db", "--to must be postgresql://"),
        (sqlite_url, "postgresql://user:hunter2@127.0.0.1:port/db", "--to must be postgresql://"),
        (sqlite_url, nowhere.replace("hunter2", "p@hunter2"), "percent-encoded"),
        (sqlite_url, nowhere, "Connection refused"),
        (nowhere, nowhere, "must be SQLite"),
        (f"sqlite:///{tmp_path / 'missing.db'}", nowhere, "There is no database at"),
        (f"sqlite:///{tmp_path / 'notes.txt'}", nowhere, "not a database"),
    ]
    for source, target, message in cases:
        assert message in (output := copy_database(source, target, code=1))
        assert "hunter2" not in output
    assert not (tmp_path / "missing.db").exists()
