import pytest

from fanmill.lab.simulation.scenario import Scenario, start
from fanmill.policies import DEFAULT_POLICY, ExploreThenCommit, Fixed, SuccessiveElimination
from tests.engine.bench import Bench


@pytest.mark.parametrize("each", [5, 500])
def test_thin_data_is_too_early_to_call_a_tie(each):
    assert Bench().feed([0.05, 0.05], each).findings.forecast.outlook == "too_early"


def test_tied_arms_get_a_tolerance_that_ends_it_at_once():
    bench = Bench().feed([0.05, 0.05], 20_000)
    forecast = bench.findings.forecast
    assert (forecast.outlook, forecast.decisions) == ("tied", None)
    assert bench.patch(tolerance=0.7 * forecast.tolerance).verdict is None
    assert bench.findings.forecast.decisions[1] < 100_000
    assert bench.patch(tolerance=forecast.tolerance).verdict == (0, "tolerance")


def test_no_tolerance_is_suggested_where_none_would_end_it():
    forecast = Bench(min_seconds=60).feed([0.05, 0.05], 20_000).findings.forecast
    assert (forecast.outlook, forecast.tolerance) == ("tied", None)


def test_a_budget_caps_the_range():
    assert Bench(max_decisions=2345).feed([0.5, 0.54]).findings.forecast.decisions[1] == 345


def test_a_schedule_sets_the_range():
    committing = Bench(policy=ExploreThenCommit(pulls_per_arm=1500)).feed([0.5, 0.5])
    assert committing.findings.forecast.decisions == (1000, 1100)
    phased = Bench(policy=SuccessiveElimination(rule="phased")).feed([0.3, 0.48])
    assert phased.findings.forecast.decisions == (2200, 2400)


def test_there_is_no_forecast_once_there_is_nothing_to_wait_for():
    assert Bench().feed([0.1, 0.9]).findings.forecast is None
    assert Bench(policy=Fixed()).feed([0.1, 0.9]).findings.forecast is None
    assert Bench().feed([0.5, 0.54]).analysis.findings(forecast=False).forecast is None


@pytest.mark.drill
def test_the_range_holds_the_real_end_about_four_times_in_five():
    before_min_seconds = []
    for seed in range(40):
        run = start(Scenario(means=(0.5, 0.3, 0.2), sigma=1), DEFAULT_POLICY, 10**6, (0, seed))
        ranges = []
        for decisions in (200, 400, 800, 1600):
            run.advance(decisions)
            forecast = run.analysis.findings().forecast
            if forecast and forecast.decisions:
                ranges.append((decisions, *forecast.decisions))
        run.advance(10**6)
        before_min_seconds += [low <= run.decisions - at <= high for at, low, high in ranges]
    assert len(before_min_seconds) > 50
    assert 0.65 < sum(before_min_seconds) / len(before_min_seconds) < 0.95
