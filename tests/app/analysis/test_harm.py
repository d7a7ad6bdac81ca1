"""Guardrails go on watching an arm that they have cleared, and clear none on silence."""

import pytest

from fanmill.app.analysis import backlog
from fanmill.app.data.event_names import count_events
from testbed.api import ANY_DAY, arms_by_key
from tests.app.analysis.test_steering import WEEK, shares, types, visit
from tests.web.dashboard.conftest import signed_in

HEALTHY, EVEN = {"a": 0.005, "b": 0.005}, {"a": 0.1, "b": 0.1}
B_WINS = {"a": 0.1, "b": 0.7}


def errors(window=10, event="error"):
    guardrail = {"margin": 0.05}
    return {"event": event, "goal": "minimize", "guardrail": guardrail, "window_seconds": window}


def create(api, *guardrails, **stop):
    api.create(reward={"window_seconds": 10}, metrics=guardrails or [errors()], stop=stop)


def on_errors(report, arm="b"):
    found = arms_by_key(report["metrics"][0])[arm]
    return found["guardrail"], found["at_risk"]


@pytest.mark.drill
def test_an_arm_that_breaks_after_it_was_cleared_loses_though_it_converts_better(api):
    create(api)
    visit(api, 1500, EVEN, HEALTHY, after=30)
    assert on_errors(api.status()) == ("cleared", False)

    visit(api, 600, B_WINS, HEALTHY | {"b": 0.4}, after=30)

    report = api.status()
    assert (report["winner"], report["result"]) == ("a", "lost")
    assert on_errors(report) == ("harmful", False)


@pytest.mark.drill
def test_an_arm_at_risk_cannot_win_while_its_errors_are_still_pending(api):
    create(api, errors(window=600))
    visit(api, 1500, EVEN, HEALTHY, after=700)

    visit(api, 600, B_WINS, HEALTHY | {"b": 0.4}, after=30)

    report = api.status()
    assert (report["state"], report["confidence"]["status"]) == ("running", "confident")
    assert (on_errors(report), arms_by_key(report)["b"]["cleared"]) == (("pending", True), False)
    assert "b is best on the reward, but is at risk on the guardrail error" in report["summary"]
    assert shares(api)[1] < 0.1
    api.analyse(after=600)
    assert api.status()["result"] == "lost"


@pytest.mark.drill
def test_an_arm_wins_once_a_false_alarm_has_passed(quick_api):
    create(quick_api, errors(window=600))
    visit(quick_api, 1500, EVEN, HEALTHY, after=700)
    choices = visit(quick_api, 600, B_WINS, {"b": 0.4}, after=30)
    assert on_errors(quick_api.status()) == ("pending", True)

    # The control's errors were only slower to be reported.
    late = [{"event": "error", "unit": c["unit"]} for c in choices if c["arm"] == "a"]
    quick_api.batch("reward", late[: len(late) // 2])
    quick_api.analyse(after=2)

    assert quick_api.status()["result"] == "won"


@pytest.mark.drill
def test_a_proposal_is_withdrawn_while_its_winner_is_at_risk(quick_api):
    create(quick_api, errors(window=600), sign_off=True)
    visit(quick_api, 1500, B_WINS, HEALTHY, after=700)
    assert quick_api.status()["proposal"]["winner"] == "b"
    visit(quick_api, 600, B_WINS, {"b": 0.6}, after=30)
    assert quick_api.status()["proposal"] is None
    assert "proposal_withdrawn" in types(quick_api)


@pytest.mark.drill
def test_harm_that_a_long_healthy_past_hides_is_explained(quick_api):
    create(quick_api)
    visit(quick_api, 3000, EVEN, {"a": 0.1, "b": 0.02}, after=30)
    visit(quick_api, 250, EVEN, {"b": 0.9}, after=30)
    assert "b turned harmful late" in quick_api.status()["summary"]
    assert "Harmful lately" in signed_in(quick_api).open("/experiments/test").text


def test_harm_that_is_proven_during_a_pause_is_not_also_called_unproven(quick_api):
    create(quick_api)
    visit(quick_api, 200, EVEN, {"b": 0.6})
    quick_api.steer("pause")
    quick_api.analyse(after=30)
    report = quick_api.status()
    (warning,) = report["warnings"]
    assert warning["message"].startswith("On error: The settled outcomes show harm from b")
    assert "b harms the guardrail error. The " in report["summary"]
    assert quick_api.steer("resume")["result"] == "lost"


@pytest.mark.drill
@pytest.mark.parametrize("counted", [False, True])
def test_guardrails_that_were_never_wired_up_clear_nothing_until_an_event_is_sent(api, counted):
    create(api, errors(), errors(event="refund"), **ANY_DAY)
    visit(api, 1200, B_WINS, after=30)
    report = api.status()
    assert (report["winner"], on_errors(report)) == (None, ("pending", False))
    assert "error and refund have never arrived: send one of each" in report["summary"]
    assert all("never arrived" in alert["message"] for alert in report["warnings"])
    assert [alert["metric"] for alert in report["warnings"]] == ["error", "refund"]

    api.track("error", "outside-the-test")
    api.holding("client", experiments=["another-team"]).track("refund", "outside-the-test")
    api.analyse(after=10)
    assert [metric["awaits_event"] for metric in api.status()["metrics"]] == [False, True]

    api.track("refund", "outside-the-test")
    api.clock.advance(10)
    if counted:
        count_events(api.service)
    api.analyse()
    assert api.status()["result"] == "won"


@pytest.mark.drill
def test_a_reanalysis_with_a_failing_guardrail_does_not_call_that_arm_the_best(quick_api):
    quick_api.create(reward={"window_seconds": 10}, policy={"type": "fixed"})
    visit(quick_api, 600, B_WINS, {"b": 0.5}, after=30)
    report = quick_api.reanalyse(metrics=[errors()])["report"]
    assert "b is best on the reward, but harms the guardrail error." in report["summary"]
    assert on_errors(report) == ("harmful", False)
    unwired = quick_api.reanalyse(metrics=[errors(event="eror")])["report"]
    assert on_errors(unwired) == ("pending", False)


@pytest.mark.drill
def test_an_alarm_near_its_threshold_does_not_come_and_go_with_each_error(quick_api):
    create(quick_api, errors(window=600), sign_off=True)
    visit(quick_api, 1500, B_WINS, HEALTHY, after=700)
    quiet = visit(quick_api, 300)
    units = {arm: [one["unit"] for one in quiet if one["arm"] == arm] for arm in "ab"}

    def fail(arm, times=1):
        for _ in range(times):
            quick_api.track("error", units[arm].pop())
        quick_api.analyse(after=2)

    fail("b", 15)
    while quick_api.status()["proposal"]:
        fail("b")
    for arm in "abab":
        fail(arm, 2)
    assert types(quick_api).count("ready") == 1
    quick_api.batch("reward", [{"event": "error", "unit": unit} for unit in units["a"][:30]])
    quick_api.analyse(after=2)
    assert quick_api.status()["proposal"]["winner"] == "b"


@pytest.mark.drill
def test_a_backlog_gives_no_verdict_before_the_guardrails_have_caught_up(quick_api, monkeypatch):
    quick_api.create(metrics=[errors(window=3600) | {"guardrail": {"margin": 0.15}}])
    visit(quick_api, 400, B_WINS, HEALTHY, after=0)

    def batches(self, folding, watermark):
        """Each pass has time for all of the reward, and for little of the guardrail."""
        monkeypatch.setattr(backlog, "PASS_ROWS", 100 if self._number else 5000)
        return unlimited(self, folding, watermark)

    unlimited = backlog.Backlog.batches
    monkeypatch.setattr(backlog.Backlog, "batches", batches)
    quick_api.analyse(after=WEEK + 3700)
    assert quick_api.status()["result"] == "won"
