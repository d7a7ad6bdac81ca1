"""Redis's jobs, a step at a time: announcing changes, and holding rewards through an outage."""

import threading

import pytest
import redis
from sqlalchemy import event

from fanmill.app import service
from fanmill.app.analysis.analyser import analyse
from fanmill.app.decisions import spool_drain
from fanmill.domain.errors import Unavailable
from fanmill.storage.redis import link
from fanmill.storage.redis.spool import SET_ASIDE, STREAM
from fanmill.storage.sql import writer
from testbed.faults.audit import Stored, recount
from testbed.processes import Redis, wait_for
from tests.storage.spooling import SPEND, queue, settled, stored_rewards

pytestmark = pytest.mark.usefixtures("patience")


@pytest.mark.parametrize("by", ["a person", "the analyser"])
def test_a_change_reaches_another_node_without_polling(
    by, open_api, postgres_url, redis_url, monkeypatch
):
    monkeypatch.setattr(service, "POLL_SECONDS", 3600)
    monkeypatch.setattr(link, "TIMEOUT_SECONDS", 0.5)
    one = open_api(postgres_url, redis_url=redis_url)
    one.create(stop={"max_seconds": 10})
    other = open_api(postgres_url, redis_url=redis_url)
    before = set(threading.enumerate())
    other.service.watch()
    watchers = set(threading.enumerate()) - before
    with redis.Redis.from_url(redis_url) as client:
        wait_for(lambda: client.pubsub_numsub(link.CHANGES)[0][1])
    if by == "a person":
        one.steer("conclude", winner="a")
    else:
        one.analyse(after=60)
    wait_for(lambda: other.choose("unit")["reason"] == "winner")
    pool = other.service.database.engine.pool
    other.service.close()
    for thread in watchers:
        thread.join()
    # A poll that was under way has given its connection back since.
    pool.dispose()


def test_a_queued_reward_is_judged_by_its_time_of_arrival(open_node, postgres_url):
    node = open_node()
    node.clock.advance(59)
    assert queue(node, 5).json()["results"] == [
        {"experiment": "test", "arm": None, "status": "queued"}
    ]
    node.clock.advance(2)
    queue(node, 7)
    node.analyse(after=3600)
    assert stored_rewards(postgres_url) == [(5, "recorded"), (7, "late")]
    assert settled(node) == [(1, pytest.approx(5))]
    assert node.service.spool.depth() == 0


def test_a_queued_reward_does_not_go_to_a_decision_made_long_after_it(open_node, postgres_url):
    node = open_node()
    queue(node, 5, unit="not yet enrolled")
    node.clock.advance(11)
    node.choose("not yet enrolled")
    node.analyse()
    assert stored_rewards(postgres_url) == []


def test_a_queued_reward_does_not_replace_a_later_one_under_last(open_node):
    node = open_node(reward=SPEND | {"aggregation": "last", "default": 0})
    queue(node, 5)
    node.clock.advance(1)
    node.reward("unit", value=8)
    node.analyse(after=3600)
    assert settled(node) == [(1, pytest.approx(8))]


def test_a_commit_that_timed_out_and_still_lands_counts_once(open_node, postgres_url, monkeypatch):
    node = open_node()
    committing, answered = threading.Event(), threading.Event()

    @event.listens_for(node.service.database.engine, "before_cursor_execute")
    def stall(connection, cursor, statement, *_):
        if statement == "COMMIT":
            committing.set()
            answered.wait()

    monkeypatch.setattr(writer, "URGENT_SECONDS", 0.5)
    assert node.reward("unit", value=5)["status"] == "queued"
    answered.set()
    assert committing.wait(60)
    wait_for(lambda: stored_rewards(postgres_url))
    assert node.service.spool.depth() == 1
    node.analyse(after=3600)
    assert stored_rewards(postgres_url) == [(5, "recorded")]
    recount(Stored(postgres_url), node)


def test_an_analyser_that_dies_before_emptying_the_stream_counts_nothing_twice(
    open_node, postgres_url, monkeypatch
):
    node = open_node()
    queue(node, 5)
    with monkeypatch.context() as dying:
        dying.setattr(node.service.spool, "remove", lambda stream, ids: None)
        analyse(node.service)
    assert node.service.spool.depth() == 1
    node.analyse(after=3600)
    assert stored_rewards(postgres_url) == [(5, "recorded")]
    recount(Stored(postgres_url), node)


def test_a_full_stream_refuses_new_rewards_and_keeps_the_old(open_node, postgres_url):
    node = open_node(spool_limit=2)
    answers = [queue(node, value) for value in (1, 2, 3)]
    assert [answer.status_code for answer in answers] == [200, 200, 503]
    assert answers[2].headers["Retry-After"] == "1"
    node.analyse()
    assert stored_rewards(postgres_url) == [(1, "recorded"), (2, "recorded")]
    assert queue(node, 4).status_code == 200


def test_a_window_is_not_settled_while_its_rewards_are_still_draining(open_node, monkeypatch):
    monkeypatch.setattr(spool_drain, "DRAIN_ITEMS", 1)
    node = open_node()
    for value in (1, 2, 4):
        queue(node, value)
    node.clock.advance(3600)
    for _ in range(2):
        analyse(node.service)
        assert settled(node) == []
    node.analyse()
    assert settled(node) == [(1, pytest.approx(7))]


@pytest.mark.parametrize(("silence", "status"), [("brief", "recorded"), ("long", "late")])
def test_the_analyser_waits_for_redis_only_briefly(
    silence, status, open_node, postgres_url, tmp_path, monkeypatch, request
):
    own = Redis(tmp_path).start()
    request.addfinalizer(own.kill)
    node = open_node(redis_url=own.url)
    queue(node, 5)
    own.kill()
    node.clock.advance(3600)
    if silence == "brief":
        with pytest.raises(Unavailable):
            analyse(node.service)
    else:
        monkeypatch.setattr(spool_drain, "BRIEF_SECONDS", 0)
        analyse(node.service)
    assert settled(node) == ([] if silence == "brief" else [(1, 0)])
    own.start()
    node.analyse()
    assert stored_rewards(postgres_url) == [(5, status)]


def test_an_unreadable_entry_does_not_block_the_stream(open_node, postgres_url, redis_url, caplog):
    node = open_node()
    with redis.Redis.from_url(redis_url) as client:
        client.xadd(STREAM, {"reward": "{"})
        client.xadd(STREAM, {"something": "else"})
    queue(node, 5)
    node.analyse()
    assert stored_rewards(postgres_url) == [(5, "recorded")]
    assert node.service.spool.depth() == 0
    assert node.service.spool.depth(SET_ASIDE) == 2
    assert "cannot read the entry" in caplog.text


def test_a_crowd_of_callers_shares_a_few_connections(redis_url, together, monkeypatch):
    monkeypatch.setattr(link, "QUEUE_SECONDS", 60)
    shared = link.RedisLink(redis_url)

    def slowly(client):
        client.blpop(["nothing"], 0.01)
        return client.client_id()

    used = together(*[lambda: shared.call(slowly)] * (3 * link.CONNECTIONS))
    shared.close()
    assert 1 < len(set(used)) <= link.CONNECTIONS
