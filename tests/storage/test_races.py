"""Several nodes on one database. Each is a service in this process, with connections of its own."""

import random
import secrets
import threading
from functools import partial

import psycopg
import pytest
from sqlalchemy import event, make_url

from fanmill.app.analysis.analyser import analyse
from fanmill.storage.sql import database, writer
from fanmill.storage.traffic.outcomes import OutcomeTable
from testbed.api import FakeClock
from testbed.databases import migrated
from testbed.faults.audit import Stored, recount
from testbed.faults.traffic import METRICS, create_experiments
from testbed.processes import wait_for

WINDOW = 60


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    """A slow machine must not pass for an outage."""
    monkeypatch.setattr(database, "URGENT_SECONDS", 60)
    monkeypatch.setattr(writer, "URGENT_SECONDS", 60)


@pytest.fixture
def open_nodes(open_api):
    def opened(url, count):
        nodes = [open_api(url) for _ in range(count)]
        create_experiments(nodes[0], window=WINDOW)
        for node in nodes:
            node.service.poll()
        return nodes

    return opened


def choices(units):
    return [{"experiment": key, "unit": unit} for unit in units for key in METRICS]


def purchases(units, value=7):
    return [{"event": "purchase", "unit": unit, "value": value} for unit in units]


def statuses(receipts):
    return {result["status"] for receipt in receipts for result in receipt["results"]}


def test_a_group_commit_takes_as_many_statements_whatever_its_size(
    postgres_url, open_nodes, monkeypatch
):
    # Or these events, which have several listeners, would be cut into several commits.
    monkeypatch.setattr("fanmill.storage.sql.writer.SPARE_WORK", 10_000)
    (node,) = open_nodes(postgres_url, 1)
    sent = []

    @event.listens_for(node.service.database.engine, "before_cursor_execute")
    def count(connection, cursor, statement, parameters, context, many):
        sent.extend([statement] * (len(parameters) if many else 1))

    def cost(route, requests):
        sent.clear()
        node.batch(route, requests)
        return len(sent)

    costs = []
    for size in (1, 500):
        units = [f"{size}-{number}" for number in range(size)]
        keyed = [request | {"idempotency_key": "order"} for request in purchases(units)]
        new, known = cost("choose", choices(units)), cost("choose", choices(units))
        costs.append({"new": new, "known": known, "rewards": cost("reward", keyed)})
    assert costs[0] == costs[1]
    assert costs[0]["known"] == 2
    assert 1 < costs[0]["new"] <= costs[0]["rewards"] <= 14


@pytest.mark.drill
def test_nodes_that_write_in_opposite_orders_never_deadlock(
    postgres_server_url, open_nodes, together
):
    """The service retries a deadlock's victim, so only PostgreSQL's own count can tell."""
    with psycopg.connect(postgres_server_url, autocommit=True) as server:
        server.execute(f"CREATE DATABASE {(name := f'test_{secrets.token_hex(8)}')}")
        url = make_url(postgres_server_url).set(database=name).render_as_string(False)
        nodes = open_nodes(migrated(url), 5)
        try:
            for turn in range(4):
                contend(nodes, turn, together)
            nodes[0].analyse(after=10 * WINDOW)
            recount(Stored(url), nodes[0])
            for node in nodes:
                node.service.database.close()
            # A connection reports its counts as it ends.
            connected = "SELECT 1 FROM pg_stat_activity WHERE datname = %s"
            wait_for(lambda: not server.execute(connected, [name]).fetchall())
            counted = "SELECT xact_commit > 0, deadlocks FROM pg_stat_database WHERE datname = %s"
            assert server.execute(counted, [name]).fetchone() == (True, 0)
        finally:
            server.execute(f"DROP DATABASE {name} WITH (FORCE)")


def contend(nodes, turn, together):
    """Decisions, rewards, aliases, changes and folds at once, on new units and earlier ones."""
    units = [f"{turn}-{number:02}" for number in range(60)]
    earlier = [f"{turn - 1}-{number:02}" for number in range(60)]

    def write(node, order):
        node.batch("choose", choices(units)[::order])
        node.batch("reward", purchases(earlier + units)[::order])

    def join(node):
        rng = random.Random(turn)
        for _ in range(5):
            node.alias(*rng.sample(units, 2))
        node.batch("reward", purchases(rng.sample(earlier + units, 100)))

    def steer(node):
        for key in METRICS:
            node.patch(key, description=f"turn {turn}")
        node.patch("basket", weights={"a": turn + 2})
        analyse(node.service)

    nodes[0].clock.advance(2 * WINDOW)
    together(
        partial(write, nodes[0], 1),
        partial(write, nodes[1], -1),
        partial(join, nodes[2]),
        partial(steer, nodes[3]),
        partial(analyse, nodes[4].service),
    )


def test_nodes_that_race_for_a_unit_store_one_decision_and_one_reward(
    database_url, open_nodes, together
):
    nodes = open_nodes(database_url, 3)
    units = [f"unit-{number}" for number in range(200)]
    answers = together(*(partial(node.choose_many, units, "banner") for node in nodes))
    keyed = [request | {"idempotency_key": "order"} for request in purchases(units)]
    receipts = together(*(partial(node.batch, "reward", keyed) for node in nodes))
    for racing in zip(*answers, strict=True):
        assert sorted(choice["reason"] for choice in racing) == ["assigned", "sticky", "sticky"]
        assert len({choice["arm"] for choice in racing}) == 1
    for racing in zip(*receipts, strict=True):
        told = sorted(receipt["results"][0]["status"] for receipt in racing)
        assert told == ["duplicate", "duplicate", "recorded"]


def test_several_analysers_fold_each_batch_once(database_url, open_nodes, together):
    nodes = open_nodes(database_url, 3)
    units = [f"unit-{number}" for number in range(16)]
    nodes[0].batch("choose", choices(units))
    nodes[0].batch("reward", purchases(units[::2]))
    nodes[0].clock.advance(10 * WINDOW)
    together(*(node.analyse for node in nodes))
    nodes[0].analyse()
    recount(Stored(database_url), nodes[0])


@pytest.mark.parametrize("first", ["reward", "fold"])
def test_a_reward_that_races_a_fold_is_counted_or_late(
    first, database_url, open_nodes, monkeypatch
):
    """The reward arrived in time, and is written after the analyser has read its decision."""
    analyser, worker = open_nodes(database_url, 2)
    worker.choose("unit", "basket")
    worker.service.clock = FakeClock()
    told = []
    sending = threading.Thread(target=lambda: told.append(worker.reward("unit", "basket", value=9)))
    step = {"reward": "unfolded", "fold": "stamp"}[first]
    original = getattr(OutcomeTable, step)

    def with_a_reward_after(ledger, *arguments, **options):
        result = original(ledger, *arguments, **options)
        if ledger.metric == 0 and sending.ident is None:
            sending.start()
            # Behind the fold's locks it cannot finish, and gets a moment to reach them.
            sending.join(None if first == "reward" else 0.2)
        return result

    analyser.steer("archive", "banner")
    monkeypatch.setattr(OutcomeTable, step, with_a_reward_after)
    analyser.analyse(after=10 * WINDOW)
    sending.join()
    analyser.analyse()
    counted = first == "reward"
    assert told[0]["status"] == ("recorded" if counted else "late")
    (arm,) = (arm for arm in analyser.status("basket")["arms"] if arm["settled"])
    assert (arm["settled"], arm["mean"]) == (1, pytest.approx(9 if counted else 0))
    recount(Stored(database_url), analyser)
