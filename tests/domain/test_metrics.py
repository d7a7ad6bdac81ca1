import msgspec
import numpy as np
import pytest

from fanmill.domain.covariates import covariate_value
from fanmill.domain.metrics import ExtraMetricSpec, Metric, MetricSpec

NUMERIC = {"type": "numeric"}
SPEND = {"attribute": "spend"}


def reward(**fields):
    return msgspec.convert(fields, MetricSpec).resolve(event="purchase")


def further(**fields):
    return msgspec.convert({"event": "order", **fields}, ExtraMetricSpec).beside(Metric())


def test_a_numeric_metric_needs_nothing_but_its_type():
    metric = reward(**NUMERIC)
    assert (metric.default, metric.aggregation, metric.bounds) == (0, "sum", (-np.inf, np.inf))
    assert msgspec.to_builtins(metric)["covariates"] == ()


def test_covariates_are_kept_as_they_were_written():
    written = (SPEND, {"event": "purchase", "days": 30})
    assert msgspec.to_builtins(further(**NUMERIC, covariates=written))["covariates"] == written


@pytest.mark.parametrize(
    ("make", "fields", "message"),
    [
        (reward, NUMERIC | {"aggregation": "per_event"}, "add this under `metrics`"),
        (reward, NUMERIC | {"sigma": 1}, "`sigma`: only one type"),
        (reward, NUMERIC | {"min": 2, "max": 1}, "`max`: .*above `min`"),
        (reward, NUMERIC | {"max": 5, "default": 6}, "`default`: .*at most the highest"),
        (reward, NUMERIC | {"covariates": [SPEND] * 4}, "length <= 3"),
        (reward, NUMERIC | {"covariates": [{}]}, "either `attribute` alone"),
        (reward, NUMERIC | {"covariates": [{"event": "e"}]}, "both `event` and `days`"),
        (reward, NUMERIC | {"covariates": [SPEND | {"days": 1}]}, "`attribute` alone"),
        (reward, NUMERIC | {"covariates": [SPEND | {"event": "e", "days": 1}]}, "either"),
        (reward, NUMERIC | {"covariates": [{"event": "e", "days": 0.04}]}, "more than an hour"),
        (reward, {"covariates": [SPEND]}, "`covariates`: only a numeric"),
        (reward, {"aggregation": "mean"}, "must be `first` or `last`"),
        (further, NUMERIC | {"guardrail": {"margin": 1}}, "`guardrail`: .*needs a range"),
        (further, NUMERIC | {"aggregation": "per_event", "covariates": [SPEND]}, "do not go with"),
        (further, NUMERIC | {"aggregation": "per_event", "default": 3}, "adds nothing"),
        (further, {"type": "bounded", "min": 0, "max": 1, "aggregation": "per_event"}, "needs"),
    ],
)
def test_a_definition_that_cannot_work_says_why(make, fields, message):
    with pytest.raises(msgspec.ValidationError, match=message):
        make(**fields)


@pytest.mark.parametrize(
    ("fields", "outcomes", "clipped"),
    [
        (NUMERIC, [0, -5, 30, 90], 0),
        (NUMERIC | {"min": 1}, [0, 1, 30, 90], 1),
        (NUMERIC | {"max": 20, "aggregation": "per_event"}, [0, -5, 30, 60], 1),
        (
            {"type": "bounded", "min": 0, "max": 20, "aggregation": "mean", "default": None},
            [None, 0, 15, 20],
            2,
        ),
    ],
)
def test_an_outcome_follows_from_the_sum_and_the_number_of_rewards(fields, outcomes, clipped):
    metric, values, rewards = further(**fields), [None, -5, 30, 90], [0, 1, 2, 3]
    assert list(map(metric.outcome, values, rewards)) == outcomes
    together = metric.outcomes(np.array(values, float), np.array(rewards))
    np.testing.assert_array_equal(together, np.array(outcomes, float))
    assert sum(map(metric.clips, values[1:], rewards[1:])) == clipped


def test_an_attribute_that_is_no_usable_number_is_a_missing_covariate():
    assert list(map(covariate_value, [3, -2.5, True, False, "12.5"])) == [3, -2.5, 1, 0, 12.5]
    unusable = [None, "", "gold", "nan", "inf", 1e300, 10**400, [1], {}]
    assert np.isnan(list(map(covariate_value, unusable))).all()
