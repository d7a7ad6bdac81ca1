"""Start the shop's experiment, and send made-up visitors through the shop until it concludes."""

import random
import time
from contextlib import suppress
from uuid import uuid4

from flask import Flask
from shop import CLASSIC, create_app

from fanmill_client import AdminClient, Client, Conflict
from fanmill_client.results import Arm, Report

# These visitors buy within milliseconds. Real ones would need an hour or a day.
WINDOW_SECONDS = 2


def start_experiment(admin: AdminClient) -> None:
    admin.create(
        "checkout",
        [
            Arm("classic", CLASSIC),
            Arm("express", {"button": "Buy now", "asks_for_postcode": False}),
        ],
        description="Does a checkout with no address form sell more?",
        reward={"event": "purchase", "window_seconds": WINDOW_SECONDS},
        metrics=[
            {"event": "checkout_error", "goal": "minimize", "guardrail": {"margin": 0.02}},
            {
                "key": "revenue",
                "event": "purchase",
                "type": "bounded",
                "min": 0,
                "max": 100,
                "aggregation": "sum",
            },
        ],
        segments=["country"],
    )


def visit(app: Flask, chance: random.Random) -> None:
    """One visitor, who is twice as likely to order if there is no form to fill in."""
    browser = app.test_client()
    browser.environ_base["HTTP_X_COUNTRY"] = chance.choice(["DE", "FR", "US"])
    page = browser.get("/").text
    if chance.random() < 0.4:
        page = browser.post("/login", data={"name": uuid4().hex}, follow_redirects=True).text
    has_form = 'name="postcode"' in page
    if chance.random() < (0.3 if has_form else 0.6):
        address = {"postcode": "10115"} if has_form else {}
        browser.post("/checkout", data={"order": uuid4().hex, **address})


def describe(report: Report) -> None:
    print(f"\n{'arm':<10}{'visitors':>10}{'purchase':>16}", end="")
    print(*(f"{metric.key:>16}" for metric in report.metrics), sep="")
    for position, arm in enumerate(report.arms):
        means = [arm.mean, *(metric.arms[position].mean for metric in report.metrics)]
        print(f"{arm.key:<10}{arm.settled:>10}", *(f"{mean or 0:>16.3f}" for mean in means), sep="")
    if report.segment:
        print("\nPurchases by country (exploratory):")
        for row in report.segment.values:
            print(row.value, *(f"{arm.key} {arm.mean or 0:.3f}" for arm in row.arms), sep="  ")


def main() -> None:
    chance = random.Random(1)
    # The analyser competes with this script for the processor, hence the long deadline.
    with AdminClient() as admin, Client(timeout=10, strict=True) as client:
        with suppress(Conflict):
            start_experiment(admin)
        app = create_app(client)
        app.testing = True
        while (report := admin.status("checkout", segment="country")).state == "running":
            print(f"{report.decisions:>6} visitors: {report.summary}")
            for _ in range(100):
                visit(app, chance)
            time.sleep(0.2)
        print(report.summary)
        describe(report)


if __name__ == "__main__":
    main()
