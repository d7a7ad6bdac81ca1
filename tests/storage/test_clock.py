import time
from types import SimpleNamespace

import psycopg
import pytest

from fanmill.app.analysis.analyser import analyse
from fanmill.app.service import Service
from fanmill.app.settings import Settings
from fanmill.storage import clock
from testbed.api import ADMIN_KEY, LocalApi
from testbed.faults.audit import Stored
from testbed.scraping import scrape


@pytest.mark.parametrize("skew", [-3600, 3600])
def test_a_node_with_a_wrong_clock_keeps_the_databases_time(skew, postgres_url, monkeypatch):
    wrong = SimpleNamespace(**vars(time) | {"time": lambda: time.time() + skew})
    monkeypatch.setattr(clock, "time", wrong)
    with psycopg.connect(postgres_url, autocommit=True) as connection:

        def now():
            query = "SELECT extract(epoch FROM clock_timestamp()) * 1000"
            return connection.execute(query).fetchone()[0]

        began = now()
        api = LocalApi(Service(Settings(database_url=postgres_url, admin_key=ADMIN_KEY)))
        api.create(reward={"window_seconds": 1800})
        api.choose_many(["rewarded", "open"])
        assert api.reward("rewarded")["status"] == "recorded"
        while analyse(api.service):
            pass
        api.service.close()
        ended = now()
    stored = Stored(postgres_url)
    assert all(
        began <= row.at <= ended for row in stored.rows["decisions"] + stored.rows["rewards"]
    )
    assert [row.batch for row in stored.decisions["test", "open"]] == [None]


@pytest.fixture
def world(database_url, open_api, monkeypatch):
    """Processes with real `Clock`s on one database, in a time that the test moves.

    `true` is the true time in seconds, and `off` how far from it the source's clock is.
    """
    world = SimpleNamespace(true=1_800_000_000, off=0, delay=0, stood_still=0, processes=[])
    monkeypatch.setattr(clock, "_monotonic", lambda: 1000 * (world.true - world.stood_still))

    def source():
        answer = world.true + world.off
        world.true += world.delay
        return answer

    if database_url.startswith("sqlite"):
        monkeypatch.setattr(clock, "time", SimpleNamespace(time=source))
    else:
        monkeypatch.setattr(clock, "database_time", lambda _: round(1000 * source()))

    def start():
        world.processes.append(open_api(database_url, clock=clock.Clock()))
        return world.processes[-1]

    def run(seconds, *, step=1):
        for _ in range(round(seconds / step)):
            for api in world.processes:
                api.service.poll()
                while api.clock.trusted and analyse(api.service):
                    pass
            world.true += step

    world.start, world.run = start, run
    world.error = lambda api: api.clock.now() / 1000 - world.true
    return world


def begin(world):
    api = world.start()
    api.create(
        policy={"type": "fixed"}, reward={"window_seconds": 1800}, stop={"max_seconds": 3000}
    )
    api.choose_many(["before", "silent"])
    world.run(3)
    return api


def codes(api):
    return [warning["code"] for warning in api.status()["warnings"]]


def settled(api):
    return sum(arm["settled"] for arm in api.status()["arms"])


def test_a_slow_answer_does_not_move_the_clock_but_a_drift_of_the_sources_does(world):
    api = world.start()
    world.delay = 2
    api.service.poll()
    assert world.error(api) == 0
    world.delay = 0
    for world.off in (0.5, -0.25):
        api.service.poll()
        assert world.error(api) == world.off


@pytest.mark.parametrize("off", [3600, -3600])
def test_a_jump_that_passes_settles_nothing_and_stalls_nothing(world, off, caplog):
    api = begin(world)
    world.off = off
    world.run(3)
    api.choose("during")
    assert api.reward("before")["status"] == "recorded"
    assert codes(api) == ["clock_jumped"]
    assert scrape(api.http)["fanmill_clock_skew_seconds",] == pytest.approx(-off, abs=1)
    assert f"clock has jumped 60 min {'ahead' if off > 0 else 'back'}" in caplog.text
    world.off = 0
    world.run(2)
    assert (world.error(api), codes(api), api.status()["state"]) == (0, [], "running")
    assert api.reward("silent")["status"] == "recorded"
    world.run(2000, step=1000)
    world.run(1)
    assert settled(api) == 3


@pytest.mark.parametrize("off", [3600, -3600])
def test_a_jump_that_lasts_is_made_up_gradually(world, off):
    api = begin(world)
    world.off = off
    world.run(1600, step=400)
    assert api.reward("before")["status"] == "recorded"
    world.run(1000, step=500)
    assert (settled(api), api.status()["state"]) == (2, "running")
    world.run(40_000, step=10_000)
    world.run(1)
    assert (world.error(api), api.clock.skew) == (off, 0)


@pytest.mark.parametrize("off", [3600, -3600])
@pytest.mark.parametrize("noticed", [True, False], ids=["noticed", "not yet noticed"])
@pytest.mark.drill
def test_a_process_that_starts_during_a_jump_takes_the_others_time(world, off, noticed):
    api = begin(world)
    world.off = off
    world.run(1 if noticed else 0)
    new = world.start()
    new.choose("during")
    world.run(4)
    assert abs(world.error(new) - world.error(api)) < 0.3
    assert abs(world.error(new)) < 1
    assert [new.reward(unit)["status"] for unit in ("before", "during")] == ["recorded"] * 2


@pytest.mark.parametrize("off", [3600, -3600])
@pytest.mark.drill
def test_a_whole_installation_that_starts_during_a_short_jump_waits_it_out(world, off):
    begin(world)
    world.processes.clear()
    world.off = off
    api = world.start()
    api.choose("during")
    world.run(5)
    world.off = 0
    world.run(40, step=10)
    assert (world.error(api), api.status()["state"]) == (0, "running")
    assert [api.reward(unit)["status"] for unit in ("before", "during")] == ["recorded"] * 2
    api.choose("after")
    world.run(2000, step=1000)
    world.run(1)
    assert settled(api) == 4


def test_a_restart_keeps_the_time_but_a_stop_of_a_minute_takes_the_jump(world):
    begin(world)
    world.off = 3600
    world.run(2)
    errors = []
    for stopped in (10, 61):
        world.processes.clear()
        world.true += stopped
        errors.append(world.error(world.start()))
    assert errors == pytest.approx([0, 3600], abs=1)


def test_a_machine_that_stood_still_takes_the_time_of_one_that_did_not(world):
    awake, paused = begin(world), world.start()
    world.run(3)
    world.true += 600
    for api in (paused, awake, paused, awake):
        world.stood_still = 600 if api is paused else 0
        api.service.poll()
    assert world.error(awake) == 0
    world.stood_still = 600
    assert (world.error(paused), codes(paused)) == (0, [])


def test_a_slow_first_answer_is_not_taken_for_a_jump(world, caplog):
    begin(world)
    world.delay = 2.5
    slow = world.start()
    world.delay = 0
    world.run(1)
    assert ([world.error(api) for api in world.processes], codes(slow)) == ([0, 0], [])
    assert "jumped" not in caplog.text
