"""A re-analysis warns only of what it kept, and says why nothing happens."""

from functools import partial

import pytest

from fanmill.app.reanalysis.runner import LEASE_MILLIS
from fanmill.storage.state import reanalyses
from testbed.api import only
from tests.web.dashboard.conftest import signed_in

ANALYSES = "/admin/experiments/test/analyses"


def codes(found):
    return [alert["code"] for alert in found["report"]["warnings"]]


@pytest.mark.drill
def test_late_rewards_are_warned_of_only_if_their_decisions_are_kept(quick_api):
    quick_api.create(policy={"type": "fixed"})
    outage = {"from": quick_api.seconds, "to": quick_api.seconds + 10}
    quick_api.choose_many(range(50))
    quick_api.analyse(after=3700)
    quick_api.batch("reward", [{"experiment": "test", "unit": unit} for unit in range(50)])
    afterwards = {"from": quick_api.seconds, "to": quick_api.seconds + 10}
    quick_api.visit(range(50, 100), only("a"))
    quick_api.analyse(after=3700)
    assert codes(quick_api.reanalyse()) == ["late_rewards"]
    assert codes(quick_api.reanalyse(exclude=[outage])) == []
    (alert,) = quick_api.reanalyse(exclude=[afterwards])["report"]["warnings"]
    assert alert["message"].startswith("100% of rewards came after")


def test_a_span_that_holds_no_decision_is_named(quick_api):
    quick_api.create()
    spans = [
        {"from": quick_api.seconds + at, "to": quick_api.seconds + at + 60} for at in (0, 7200)
    ]
    quick_api.choose_many(range(10))
    found = quick_api.reanalyse(exclude=spans)
    assert codes(found) == ["empty_span"]
    text = signed_in(quick_api).open(f"/experiments/test/reanalyses/{found['id']}").text
    assert "made from 15 Jan 2027 at 10:00 UTC to 15 Jan 2027 at 10:01 UTC, so excluding" in text


def test_one_that_no_analyser_works_on_says_so(quick_api):
    quick_api.create()
    first, second = (quick_api.call("POST", ANALYSES, {}) for _ in range(2))
    assert first["stalled"] is None

    def stalled():
        return [one["stalled"] for one in quick_api.call("GET", ANALYSES)["analyses"]][::-1]

    quick_api.clock.advance(30)
    assert all(why.startswith("No analyser") for why in stalled())
    for path in ("", f"/{second['id']}"):
        assert (
            "No analyser" in signed_in(quick_api).open(f"/experiments/test/reanalyses{path}").text
        )

    now = quick_api.clock.now()
    quick_api.service.database.run(partial(reanalyses.claim, now=now, until=now + LEASE_MILLIS))
    working, queued = stalled()
    assert (working, "its turn" in queued) == (None, True)
    # The analyser died with the first one in hand.
    quick_api.clock.advance(30)
    assert all(why.startswith("No analyser") for why in stalled())
    quick_api.reanalyse()
    assert stalled() == [None] * 3
