import importlib
import subprocess
import sys
from pathlib import Path

import pytest

from fanmill_client import AdminClient
from fanmill_client.testing import FakeClient, SentReward
from testbed.api import ADMIN_KEY

SHOP = Path(__file__).parents[2] / "examples" / "shop"


@pytest.fixture
def create_app(monkeypatch):
    monkeypatch.syspath_prepend(SHOP)
    return importlib.import_module("shop").create_app


@pytest.mark.drill
def test_the_guardrail_stops_the_checkout_that_sells_more_but_fails(server):
    done = subprocess.run(
        [sys.executable, SHOP / "simulate.py"],
        env=server.env | {"FANMILL_URL": server.url},
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert done.returncode == 0, done.stderr
    with AdminClient(server.url, ADMIN_KEY) as admin:
        report = admin.status("checkout", segment="country")
    assert report.summary in done.stdout
    assert (report.winner, report.arm("express").elimination.metric) == (
        "classic",
        "checkout_error",
    )

    errors, revenue = report.metrics
    assert [arm.guardrail for arm in errors.arms] == ["cleared", "harmful"]
    assert errors.arms[0].rewards == 0
    assert [arm.rewards for arm in revenue.arms] == [arm.rewards for arm in report.arms]

    express = {row.value: row.arms[1].mean for row in report.segment.values}
    assert express["DE"] == 0 < min(express["FR"], express["US"])


def test_logging_in_joins_the_visitor_to_the_customer_who_then_buys(create_app):
    fake = FakeClient(strict=True)
    fake.assign("checkout", "express", payload={"button": "Buy now", "asks_for_postcode": False})
    browser = create_app(fake).test_client()
    assert "Buy now" in browser.get("/").text
    browser.post("/login", data={"name": "ada"})
    for _ in range(2):
        browser.post("/checkout", data={"order": "1017"})
    browser.post("/login", data={"name": "grace"})
    assert fake.aliases == [(fake.chooses[0].unit, "customer-ada")]
    assert fake.rewards == [SentReward(event="purchase", unit="customer-ada", value=24)]


def test_the_shop_sells_without_an_answer_from_fanmill(create_app):
    browser = create_app(FakeClient()).test_client()
    assert "Place order" in browser.get("/").text
    assert "Thank you" in browser.post("/checkout", data={"order": "1", "postcode": "1"}).text
