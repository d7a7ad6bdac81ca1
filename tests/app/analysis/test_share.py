"""`type: "share"`: the share of a unit's values that are over a threshold."""

import pytest

from testbed.api import arms_by_key, units_on

SLOW = {"event": "latency", "type": "share", "over": 500, "goal": "minimize"}


def test_each_unit_counts_once_and_one_with_no_value_is_left_out(quick_api):
    api = quick_api
    api.create(reward=SLOW | {"window_seconds": 60})
    busy, quick, silent = units_on(api, "a")[:3]
    api.choose_many([busy, quick, silent])
    for unit, times in ((busy, [501, 9000, 500, 20]), (quick, [100])):
        for value in times:
            assert api.track("latency", unit, value=value)[0]["status"] == "recorded"
    assert api.track("latency", silent)[0]["status"] == "ignored"
    assert arms_by_key(api.status())["a"]["observed_mean"] == 0.25
    api.analyse(after=120)
    figures = arms_by_key(api.status())["a"]
    assert (figures["settled"], figures["mean"]) == (2, pytest.approx(0.25))
    again = api.reanalyse(reward={"over": 50})["report"]
    assert arms_by_key(again)["a"]["mean"] == pytest.approx((0.75 + 1) / 2)


def test_a_slow_tail_is_harmful_though_the_mean_is_the_same(quick_api):
    api = quick_api
    api.create(reward={"window_seconds": 60}, metrics=[SLOW | {"guardrail": {"margin": 0.02}}])
    times = {"a": [300] * 4, "b": [50, 50, 50, 1050]}
    choices = api.choose_many([f"u{n}" for n in range(400)])
    sent = [
        {"event": "latency", "unit": c["unit"], "value": v}
        for c in choices
        for v in times[c["arm"]]
    ]
    api.batch("reward", sent)
    api.analyse(after=120)
    assert arms_by_key(api.status())["b"]["elimination"]["metric"] == "latency"


@pytest.mark.parametrize(
    ("metric", "path"),
    [
        ({"event": "e", "type": "share"}, "over"),
        ({"event": "e", "over": 5}, "over"),
        (SLOW | {"default": 0}, "default"),
        (SLOW | {"aggregation": "sum"}, "aggregation"),
        (SLOW | {"max": 5}, "max"),
        (SLOW | {"guardrail": {"margin": 2}}, "guardrail.margin"),
        ({"event": "e", "type": "share", "over": 5, "guardrail": {"margin": 0.1}}, "goal"),
    ],
)
def test_a_wrong_share_is_refused(quick_api, metric, path):
    body = {"key": "test", "arms": ["a", "b"], "metrics": [metric]}
    status, _, detail = quick_api.refused("POST", "/admin/experiments", body)
    assert status == 422
    assert detail.startswith(f"`metrics[0].{path}`")
