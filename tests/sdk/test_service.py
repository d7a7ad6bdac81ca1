"""The clients against the real service."""

import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import httpx
import pytest

from fanmill.storage.clock import Clock
from fanmill_client import ChoiceRequest, Invalid, NotFound, Unauthorized
from testbed.api import CLIENT_KEY
from tests.sdk.kinds import both_clients
from tests.sdk.stubs import Stub, eventually, hangs_up, relays_to

ARMS = [
    {"key": "blue", "payload": {"color": "#06c"}},
    {"key": "grün", "payload": {"color": "#0a0"}},
]
# Every reward adds to a sum, so one that arrived twice would show.
SUMMED = {"type": "bounded", "min": 0, "max": 10_000, "aggregation": "sum"}


@pytest.fixture
def key(server):
    return server.api.create(uuid4().hex, ARMS, reward=SUMMED)["key"]


def assert_rewards(api, key, expected):
    def counted():
        return sum(arm["rewards"] for arm in api.status(key)["arms"])

    eventually(lambda: counted() >= expected)
    assert counted() == expected


@both_clients
def test_a_unit_gets_an_arm_keeps_it_and_is_rewarded(server, key, connect):
    client = connect(server.url, CLIENT_KEY, strict=True)
    first = client.choose(key, "ユーザー", default="none", attributes={"country": "JP"})
    again = client.choose(key, "ユーザー", default="none")
    assert {"key": first.arm, "payload": first.payload} in ARMS
    assert (first.reason, first.probability, first.epoch) == ("assigned", 0.5, 1)
    assert (again.arm, again.reason) == (first.arm, "sticky")
    nameless = client.choose(key, default="none")
    client.reward(key, nameless.unit, 2)
    for _ in range(2):
        client.track(key, "ユーザー", 59.9, idempotency_key="order-1")
    client.close(30)
    assert_rewards(server.api, key, 2)


def test_forcing_and_previewing_enrol_nobody(server, key, connect):
    client = connect(server.url, CLIENT_KEY, strict=True)
    asked = [{"force": "grün"}, {"preview": True}, {}]
    reasons = [client.choose(key, "u", default="none", **options).reason for options in asked]
    assert reasons == ["forced", "preview", "assigned"]


@both_clients
def test_choose_many_keeps_its_order_beyond_one_batch_and_fails_by_item(server, key, connect):
    requests = [ChoiceRequest(key, unit, "none") for unit in range(1100)]
    requests[3] = ChoiceRequest("missing", 3, "none")
    requests[700] = ChoiceRequest(key, "", "none")
    choices = connect(server.url, CLIENT_KEY).choose_many(requests)
    assert [choice.unit for choice in choices] == [str(request.unit) for request in requests]
    assert [at for at, choice in enumerate(choices) if choice.reason != "assigned"] == [3, 700]


def test_the_services_refusals_are_typed(server, key, connect):
    client = connect(server.url, CLIENT_KEY, strict=True, synchronous=True)
    with pytest.raises(NotFound, match="missing"):
        client.choose("missing", "u", default="none")
    with pytest.raises(Invalid, match="value"):
        client.reward(key, "u")
    with pytest.raises(Unauthorized):
        connect(server.url, "wrong", strict=True).choose(key, "u", default="none")


@both_clients
def test_a_visitor_who_logs_in_keeps_the_arm_and_the_purchase_counts(server, key, connect):
    client = connect(server.url, CLIENT_KEY, strict=True)
    before = client.choose(key, f"anon-{key}", default="none")
    client.alias(f"anon-{key}", f"user-{key}")
    client.track(key, f"user-{key}", 5)
    after = connect(server.url, CLIENT_KEY).choose(key, f"user-{key}", default="none")
    assert (after.arm, after.reason) == (before.arm, "sticky")
    assert_rewards(server.api, key, 1)


def test_a_reward_whose_answer_was_lost_counts_once(server, key, stub, connect):
    def relay_and_lose_the_answer(path, body):
        server.api.call("POST", path, body)
        hangs_up(path, body)

    server.api.choose("u", key)
    stub.script, stub.behaviour = [relay_and_lose_the_answer], relays_to(server.api)
    client = connect(stub.url)
    client.reward(key, "u", 1)
    assert client.flush(30)
    assert len(stub.requests) == 2
    assert_rewards(server.api, key, 1)


@pytest.mark.drill
def test_across_a_crash_arms_hold_and_every_reward_and_alias_counts_once(
    start_server, sqlite_url, open_api, connect, monkeypatch
):
    monkeypatch.setattr("fanmill_client._breaker._FIRST_PAUSE_SECONDS", 0.01)
    server = start_server(workers=1, database_url=sqlite_url)
    server.api.create("test", ARMS, reward=SUMMED)
    client = connect(server.url, CLIENT_KEY)
    arms = [client.choose("test", unit, default="none").arm for unit in range(20)]
    for number in range(2000):
        client.reward("test", number % 20, 1)
    eventually(lambda: client.stats.delivered)
    server.kill()

    assert [client.choose("test", unit, default="none").arm for unit in range(20)] == arms
    client.alias(0, "user")
    for _ in range(100):
        client.reward("test", "user", 1)

    # The service comes back on the same port and database, but in this process, for speed.
    revived = open_api(sqlite_url, clock=Clock())
    with Stub(port=server.port, behaviour=relays_to(revived)):
        assert client.flush(60)
        assert_rewards(revived, "test", 2100)
        eventually(lambda: client.choose("test", "user", default="none").reason == "sticky")


APP = """
from fanmill_client import Client

client = Client(timeout=30, strict=True)
client.choose(KEY, "master", default="none")
client.reward(KEY, "master", 1)

def app(environ, start_response):
    choice = client.choose(KEY, environ["PATH_INFO"], default="none")
    client.reward(KEY, choice.unit, 1)
    start_response("200 OK", [])
    return [choice.reason.encode()]
"""


@pytest.mark.parametrize("worker", ["sync", "gevent"])
@pytest.mark.drill
def test_a_client_made_before_gunicorn_forks_delivers_each_reward_once(
    server, key, tmp_path, worker
):
    (tmp_path / "preloaded.py").write_text(f"KEY = {key!r}\n{APP}")
    settings = {"FANMILL_URL": server.url, "FANMILL_CLIENT_KEY": CLIENT_KEY}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-m", "gunicorn", "--preload", "--no-control-socket", "-w", "2"]
        command += ["-k", worker, "-b", f"fd://{listener.fileno()}", "preloaded:app"]
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with (
            subprocess.Popen(
                command, cwd=tmp_path, env=server.env | settings, pass_fds=[listener.fileno()]
            ) as gunicorn,
            ThreadPoolExecutor(4) as threads,
        ):
            try:
                with httpx.Client(base_url=url, timeout=30, trust_env=False) as browser:
                    reasons = set(threads.map(lambda n: browser.get(f"/{n}").text, range(40)))
            finally:
                gunicorn.terminate()
    assert reasons == {"assigned"}
    assert_rewards(server.api, key, 41)
