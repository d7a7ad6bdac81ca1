"""Rewards that race their decisions and aliases, against real servers that are killed."""

import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from testbed.api import ADMIN_KEY
from testbed.faults.installation import Size, installation
from testbed.processes import wait_for

pytestmark = pytest.mark.drill

VISITORS = 300
SPEND = {"type": "bounded", "min": 0, "max": 10, "aggregation": "sum", "event": "paid"}
SPEND |= {"window_seconds": 600}


def rewards(report):
    return [sum(arm["rewards"] for arm in one["arms"]) for one in (report, *report["metrics"])]


def visitors(api):
    """Each visitor's two calls, one of them a reward. A third race each kind of call."""
    units = [f"visitor-{number}" for number in range(VISITORS)]
    tickets = [one["ticket"] for one in api.choose_many(units, "race", preview=True)]
    api.choose_many(units[2::3], "race")
    for number, (unit, ticket) in enumerate(zip(units, tickets, strict=True)):
        choice = {"experiment": "race", "unit": unit}
        other, payer = [
            (("/choose", choice), unit),
            (("/choose", choice | {"ticket": ticket}), unit),
            (("/alias", {"unit": unit, "alias": f"user-{number}"}), f"user-{number}"),
        ][number % 3]
        by = {"event": "paid"} if number % 2 else {"experiment": "race"}
        yield ("/reward", by | {"unit": payer, "value": 1, "idempotency_key": "order"}), other


@pytest.mark.parametrize("postgres", [False, True], ids=["sqlite", "two nodes"])
def test_300_of_300_racing_rewards_count_once_through_kills(postgres):
    with (
        installation(Size(), postgres=postgres, with_redis=postgres) as site,
        httpx.Client(headers={"X-API-Key": ADMIN_KEY}, trust_env=False) as http,
        ThreadPoolExecutor(2) as pool,
    ):
        api, nodes, together = site.api, site.nodes, threading.Barrier(2)
        api.create("race", policy={"type": "fixed"}, reward=SPEND, metrics=[SPEND | {"key": "m"}])

        def send(node, call):
            together.wait()
            return http.post(node.url + call[0], json=call[1]).raise_for_status().json()

        missed = 0
        for number, calls in enumerate(visitors(api), 1):
            receipt, _ = pool.map(send, (nodes[0], nodes[-1]), calls)
            missed += all(one["status"] != "recorded" for one in receipt["results"])
            if number == VISITORS // 3:
                for analyser in (one for node in nodes for one in node.analysers()):
                    analyser.kill()
            elif number == 2 * VISITORS // 3:
                for node in nodes:
                    node.kill()
                for node in nodes:
                    node.start(wait=False)
                for node in nodes:
                    node.wait_until_ready()

        # Unless some rewards lost their race, this has shown nothing.
        assert missed > 0
        wait_for(lambda: site.scalar("SELECT count(*) FROM event_log WHERE NOT matched") == 0)
        expected = [VISITORS, VISITORS // 2]
        report = api.status("race")
        assert rewards(report) == expected
        assert "unmatched_rewards" not in [alert["code"] for alert in report["warnings"]]
        assert site.scalar("SELECT count(*) FROM misses") == 0

        longer = SPEND | {"window_seconds": 601}
        path = "/admin/experiments/race/analyses"
        asked = api.call("POST", path, {"reward": longer, "metrics": [longer | {"key": "m"}]})
        again = wait_for(lambda: api.call("GET", f"{path}/{asked['id']}")["report"])
        assert rewards(again) == expected
        print(f"{missed} of {VISITORS} rewards lost their race, and were counted afterwards.")
        for node in nodes:
            assert "Traceback" not in (log := node.log.read_text()), log
