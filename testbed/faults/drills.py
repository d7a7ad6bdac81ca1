"""The faults. Each breaks an installation under load, checks what callers saw, and mends it.

They wait for what happens and never time it: `benchmarks/faults.py` reports the times.
"""

import resource
import sqlite3
import time
from contextlib import closing, contextmanager, suppress

import psutil
import psycopg
import redis

from fanmill.storage.sql.writer import MAX_WAITING_REQUESTS
from testbed.processes import wait_for

SERVED = {"assigned", "sticky", "recorded", "late"}
# Large enough for a worker's file of counters, and smaller than the database.
FILE_SIZE_LIMIT = 2**17


def kill_workers(site):
    for node in _turns(site):
        victim = node.workers()[0]
        site.traffic.begin("a worker is killed")
        victim.kill()
        wait_for(lambda: not victim.is_running())  # noqa: B023
        site.wait_until_well()


def kill_nodes(site):
    for node in _turns(site):
        phase = site.traffic.begin("a node is killed")
        node.kill()
        phase.wait_for("lost")
        node.start()
        site.wait_until_well()


def kill_analysers_in_a_fold(site):
    """Kill each analyser with its batches written and their rows stamped, before its commit."""
    for _ in range(site.size.rounds):
        site.traffic.begin("analysers are killed")
        with (_postgres_fold_held if site.postgres else _sqlite_fold_held)(site):
            folded = site.scalar("SELECT count(*) FROM batches")
            for node in site.nodes:
                for analyser in node.analysers():
                    analyser.kill()
        wait_for(lambda: site.scalar("SELECT count(*) FROM batches") > folded)  # noqa: B023
        site.wait_until_well()


def stop_postgres(site):
    _lose_postgres(site, "PostgreSQL is stopped", site.postgres.stop, site.postgres.start)


def kill_postgres(site):
    _lose_postgres(site, "PostgreSQL is killed", site.postgres.kill, site.postgres.start)


def freeze_postgres(site):
    _lose_postgres(site, "PostgreSQL is frozen", site.postgres.freeze, site.postgres.thaw)


def replace_a_worker_during_an_outage(site):
    """The new worker knows no experiment, so it can queue rewards but cannot choose."""
    site.traffic.begin("PostgreSQL is stopped, not yet noticed")
    site.postgres.stop()
    site.wait_until_noticed()
    phase = site.traffic.begin("a worker starts during an outage")
    site.nodes[0].workers()[0].kill()
    phase.wait_for("unavailable", nodes=[0])
    phase.answers.clear()
    phase.wait_for("queued", nodes=[0])
    site.traffic.begin("recovering")
    with _without_restart(site):
        site.postgres.start()


def kill_redis(site):
    _lose_redis(site, "Redis is killed", site.redis.kill, site.redis.start)


def freeze_redis(site):
    _lose_redis(site, "Redis is frozen", site.redis.freeze, site.redis.thaw)


def flush_redis(site):
    with redis.Redis.from_url(site.redis.url) as client:
        _lose_redis(site, "Redis is flushed", client.flushall, lambda: None)


def lose_both(site):
    with _without_restart(site):
        site.traffic.begin("both are down, not yet noticed")
        site.redis.freeze()
        site.postgres.stop()
        site.wait_until_noticed()
        phase = _watch(site, "both are down", "degraded", "unavailable")
        site.redis.thaw()
        site.postgres.start()
    _check_nobody_was_enrolled(site, phase)


def fill_the_disk(site):
    """A limit on the size of files makes SQLite's writes fail as a full disk does."""
    (node,) = site.nodes
    unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
    with _without_restart(site):
        for member in node.family():
            member.rlimit(psutil.RLIMIT_FSIZE, (FILE_SIZE_LIMIT, unlimited[1]))
        site.traffic.begin("the disk is full, not yet noticed").wait_for("degraded", "unavailable")
        phase = site.traffic.begin("the disk is full")
        phase.wait_for("degraded", "unavailable", count=20)
        time.sleep(site.size.outage)
        site.traffic.begin("recovering")
        for member in node.family():
            member.rlimit(psutil.RLIMIT_FSIZE, unlimited)
    # A worker that has not yet failed to write may still read.
    only(phase, {"degraded", "unavailable", "sticky", "not_enrolled"})


def overload(site):
    """Ten times as many clients as may wait for the writers, and none of them backs off."""
    workers = sum(len(node.workers()) for node in site.nodes)
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    site.traffic.stop()
    with _without_restart(site):
        crowd = site.load(clients=10 * MAX_WAITING_REQUESTS * workers, pause=0)
        phase = crowd.begin("overload")
        phase.wait_for("overloaded")
        time.sleep(site.size.outage)
        crowd.stop()
        site.load()
    assert "lost" not in phase.outcomes(), phase.outcomes()


def _turns(site):
    return [site.nodes[turn % len(site.nodes)] for turn in range(site.size.rounds)]


def _lose_postgres(site, name, fail, mend):
    with _without_restart(site):
        began = site.traffic.begin(f"{name}, not yet noticed")
        fail()
        site.wait_until_noticed()
        phase = _watch(site, name, "degraded", "queued")
        mend()
    only(began, SERVED | {"degraded", "queued", "not_enrolled"})
    _check_nobody_was_enrolled(site, phase)


def _lose_redis(site, name, fail, mend):
    with _without_restart(site):
        phase = site.traffic.begin(name)
        fail()
        # A change reaches the other node without being announced.
        site.api.create(key := name.replace(" ", "-"), traffic=0)
        other = site.nodes[-1].api
        assert other.choose("unit", key)["reason"] == "not_enrolled"
        site.api.steer("pause", key)
        wait_for(lambda: other.choose("unit", key)["reason"] == "paused")
        phase.wait_for("assigned", "recorded", count=20, nodes=range(len(site.nodes)))
        time.sleep(site.size.outage)
        mend()
    only(phase, SERVED)


def _watch(site, name, *outcomes):
    """For the length of an outage, every node gives these answers and no others."""
    phase = site.traffic.begin(name)
    phase.wait_for(*outcomes, nodes=range(len(site.nodes)))
    wait_for(lambda: phase.new_units)
    time.sleep(site.size.outage)
    site.traffic.begin("recovering")
    only(phase, set(outcomes))
    return phase


def only(phase, outcomes):
    assert set(phase.outcomes()) <= outcomes, phase.outcomes()


def _check_nobody_was_enrolled(site, phase):
    units = ", ".join(f"'{unit}'" for unit in phase.new_units)
    assert site.scalar(f"SELECT count(*) FROM decisions WHERE unit IN ({units})") == 0


@contextmanager
def _without_restart(site):
    for node in site.nodes:
        wait_for(node.analysers)
    before = site.processes()
    yield
    site.wait_until_well()
    assert site.processes() == before, "a process was replaced"


@contextmanager
def _postgres_fold_held(site):
    """This lock lets a fold claim its analysis and stamp its rows, but not save the evidence."""
    waiting = (
        "SELECT count(*) FROM pg_stat_activity"
        " WHERE wait_event_type = 'Lock' AND query LIKE 'UPDATE analyses%'"
    )
    with psycopg.connect(site.url) as connection:
        connection.execute("LOCK TABLE analyses IN SHARE MODE")
        wait_for(lambda: site.scalar(waiting))
        yield


@contextmanager
def _sqlite_fold_held(site):
    """A trigger that never ends catches a fold as it saves the evidence."""
    (node,) = site.nodes
    with closing(sqlite3.connect(site.url.removeprefix("sqlite:///"), timeout=60)) as connection:
        connection.executescript(
            "CREATE VIEW endless AS WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n FROM c)"
            " SELECT max(n) FROM c;"
            "CREATE TRIGGER trap AFTER UPDATE ON analyses BEGIN SELECT * FROM endless; END;"
            "PRAGMA busy_timeout = 500"
        )
        wait_for(lambda: _is_locked(connection))
        # Until the trigger is gone, the supervisor must not start the next analyser.
        supervisor = node.family()[0]
        supervisor.suspend()
        yield
        connection.executescript(
            "PRAGMA busy_timeout = 60000; DROP TRIGGER trap; DROP VIEW endless"
        )
        supervisor.resume()


def _is_locked(connection):
    with suppress(sqlite3.OperationalError):
        connection.executescript("BEGIN IMMEDIATE; ROLLBACK")
        return False
    return True
