import json
import re
from itertools import cycle

import pytest

from fanmill.lab.plan import plan
from fanmill.lab.plan_request import PlanRequest
from fanmill.web.dashboard.display import words
from tests.support.command import fanmill
from tests.web.dashboard.visitor import Page

DAY = 86400
BLANK = {"plan.lift": "10", "plan.per_day": ""}
ENDLESS = {"stop.duration_unit": "none", "stop.whole_weeks": "off"}
USUAL = {"plan.baseline": "5", "plan.lift": "20", "plan.per_day": "30000"}


@pytest.fixture
def estimate(shared_admin, blank_form):
    def text(changes):
        sent = blank_form.fields | USUAL | changes
        return Page(shared_admin.http.post("/new/plan", data=sent)).text

    return text


def test_the_form_the_command_and_the_route_give_one_estimate(shared_api, estimate):
    text = estimate(
        {
            "policy.type": "fixed",
            "arms.key": ["a", "b"],
            "arms.weight": ["95", "5"],
            "traffic": "10",
            "reward.window_seconds": "48",
            "stop.min_seconds": "7",
            "stop.max_seconds": "60",
        },
    )
    fields = {"baseline": 0.05, "lift": 0.2, "per_day": 30000, "traffic": 0.1}
    fields["window_seconds"] = 2 * DAY
    stop = {"min_seconds": 7 * DAY, "max_seconds": 60 * DAY}
    policy = {"type": "fixed", "weights": {"a": 95, "b": 5}}
    answer = shared_api.call("POST", "/admin/plan", fields | {"stop": stop, "policy": policy})
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in (fields | stop).items()]
    printed = fanmill("plan", *flags, "--policy=fixed:weights.a=95,weights.b=5", "--json").stdout

    assert json.loads(printed) == answer
    median = answer["duration"]["median"]
    assert f"About {median['days']:.0f} days {median['decisions']:,} decisions" in text
    assert "The longest run will cut the test short" in answer["notes"][0]
    assert all(note in text for note in answer["notes"])


def test_the_form_answers_with_the_smallest_lift_for_its_duration(shared_api, estimate):
    asked = {"baseline": 0.05, "per_day": 2000}
    for typed, stop in (("", {}), ("14", {"duration_seconds": 14 * DAY})):
        found = shared_api.call("POST", "/admin/plan", asked | {"stop": stop})["in_time"]
        text = estimate({"plan.per_day": "2000", "plan.lift": "", "stop.duration_seconds": typed})
        lift = f"{found['smallest_lift']:.1%}".replace(".0%", "%")
        assert f"In {typed or 28} days, this test would find a lift of {lift} four times" in text
        assert "Too little traffic" not in text
    assert "Chance of finding 20% over 99%" in estimate({})
    assert "A fall of" in estimate({"plan.lift": "", "reward.goal": "minimize"})


def test_the_form_says_when_the_traffic_is_too_low_for_any_plausible_lift(estimate):
    assert "Too little traffic In 28 days, this test would find" in estimate({"plan.per_day": "50"})
    hopeless = estimate({"plan.per_day": "1", "plan.baseline": "95", "plan.lift": ""})
    assert "would not reliably find a lift of any size" in hopeless


def test_the_estimate_waits_for_the_shortest_run_and_ends_at_the_longest(estimate):
    assert "About 7 days" in estimate(ENDLESS | {"stop.min_seconds": "7"})
    cut = estimate({"stop.max_seconds": "3", "stop.max_unit": "hours"})
    assert "Cut short at 3 h 2,500 decisions" in cut


def test_a_guardrails_window_is_counted_and_its_evidence_is_said_not_to_be(estimate):
    slow = ENDLESS | {
        "metrics.event": "refund",
        "metrics.window_seconds": "30",
        "metrics.window_unit": "days",
    }
    assert "days" not in estimate(slow).partition("Nine times")[0]
    guarded = estimate(slow | {"metrics.margin": "1"})
    assert "About 31 days" in guarded
    assert "Not covered: the decisions that it takes to clear a guardrail" in guarded


def test_every_wrong_field_is_named_at_once_as_the_form_names_it(estimate):
    wrong = {
        "plan.per_day": "0",
        "policy.type": "fixed",
        "arms.weight": ["1", "0"],
        "reward.type": "bounded",
        "reward.min": "5",
        "reward.max": "1",
        "metrics.margin": "1",
        "metrics.window_seconds": "100",
        "metrics.window_unit": "days",
        "traffic": "0",
        "stop.min_seconds": "9",
        "stop.max_seconds": "2",
    }
    assert estimate(wrong) == (
        "Window of metric 1: expected at most 90 days."
        " Units a day: expected at least 0.001."
        " Traffic: at 0%, nobody takes part."
        " Weight of arm 2: expected more than 0."
        " Shortest run: expected at most the longest run, 2 days."
        " Highest: expected more than the lowest, 5."
    )


def test_no_field_goes_by_its_path_in_the_estimate(shared_admin, estimate):
    page = shared_admin.open("/new")
    typed = {one["name"]: "x" for one in page.having("placeholder") if "name" in one}
    kinds = cycle(words.METRIC_TYPES)
    for policy, kind in zip(words.POLICIES, kinds, strict=False):
        wrong = typed | {"policy.type": policy, "reward.type": kind}
        labels = re.findall(r"([^.:]+): ", estimate(wrong))
        assert len(labels) > 10
        for label in labels:
            assert label.partition(" of arm")[0].strip().lower() in page.text.lower()
            assert label.strip()[0].isupper()


def test_the_estimate_is_the_planners_for_what_the_form_holds(estimate):
    typed = {"plan.baseline": "5%", "plan.per_day": "8,000", "traffic": "50", "confidence": "90"}
    text = estimate(
        ENDLESS | BLANK | typed | {"arms.key": ["a", "b", "c"], "reward.goal": "minimize"}
    )
    planned = plan(PlanRequest(baseline=0.05, lift=-0.1, arms=3, delta=0.1)).duration.median
    assert f"About {round(planned.decisions / 4000)} days {planned.decisions:,} decisions" in text


def test_a_bounded_reward_is_planned_as_a_rate_between_its_bounds(estimate):
    bounded = {"reward.type": "bounded", "reward.min": "1", "reward.max": "5"}
    planned = plan(PlanRequest(baseline=0.25, lift=0.2)).duration.median
    assert f"Up to {planned.decisions:,}" in estimate(BLANK | bounded | {"plan.baseline": "2"})
    assert "between the reward" in estimate(BLANK | bounded | {"plan.baseline": "7"})


@pytest.mark.parametrize(
    ("baseline", "lift", "cure"),
    [
        ("0", "10", "neither may be 0"),
        ("5", "0", "neither may be 0"),
        ("95", "10", "outside 0% to 100%"),
        ("100", "10", "above 0 and below 100."),
    ],
)
def test_the_estimate_never_asks_for_a_share_in_a_field_of_percentages(
    estimate, baseline, lift, cure
):
    text = estimate(BLANK | {"plan.baseline": baseline, "plan.lift": lift})
    assert cure in text
    assert "write 0." not in text


def test_a_numeric_reward_is_planned_from_its_buyers_its_spread_and_its_covariates(estimate):
    numeric = {"reward.type": "numeric", "plan.per_day": ""}
    assert "Standard deviation: give this" in estimate(numeric)
    numeric |= {"plan.buyers": "10", "plan.variance_reduction": "40"}
    assert "so it is over 15." in estimate(numeric | {"plan.sd": "3"})
    planned = plan(PlanRequest(baseline=5, lift=0.2, sd=30, buyers=0.1, variance_reduction=0.4))
    text = estimate(numeric | {"plan.sd": "30"})
    assert f"About {planned.duration.median.decisions:,} decisions" in text


def test_a_layer_and_a_holdout_slow_a_test_as_its_traffic_does(shared_api, estimate):
    halves = {"type": "fixed", "weights": {"held-out": 1, "rest": 1}}
    shared_api.create("half", ["held-out", "rest"], policy=halves, tags=["holdout"])
    tenth = estimate(ENDLESS | {"traffic": "10"})
    assert tenth != estimate(ENDLESS)
    assert tenth == estimate(ENDLESS | {"layer.key": "home", "layer.share": "10"})
    assert tenth == estimate(ENDLESS | {"traffic": "50", "layer.share": "40", "holdout": "half"})
    assert "Share of the layer: expected a number" in estimate({"layer.key": "home"})


def test_a_guardrail_inherits_the_rewards_grace(estimate):
    guardrail = ENDLESS | {"metrics.margin": "1", "metrics.window_seconds": "240"}
    graced = guardrail | {"reward.grace_seconds": "3"}
    assert estimate(graced) == estimate(guardrail | {"metrics.grace_seconds": "3"})
    assert estimate(graced) != estimate(graced | {"metrics.grace_seconds": "0"})
