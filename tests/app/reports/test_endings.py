"""What the verdict says of a planned end: before it comes, and once it has."""

import re
from datetime import datetime

import pytest
from msgspec.structs import replace

from fanmill.storage.state import evidence
from tests.support.command import fanmill

HOUR, DAY = 3700, 86400
FIXED = {"type": "fixed"}
A_DAY = {"duration_seconds": DAY}
STRICT = {"event": "error", "goal": "minimize", "guardrail": {"margin": 0.0001}}


@pytest.fixture
def api(commanded):
    return commanded


def convert(api, visitors, value=1, **percent):
    """Each arm converts this many in a hundred, evenly spread."""
    seen, first = dict.fromkeys(percent, 0), api.status()["decisions"]

    def outcome(choice):
        arm = choice["arm"]
        seen[arm] += 1
        return value if seen[arm] * percent[arm] % 100 < percent[arm] else None

    api.visit([f"{number:06}" for number in range(first, first + visitors)], outcome)


def ended(api):
    api.analyse(after=DAY + HOUR)
    return api.status()


@pytest.mark.parametrize(("goal", "end"), [("maximize", 1), ("minimize", 0)])
def test_a_flat_test_gives_the_favourable_end_of_the_interval(api, goal, end):
    api.create(stop=A_DAY, reward={"goal": goal})
    convert(api, 600, a=40, b=41)
    report = ended(api)
    most = abs(report["arms"][1]["versus_control"]["lift_interval"][end])
    assert report["verdict"]["headline"] == f"No winner. Keep a: b is at most {most:.1%} better."


@pytest.mark.drill
def test_the_bound_covers_every_variant(api):
    api.create(arms=["a", "b", "c"], stop=A_DAY)
    convert(api, 900, a=50, b=48, c=52)
    report = ended(api)
    most = max(arm["versus_control"]["lift_interval"][1] for arm in report["arms"][1:])
    assert report["summary"].startswith(f"No winner. Keep a: b and c are at most {most:.1%} better")


def test_with_no_lift_the_bound_is_in_the_rewards_units(api):
    reward = {"type": "bounded", "min": -1, "max": 1, "aggregation": "sum", "default": 0}
    api.create(stop=A_DAY, reward=reward)
    api.visit(range(600), lambda choice: int(choice["unit"]) % 2 * 2 - 1)
    report = ended(api)
    assert report["best_case"]["lift"] is None
    most = report["best_case"]["difference"]
    assert report["verdict"]["headline"] == f"No winner. Keep a: b is at most {most:.2f} better."


@pytest.mark.parametrize(("goal", "end"), [("maximize", 0), ("minimize", 1)])
def test_a_default_arm_that_ships_says_how_much_worse_it_may_be(api, goal, end):
    api.create(stop=A_DAY | {"default_arm": "b"}, reward={"goal": goal})
    convert(api, 600, a=40, b=40)
    report = ended(api)
    most = abs(report["arms"][1]["versus_control"]["lift_interval"][end])
    assert report["verdict"]["headline"] == (
        f"No winner. Use b: it is the default arm, and at most {most:.1%} worse than a."
    )
    assert not report["verdict"]["proven"]


def test_a_default_arm_that_is_behind_is_left_to_a_person(api):
    api.create(stop=A_DAY | {"default_arm": "b"})
    convert(api, 600, a=40, b=34)
    summary = ended(api)["summary"]
    assert summary.startswith("No winner. Keeping a awaits sign-off: b is at most ")
    assert "The default arm, b, was behind the control, so a person must decide." in summary


@pytest.mark.drill
def test_a_better_variant_that_never_cleared_its_guardrail_is_no_winner(api):
    api.create(stop=A_DAY, metrics=[STRICT])
    convert(api, 400, a=10, b=60)
    report = ended(api)
    assert report["verdict"]["headline"] == (
        "No winner. Keep a: b is better on the reward, but had not cleared the guardrail error."
    )
    assert (report["shrunk_effect"], report["verdict"]["proven"]) == (None, False)


@pytest.mark.parametrize(
    ("reward", "visitors", "percent", "words"),
    [
        ({}, 25, 50, "check the traffic."),
        ({}, 300, 0, "check the tracking. The budget ran out. No reward was counted"),
        ({}, 300, 1, "check the tracking and the traffic."),
        ({"type": "numeric"}, 100, 4, "has a warm-up"),
    ],
)
def test_too_little_data_says_what_to_check(api, reward, visitors, percent, words):
    api.create(stop={"max_seconds": DAY}, reward=reward)
    convert(api, visitors, a=percent, b=percent)
    api.analyse(after=HOUR)
    summary = ended(api)["summary"]
    assert summary.startswith(f"Too little data to compare the arms after {visitors} decisions: ")
    assert words in summary
    assert "winner" not in summary


def test_an_archived_test_was_stopped_and_has_no_lift_to_quote(api):
    api.create(policy=FIXED)
    convert(api, 200, a=10, b=70)
    api.analyse(after=HOUR)
    api.steer("archive")
    report = api.status()
    verdict = report["verdict"]
    assert (verdict["result"], verdict["arm"], verdict["proven"]) == ("stopped", None, False)
    assert report["summary"].startswith("The experiment was stopped after 200 decisions")
    assert "b was shown to be the best." in report["summary"]
    assert "quote" not in report["summary"]


@pytest.mark.parametrize(("percent", "ahead"), [(23, None), (28, "b")])
def test_an_arm_leads_only_by_two_standard_errors(api, monkeypatch, percent, ahead):
    api.create(policy=FIXED)
    convert(api, 1000, a=20, b=percent)
    api.analyse(after=1)
    report = api.status()
    assert (report["early_leader"], report["early_ahead"]) == ("b", ahead)
    assert ("b is ahead" in report["summary"]) == bool(ahead)

    api.analyse(after=HOUR)
    report, stored = api.status(), evidence.findings
    assert (report["leader"], report["ahead"]) == ("b", ahead)
    assert report["summary"].startswith("b leads." if ahead else "No arm leads")

    def without_a_score(*given):
        found = stored(*given)
        return replace(found, margin=replace(found.margin, standard_score=None))

    monkeypatch.setattr(evidence, "findings", without_a_score)
    assert api.status()["ahead"] == ahead


def test_a_clear_lead_in_mid_week_says_when_it_counts_and_how_to_get_it_sooner(api):
    api.create()
    convert(api, 300, a=10, b=60)
    api.analyse(after=HOUR)
    report = api.status()
    assert re.fullmatch(
        r"b leads\. So far b is better than a, with a difference of \+\d+\.\d pp \(\+.*\), but a"
        r" variant ships only at the end of a full week\. The next verdict is due on 22 Jan 2027 at"
        r" 09:00 UTC\. The experiment ends by 12 Feb 2027 at 09:00 UTC\. For a verdict sooner, turn"
        r" off whole weeks in the stop rules or conclude by hand, at the risk of shipping on"
        r" novelty\.",
        report["summary"],
    )
    assert "Confidence: Not yet (until the week's verdict)" in fanmill("status", "test").stdout
    assert report["forecast"]["seconds"] == [seconds_until(api, report["next_verdict_at"])] * 2
    assert report["forecast"]["message"].endswith("for the verdict in 7 days.")

    api.analyse(after=7 * DAY)
    assert api.status()["summary"].startswith("b won after 300 decisions.")


def test_no_verdict_is_promised_within_the_shortest_run(api):
    api.create(stop={"min_seconds": 10 * DAY})
    convert(api, 100, a=10, b=60)
    api.analyse(after=HOUR)
    assert "The next verdict is due on 29 Jan 2027" in api.status()["summary"]


def test_the_summary_says_why_the_clock_is_not_running(api):
    api.create()
    assert api.status()["summary"].endswith("The clock starts at the first decision.")
    api.choose_many(range(5))
    api.analyse(after=2 * DAY)
    assert api.status()["summary"].endswith("The clock waits for the 100th decision.")
    api.choose_many(range(200))
    api.analyse(after=HOUR)
    assert "The experiment ends by 14 Feb 2027" in api.status()["summary"]
    api.steer("pause")
    assert "The clock stands still during the pause." in api.status()["summary"]
    assert "ends by" not in api.status()["summary"]


def seconds_until(api, moment):
    return round(datetime.fromisoformat(moment).timestamp() - api.seconds)


def test_the_forecast_stays_within_the_duration_and_says_that_it_may_be_extended(api):
    api.create(stop={"duration_seconds": HOUR + 600, "default_arm": None})
    convert(api, 600, a=20, b=25)
    api.analyse(after=HOUR)
    report = api.status()
    assert report["forecast"]["seconds"] == [seconds_until(api, report["ends_by"])] * 2
    assert report["forecast"]["message"].endswith(
        "are needed for proof. Proof is unlikely in the 1.2 h left. You may extend the duration,"
        " which does not spoil the result."
    )
