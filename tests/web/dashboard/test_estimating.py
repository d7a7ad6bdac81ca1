import json
import re
from itertools import cycle

from fanmill.web.dashboard import words
from tests.support.command import fanmill
from tests.web.dashboard.visitor import Page

DAY = 86400
USUAL = {"plan.baseline": "5", "plan.lift": "20", "plan.per_day": "30000"}


def estimate(admin, changes):
    fields = admin.open("/new").form("/new").fields
    return Page(admin.http.post("/new/plan", data=fields | USUAL | changes)).text


def test_the_form_the_command_and_the_route_give_one_estimate(quick_api, admin):
    text = estimate(
        admin,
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
    answer = quick_api.call("POST", "/admin/plan", fields | {"stop": stop, "policy": policy})
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in (fields | stop).items()]
    printed = fanmill("plan", *flags, "--policy=fixed:weights.a=95,weights.b=5", "--json").stdout

    assert json.loads(printed) == answer
    median = answer["duration"]["median"]
    assert f"About {median['days']:.0f} days {median['decisions']:,} decisions" in text
    assert "The longest run will cut the test short" in answer["notes"][0]
    assert all(note in text for note in answer["notes"])


def test_the_estimate_waits_for_the_shortest_run_and_ends_at_the_longest(admin):
    assert "About 7 days" in estimate(admin, {"stop.min_seconds": "7"})
    cut = estimate(admin, {"stop.max_seconds": "3", "stop.max_unit": "hours"})
    assert "Cut short at 3 h 2,500 decisions" in cut


def test_a_guardrails_window_is_counted_and_its_evidence_is_said_not_to_be(admin):
    slow = {
        "metrics.event": "refund",
        "metrics.window_seconds": "30",
        "metrics.window_unit": "days",
    }
    assert "days" not in estimate(admin, slow).partition("Nine times")[0]
    guarded = estimate(admin, slow | {"metrics.margin": "1"})
    assert "About 31 days" in guarded
    assert "Not covered: the decisions that it takes to clear a guardrail" in guarded


def test_every_wrong_field_is_named_at_once_as_the_form_names_it(admin):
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
    assert estimate(admin, wrong) == (
        "Window of metric 1: expected at most 90 days."
        " Highest: expected more than the lowest, 5."
        " Units a day: expected at least 1."
        " Weight of arm 2: expected more than 0."
        " Shortest run: expected at most the longest run, 2 days."
        " Traffic: at 0%, nobody takes part."
    )


def test_no_field_goes_by_its_path_in_the_estimate(admin):
    page = admin.open("/new")
    typed = {one["name"]: "x" for one in page.having("placeholder") if "name" in one}
    kinds = cycle(("binary", "bounded", "sub_gaussian"))
    for policy, kind in zip(words.POLICIES, kinds, strict=False):
        wrong = typed | {"policy.type": policy, "reward.type": kind}
        labels = re.findall(r"([^.:]+): ", estimate(admin, wrong))
        assert len(labels) > 10
        for label in labels:
            assert label.partition(" of arm")[0].strip().lower() in page.text.lower()
            assert label.strip()[0].isupper()
