"""Numeric rewards in `plan`, `simulate` and `replay`."""

import json

import numpy as np
import pytest

from fanmill.lab.numeric import NumericShape
from fanmill.lab.sources import Amounts
from tests.support.command import LOCAL_URL, fanmill

REVENUE = ("plan", "--baseline", 2.72, "--lift", 0.2)
SIMULATE = ("simulate", "--means", "10,12", "--runs", 1, "--jobs", 1)
REPLAY = ("--arm", "arm", "--reward", "spend", "--runs", 1, "--jobs", 1)


def answer(*arguments):
    return json.loads(fanmill(*arguments, "--json").stdout)


def median(*arguments):
    return answer(*arguments)["duration"]["median"]["decisions"]


def test_revenue_is_planned_from_its_buyers_or_its_standard_deviation():
    planned = answer(*REVENUE, "--buyers", 0.03)
    # Full runs of this test take about 98,000 decisions at the median.
    assert planned["duration"]["median"]["decisions"] == pytest.approx(98_000, rel=0.1)
    assert "a standard deviation of 25.7" in planned["notes"][0]
    plain = median(*REVENUE, "--sd", 27)
    assert plain == pytest.approx(98_000, rel=0.1)
    assert median(*REVENUE, "--sd", 27, "--variance-reduction", 0.5) == pytest.approx(
        plain / 2, rel=0.1
    )


def test_no_plan_is_shorter_than_the_warm_up():
    planned = answer("plan", "--baseline", 1, "--lift", 9, "--buyers", 0.01)
    assert planned["duration"]["median"]["decisions"] == 20_000
    assert "until 200 outcomes differ" in planned["notes"][0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((*REVENUE, "--sd", 5, "--sigma", 5), "do not go with --sigma"),
        ((*REVENUE, "--sd", 5, "--buyers", 0.03), "it is over 15.5"),
        ((*REVENUE, "--buyers", 0.9), "--sd alone"),
        ((*REVENUE, "--sigma", 5, "--variance-reduction", 0.5), "give --sd or --buyers"),
        ((*REVENUE, "--sd", 5, "--policy", "successive_elimination:rule=phased"), "has no σ"),
        ((*SIMULATE, "--sd", 5, "--policy", "successive_elimination:rule=phased"), "has no σ"),
        ((*SIMULATE, "--buyers", 0.1, "--drift", -11), "must be above 0"),
    ],
)
def test_a_shape_that_cannot_be_is_refused(arguments, message):
    assert message in fanmill(*arguments, code=1).stderr


def test_simulated_units_have_the_shape_that_was_asked_for():
    shape = NumericShape(sd=9, buyers=0.1, variance_reduction=0.49)
    rows = Amounts(shape, [2, 3], np.random.default_rng(0)).draw(np.full(2, 50_000), position=0)
    control, rival = rows[rows.arm == 0], rows[rows.arm == 1]
    found = (
        control.value.mean(),
        control.value.std(),
        rival.value.mean(),
        (rival.value > 0).mean(),
    )
    assert found == pytest.approx((2, 9, 3, 0.15), rel=0.06)
    assert np.corrcoef(control.value, control.covariates[:, 0])[0, 1] == pytest.approx(
        0.7, abs=0.05
    )
    assert rival.covariates.mean() == pytest.approx(2, rel=0.06)


def test_a_simulation_names_its_shape_and_promises_no_bound():
    shown = fanmill(*SIMULATE, "--sd", 2, "--variance-reduction", 0.5, "--delay", 30).stdout
    assert "numeric rewards (sd 2, 50% less variance by a covariate)" in shown
    assert "100.0%" in shown
    assert "≤" not in shown


@pytest.fixture
def spend(tmp_path):
    """The second arm adds 3, which only the covariate `before` brings out."""
    random, lines = np.random.default_rng(0), ["arm,spend,before,tier"]
    for unit, before in enumerate(random.normal(100, 30, 1000).repeat(2)):
        value = before + random.normal() + 3 * (unit % 2)
        lines.append(f"{'ab'[unit % 2]},{value:.2f},{before:.2f},{'NA' if unit else 'gold'}")
    path = tmp_path / "spend.csv"
    path.write_text("\n".join(lines))
    return path


def test_a_replay_uses_each_users_own_covariate(spend):
    spend.write_text(spend.read_text().replace("gold", ""))
    replay = ("replay", spend, *REPLAY, "--policy", "successive_elimination")
    adjusted = answer(*replay, "--covariate", "before", "--covariate", "tier")
    plain = answer(*replay, "--numeric")
    assert adjusted["reward"]["covariates"] == ["before", "tier"]
    assert adjusted["reward"]["total"] == pytest.approx(plain["reward"]["total"])
    assert [one["policies"][0]["winners"] for one in (adjusted, plain)] == [{"b": 1}, {}]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--covariate", "tier"), "line 2: 'gold' in 'tier' is not a covariate"),
        (("--covariate", "spend"), "known before the test"),
        (("--numeric", "--sigma", 1), "needs no --sigma"),
        (("--numeric", "--policy", "explore_then_commit:horizon=99,gap=1"), "has no σ"),
    ],
)
def test_a_numeric_replay_that_cannot_work_says_why(spend, arguments, message):
    assert message in fanmill("replay", spend, *REPLAY, *arguments, code=1).stderr


def test_covariates_cannot_be_replayed_through_a_service(spend):
    arguments = (*REPLAY[:4], "--covariate", "before", "--url", LOCAL_URL)
    assert "Give --numeric alone" in fanmill("replay", spend, *arguments, code=2).stderr
