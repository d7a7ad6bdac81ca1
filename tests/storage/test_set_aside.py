"""Queued rewards that the database will not take, and a Redis that only half works."""

import secrets
import socket
import threading
from contextlib import suppress

import msgspec
import psycopg
import pytest
import redis
from sqlalchemy import make_url

from fanmill.app.decisions import spool_drain
from fanmill.domain.errors import Unavailable
from fanmill.storage.redis.spool import SET_ASIDE, STREAM
from testbed.faults.audit import Stored, recount
from testbed.processes import free_port
from testbed.scraping import scrape
from tests.storage.spooling import SPEND, queue, settled, stored_rewards
from tests.web.dashboard.visitor import Visitor

pytestmark = pytest.mark.usefixtures("patience")

ROUTE = "/admin/set-aside-rewards"
TRAP = """
    CREATE FUNCTION trap() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {}; RETURN NEW; END $$;
    CREATE TRIGGER trap BEFORE INSERT ON rewards FOR EACH ROW WHEN (NEW.value = 13)
    EXECUTE FUNCTION trap()
"""
NEWER = """UPDATE experiments SET definition = replace(definition, '"version":', '"version":9'),
    revision = revision + 100 WHERE key = 'test';
    UPDATE installation SET revision = revision + 100"""
UPGRADED = NEWER.replace("""'"version":', '"version":9'""", """'"version":9', '"version":'""")


@pytest.fixture
def sql(postgres_url):
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        yield connection.execute


@pytest.fixture
def node(open_node):
    return open_node()


def aside(node):
    return node.call("GET", ROUTE)["rewards"]


def codes(node, key="test"):
    return {warning["code"] for warning in node.status(key)["warnings"]} - {"analyser_behind"}


@pytest.mark.drill
def test_rewards_outlast_a_revoked_right_and_their_window_waits_for_them(
    open_api, postgres_url, redis_url, sql, caplog
):
    role, (schema,) = f"role_{secrets.token_hex(4)}", sql("SELECT current_schema").fetchone()
    sql(f"CREATE ROLE {role}; GRANT USAGE ON SCHEMA {schema} TO {role}")
    sql(f"GRANT ALL ON ALL TABLES IN SCHEMA {schema} TO {role}")
    sql(f"GRANT ALL ON ALL SEQUENCES IN SCHEMA {schema} TO {role}")
    options = {"options": f"-csearch_path={schema} -crole={role}"}
    url = make_url(postgres_url).update_query_dict(options).render_as_string(False)
    node = open_api(url, redis_url=redis_url)
    for key in ("test", "other"):
        node.create(key, policy={"type": "fixed"}, reward=SPEND)
        node.choose("unit", key)
    for _ in range(20):
        queue(node, 1)
    before = scrape(node.http)["fanmill_rewards_set_aside_total",]
    sql(f"REVOKE INSERT ON rewards FROM {role}")

    node.analyse(after=120)
    node.analyse(after=120)

    metrics = scrape(node.http)
    assert metrics["fanmill_rewards_set_aside_total",] - before == 20
    assert (metrics["fanmill_set_aside_depth",], metrics["fanmill_spool_depth",]) == (20, 0)
    assert {(one["unit"], one["cause"]) for one in aside(node)} == {
        ("unit", "permission denied for table rewards")
    }
    assert "permission denied" in caplog.text
    assert (codes(node), codes(node, "other")) == ({"rewards_set_aside"}, set())
    assert [e["detail"]["code"] for e in node.events()[1:]].count("rewards_set_aside") == 1
    assert settled(node) == []
    assert sum(arm["settled"] for arm in node.status("other")["arms"]) == 1

    sql(f"GRANT INSERT ON rewards TO {role}")
    node.analyse(after=spool_drain.RETRY_MILLIS / 1000)

    assert (settled(node), aside(node), codes(node)) == ([(1, pytest.approx(20))], [], set())
    recount(Stored(postgres_url), node)
    sql(f"DROP OWNED BY {role}; DROP ROLE {role}")


@pytest.mark.parametrize(
    "fault",
    [
        "RAISE 'full' USING ERRCODE = 'disk_full'",
        "PERFORM pg_sleep(60)",
        "PERFORM pg_terminate_backend(pg_backend_pid())",
    ],
)
def test_one_bad_reward_holds_up_no_other_and_its_window_only_for_a_while(
    fault, node, postgres_url, sql, monkeypatch
):
    monkeypatch.setattr(spool_drain, "WRITE_SECONDS", 0.3)
    for value in (1, 13, 2):
        queue(node, value)
    sql(TRAP.format(fault))
    node.analyse(after=120)
    assert (len(aside(node)), settled(node)) == (1, [])
    node.analyse(after=spool_drain.HOLD_MILLIS / 1000 + 1)
    assert (settled(node), codes(node)) == ([(1, pytest.approx(3))], {"rewards_set_aside"})
    sql("DROP TRIGGER trap ON rewards")
    node.analyse(after=60)
    assert stored_rewards(postgres_url) == [(1, "recorded"), (2, "recorded"), (13, "late")]


def test_a_reward_that_is_too_slow_is_set_aside_on_sqlite_too(
    open_api, sqlite_url, redis_url, monkeypatch
):
    monkeypatch.setattr(spool_drain, "WRITE_SECONDS", 0.1)
    node = open_api(sqlite_url, redis_url=redis_url)
    node.create(reward=SPEND)
    node.choose("unit")
    queue(node, 13)
    for statement in (
        "CREATE VIEW endless AS WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n FROM c)"
        " SELECT max(n) FROM c",
        "CREATE TRIGGER trap AFTER INSERT ON rewards BEGIN SELECT * FROM endless; END",
    ):
        node.service.database.run(lambda db, statement=statement: db.exec_driver_sql(statement))
    node.analyse()
    assert [one["cause"] for one in aside(node)] == ["the database took more than 0.1 s"]


def test_an_outage_sets_nothing_aside(node, sql):
    queue(node, 13)
    sql(TRAP.format("RAISE 'full' USING ERRCODE = 'disk_full'"))
    sql("CREATE TRIGGER trap BEFORE UPDATE ON installation EXECUTE FUNCTION trap()")
    with pytest.raises(Unavailable):
        node.analyse()
    assert (node.service.spool.depth(), aside(node)) == (1, [])


def test_a_newer_nodes_entry_is_kept_byte_for_byte(node, postgres_url, redis_url):
    reward = {"unit": "unit", "at": node.clock.now(), "token": "t", "experiment": "test"}
    newer = msgspec.json.encode(reward | {"value": 1, "quantity": 2})
    with redis.Redis.from_url(redis_url) as client:
        client.xadd(STREAM, {"reward": newer, "more": b"\xff"})
        client.xadd(STREAM, {"reward": b'{"unit":"\xff"}'})
        node.analyse(after=120)
        (_, kept), _ = client.xrange(SET_ASIDE)
    assert (kept[b"reward"], kept[b"more"]) == (newer, b"\xff")
    assert [one["experiment"] for one in aside(node)] == ["test", None]
    assert (stored_rewards(postgres_url), settled(node)) == ([], [])
    assert codes(node) == {"rewards_set_aside"}


def test_rewards_for_an_unreadable_experiment_wait_for_a_node_that_can_read_it(
    open_node, postgres_url, sql
):
    node = open_node(reward=SPEND | {"event": "purchase"})
    node.create("other", reward=SPEND | {"event": "purchase"})
    node.choose("unit", "other")
    queue(node, 1)
    queue(node, 2, experiment=None, event="purchase")
    sql(NEWER)
    node.track("purchase", "unit", value=4)
    node.track("purchase", "a stranger", value=8)
    node.analyse()
    assert [one["experiment"] for one in aside(node)] == ["test"] * 3
    sql(UPGRADED)
    node.analyse(after=120)
    assert (settled(node), aside(node)) == ([(1, pytest.approx(7))], [])
    assert len(stored_rewards(postgres_url)) == 5


def test_refused_rewards_are_kept_within_the_limit_until_an_admin_gives_them_up(open_node):
    node = open_node(spool_limit=4)
    for value in range(4):
        queue(node, value, experiment="mistyped")
    node.analyse(after=120)
    assert queue(node, 1).status_code == 503
    first = node.call("GET", ROUTE, limit=3)
    rest = node.call("GET", ROUTE, cursor=first["next_cursor"])
    ids = [one["id"] for one in first["rewards"] + rest["rewards"]]
    assert (first["total"], len(set(ids)), rest["next_cursor"]) == (4, 4, None)
    assert node.call("DELETE", ROUTE, id=ids[1]) == {"discarded": 1}
    assert node.call("DELETE", ROUTE, id=ids[2], through=True) == {"discarded": 2}
    assert node.http.delete(ROUTE, params={"id": "all"}).status_code == 422
    assert node.call("DELETE", ROUTE, id=ids[1]) == {"discarded": 0}
    assert [one["id"] for one in aside(node)] == ids[3:]
    events = node.call("GET", "/admin/events")["events"]
    assert [(e["actor"], e["detail"]) for e in events if e["type"] == "rewards_discarded"] == [
        ("admin", {"rewards": 1}),
        ("admin", {"rewards": 2}),
    ]


def test_every_page_of_those_set_aside_gets_its_turn(node, monkeypatch):
    monkeypatch.setattr(spool_drain, "DRAIN_ITEMS", 2)
    for key in ("never", "never", "never", "never", "later"):
        queue(node, 1, experiment=key)
    node.analyse()
    node.create("later")
    node.analyse(after=60)
    assert [one["experiment"] for one in aside(node)] == ["never"] * 4


def test_a_queued_reward_that_an_analyser_has_read_is_not_logged_once_erased(node, monkeypatch):
    for unit in ("unit", "another"):
        queue(node, 1, unit)
    record = spool_drain.record

    def overtaken(*arguments):
        node.call("DELETE", "/admin/units", unit="unit")
        return record(*arguments)

    monkeypatch.setattr(spool_drain, "record", overtaken)
    monkeypatch.setattr(spool_drain, "WRITE_SECONDS", 60)
    node.analyse()

    assert [len(node.unit(unit)["events"]) for unit in ("unit", "another")] == [0, 1]


def test_erasing_a_unit_erases_its_rewards_in_redis_under_all_its_ids(node):
    node.alias("unit", "member")
    for unit in ("member", "another"):
        queue(node, 1, unit, experiment="mistyped")
    node.analyse()
    queue(node, 1, experiment="mistyped")
    node.call("DELETE", "/admin/units", unit="unit")
    node.analyse()
    assert [one["unit"] for one in aside(node)] == ["another"]
    visitor = Visitor(node)
    visitor.sign_in()
    form = visitor.open("/units/erase", unit="another").form("/units/erase")
    visitor.http.post(form.action, data=form.fields)
    assert aside(node) == []


@pytest.mark.parametrize(
    ("refuse", "mend"),
    [
        ("REPLICAOF 127.0.0.1 {port}", "REPLICAOF NO ONE"),
        ("CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0"),
        ("CONFIG SET min-replicas-to-write 1", "CONFIG SET min-replicas-to-write 0"),
    ],
)
@pytest.mark.drill
def test_a_redis_that_refuses_writes_reads_as_down_and_stops_no_folding(
    refuse, mend, open_node, start_redis, postgres_url, monkeypatch
):
    monkeypatch.setattr(spool_drain, "DRAIN_ITEMS", 2)
    server, client = start_redis()
    node = open_node(redis_url=server.url)
    queue(node, 8, experiment="mistyped")
    for value in (1, 2, 4):
        queue(node, value)
    client.execute_command(*refuse.format(port=free_port()).split())
    node.analyse(after=120)
    assert settled(node) == [(1, pytest.approx(7))]
    assert scrape(node.http)["fanmill_redis_up",] == 0
    client.execute_command(*mend.split())
    node.analyse()
    assert (client.xlen(STREAM), client.xlen(SET_ASIDE)) == (0, 1)
    assert scrape(node.http)["fanmill_redis_up",] == 1
    recount(Stored(postgres_url), node)


@pytest.fixture
def one_address():
    """A port, and a list whose last element is the port to which new connections are passed."""
    targets = []

    def relay(source, sink):
        with source, suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)

    def accept():
        with suppress(OSError):
            while near := listener.accept()[0]:
                far = socket.create_connection(("127.0.0.1", targets[-1]))
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=relay, args=ends, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield listener.getsockname()[1], targets
        listener.shutdown(socket.SHUT_RDWR)


def test_after_a_failover_behind_one_address_all_turn_to_the_new_primary(
    open_node, open_api, start_redis, one_address, postgres_url
):
    (old, demoted), (new, _), (port, targets) = start_redis(), start_redis(), one_address
    targets.append(old.port)
    worker = open_node(redis_url=f"redis://127.0.0.1:{port}")
    analyser = open_api(postgres_url, redis_url=f"redis://127.0.0.1:{port}")
    queue(worker, 1)
    analyser.analyse()
    demoted.execute_command("REPLICAOF", "127.0.0.1", free_port())
    targets.append(new.port)
    assert queue(worker, 2).status_code == 200
    analyser.analyse()
    assert stored_rewards(postgres_url) == [(1, "recorded"), (2, "recorded")]


@pytest.mark.parametrize("option", ["decode_responses=true", "protocol=3", "encoding=utf-16"])
def test_options_in_the_url_do_not_change_what_is_read(option, open_node, redis_url):
    node = open_node(redis_url=f"{redis_url}?{option}")
    queue(node, 5)
    node.analyse(after=120)
    assert settled(node) == [(1, pytest.approx(5))]
