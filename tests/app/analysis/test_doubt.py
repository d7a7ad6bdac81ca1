"""While a result is in doubt, the reward eliminates no arm and the ending needs sign-off."""

import random

import pytest

from testbed.api import only, units_on
from tests.app.analysis.test_steering import new_units, shares, visit
from tests.web.dashboard.conftest import signed_in

QUICK = {"window_seconds": 10}


def codes(report):
    return [alert["code"] for alert in report["warnings"]]


def redeem_only(api, arm, units):
    """Anyone with a page's key can preview invented units, and enrol those that got one arm."""
    page = api.holding("browser", experiments=["test"])
    previews = api.choose_many([f"invented-{n}" for n in range(units)], preview=True)
    for one in previews:
        if one["arm"] == arm:
            page.choose(one["unit"], ticket=one["ticket"])


@pytest.mark.drill
@pytest.mark.parametrize("rate", [0.3, 0.9])
def test_invented_units_in_one_arm_decide_nothing(quick_api, rate):
    quick_api.create(reward=QUICK)
    visit(quick_api, 300, {"a": rate, "b": rate}, after=30)
    redeem_only(quick_api, "a", 800)
    quick_api.analyse(after=30)

    report = quick_api.status()
    assert (report["state"], report["eliminated"], shares(quick_api)) == ("running", [], [0.5, 0.5])
    assert report["proposal"]["doubts"] == ["sample_ratio_mismatch"]
    assert (report["verdict"]["proven"], report["shrunk_effect"]) == (False, None)
    assert report["summary"].startswith("b is proposed despite a doubt, and awaits sign-off.")
    assert "do not match their probabilities" in report["summary"]
    dialog = signed_in(quick_api).open("/experiments/test/conclude")
    assert "winner" not in dialog.form("/conclude").fields
    (ready,) = (event for event in quick_api.events() if event["type"] == "ready")
    assert ready["detail"]["doubts"] == ["sample_ratio_mismatch"]


def test_a_mismatch_shows_before_any_outcome_settles_and_is_not_diluted_away(api):
    api.create(policy={"type": "fixed"})
    api.choose_many(units_on(api, "a", among=60))
    api.analyse(after=2)
    assert codes(api.status()) == ["sample_ratio_mismatch"]
    api.visit(range(1000), only("a", "b"))
    api.analyse(after=3700)
    assert codes(api.status()) == ["sample_ratio_mismatch"]


def test_no_arm_of_three_is_eliminated_while_sigma_is_too_small(quick_api):
    chance = random.Random(0)
    reward = QUICK | {"type": "sub_gaussian", "sigma": 1, "default": 0, "aggregation": "first"}
    quick_api.create(arms=["a", "b", "c"], reward=reward)
    means = {"a": 0, "b": 3, "c": 1}
    quick_api.visit(range(900), lambda choice: chance.gauss(means[choice["arm"]], 3))
    quick_api.analyse(after=30)
    report = quick_api.status()
    assert (report["eliminated"], report["proposal"]["doubts"]) == ([], ["sigma_too_small"])
    assert quick_api.steer("conclude", winner=report["proposal"]["winner"])["state"] == "concluded"


def test_a_metric_that_decides_nothing_puts_nothing_in_doubt(quick_api):
    quick_api.create(reward=QUICK, metrics=[{"event": "error", "default": None}])
    visit(quick_api, 400, {"a": 0.1, "b": 0.7}, {"b": 0.9}, after=30)
    report = quick_api.status()
    assert (codes(report), report["verdict"]["proven"]) == (["sample_ratio_mismatch"], True)


def by_device(api, units, rates):
    chance, requests = random.Random(1), []
    for unit in new_units(api, units):
        device = chance.choice(["phone", "phone", "desktop"])
        requests.append({"experiment": "test", "unit": unit, "attributes": {"device": device}})
    sent = [
        {"event": "test", "unit": request["unit"]}
        for request, choice in zip(requests, api.batch("choose", requests), strict=True)
        if chance.random() < rates[request["attributes"]["device"]][choice["arm"] == "b"]
    ]
    api.batch("reward", sent)


@pytest.mark.drill
@pytest.mark.parametrize(
    ("desktop", "winner", "doubts"),
    [((0.5, 0.15), None, ["segments_disagree"]), ((0.2, 0.2), "b", None)],
)
def test_a_winner_that_a_segment_does_worse_on_is_only_proposed(api, desktop, winner, doubts):
    api.create(segments=["device"])
    by_device(api, 1200, {"phone": (0.1, 0.6), "desktop": desktop})
    api.analyse(after=7 * 86400 + 3700)

    report = api.status()
    assert (report["winner"], report["proposal"] and report["proposal"]["doubts"]) == (
        winner,
        doubts,
    )
    said = [alert["message"].split(", so")[0] for alert in report["warnings"]]
    assert said == ["Where device is desktop, b is shown to be worse than a"] * (not winner)
    segments = signed_in(api).open("/experiments/test/segments")
    assert ("Where device is desktop" in segments.text) == (not winner)


def test_a_variant_that_is_worse_in_every_segment_simply_loses(quick_api):
    quick_api.create(segments=["device"])
    by_device(quick_api, 600, {"phone": (0.6, 0.1), "desktop": (0.6, 0.1)})
    quick_api.analyse(after=3700)
    assert (quick_api.status()["result"], codes(quick_api.status())) == ("lost", [])
