"""Under `stop.sign_off` the policy proposes, and a person concludes."""

import pytest

from tests.app.analysis.test_steering import ERRORS, WEEK, shares, types, visit
from tests.support.command import fanmill
from tests.web.dashboard.conftest import signed_in

B_WINS = {"a": 0.1, "b": 0.6}


def create(api, arms=("a", "b"), stop=None, **fields):
    stop = {"sign_off": True, **(stop or {})}
    return api.create(arms=arms, reward={"window_seconds": 10}, stop=stop, **fields)


def settle(api, units, rates=None, errors=None):
    visit(api, units, rates, errors, after=30)
    return api.status()


def test_the_last_elimination_becomes_a_proposal_that_a_person_accepts(api):
    create(api, ["a", "b", "c"])

    report = settle(api, 900, B_WINS | {"c": 0})

    assert (report["state"], report["winner"], report["conclusion"]) == ("running", None, None)
    assert (report["proposal"]["winner"], report["proposal"]["basis"]) == ("b", "last_arm")
    assert (report["eliminated"], shares(api)) == (["c"], [0.5, 0.5, 0])
    assert report["summary"].startswith("b is proposed as the winner, and awaits sign-off.")
    later = settle(api, 300, B_WINS)
    assert later["proposal"] == report["proposal"]
    assert later["arms"][0]["settled"] > report["arms"][0]["settled"]
    assert types(api).count("ready") == 1

    api.steer("conclude", winner="b", note="Agreed with finance")

    report, event = api.status(), api.events()[-1]
    assert (report["winner"], report["proposal"]) == ("b", None)
    assert (report["conclusion"]["basis"], report["conclusion"]["signed_off"]) == ("last_arm", True)
    assert report["conclusion"]["note"] == event["detail"]["note"] == "Agreed with finance"


def test_concluding_on_another_arm_is_manual(quick_api):
    create(quick_api)
    settle(quick_api, 400, B_WINS)
    quick_api.steer("conclude", winner="a")
    assert quick_api.status()["conclusion"]["basis"] == "manual"


@pytest.mark.parametrize(
    ("fields", "basis"),
    [
        ({"policy": {"type": "successive_elimination", "rule": "phased"}}, "last_arm"),
        ({"policy": {"type": "explore_then_commit", "pulls_per_arm": 100}}, "committed"),
        ({"policy": {"type": "fixed"}, "stop": {"tolerance": 0.05}}, "tolerance"),
        ({"policy": {"type": "fixed"}, "stop": {"max_decisions": 100}}, "budget"),
        ({"policy": {"type": "fixed"}, "stop": {"max_seconds": 20}}, "budget"),
    ],
)
@pytest.mark.drill
def test_every_way_of_ending_proposes_instead(quick_api, fields, basis):
    create(quick_api, **fields)
    report = settle(quick_api, 700, {"a": 0.05, "b": 0.9})
    assert (report["state"], report["proposal"]["basis"]) == ("running", basis)
    assert quick_api.steer("conclude", winner="b")["state"] == "concluded"
    assert quick_api.status()["conclusion"]["basis"] == basis


@pytest.mark.drill
def test_a_proposal_and_its_split_stand_until_its_winner_is_shown_to_be_worse(quick_api):
    create(quick_api, policy={"type": "thompson", "floor": 0.5}, stop={"max_decisions": 300})
    settle(quick_api, 200, B_WINS)
    settle(quick_api, 200, B_WINS)
    frozen = shares(quick_api)
    assert frozen[1] > 0.7

    report = settle(quick_api, 400, {"a": 0.9, "b": 0.3})

    assert (report["proposal"]["winner"], shares(quick_api)) == ("b", frozen)
    assert (report["verdict"]["caveat"], report["verdict"]["proven"]) == ("narrowed", False)
    assert settle(quick_api, 1500, {"a": 0.9, "b": 0.1})["proposal"]["winner"] == "a"


@pytest.mark.drill
@pytest.mark.parametrize("paused", [False, True])
def test_a_winner_that_falls_behind_is_no_longer_proposed_and_never_wins(quick_api, paused):
    create(quick_api)
    assert settle(quick_api, 400, B_WINS)["proposal"]["winner"] == "b"
    visit(quick_api, 2500, {"a": 0.6, "b": 0.1}, after=0)
    if paused:
        quick_api.steer("pause")
    quick_api.analyse(after=30)

    proposal = quick_api.status()["proposal"]
    assert (proposal and (proposal["winner"], proposal["result"])) == (
        None if paused else ("a", "lost")
    )
    assert "proposal_withdrawn" in types(quick_api)
    quick_api.steer("conclude", winner="b")
    report = quick_api.status()
    assert (report["result"], report["conclusion"]["basis"]) == ("chosen", "manual")


@pytest.mark.drill
def test_an_interval_holds_its_estimate_after_the_gap_has_turned(quick_api):
    quick_api.create(stop={"sign_off": True})
    visit(quick_api, 800, {"a": 0.1, "b": 0.25}, after=WEEK + 3700)
    visit(quick_api, 600, {"a": 0.35, "b": 0.1}, after=3700)
    report = quick_api.status()
    for found in (report["margin"], report["arms"][1]["versus_control"]):
        assert found["interval"][0] <= found["difference"] <= found["interval"][1]


def test_a_proposal_whose_lead_has_faded_says_so_and_is_not_picked_in_advance(quick_api):
    create(quick_api)
    settle(quick_api, 200, B_WINS)
    dialog = "/experiments/test/conclude"
    assert signed_in(quick_api).open(dialog).form("/conclude").fields["winner"] == ["b"]

    summary = settle(quick_api, 400, {"a": 0.4, "b": 0.2})["summary"]

    assert summary.startswith("b is proposed though its lead has narrowed, and awaits")
    assert "ruled out" not in summary
    assert "winner" not in signed_in(quick_api).open(dialog).form("/conclude").fields


def test_a_lead_that_was_shown_and_has_faded_is_not_said_to_have_had_no_proof(quick_api):
    create(quick_api, policy={"type": "fixed"})
    settle(quick_api, 200, B_WINS)
    settle(quick_api, 400, {"a": 0.4, "b": 0.2})
    quick_api.steer("conclude", winner="b")
    said = "with no proof that it is still better. b was shown to be the best after 200 decisions."
    assert said in quick_api.status()["summary"]


def test_a_guardrail_still_eliminates_and_the_last_arm_then_wins(quick_api):
    create(quick_api, metrics=[ERRORS], stop={"max_decisions": 20})
    assert settle(quick_api, 40, B_WINS)["proposal"]["winner"] == "a"
    report = settle(quick_api, 400, B_WINS, errors={"b": 0.7})
    assert (report["state"], report["winner"], report["proposal"]) == ("concluded", "a", None)


def test_switching_sign_off_off_lets_the_policy_conclude(quick_api):
    create(quick_api)
    settle(quick_api, 400, B_WINS)
    changed = quick_api.patch(stop={"sign_off": False})
    assert (changed["winner"], changed["stop"]["sign_off"]) == ("b", False)
    assert quick_api.status()["conclusion"]["signed_off"] is False


def test_switching_sign_off_off_in_a_pause_costs_the_winner_no_further_week(quick_api):
    quick_api.create(stop={"sign_off": True})
    visit(quick_api, 200, B_WINS, after=WEEK + 3700)
    quick_api.steer("pause")
    assert quick_api.patch(stop={"sign_off": False})["winner"] is None
    quick_api.analyse(after=60)
    assert quick_api.steer("resume")["winner"] == "b"


def test_apply_does_not_ship_a_proposal_by_leaving_sign_off_out(commanded, tmp_path):
    create(commanded)
    settle(commanded, 400, B_WINS)
    file = tmp_path / "experiments.toml"
    file.write_text('[[experiments]]\nkey = "test"\narms = ["a", "b"]\nreward.window_seconds = 10')
    assert "`b` awaits sign-off" in fanmill("apply", file, code=1).output
    assert commanded.status()["state"] == "running"


@pytest.mark.parametrize("stop", [{"tolerance": 0.001}, {"min_seconds": 86400}, {"sign_off": None}])
def test_a_proposal_does_not_outlive_its_rules_even_while_paused(quick_api, stop):
    create(quick_api, stop={"tolerance": 0.3, "default_arm": None})
    assert settle(quick_api, 400)["proposal"]["basis"] == "tolerance"
    quick_api.steer("pause")
    quick_api.patch(stop=stop)
    assert quick_api.status()["proposal"] is None


@pytest.mark.parametrize("spent", [{"max_decisions": 100}, {"max_seconds": 20}])
def test_a_proposal_whose_budget_is_still_spent_is_not_announced_again(quick_api, spent):
    create(quick_api, policy={"type": "fixed"}, stop=spent)
    before = settle(quick_api, 400, B_WINS)["proposal"]
    quick_api.patch(stop={"max_decisions": 10_000, "max_seconds": 10_000} | spent)
    quick_api.analyse(after=1)
    assert (quick_api.status()["proposal"], types(quick_api)[-1]) == (before, "changed")


def test_a_guardrail_holds_an_arm_back_under_a_proposal_too(quick_api):
    create(quick_api, metrics=[ERRORS | {"window_seconds": 86400}], stop={"max_decisions": 20})
    assert settle(quick_api, 40)["proposal"]["winner"] == "a"
    settle(quick_api, 400, errors={"b": 0.6})
    assert shares(quick_api) == pytest.approx([10 / 11, 1 / 11])


@pytest.mark.parametrize(
    "change",
    [
        lambda api: api.call("POST", "/admin/experiments/test/arms", "d"),
        lambda api: api.remove_arm("b"),
    ],
)
def test_a_proposal_is_withdrawn_when_what_it_rested_on_changes(quick_api, change):
    create(quick_api, ["a", "b", "c"], policy={"type": "fixed"}, stop={"tolerance": 0.1})
    before = settle(quick_api, 400, B_WINS)["proposal"]
    quick_api.clock.advance(1)
    change(quick_api)
    assert before["winner"] == "b"
    assert quick_api.status()["proposal"] != before
    assert "proposal_withdrawn" in types(quick_api)


def test_a_larger_budget_withdraws_the_proposal_that_the_old_one_caused(quick_api):
    create(quick_api, policy={"type": "fixed"}, stop={"max_decisions": 300})
    assert settle(quick_api, 400, B_WINS)["proposal"]["basis"] == "budget"
    quick_api.patch(stop={"max_decisions": 10_000})
    assert (quick_api.status()["proposal"], types(quick_api)[-1]) == (None, "proposal_withdrawn")


def test_reaching_the_target_without_concluding_is_announced_once(quick_api):
    quick_api.create(policy={"type": "fixed"}, reward={"window_seconds": 10})
    settle(quick_api, 400, B_WINS)
    settle(quick_api, 400, B_WINS)
    (ready,) = [event["detail"] for event in quick_api.events() if event["type"] == "ready"]
    assert (ready["winner"], ready["basis"], quick_api.status()["proposal"]) == ("b", None, None)


def test_an_experiment_that_concludes_by_itself_is_never_ready(quick_api):
    quick_api.create(reward={"window_seconds": 10})
    assert settle(quick_api, 400, B_WINS)["winner"] == "b"
    assert "ready" not in types(quick_api)


def test_apply_switches_sign_off_both_ways_and_leaves_steering_alone(commanded, tmp_path):
    commanded.create(steer_early=False)
    file, plain = (
        tmp_path / "experiments.toml",
        '[[experiments]]\nkey = "test"\narms = ["a", "b"]\n',
    )
    for text, stop in ((plain + "stop = { sign_off = true }", True), (plain, False)):
        file.write_text(text)
        assert "change stop.sign_off" in fanmill("apply", file).output
        found = commanded.call("GET", "/admin/experiments/test")
        assert (found["stop"]["sign_off"], found["steer_early"]) == (stop, False)
    assert "unchanged" in fanmill("apply", file).output


def test_the_status_command_shows_a_hold_a_proposal_and_the_note(commanded):
    create(commanded)
    visit(commanded, 400, B_WINS)
    assert "Held back: a since" in fanmill("status", "test").output
    commanded.analyse(after=30)
    assert "awaits sign-off. Every other arm" in fanmill("status", "test").output
    commanded.steer("conclude", winner="b", note="Ship it")
    assert "Note: Ship it" in fanmill("status", "test").output
