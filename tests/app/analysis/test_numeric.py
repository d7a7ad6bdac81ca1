"""Numbers with no range, and covariates, from /reward to the report."""

import random

import numpy as np
import pytest

from fanmill.domain.currencies import Exchange
from fanmill.domain.metrics import REWARD
from fanmill.storage.traffic import covariate_values
from fanmill.storage.traffic.outcomes import OutcomeTable
from testbed.api import ANY_DAY, arms_by_key, units_on
from tests.support.command import fanmill

DAY = 86400
NUMERIC = {"type": "numeric", "event": "buy", "window_seconds": 60}


@pytest.mark.drill
def test_revenue_needs_no_cap_and_a_covariate_removes_most_of_its_variance(commanded):
    api, chance = commanded, random.Random(1)
    usual = {unit: chance.uniform(0, 1e6) for unit in range(1200)}
    # Past orders are uploaded, and the test starts at once.
    past = {"event": "buy", "at": api.seconds - DAY}
    api.batch("reward", [past | {"unit": u, "value": v} for u, v in usual.items()])
    known = [{"event": "buy", "days": 30}, {"attribute": "age"}]
    api.create(
        reward=NUMERIC | {"covariates": known},
        metrics=[NUMERIC | {"key": "plain"}],
        segments=["age"],
        stop=ANY_DAY,
    )
    choices = api.batch(
        "choose",
        [{"experiment": "test", "unit": u, "attributes": {"age": u % 2 or "?"}} for u in usual],
    )
    spent = (
        usual[int(c["unit"])] + 5e4 * (c["arm"] == "b") + chance.gauss(0, 3e4) for c in choices
    )
    api.batch("reward", [{"event": "buy", "unit": u, "value": v} for u, v in enumerate(spent)])

    api.analyse(after=62)

    report = api.status()
    low, high = arms_by_key(report)["b"]["versus_control"]["interval"]
    assert (report["winner"], report["approximate"]) == ("b", True)
    assert 0 < low < 5e4 < high
    assert report["variance_reduction"] > 0.9
    assert report["metrics"][0]["variance_reduction"] is None
    assert report["metrics"][0]["arms"][1]["versus_control"]["interval"][0] < 0
    assert "approximate" in report["summary"]
    assert "of the variance removed" in fanmill("status", "test", "--segment", "age").stdout
    again = api.reanalyse()["report"]
    assert arms_by_key(again)["b"]["versus_control"]["interval"] == pytest.approx([low, high])
    assert api.reanalyse(reward={"covariates": []})["report"]["variance_reduction"] is None


def test_a_gap_that_a_covariate_explains_is_not_blamed_on_the_split(quick_api):
    api, chance = quick_api, random.Random(1)
    api.create(policy={"type": "fixed"}, reward=NUMERIC | {"covariates": [{"attribute": "usual"}]})
    arms = [choice["arm"] for choice in api.choose_many(range(1000), preview=True)]
    # By bad luck, those on b usually spend more. The arm itself changes nothing.
    usual = [chance.uniform(0, 100) + 30 * (arm == "b") for arm in arms]
    api.batch(
        "choose",
        [
            {"experiment": "test", "unit": u, "attributes": {"usual": v}}
            for u, v in enumerate(usual)
        ],
    )
    api.batch("reward", [{"event": "buy", "unit": u, "value": v} for u, v in enumerate(usual)])

    api.analyse(after=62)

    summary = api.status()["summary"]
    assert "allow for the covariates" in summary
    assert "different shares" not in summary


def test_a_covariate_counts_what_had_arrived_and_was_an_hour_old_under_ids_joined_by_then(api):
    api.track("buy", "u", value=1, at=api.seconds - 31 * DAY)
    for unit in ("u", "joined-early"):
        api.track("buy", unit, value=20, idempotency_key="one-order")
    api.track("buy", "joined-early", value=300)
    api.track("buy", "joined-late", value=4000)
    api.holding("client", experiments=["other"]).track("buy", "u", value=50_000)
    api.track("visit", "u")
    api.alias("u", "joined-early")
    api.clock.advance(DAY)
    api.alias("u", "joined-late")
    api.track("buy", "u", value=600_000)
    api.clock.advance(3599)
    api.track("buy", "u", value=7_000_000, at=api.seconds - 3600)
    known = [{"event": "buy", "days": 30}, {"event": "visit", "days": 30}, {"attribute": "n"}]
    api.create(reward=NUMERIC | {"covariates": known})
    api.choose("u", attributes={"n": 7})
    api.choose("new", attributes={"n": "many"})
    api.clock.advance(1)
    api.track("buy", "u", value=80_000_000, at=api.seconds - DAY)

    def read(connection):
        metric = api.as_admin.stored(connection, "test").definition.reward
        rows = OutcomeTable(1, REWARD).unfolded(connection, after=0, limit=10)
        found = covariate_values.attach(connection, metric, rows, scopes={0}, exchange=Exchange())
        return found.covariates

    np.testing.assert_equal(api.service.database.read(read), [[7_000_320, 1, 7], [0, 0, np.nan]])


def test_an_absurd_value_is_clipped_alike_in_the_report_the_export_and_a_reanalysis(api):
    api.create(policy={"type": "fixed"}, reward=NUMERIC)
    arm = api.choose("tester")["arm"]
    api.track("buy", "tester", value=1e15)
    api.choose_many([f"browser-{n}" for n in range(12)])
    api.analyse(after=62)
    api.visit(range(40), lambda choice: 10 + int(choice["unit"]))
    api.analyse(after=62)

    report = api.status()
    (clipped,) = report["clipped"]
    assert (clipped["arm"], clipped["value"]) == (arm, 1e15)
    assert f"1e+15 in {arm} counts as {clipped['counted_as']:g}" in report["warnings"][0]["message"]
    figures = arms_by_key(report)[arm]
    assert figures["observed_mean"] == pytest.approx(figures["mean"], abs=0.1)
    assert (10 < figures["mean"] < 50, 10 < clipped["counted_as"] < 50) == (True, True)
    points = api.call("GET", "/admin/experiments/test/history")["history"]
    assert max(one["mean"] or 0 for point in points for one in point["arms"]) < 50
    decision = api.unit("tester")["enrolments"][0]["decision"]
    assert (decision["reward"], decision["outcome"]) == (1e15, clipped["counted_as"])
    assert api.reanalyse()["report"]["clipped"] == [clipped]
    assert api.reanalyse(reward={"max": 1e15})["report"]["clipped"] == []


def test_a_covariate_may_not_look_back_further_than_the_log_keeps(quick_api):
    far = NUMERIC | {"covariates": [{"attribute": "age"}, {"event": "buy", "days": 90}]}
    spec = {"key": "test", "arms": ["a", "b"], "metrics": [far]}
    quick_api.create("plain")
    for path, body in (
        ("/admin/experiments", spec),
        ("/admin/experiments/plain/restart", {"run": 1, "metrics": [far]}),
        ("/admin/experiments/plain/analyses", {"metrics": [far]}),
    ):
        status, _, detail = quick_api.refused("POST", path, body)
        assert status == 422
        assert "`metrics[0].covariates[1].days`: expected at most 89.9, as the event log" in detail


@pytest.mark.parametrize("aggregation", ["first", "last", "mean"])
@pytest.mark.parametrize("kind", [{"type": "numeric"}, {"type": "bounded", "min": 0, "max": 1}])
def test_a_missing_score_is_not_taken_for_a_score_of_zero(quick_api, kind, aggregation):
    spec = {"key": "test", "arms": ["a", "b"], "reward": kind | {"aggregation": aggregation}}
    status, _, detail = quick_api.refused("POST", "/admin/experiments", spec)
    assert (status, detail.startswith("`reward.default`")) == (422, True)


def test_a_mean_is_each_units_and_a_value_per_event_is_over_all_events(api):
    latency = {"type": "bounded", "min": 0, "max": 50, "aggregation": "mean", "default": None}
    metrics = [NUMERIC | {"key": "order", "aggregation": "per_event"}, latency | {"event": "buy"}]
    api.create(policy={"type": "fixed"}, reward=NUMERIC | {"max": 100}, metrics=metrics)
    one, other, silent, *_ = units_on(api, "a")
    api.choose_many([one, other, silent])
    for unit, value in ((one, 10), (one, 20), (one, 30), (other, 140)):
        api.track("buy", unit, value=value)

    def of_a(field):
        report = api.status()
        return [table["arms"][0][field] for table in (report, *report["metrics"])]

    expected = pytest.approx([160 / 3, 50, 35])
    assert of_a("observed_mean") == expected
    api.analyse(after=62)
    assert of_a("mean") == expected
    assert of_a("total") == [160, None, 70]
    assert "lie above 100" in api.status()["warnings"][0]["message"]
    assert api.unit(one)["enrolments"][0]["decision"]["metrics"]["buy"]["reward"] == 20


def test_a_numeric_experiment_can_be_read_and_sent_back_but_keeps_its_covariates(quick_api):
    made = quick_api.create(reward=NUMERIC | {"covariates": [{"attribute": "n"}]})

    assert quick_api.call("PATCH", "/admin/experiments/test", made) == made
    body = {"reward": {"covariates": []}}
    assert quick_api.refused("PATCH", "/admin/experiments/test", body)[:2] == (409, "fixed_field")
