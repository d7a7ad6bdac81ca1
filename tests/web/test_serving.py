"""What only a real `fanmill serve` can show, with its workers and its background process."""

import json
import os
import shutil
import socket
import sqlite3
from contextlib import ExitStack, closing

import httpx
import pytest
from standardwebhooks import Webhook

from fanmill.app.operations import background
from testbed.api import ADMIN_KEY, ANY_DAY, CLIENT_KEY, only
from testbed.processes import wait_for
from testbed.scraping import scrape

SECRET = "whsec_" + "c2VjcmV0" * 4


def connect_to_each_worker(server, stack):
    """A connection that is kept alive stays with the worker that took it."""
    found = {}

    def connect():
        options = {"limits": httpx.Limits(keepalive_expiry=None), "trust_env": False, "timeout": 60}
        http = httpx.Client(base_url=server.url, headers={"X-API-Key": ADMIN_KEY}, **options)
        stream = stack.enter_context(http).get("/healthz").extensions["network_stream"]
        for worker in server.workers():
            if stream.get_extra_info("client_addr") in [c.raddr for c in worker.net_connections()]:
                found[worker.pid] = http
        return len(found) == 2

    wait_for(connect)
    return list(found.values())


@pytest.mark.drill
def test_all_workers_add_up_in_the_metrics_and_drop_a_revoked_key(server):
    server.api.create("two-workers")
    key = server.api.call("POST", "/admin/keys", {"name": "two-workers", "role": "client"})["key"]

    def force(http):
        body = {"experiment": "two-workers", "force": "a"}
        return http.post("/choose", json=body, headers={"X-API-Key": key}).status_code

    with ExitStack() as stack:
        workers = connect_to_each_worker(server, stack)
        before = scrape(workers[0])["fanmill_decisions_total", "forced"]
        assert scrape(workers[1])["fanmill_decisions_total", "degraded"] == 0

        assert [force(http) for http in workers * 3] == [200] * 6

        for http in workers:
            assert scrape(http)["fanmill_decisions_total", "forced"] == before + 6
        workers[0].delete("/admin/keys/two-workers").raise_for_status()
        wait_for(lambda: force(workers[1]) == 401)


@pytest.mark.drill
def test_the_scratch_folder_may_be_deleted_under_a_running_server(start_server):
    server = start_server()
    server.api.create()
    (folder,) = server.folder.glob("fanmill-*")

    def forced(http):
        http.post("/choose", json={"experiment": "test", "force": "a"}).raise_for_status()
        return scrape(http)["fanmill_decisions_total", "forced"]

    with ExitStack() as stack:
        workers = connect_to_each_worker(server, stack)
        assert [forced(http) for http in workers] == [1, 2]
        shutil.rmtree(folder)
        assert [scrape(http)["fanmill_decisions_total", "forced"] for http in workers] == [0, 0]
        assert [forced(http) for http in workers] == [1, 2]

    # Frozen, so that no process can make the folder again before the new workers need it.
    server.freeze()
    shutil.rmtree(folder)
    for child in server.family()[1:]:
        child.kill()
    server.thaw()
    server.wait_until_ready()
    assert forced(server.api.http) == 1
    server.stop()
    assert (server.process.returncode, folder.exists()) == (0, False)
    assert "Traceback" not in server.log.read_text()


@pytest.mark.drill
def test_the_background_process_notifies_and_tidies_and_a_crash_loses_nothing(
    start_server, receiver
):
    receiver.may_answer.clear()
    settings = {"webhook_url": receiver.url, "webhook_secret": SECRET, "log_format": "json"}
    server = start_server(workers=1, **settings)
    api = server.api
    api.create("first")
    api.choose("u", "first")
    api.steer("conclude", "first", winner="a")
    api.steer("archive", "first")
    api.call("DELETE", "/admin/experiments/first")
    unanswered, _ = receiver.received.get(timeout=60)

    # The receiver still holds the first, and the analyser goes on regardless.
    api.create(stop=ANY_DAY)
    api.visit(range(200), only("b"))
    wait_for(lambda: api.status()["winner"])
    (analyser,) = server.analysers()
    analyser.kill()
    receiver.may_answer.set()

    with closing(sqlite3.connect(server.folder / "data" / "fanmill.db", timeout=60)) as database:
        # As if the dead sender's claim, and the wait after a deletion, had run out.
        database.executescript(
            "UPDATE outbox SET due_at = 0; UPDATE experiments SET ended_at = 0 WHERE key IS NULL"
        )
        left = "SELECT (SELECT count(*) FROM outbox), (SELECT count(*) FROM decisions)"
        wait_for(lambda: database.execute(left).fetchone() == (0, 200))
    told = {h["webhook-id"]: Webhook(SECRET).verify(body, h) for h, body in receiver.taken()}
    assert told[unanswered["webhook-id"]]["text"].startswith("first: The experiment was stopped by")
    kinds = {one["type"] for one in told.values() if one["data"]["experiment"] == "test"}
    assert kinds >= {"experiment.eliminated", "experiment.concluded"}

    # A header that was put together wrongly, which gunicorn quotes in its log.
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(f"GET /metrics HTTP/1.1\r\nBearer {CLIENT_KEY}: x\r\n\r\n".encode())
        assert b" 400 " in connection.recv(100)
    log = server.log.read_text()
    lines = [json.loads(line) for line in log.splitlines()]
    assert any("Invalid request" in line["message"] for line in lines)
    assert any("Starting another" in line["message"] for line in lines)
    assert not [secret for secret in (ADMIN_KEY, CLIENT_KEY, "private-path") if secret in log]


def test_a_hung_analyser_is_ended_so_that_another_starts(monkeypatch, caplog):
    monkeypatch.setattr(background, "STUCK_SECONDS", 0.01)
    monkeypatch.setattr(background, "LOOK_SECONDS", 0.01)
    assert background.Watchdog(os.getppid()).wait() == 1
    assert "hung" in caplog.text


@pytest.mark.drill
def test_a_large_batch_writes_no_temporary_file(start_server, tmp_path, monkeypatch):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setenv("SQLITE_TMPDIR", str(scratch))
    # SQLite unlinks such a file at once, so only the folder's time shows it.
    os.utime(scratch, (0, 0))
    server = start_server(workers=1)
    server.api.create()

    server.api.choose_many(f"{number * 7919 % 5000:036}" for number in range(5000))

    assert server.api.status()["decisions"] == 5000
    assert scratch.stat().st_mtime == 0
