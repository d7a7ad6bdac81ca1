"""What the API's summary, the page and the terminal say is safe to quote, and they agree."""

import json
import re

import pytest
from msgspec.structs import replace

from fanmill.app.wording import listed, named
from fanmill.domain.documents import FINDINGS
from fanmill.domain.findings import Comparison
from fanmill.storage.state import evidence
from testbed.api import ANY_DAY, arms_by_key
from tests.app.analysis.test_steering import ERRORS, visit
from tests.support.command import cells, fanmill
from tests.web.dashboard.visitor import Visitor

FIXED = {"type": "fixed"}
HOUR = 3700


@pytest.fixture
def api(commanded):
    return commanded


@pytest.fixture
def visitor(api):
    visitor = Visitor(api)
    visitor.sign_in()
    return visitor


@pytest.fixture
def page(visitor):
    return lambda tab="": visitor.open(f"/experiments/test{tab}").text


@pytest.fixture
def listing(visitor):
    return lambda: visitor.open("/").text


def terminal(*options):
    return "\n".join(cells(fanmill("status", "test", *options).stdout))


def enrol(api, each, name, **fields):
    """Exactly this many new units on each of a and b."""
    names = [f"{name}-{number}" for number in range(3 * each + 30)]
    previews = api.choose_many(names, preview=True)
    units = {arm: [c["unit"] for c in previews if c["arm"] == arm][:each] for arm in "ab"}
    mixed = [unit for pair in zip(units["a"], units["b"], strict=True) for unit in pair]
    # The first three in this order: one request's decisions are stored by name.
    for part in (mixed[:1], mixed[1:2], mixed[2:3], mixed[3:]):
        api.choose_many(part, **fields)
    return units


def send(api, units, value=1, event="test"):
    api.batch("reward", [{"event": event, "unit": unit, "value": value} for unit in units])


@pytest.mark.drill
def test_each_line_of_counts_gives_its_own_rate(api, page):
    api.create(policy=FIXED, reward={"window_seconds": 20})
    old = enrol(api, 100, "old")
    send(api, old["a"][5::10] + old["b"][5::10])
    api.analyse(after=30)
    send(api, enrol(api, 400, "new")["b"][1::2])
    api.analyse(after=1)

    b = arms_by_key(api.status())["b"]
    assert (b["settled"], b["total"], b["mean"]) == (100, 10, pytest.approx(0.1))
    assert (b["early"]["outcomes"], b["early"]["total"], b["early"]["mean"]) == (500, 210, 0.42)
    assert "10 of 100 settled 210 of 500 so far, not settled 10.00%" in page()
    assert "42.00% so far, not settled" in page()
    assert re.search(r"b 100 10.00% \(.*\) 0 pp \(.*\) 10\n", terminal())
    assert "b 500 42.00% +40.0 pp 210" in terminal()


def test_reporting_the_zeros_too_still_shows_the_conversions_and_the_revenue(api, page):
    spend = {"event": "spend", "type": "bounded", "min": 0, "max": 99, "aggregation": "sum"}
    api.create(policy=FIXED, metrics=[spend])
    units = enrol(api, 200, "u")["b"]
    send(api, units[:20], 12.5, "spend")
    api.batch(
        "reward", [{"experiment": "test", "unit": u, "value": n < 20} for n, u in enumerate(units)]
    )
    api.analyse(after=HOUR)
    assert "20 of 200 settled 10.00%" in page()
    assert "250.0 from 200 settled 1.250" in page()


@pytest.fixture
def barely_settled(api):
    """One conversion and one explicit 0 have settled, and say the opposite of the rest."""
    slow = {"event": "return", "window_seconds": 86400}
    api.create(metrics=[slow], segments=["plan"])
    units = enrol(api, 200, "u", attributes={"plan": "free"})
    api.reward(units["b"][0], value=0)
    send(api, units["a"][::10] + units["b"][2:62])
    send(api, units["a"][::5] + units["b"][::5], event="return")
    api.analyse(after=5)
    assert [arm["settled"] for arm in api.status()["arms"]] == [1, 1]


@pytest.mark.usefixtures("barely_settled")
def test_a_few_settled_outcomes_name_no_leader_and_give_no_difference(api, page):
    report = api.status()
    assert (report["leader"], report["ahead"], report["early_leader"]) == ("a", None, "b")
    assert report["summary"].startswith("No leader yet")
    assert "On the early figures b is ahead, which proves nothing." in report["summary"]
    assert "+20 pp so far" in page().replace(".0 pp", " pp")
    for text in (page(), page("/segments"), terminal("--segment", "plan")):
        assert not re.search(r"100(\.0+)?( pp|%) ?(\[|\(|\d)|Leading", text)
    assert "Too few outcomes have settled yet" in page("/segments")
    assert "Send plan" not in page("/segments")
    assert '"middle":[1' not in page("/charts").replace("null,", "")


@pytest.mark.usefixtures("barely_settled")
@pytest.mark.parametrize("winner", ["a", "b"])
def test_ending_keeps_the_early_figures_and_marks_them(api, page, winner):
    assert "398 outcomes are still pending" in page("/conclude")
    assert "398 outcomes are still pending" in page("/stop")
    api.steer("conclude", winner=winner)
    api.analyse(after=2 * 86400)

    summary = api.status()["summary"]
    assert "by hand after 400 decisions" in summary
    assert "the 398 outcomes that never settled" in summary
    assert "b was leading on the early figures" in summary
    for figure in ("10.00%", "30.00%", "20.00%"):
        assert f"{figure} at the end, not settled" in page()
    assert "100.00%" not in page()
    assert "after 2 decisions" not in page() + terminal()


def test_a_win_has_its_interval_and_a_shrunk_figure_to_quote(api, page):
    api.create(reward={"window_seconds": 1}, steer_early=False)
    while not api.status()["winner"]:
        visit(api, 40, {"a": 0.5, "b": 0.7}, after=5)

    report = api.status()
    measured, shrunk = report["arms"][1]["versus_control"], report["shrunk_effect"]
    assert 0.7 < shrunk["lift"] / measured["lift"] < 0.85
    assert measured["interval"][0] < shrunk["difference"] < measured["difference"]
    quote = r"Against a, b measured \S+ \((\S+ to \S+)\)\. A winner's estimate runs high, so quote"
    interval = re.search(quote, report["summary"])[1]
    assert f"{interval} Better" in page()


def test_a_choice_by_tolerance_is_a_tie_with_no_lift(api, page, listing):
    api.create(stop=ANY_DAY | {"tolerance": 0.2, "default_arm": None})
    visit(api, 600, {"a": 0.3, "b": 0.32}, after=HOUR)
    assert "That is a tie" in api.status()["summary"]
    assert "Confidence Tie" in page()
    assert "Tie" in listing()
    assert "Tie no lift is shown" in page()
    assert "Confidence: Tie" in terminal()
    assert "Lift over control" not in terminal()


def test_a_winner_that_outlasted_the_control_has_its_margin_over_the_runner_up(api, page):
    api.create(arms=["a", "b", "c"], reward={"window_seconds": 1}, steer_early=False)
    while not api.status()["eliminated"]:
        visit(api, 30, {"a": 0.1, "b": 0.7, "c": 0.4}, after=5)
    while not api.status()["winner"]:
        visit(api, 60, {"b": 0.1, "c": 0.9}, after=5)

    report = api.status()
    assert (report["winner"], report["margin"]["over"]) == ("c", "b")
    assert report["margin"]["interval"][0] > 0
    assert "The margin of c over the runner-up, b, is +" in report["summary"]
    assert report["arms"][2]["span"].startswith("until the control went out, after ")
    assert "Inconclusive" not in page()
    assert "Better, but lost" in page()
    assert report["arms"][2]["span"] in terminal()


def test_arms_that_tie_with_each_other_keep_their_lift_over_a_beaten_control(api, page):
    api.create(arms=["a", "b", "c"], reward={"window_seconds": 1}, steer_early=False)
    fifths = {"a": 1, "b": 5, "c": 4}
    for units in (range(100), range(100, 150)):
        api.visit(units, lambda choice: int(int(choice["unit"]) % 5 < fifths[choice["arm"]]))
        api.analyse(after=5)
    api.patch(stop={"tolerance": 0.4})
    api.analyse(after=1)

    report = api.status()
    assert f"That is a tie with {report['margin']['over']}" in report["summary"]
    assert "until the control went out" in report["summary"]
    assert "so quote +" in report["summary"]
    assert "no lift" not in page()
    assert "when it went out, not settled" in page()
    assert not any(arm["early"] and arm["early"]["versus_control"] for arm in report["arms"])


def test_a_fall_is_said_to_be_overstated_and_an_overruled_win_is_not_played_down(api, page):
    api.create(reward={"goal": "minimize"}, stop=ANY_DAY)
    visit(api, 300, {"a": 0.8, "b": 0.2}, after=HOUR)
    assert "A winner's estimate overstates the drop, so quote −" in api.status()["summary"]
    assert "Converted" not in page()
    api.steer("conclude", winner="a")
    assert "b was shown to be the best." in api.status()["summary"]
    for text in (page(), terminal()):
        assert "in b, not in a" in text


def test_early_figures_that_disagree_with_the_settled_leader_are_told(api):
    api.create(policy=FIXED)
    visit(api, 200, {"a": 0.4, "b": 0.2}, after=HOUR)
    visit(api, 600, {"a": 0.05, "b": 0.5})
    assert api.status()["summary"] == (
        "a leads on the settled outcomes. On the early figures b is ahead, which proves nothing."
    )


@pytest.mark.drill
def test_early_rates_are_shown_for_every_arm_and_explained_where_the_split_changed(api, page):
    api.create(policy=FIXED | {"weights": {"a": 95, "b": 5}})
    visit(api, 600, {"a": 0.5, "b": 0.6}, after=HOUR)
    api.patch(weights={"a": 5, "b": 95})
    visit(api, 600, {"a": 0.05, "b": 0.15})
    assert "different shares" in api.status()["summary"]
    for arm in api.status()["arms"]:
        assert f"{arm['early']['mean']:.2%} so far" in page()
    api.analyse(after=HOUR)
    assert "other times than the control's" in page("/conclude")


def test_a_leader_that_is_held_back_is_so_for_a_named_guardrail(api):
    api.create(policy=FIXED, metrics=[ERRORS])
    visit(api, 80, {"a": 0.2, "b": 0.4}, after=HOUR)
    visit(api, 300, {"a": 0.2, "b": 0.4}, errors={"b": 0.8})
    assert "b is held back: it looks worse on the guardrail error" in api.status()["summary"]


@pytest.mark.parametrize("rates", [{"a": 1, "b": 1}, {"a": 0.2, "b": 0.5}, {"a": 0.5, "b": 0.2}])
def test_findings_from_the_first_release_give_the_same_verdict(api, monkeypatch, rates):
    api.create(policy=FIXED)
    visit(api, 100, rates, after=HOUR)
    now, stored = api.status(), evidence.findings
    monkeypatch.setattr(evidence, "findings", lambda *given: replace(stored(*given), margin=None))
    then = api.status()
    assert (then["summary"], then["ahead"]) == (now["summary"], now["ahead"])
    assert then["margin"]["interval"] == pytest.approx(now["margin"]["interval"])


@pytest.mark.drill
def test_a_rise_from_a_negative_mean_is_a_positive_lift(api):
    reward = {"type": "bounded", "min": -12, "max": -6, "aggregation": "first", "default": None}
    api.create(policy=FIXED, reward=reward)
    api.visit(range(400), lambda choice: -10 if choice["arm"] == "a" else -8)
    api.analyse(after=HOUR)
    versus = api.status()["arms"][1]["versus_control"]
    assert versus["lift"] == pytest.approx(0.2)
    assert 0 < versus["lift_interval"][0] < 0.2 < versus["lift_interval"][1]


def test_such_a_lift_is_corrected_where_the_first_release_stored_it():
    stored = {"difference": 2, "interval": [1, 3], "lift": -0.2, "lift_interval": [-0.3, -0.1]}
    found = FINDINGS.read(json.dumps(stored), Comparison)
    assert (found.lift, found.lift_interval) == (0.2, (0.1, 0.3))


@pytest.mark.drill
def test_rates_that_disagree_with_the_difference_are_explained(api, page):
    api.create(policy=FIXED | {"weights": {"a": 90, "b": 10}}, segments=["plan"])
    visit(api, 1500, {"a": 0.3, "b": 0.36}, after=HOUR)
    assert "different shares" not in api.status()["summary"]
    api.patch(weights={"a": 10, "b": 90})
    visit(api, 1500, {"a": 0.05, "b": 0.11}, after=HOUR)
    for text in (api.status()["summary"], page("/segments"), terminal()):
        assert "The arms had different shares of the traffic at different times" in text


@pytest.mark.drill
def test_a_lead_that_has_narrowed_is_not_called_the_best(api, page, listing):
    api.create(policy=FIXED, reward={"window_seconds": 1})
    visit(api, 200, {"a": 0.1, "b": 0.7}, after=5)
    assert "b is the best arm." in api.status()["summary"]
    visit(api, 1500, {"a": 0.45, "b": 0.39}, after=5)

    report = api.status()
    assert report["confidence"]["status"] == "confident"
    assert report["summary"].startswith(
        "b reached the confidence target, but its lead has since narrowed. b was shown to be the"
        f" best after {report['target_reached']['decisions']} decisions."
    )
    assert "its lead over a is only +" in report["summary"]
    assert "you can conclude it now" not in page()
    assert ">99.9%" not in page() + listing() + terminal()
    assert "Reached earlier" in listing()

    visit(api, 1000, {"a": 0.5, "b": 0.3}, after=5)
    assert "a was shown to be behind: the lead changed hands" in api.status()["summary"]


@pytest.mark.parametrize("rate", [0, 1])
def test_an_exact_tie_has_no_leader(api, page, rate):
    api.create()
    visit(api, 200, {"a": rate, "b": rate}, after=HOUR)
    assert api.status()["summary"].startswith("No arm leads")
    assert "Leading" not in page()


def test_an_arm_left_by_removing_the_better_is_given_no_confidence(api):
    api.create(policy=FIXED)
    visit(api, 200, {"a": 0.1, "b": 0.7}, after=HOUR)
    api.remove_arm("b")
    confidence = api.status()["confidence"]
    assert (confidence["status"], confidence["reached"]) == ("collecting", 0)
    assert api.events()[-1]["detail"]["confidence"] == confidence
    assert api.status()["ahead"] is None
    assert "b was removed." in api.status()["summary"]


def test_many_eliminations_still_name_their_guardrail(api):
    api.create(arms=list("abcde"), metrics=[ERRORS])
    visit(api, 500, errors=dict.fromkeys("bcde", 1), after=HOUR)
    assert "were eliminated for harming the guardrail error." in api.status()["summary"]


@pytest.mark.parametrize("action", ["pause", "archive"])
def test_an_arm_that_gets_no_new_units_shows_no_traffic(api, page, action):
    api.create()
    api.steer(action)
    assert [(arm["share"], arm["probability"]) for arm in api.status()["arms"]] == [
        (1, 0.5),
        (0, 0.5),
    ]
    assert "50%" not in page()
    assert "b active 0%" in terminal()


def test_rounding_is_no_gain(api):
    api.create(arms=["a", "b", "c"], policy=FIXED | {"weights": {"a": 7, "b": 2, "c": 1}})
    api.visit(range(300), lambda choice: 1)
    api.analyse(after=HOUR)
    assert api.status()["estimated_gain"] == 0
    assert "Gain over" not in terminal()


def test_a_gain_waits_for_every_arm_to_have_enough_settled_outcomes(api, page):
    score = {"type": "bounded", "min": 0, "max": 1, "aggregation": "last", "default": 0}
    api.create(policy=FIXED | {"weights": {"a": 9, "b": 1}}, reward=score)
    api.visit(range(60), lambda choice: 0.5 if choice["arm"] == "a" else 0.4)
    api.analyse(after=HOUR)
    api.visit(range(60, 900), lambda choice: 0.5 if choice["arm"] == "a" else 0.4)
    api.analyse(after=1)
    report = api.status()
    assert report["arms"][1]["too_few_settled"]
    assert report["estimated_gain"] is None
    assert "over an even split" not in page()
    api.analyse(after=HOUR)
    assert "over an even split" in page()
    assert api.status()["estimated_gain"] == pytest.approx(0.4 * 0.1 * 900, rel=0.02)


@pytest.mark.drill
def test_the_time_left_is_no_less_than_the_wait_for_the_next_outcome(api):
    api.create(policy=FIXED, reward={"window_seconds": 60})
    first = enrol(api, 300, "first")
    send(api, first["a"][::4] + first["b"][::3])
    api.analyse(after=130)
    enrol(api, 1000, "second")
    api.analyse(after=13)
    assert api.status()["forecast"]["seconds"][0] >= 47


def test_a_stopped_analyser_is_blamed_and_not_the_window(api):
    api.create(reward={"window_seconds": 5})
    api.choose_many(range(50))
    assert "takes up to 5 s" in api.status()["summary"]
    api.clock.advance(20)
    assert "waiting for the analyser, which is behind" in api.status()["summary"]


def test_a_name_that_reads_right_to_left_is_isolated_in_every_sentence(api, page):
    api.create(arms=["a", "שלום 2"], stop=ANY_DAY)
    visit(api, 100, {"שלום 2": 0.9}, after=HOUR)
    for text in (api.status()["summary"], page(), terminal()):
        assert "\u2068שלום 2\u2069 won after" in text
    assert "\u2068שלום 2\u2069 won after" in page("/events")
    assert not re.search("(?<!\u2068)שלום", terminal())


def test_a_name_is_isolated_only_once():
    assert listed([f"{named('שלום')} (3%)"]) == "\u2068שלום\u2069 (3%)"
