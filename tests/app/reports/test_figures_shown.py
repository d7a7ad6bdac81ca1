"""A figure is on the page, in the terminal and in the API, or they say why not."""

import re

import pytest
from msgspec.structs import replace

from fanmill.app.reports.quoting import quotable
from fanmill.domain.documents import FINDINGS
from fanmill.domain.findings import Comparison
from fanmill.storage.sql import tables
from fanmill.storage.state import evidence
from testbed.api import arms_by_key, only
from tests.support.command import cells, fanmill
from tests.web.dashboard.conftest import signed_in

FIXED = {"type": "fixed"}
HOUR = 3700
ORDER_VALUE = {
    "key": "order_value",
    "event": "order",
    "type": "numeric",
    "aggregation": "per_event",
}
ERRORS = {"event": "error", "goal": "minimize", "guardrail": {"margin": 0.05}}


@pytest.fixture
def api(commanded):
    return commanded


def page(api, key="test"):
    return signed_in(api).open(f"/experiments/{key}").text


def terminal(key="test"):
    return "\n".join(cells(fanmill("status", key).stdout))


def test_order_value_and_the_orders_show_while_pending_and_after_an_early_end(api):
    api.create(policy=FIXED, metrics=[ORDER_VALUE])
    on_b = [one["unit"] for one in api.choose_many(range(100)) if one["arm"] == "b"]
    orders = [{"event": "order", "unit": u, "value": v} for u in on_b[:10] for v in (20, 30, 70)]
    api.batch("reward", orders)
    api.analyse(after=1)
    early = api.status()["metrics"][0]["arms"][1]["early"]
    assert (early["events"], early["outcomes"], early["mean"]) == (30, len(on_b), 40)
    assert f"30 from {len(on_b)} units so far, not settled 40.00" in page(api)
    assert "30 events" in terminal()

    api.steer("conclude", winner="a")
    api.analyse(after=HOUR)
    assert f"30 from {len(on_b)} units at the end, not settled 40.00" in page(api)
    assert "0 from 0" not in page(api)


def test_the_settled_orders_are_counted_apart_from_the_pending_ones(api):
    api.create(policy=FIXED, metrics=[ORDER_VALUE])
    for first, wait in ((0, HOUR), (100, 1)):
        api.choose_many(units := range(first, first + 100))
        api.batch("reward", [{"event": "order", "unit": u, "value": 9} for u in [*units, *units]])
        api.analyse(after=wait)
    arms = api.status()["metrics"][0]["arms"]
    assert sum(arm["events"] for arm in arms) == 200
    assert sum(arm["early"]["events"] for arm in arms) == 400
    assert f"{arms[0]['events']} from {arms[0]['settled']} units settled" in page(api)


def test_a_revenue_test_says_how_far_its_warm_up_is_until_it_has_intervals(api):
    def spend(choice):
        return 20 + int(choice["unit"]) % 50 if int(choice["unit"]) % 5 == 0 else None

    api.create(policy=FIXED, reward={"type": "numeric"})
    api.visit(range(760), spend)
    api.analyse(after=HOUR)
    report = api.status()
    # There are 152 buyers of the 200 that are needed, and the first batch only sets the centre.
    assert 0.74 < report["arms"][1]["warm_up"] <= 0.76
    done = re.search(r"the reward's warm-up is (7\d% done)", report["verdict"]["headline"])[1]
    assert f"Warming up: {done}" in page(api)
    assert f"warm-up {done}" in terminal()
    assert "Nothing to compare" not in page(api)

    api.visit(range(760, 1500), spend)
    api.analyse(after=HOUR)
    arm = api.status()["arms"][1]
    assert arm["warm_up"] is None
    assert arm["versus_control"]["interval"]
    assert "warm-up" not in api.status()["summary"]


def test_a_test_that_is_stopped_in_its_warm_up_says_so(api):
    api.create(policy=FIXED, reward={"type": "numeric"})
    api.visit(range(100), lambda choice: 1 + int(choice["unit"]))
    api.analyse(after=HOUR)
    api.steer("archive")
    assert "The reward's warm-up was only" in api.status()["summary"]
    assert "The warm-up was only" in page(api)


@pytest.mark.drill
def test_among_thirty_arms_the_tables_keep_the_early_leader_and_every_harmful_arm(api):
    keys = [f"arm-{number:02}" for number in range(30)]
    harmful = keys[18:27]
    quick_errors = ERRORS | {"window_seconds": 1}
    api.create(arms=keys, policy=FIXED, reward={"aggregation": "last"}, metrics=[quick_errors])
    choices = api.visit(range(2400), only("arm-29"))
    api.batch(
        "reward", [{"event": "error", "unit": c["unit"]} for c in choices if c["arm"] in harmful]
    )
    api.analyse(after=70)
    report = api.status()
    assert (report["leader"], report["early_leader"]) == (None, "arm-29")
    assert sorted(report["eliminated"]) == harmful
    html = signed_in(api).open("/experiments/test").response.text
    tables = re.findall(r'<table class="rows compare">.*?</table>', html, re.S)
    assert len(tables) == 2
    for table in tables:
        assert set(re.findall(r"arm-\d\d", table)) == {"arm-00", "arm-29", *harmful}


@pytest.mark.parametrize(
    ("lift", "ends", "is_kept"),
    [
        (0.4, (-1.0, 12.71), False),
        (-1.06, (-1.4, -0.7), False),
        (-0.8, (-1.06, -0.5), False),
        (-1.0, (-1.0, -0.4), True),
        (3.0, (0.2, 12.71), True),
        (0.1, (-0.3, 0.6), True),
    ],
)
def test_a_lift_is_dropped_where_it_says_nothing(lift, ends, is_kept):
    found = Comparison(difference=lift, interval=ends, lift=lift, lift_interval=ends)
    assert quotable(found) == (found if is_kept else replace(found, lift=None, lift_interval=None))


def rewrite_findings(api, change):
    """Store the findings as an earlier release, or rarer data, would have left them."""

    def write(connection):
        experiment = api.as_admin.stored(connection, "test")
        found = change(evidence.findings(connection, experiment.id))
        connection.execute(tables.evidence.update().values(findings=FINDINGS.text(found)))

    api.service.database.write(write)


def test_no_surface_gives_an_empty_lift_or_a_margin_outside_its_interval(api):
    def spoilt(findings):
        (reward,) = findings.metrics
        wide = Comparison(
            difference=0.01, interval=(-0.2, 0.3), lift=0.4, lift_interval=(-1, 12.71)
        )
        arms = (reward.arms[0], replace(reward.arms[1], versus_control=wide), reward.arms[2])
        margin = replace(findings.margin, over=1, difference=0.143, interval=(0.002, 0.139))
        return replace(findings, metrics=(replace(reward, arms=arms),), margin=margin)

    api.create(arms=["a", "b", "c"], policy=FIXED)
    api.visit(range(300), only("c"))
    api.analyse(after=HOUR)
    rewrite_findings(api, spoilt)
    report = api.status()
    assert arms_by_key(report)["b"]["versus_control"]["lift"] == 0.4, "Programs get every figure."
    assert report["margin"]["interval"] == [0.002, 0.143]
    for text in (page(api), terminal()):
        assert "+14.3 pp (+0.2 to +14.3)" in " ".join(text.split())
        assert "1,271%" not in text


@pytest.mark.drill
def test_a_gain_is_shown_only_where_the_split_was_uneven(api):
    for key, weights in (("test", {"a": 1, "b": 1}), ("uneven", {"a": 3, "b": 1})):
        api.create(key, policy=FIXED | {"weights": weights}, reward={"goal": "minimize"})
        api.visit(range(200), only("b"), key)
    api.analyse(after=HOUR)
    api.steer("conclude", winner="a")
    assert "even split" not in page(api) + terminal()
    assert "Saved (estimate) +50" in page(api, "uneven")
    assert "even split" in terminal("uneven")
