"""The real `fanmill serve`, with two workers."""

import random
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest
from dotenv import dotenv_values

from testbed.api import ANY_DAY
from testbed.processes import Server, is_alive, wait_for

RATES = {"a": 0.1, "b": 0.8, "c": 0.3}


def fifty_at_once(call):
    with ThreadPoolExecutor(50) as pool:
        return list(pool.map(lambda _: call(), range(50)))


@pytest.mark.drill
def test_it_runs_to_a_conclusion_that_survives_being_killed(start_server, database_url):
    server = start_server(database_url=database_url)
    api, chance, rounds = server.api, random.Random(1), count(0, 100)

    api.create("race", reward={"type": "bounded", "min": 0, "max": 9, "aggregation": "sum"})
    api.create("once")
    choices = fifty_at_once(lambda: api.choose("u", "race"))
    assert Counter(choice["reason"] for choice in choices) == {"assigned": 1, "sticky": 49}
    assert len({choice["arm"] for choice in choices}) == 1
    api.choose("u", "once")
    for key, fields in (("race", {"value": 1, "idempotency_key": "order-1"}), ("once", {})):
        results = fifty_at_once(lambda key=key, fields=fields: api.reward("u", key, **fields))
        assert Counter(result["status"] for result in results) == {"recorded": 1, "duplicate": 49}
        report = api.status(key)
        assert (report["decisions"], sum(arm["rewards"] for arm in report["arms"])) == (1, 1)

    def concluded():
        start = next(rounds)
        api.visit(range(start, start + 100), lambda c: int(chance.random() < RATES[c["arm"]]))
        return api.status()["winner"]

    api.create(arms=list(RATES), delta=1e-6, stop=ANY_DAY)
    assert wait_for(concluded) == "b"
    report = api.status()
    assert sorted(report["eliminated"]) == ["a", "c"]
    server.kill()
    server.start()
    assert api.status() == report
    assert api.choose("u", "race")["arm"] == choices[0]["arm"]
    assert "Traceback" not in server.log.read_text()


@pytest.mark.drill
def test_a_first_start_needs_no_settings_and_a_dead_analyser_is_replaced(start_server):
    server = start_server(admin_key="", client_key="")
    keys = dotenv_values(server.folder / "data" / "keys.env")
    server.api.http.headers["Authorization"] = f"Bearer {keys['FANMILL_ADMIN_KEY']}"
    (analyser,) = wait_for(server.analysers)
    analyser.kill()
    server.api.create(stop={"max_seconds": 0.1})
    assert wait_for(lambda: server.api.status()["winner"]) == "a"
    family = server.family()
    server.stop()
    assert server.process.returncode == 0
    wait_for(lambda: not any(is_alive(member) for member in family))
    assert not any(key in server.log.read_text() for key in keys.values())


def test_a_body_of_unannounced_length_is_read_and_held_to_the_limit(server):
    def chunked(padding):
        chunks = [b'{"event": "nothing",', b" " * padding, b'"unit": 1}']
        return server.api.http.post("/reward", content=iter(chunks)).status_code

    assert (chunked(10), chunked(2**20)) == (200, 413)


def test_text_of_any_script_passes_through_paths_and_headers(server):
    server.api.create("scripts", arms=["a", "<b> 二", "c"])
    server.api.remove_arm("<b> 二", "scripts")
    assert server.api.status("scripts")["arms"][1]["state"] == "removed"
    wrong = {"Authorization": "Bearer fm_é".encode()}
    assert server.api.http.post("/choose", headers=wrong).status_code == 401


@pytest.mark.drill
def test_a_database_that_cannot_be_opened_stops_the_start_with_one_line(tmp_path):
    server = Server(tmp_path, database_url=f"sqlite:///{tmp_path}/missing/fanmill.db")
    ended = subprocess.run(server.command, env=server.env, capture_output=True, text=True)
    server.remove()
    assert ended.returncode == 1
    (line,) = ended.stderr.splitlines()
    assert "FANMILL_DATABASE_URL" in line
