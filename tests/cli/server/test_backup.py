import shutil
import sqlite3
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count

import pytest

from testbed.api import ANY_DAY, only
from testbed.databases import migrated
from tests.support.command import fanmill


@pytest.fixture
def back_up(sqlite_url):
    return lambda *arguments, **options: fanmill(
        "backup", *arguments, **{"FANMILL_DATABASE_URL": sqlite_url} | options
    )


def test_a_backup_taken_under_traffic_restores_and_goes_on(quick_api, back_up, open_api, tmp_path):
    api, file, done = quick_api, tmp_path / "the #1 backup?.db", threading.Event()
    api.create(reward={"window_seconds": 60}, stop=ANY_DAY)
    api.create("busy")
    arms = [choice["arm"] for choice in api.visit(range(8), only("b"))]
    api.analyse(after=2)
    key = api.call("POST", "/admin/keys", {"name": "ci", "role": "viewer"})["key"]

    def traffic():
        for start in count(0, 10):
            api.choose_many(range(start, start + 10), "busy")
            if done.is_set():
                return

    with ThreadPoolExecutor() as pool:
        writing = pool.submit(traffic)
        try:
            assert "Copied" in back_up(file).stdout
        finally:
            done.set()
        writing.result()

    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    (tmp_path / "restored").mkdir()
    copy = shutil.copy(file, tmp_path / "restored" / "fanmill.db")
    restored = open_api(migrated(f"sqlite:///{copy}"))
    assert restored.status()["arms"] == api.status()["arms"]
    assert [choice["arm"] for choice in restored.choose_many(range(8))] == arms
    assert restored.http.get("/metrics", headers={"Authorization": f"Bearer {key}"}).is_success
    exported = restored.http.get("/admin/experiments/busy/export?format=jsonl").text
    assert exported.count("\n") == restored.status("busy")["decisions"]
    restored.visit(range(8, 300), only("b"))
    restored.analyse(after=2)
    assert restored.status()["winner"] == "b"
    with closing(sqlite3.connect(copy)) as connection:
        assert connection.execute("PRAGMA journal_mode").fetchone() == ("wal",)


def test_a_file_is_replaced_only_by_force_and_the_database_never(back_up, tmp_path):
    file = tmp_path / "backup.db"
    file.write_text("precious")
    assert "--force" in back_up(file, code=1).stderr
    assert file.read_text() == "precious"
    back_up(file, "--force")
    assert file.read_bytes().startswith(b"SQLite format 3")
    assert "live database" in back_up(tmp_path / "fanmill.db", "--force", code=1).stderr


def test_what_cannot_be_backed_up_is_explained_and_leaves_nothing_behind(back_up, tmp_path):
    file, junk = tmp_path / "backup.db", tmp_path / "junk.db"
    junk.write_text("not a database" * 100)
    before = set(tmp_path.iterdir())
    for url, cause in [
        ("postgresql://localhost/fanmill", "pg_dump"),
        (f"sqlite:///{tmp_path}/missing.db", "no database at"),
        (f"sqlite:///{junk}", "not a database"),
    ]:
        assert cause in back_up(file, code=1, FANMILL_DATABASE_URL=url).stderr
    assert "No such file" in back_up(tmp_path / "missing" / "backup.db", code=1).stderr
    assert set(tmp_path.iterdir()) == before


def test_further_metrics_are_not_taken_for_damage_but_a_broken_page_is(
    quick_api, back_up, tmp_path
):
    quick_api.create(metrics=[{"event": "refund"}])
    quick_api.choose_many(range(10))
    file = tmp_path / "backup.db"
    back_up(file)

    with closing(sqlite3.connect(file)) as copy:
        assert copy.execute("SELECT count(*) FROM outcomes").fetchone() == (10,)
        ((page, size),) = copy.execute(
            "SELECT rootpage, page_size FROM sqlite_master, pragma_page_size WHERE name = 'rewards'"
        )
    with file.open("r+b") as damaged:
        damaged.seek((page - 1) * size)
        damaged.write(bytes(size))
    refused = back_up(tmp_path / "second.db", code=1, FANMILL_DATABASE_URL=f"sqlite:///{file}")
    assert "damaged" in refused.stderr or "malformed" in refused.stderr
    assert not (tmp_path / "second.db").exists()
