import os
import re
import socket
import sys

import httpx
import psutil
import pytest
from click.testing import CliRunner

from fanmill.cli import main
from fanmill.cli.demo.visitors import STORIES, Visitors, arrivals
from fanmill.web.dashboard.display.words import POLICIES
from testbed.processes import Process, free_port, wait_for


@pytest.mark.drill
def test_an_arm_goes_within_half_a_minute_and_a_winner_follows_within_one(quick_api):
    visitors, seconds = Visitors(quick_api.http), {}
    visitors.create_experiments()
    # The others would only slow the test.
    for story in STORIES[1:]:
        quick_api.steer("archive", story.key)
    for second in range(2, 60, 2):
        visitors.arrive(until=arrivals(second))
        quick_api.analyse(after=2)
        for line in visitors.news():
            seconds.setdefault("concluded" if "Buy now won" in line else "out", second)
        if "concluded" in seconds:
            break
    assert seconds["out"] < 30
    assert seconds["concluded"] < 60


@pytest.mark.drill
def test_a_test_of_two_equal_arms_ends_with_no_winner_within_a_minute_and_a_half(quick_api):
    visitors, key = Visitors(quick_api.http), "one-page-checkout"
    visitors.create_experiments()
    for story in STORIES:
        if story.key != key:
            quick_api.steer("archive", story.key)
    for second in range(5, 90, 5):
        # Fewer visitors than in the demo, since the clock is what ends this one.
        visitors.arrive(until=arrivals(second) // 5)
        quick_api.analyse(after=5)
        if result := quick_api.status(key)["result"]:
            break
    assert result == "flat"
    assert any(line.startswith(f"{key}: No winner.") for line in visitors.news())


@pytest.mark.drill
def test_the_release_is_stopped_at_its_second_step(quick_api):
    visitors, key = Visitors(quick_api.http), "search-release"
    visitors.create_experiments()
    for story in STORIES:
        if story.key != key:
            quick_api.call("POST", f"/admin/experiments/{story.key}/archive")
    for second in range(2, 60, 2):
        visitors.arrive(until=arrivals(second))
        quick_api.analyse(after=2)
        if any(line.startswith(f"{key}: No winner") for line in list(visitors.news())):
            break
    report = quick_api.status(key)
    assert (report["result"], report["ramp"]["step"]) == ("lost", 2)


@pytest.mark.drill
def test_every_experiment_gets_visitors_and_rewards_even_after_one_is_deleted(quick_api):
    visitors = Visitors(quick_api.http)
    visitors.create_experiments()
    quick_api.steer("archive", STORIES[0].key)
    quick_api.call("DELETE", f"/admin/experiments/{STORIES[0].key}")
    for second in (8, 13, 17, 20):
        visitors.arrive(until=arrivals(second))
    for story in STORIES[1:]:
        assert sum(arm["rewards"] for arm in quick_api.status(story.key)["arms"]) > 0


@pytest.mark.drill
def test_the_demo_signs_in_by_link_and_leaves_nothing_behind(tmp_path):
    scratch, real, log = tmp_path / "scratch", tmp_path / "real.db", tmp_path / "log"
    scratch.mkdir()
    environ = os.environ | {"TMPDIR": str(scratch), "FANMILL_DATABASE_URL": f"sqlite:///{real}"}
    demo = Process()
    command = [sys.executable, "-m", "fanmill.cli", "demo", "--port", str(free_port())]
    demo.spawn(command, log, env=environ, cwd=scratch)
    try:
        link = wait_for(lambda: re.search(r"(http\S+)/sign-in/link\S+", log.read_text()), 120)
        with httpx.Client(base_url=link[1], follow_redirects=True, trust_env=False) as http:
            http.timeout = 60
            assert "Simulated visitors" in http.get(link[0]).text
            listing = http.get("/").text
            assert all(name in listing for name, _ in POLICIES.values())
            charts = f"/experiments/{STORIES[0].key}/charts"
            wait_for(lambda: http.get(charts).json()["decisions"][-1])
        family = demo.family()
        demo.stop()
    finally:
        demo.kill()
    assert demo.process.returncode == 0, log.read_text()
    wait_for(lambda: all(not p.is_running() or p.status() == psutil.STATUS_ZOMBIE for p in family))
    assert list(scratch.iterdir()) == []
    assert not real.exists()


def test_a_port_that_is_taken_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = CliRunner().invoke(main, ["demo", "--port", str(port)])
    assert result.exit_code == 1
    assert f"Port {port} is not free" in result.output
