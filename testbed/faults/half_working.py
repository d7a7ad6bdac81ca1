"""Drills in which a part answers, but not as it should. `benchmarks/faults.py` runs them."""

import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import redis

from testbed.faults.drills import SERVED, only
from testbed.faults.traffic import Sent
from testbed.processes import free_port, wait_for
from testbed.scraping import scrape

REFUSAL = """
    CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql
    AS $$ BEGIN RAISE 'not now' USING ERRCODE = 'insufficient_privilege'; END $$;
    CREATE TRIGGER refuse BEFORE INSERT ON rewards FOR EACH ROW EXECUTE FUNCTION refuse()
"""


def refuse_queued_rewards(site):
    """PostgreSQL comes back from an outage, but for a while takes no reward."""
    _queue_rewards(site, before=REFUSAL)
    site.postgres.start()
    site.nodes[0].wait_until_ready()
    wait_for(lambda: site.queued() == 0)
    assert scrape(site.api.http).get(("fanmill_set_aside_depth",)), "nothing was set aside"
    wait_for(lambda: "rewards_set_aside" in _warnings(site, "basket"))
    time.sleep(site.size.outage)
    _execute(site, "DROP FUNCTION refuse CASCADE")
    wait_for(lambda: "rewards_set_aside" not in _warnings(site, "basket"))
    assert site.api.call("GET", "/admin/set-aside-rewards")["total"] == 0
    site.load()
    site.wait_until_well()


def demote_redis(site):
    """Redis, while it holds rewards, becomes the replica of a server that does not exist."""
    _queue_rewards(site)
    with redis.Redis.from_url(site.redis.url) as client:
        client.execute_command("REPLICAOF", "127.0.0.1", free_port())
        site.postgres.start()
        site.load()
        site.wait_until_well()
        phase = site.traffic.begin("Redis refuses writes")
        latest = site.scalar("SELECT max(id) FROM decisions")
        wait_for(lambda: site.scalar(f"SELECT batch FROM decisions WHERE id = {latest}"), 30)
        assert scrape(site.api.http)["fanmill_redis_up",] == 0
        client.execute_command("REPLICAOF", "NO", "ONE")
    only(phase, SERVED)


def jump_the_clock(site):
    """The clock jumps an hour ahead and an hour back, and a node is restarted each time."""
    for seconds in (3600, -3600):
        key, units = f"clock{seconds}", [f"waiting-{number}" for number in range(100)]
        site.api.create(key, reward={"window_seconds": 1800}, stop={"max_seconds": 3000})
        site.api.choose_many(units, key)
        site.traffic.begin("the clock jumps")
        site.clock.move(seconds)
        time.sleep(3)
        warned = "clock_jumped" in _warnings(site, key)
        site.nodes[-1].kill()
        site.nodes[-1].start()
        site.wait_until_well()
        time.sleep(site.size.outage)
        for half, node in enumerate((site.nodes[0], site.nodes[-1])):
            statuses = {node.api.reward(unit, key)["status"] for unit in units[half::2]}
            assert statuses == {"recorded"}, statuses
            site.clock.move(0)
            time.sleep(1)
        assert site.api.status(key)["state"] == "running"
        assert warned
        _delete(site, key)


def close_idle_connections(site):
    """Bursts of requests, between which PostgreSQL closes the connections that they opened."""
    site.traffic.stop()
    _execute(site, "ALTER SYSTEM SET idle_session_timeout = '2s'", "SELECT pg_reload_conf()")
    site.api.create("bursts")
    with ThreadPoolExecutor(20) as pool:
        for burst in range(8):
            units = [f"burst-{burst}-{number}" for number in range(20)]
            statuses = pool.map(lambda _: site.api.status("bursts"), range(8))
            reasons = [c["reason"] for c in pool.map(site.api.choose, units, ["bursts"] * 20)]
            assert reasons == ["assigned"] * 20, reasons
            list(statuses)
            time.sleep(2.5)
    _delete(site, "bursts")
    site.load()
    site.wait_until_well()


def go_on(site):
    phase = site.traffic.begin("no fault")
    phase.wait_for("assigned", count=300)
    only(phase, SERVED)


def _queue_rewards(site, *, before=None):
    """Stop the traffic and PostgreSQL, and send rewards for units that were enrolled."""
    site.traffic.stop()
    if before:
        _execute(site, before)
    site.postgres.stop()
    site.wait_until_noticed()
    for choice in site.traffic.ledger.choices[:60]:
        if (choice["experiment"], choice["reason"]) == ("basket", "assigned"):
            request = {"experiment": "basket", "unit": choice["unit"], "value": 1.5}
            if all(sent.request != request for sent in site.traffic.ledger.rewards):
                results = site.api.call("POST", "/reward", request)["results"]
                site.traffic.ledger.rewards.append(Sent(request, {"basket"}, 1, results))


def _execute(site, *statements):
    with psycopg.connect(site.url, autocommit=True) as connection:
        for statement in statements:
            connection.execute(statement)


def _warnings(site, key):
    return [warning["code"] for warning in site.api.status(key)["warnings"]]


def _delete(site, key):
    """The audit knows only the crowd's experiments."""
    site.api.steer("archive", key)
    site.api.call("DELETE", f"/admin/experiments/{key}")
    wait_for(lambda: site.scalar("SELECT count(*) FROM experiments WHERE state = 'deleted'") == 0)
