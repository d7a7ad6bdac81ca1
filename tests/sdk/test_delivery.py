"""The queue of rewards and aliases, against a service that fails."""

import threading
import time
from email.utils import formatdate
from unittest.mock import ANY

import pytest

from fanmill_client import ChoiceRequest, Conflict, NotFound, Stats, Unavailable
from tests.sdk.kinds import both_clients
from tests.sdk.stubs import eventually, hangs, hangs_up, healthy, http, problem, says, sound

DOWN = says(http(problem(503), 503))


@pytest.fixture
def short_backoff(monkeypatch):
    monkeypatch.setattr("fanmill_client._outbox._FIRST_BACKOFF_SECONDS", 0.01)


def counts(client):
    stats = client.stats
    return {name: n for name in Stats.__struct_fields__ if (n := getattr(stats, name))}


def without_aliases(path, body):
    return (DOWN if path == "/alias" else healthy)(path, body)


@both_clients
def test_rewards_return_while_the_service_hangs_and_then_go_in_batches(stub, connect):
    release = threading.Event()
    stub.script = [lambda path, body: release.wait() and healthy(path, body)]
    client = connect(stub.url)
    for unit in range(100):
        client.track("purchase", unit, 1.5)
    assert counts(client) == {"pending": 100}
    release.set()
    eventually(lambda: counts(client) == {"delivered": 100})
    assert [item["unit"] for item in stub.rewards()] == [str(unit) for unit in range(100)]
    assert len(stub.requests) <= 2


@pytest.mark.parametrize(
    "fault",
    [
        hangs_up,
        DOWN,
        says(http(problem(429), 429)),
        says(http(b"no backend", 404)),
        says(http(b"<html>Welcome</html>")),
        says(http({"results": []})),
        says(http({"results": [{}]})),
    ],
)
def test_a_reward_in_doubt_is_sent_again_under_the_same_key(stub, connect, short_backoff, fault):
    stub.script = [fault]
    client = connect(stub.url)
    client.reward("button", "u")
    assert client.flush(30)
    first, second = stub.rewards()
    assert first | {"at": ANY, "sent_at": ANY} == second
    assert first["idempotency_key"]
    assert counts(client) == {"delivered": 1}


def test_only_the_items_that_met_a_503_are_sent_again(stub, connect, short_backoff, caplog):
    failing = {"later": 503, "wrong": 404}

    def by_item(path, body):
        statuses = [failing.pop(item["experiment"], None) for item in body["requests"]]
        results = [{"error": problem(s)} if s else {"results": []} for s in statuses]
        yield http({"results": results})

    stub.behaviour = by_item
    client = connect(stub.url)
    for experiment in ("fine", "later", "wrong"):
        client.reward(experiment, "u")
    assert client.flush(30)
    sent = sorted(item["experiment"] for item in stub.rewards())
    assert sent == ["fine", "later", "later", "wrong"]
    assert counts(client) == {"delivered": 2, "refused": 1}
    assert "a reward was refused for 'wrong': the stub said no" in caplog.text


def test_a_batch_that_is_refused_whole_is_split_to_save_the_rest(stub, connect):
    def picky(path, body):
        if len(body["requests"]) > 8:
            return [http(b"<h1>Too large</h1>", 413)]
        if any(item["unit"] == "13" for item in body["requests"]):
            return [http(problem(422), 422)]
        return healthy(path, body)

    stub.behaviour = picky
    client = connect(stub.url)
    for unit in range(40):
        client.reward("button", unit)
    assert client.flush(30)
    assert counts(client) == {"delivered": 39, "refused": 1}


def test_a_batch_that_takes_the_service_too_long_is_sent_in_smaller_ones(
    stub, connect, monkeypatch
):
    monkeypatch.setattr("fanmill_client._outbox._ATTEMPT_SECONDS", 0.2)
    stub.behaviour = lambda path, body: (hangs if len(body["requests"]) > 5 else healthy)(
        path, body
    )
    client = connect(stub.url)
    for unit in range(10):
        client.track("purchase", unit)
    assert client.flush(10)
    assert counts(client) == {"delivered": 10}


def test_batches_stay_within_the_services_limits(stub, connect):
    sizes = []

    def measuring(path, body):
        sizes.append((len(body["requests"]), int(stub.headers["Content-Length"])))
        return healthy(path, body)

    stub.behaviour = measuring
    client = connect(stub.url)
    for number in range(1500):
        client.reward("button", "\1" * 256, idempotency_key="\1" * 250 + str(number))
    assert client.flush(30)
    assert sum(items for items, _ in sizes) == 1500
    assert all(items <= 1000 and size <= 2**20 for items, size in sizes)


def test_retry_after_is_waited_out_up_to_a_limit(stub, connect, short_backoff, monkeypatch):
    monkeypatch.setattr("fanmill_client._transport._MAX_RETRY_AFTER_SECONDS", 0.15)
    stub.script = [says(http(problem(503), 503, Retry_After=3600))]
    client = connect(stub.url)
    client.reward("button", "u")
    assert client.flush(30)
    assert stub.times[1] - stub.times[0] >= 0.15


def test_flush_gives_up_where_retry_after_names_a_later_date(stub, connect):
    later = formatdate(time.time() + 200, usegmt=True)
    stub.script = [says(http(problem(503), 503, Retry_After=later))]
    client = connect(stub.url)
    client.reward("button", "u")
    assert not client.flush(100)
    assert len(stub.requests) == 1


def test_retries_back_off(stub, connect, short_backoff):
    stub.script = [DOWN] * 5
    connect(stub.url).reward("button", "u")
    eventually(lambda: len(stub.times) == 6)
    assert stub.times[5] - stub.times[4] >= 0.08


def test_a_full_queue_drops_new_rewards_but_no_alias(stub, connect, caplog):
    stub.behaviour = DOWN
    client = connect(stub.url, queue_size=3)
    for unit in range(100):
        client.reward("button", unit)
    client.alias("anon", "user")
    assert counts(client) == {"pending": 4, "dropped": 97}
    assert sum("queue_full" in message for message in caplog.messages) == 1
    stub.behaviour = healthy
    assert client.flush(30)
    assert {item["unit"] for item in stub.rewards()} == {"0", "1", "2"}


@both_clients
def test_closing_on_a_hung_service_counts_and_logs_what_is_lost(stub, connect, caplog):
    stub.behaviour = hangs
    client = connect(stub.url)
    client.reward("button", "u")
    client.close(0.05)
    client.reward("button", "too late")
    assert client.choose("button", "u", default="blue").reason == "fallback"
    assert counts(client) == {"dropped": 2, "fallbacks": 1}
    assert "1 rewards or aliases were dropped on closing" in caplog.text


@both_clients
def test_a_synchronous_client_delivers_before_it_returns(stub, connect):
    client = connect(stub.url, synchronous=True)
    before = set(threading.enumerate())
    stub.script = [DOWN]
    client.alias("anon", "user")
    client.track("purchase", "user")
    assert counts(client) == {"delivered": 2}
    assert "fanmill-outbox" not in {thread.name for thread in set(threading.enumerate()) - before}


@both_clients
def test_a_strict_client_raises_a_queued_rewards_refusal_from_flush(stub, connect):
    stub.script = [says(http({"results": [{"error": problem(404)}]}))]
    client = connect(stub.url, strict=True)
    client.reward("misspelt", "u")
    with pytest.raises(NotFound):
        client.flush(30)
    assert client.flush()
    stub.behaviour = DOWN
    client.reward("button", "u")
    with pytest.raises(Unavailable, match="still waiting"):
        client.flush(0.01)


@both_clients
def test_an_alias_has_arrived_when_the_call_returns(stub, connect):
    client = connect(stub.url)
    client.alias("anon", 42)
    assert stub.requests[0] == ("/alias", {"unit": "anon", "alias": "42"})
    assert counts(client) == {"delivered": 1}


def test_an_alias_outlives_an_outage_and_holds_up_no_reward(stub, connect):
    stub.behaviour = without_aliases
    client = connect(stub.url)
    client.alias("anon", "user")
    client.track("purchase", "user")
    client.track("purchase", "someone else")
    eventually(lambda: counts(client) == {"pending": 1, "delivered": 2})
    stub.behaviour = healthy
    assert client.flush(30)
    assert (stub.paths()[-1], counts(client)) == ("/alias", {"delivered": 3})


def test_choose_delivers_its_units_waiting_alias_first(stub, connect):
    stub.script = [says(http(problem(503), 503, Retry_After=200))]
    client = connect(stub.url, synchronous=True)
    client.alias("anon", "user")
    client.choose("button", "user", default="blue")
    assert stub.paths() == ["/alias", "/alias", "/choose"]
    assert stub.requests[-1][1]["unit"] == "user"


def test_choose_asks_under_the_first_id_while_the_alias_cannot_be_stored(stub, connect):
    stub.behaviour = without_aliases
    client = connect(stub.url)
    client.alias("anon", "user")
    one = client.choose("button", "user", default="blue")
    [other] = client.choose_many([ChoiceRequest("button", "user", "blue")])
    assert [(choice.unit, choice.arm) for choice in (one, other)] == [("user", "green")] * 2
    asked = dict(stub.requests)
    assert asked["/choose"]["unit"] == asked["/choose/batch"]["requests"][0]["unit"] == "anon"


def test_a_visitor_who_logs_in_during_an_outage_keeps_the_arm(stub, connect):
    client = connect(stub.url)
    client.choose("button", "anon", default="blue")
    stub.behaviour = hangs_up
    client.alias("anon", "user")
    assert client.choose("button", "user", default="blue").arm == "green"


@both_clients
def test_an_alias_that_is_not_joined_is_logged_and_shares_no_arm(stub, connect, caplog):
    client = connect(stub.url)
    client.choose("button", "computer", default="blue")
    stub.script = [says(http({"unit": "computer", "alias": "bob", "joined": False}))]
    client.alias("computer", "bob")
    stub.behaviour = hangs_up

    assert "already belongs to another person" in caplog.text
    assert client.choose("button", "bob", default="blue").arm == "blue"


def test_a_refused_alias_holds_nothing_up(stub, connect):
    def refusing(path, body):
        refusal = http(problem(409, "too_many_aliases"), 409)
        yield refusal if path == "/alias" else http(sound(path, body))

    stub.behaviour = refusing
    client = connect(stub.url)
    client.alias("anon", "user")
    client.track("purchase", "user")
    assert client.flush(30)
    assert counts(client) == {"delivered": 1, "refused": 1}
    with pytest.raises(Conflict):
        connect(stub.url, strict=True).alias("anon", "user")


def old_node(path, body):
    """A node that cannot read the experiment `new`."""
    if path != "/reward/batch":
        return healthy(path, body)
    refusal = {"error": problem(409, "unreadable_experiment")}
    results = [refusal if r["experiment"] == "new" else {"results": []} for r in body["requests"]]
    return [http({"results": results})]


def test_a_reward_that_an_old_node_cannot_take_waits_for_the_upgrade(
    stub, connect, caplog, monkeypatch
):
    monkeypatch.setattr("fanmill_client._held.PAUSE_SECONDS", 0.3)
    stub.behaviour = old_node
    client = connect(stub.url, strict=True)
    client.reward("new", "u")
    eventually(lambda: "kept for another try for 'new'" in caplog.text)
    with pytest.raises(Unavailable, match="unreadable_experiment"):
        client.flush(0.1)
    assert counts(client) == {"pending": 1}
    # One at the start, one for the flush, and at most one for each pause that has begun.
    assert len(stub.requests) <= 3 + (stub.times[-1] - stub.times[0]) // 0.3
    stub.behaviour = healthy
    eventually(lambda: counts(client) == {"delivered": 1})
    assert len({item["idempotency_key"] for item in stub.rewards()}) == 1


@pytest.mark.parametrize("synchronous", [False, True])
def test_rewards_that_wait_for_an_upgrade_hold_up_no_others(
    stub, connect, monkeypatch, synchronous
):
    monkeypatch.setattr("fanmill_client._held.PAUSE_SECONDS", 3600)
    stub.behaviour = old_node
    client = connect(stub.url, queue_size=6, synchronous=synchronous)
    for unit in range(7):
        client.reward("new", unit)
        eventually(lambda sent=unit + 1: len(stub.rewards()) == sent)
    client.reward("old", "u")
    eventually(lambda: counts(client) == {"pending": 6, "dropped": 1, "delivered": 1})
    assert client.choose("old", "u", default="blue").reason == "assigned"
    stub.behaviour = healthy
    assert client.flush(30)
    assert counts(client) == {"dropped": 1, "delivered": 7}
