"""The requests on the recipes page, run as they are written."""

import json
import re
from pathlib import Path

import pytest

from tests.support.command import fanmill

PAGE = (Path(__file__).parents[2] / "docs" / "recipes.md").read_text(encoding="utf-8")
RECIPES = {
    section.partition("\n")[0]: [
        (method, path, json.loads(body))
        for method, path, body in re.findall(r"```http\n(\w+) (\S+)\n\n(.*?)```", section, re.S)
    ]
    for section in PAGE.split("\n## ")[1:]
}
# It sends its rewards by a command, and has a test of its own.
UPLOAD = RECIPES.pop("A nightly upload")
# The outcome of the recipe's own unit, and of one that sends no reward.
OUTCOMES = {
    "Conversions": (1, 0),
    "Revenue with refunds": (75, 0),
    "Headlines": (1, 0),
    "LLM prompts, by thumbs": (1, None),
    "LLM prompts, by a judge's score": (0.8, None),
    "LLM prompts, by latency": (2.4, 30),
}


def follow(api, recipe):
    """Send the recipe's requests, and give its experiment and choice."""
    experiment, choice, *rewards = (api.call(*request) for request in RECIPES[recipe])
    assert choice["reason"] == "assigned"
    assert {result["status"] for reward in rewards for result in reward["results"]} == {"recorded"}
    return experiment, choice


def settle(api, experiment):
    api.analyse(after=experiment["reward"]["window_seconds"] + 62)
    return api.status(experiment["key"])


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_recipe_counts_its_outcomes_as_the_page_says(quick_api, recipe):
    experiment, _ = follow(quick_api, recipe)
    quick_api.choose("silent", experiment["key"])
    arms = [arm for arm in settle(quick_api, experiment)["arms"] if arm["settled"]]
    expected = [outcome for outcome in OUTCOMES[recipe] if outcome is not None]
    assert sum(arm["settled"] for arm in arms) == len(expected)
    assert sum(arm["settled"] * arm["mean"] for arm in arms) == pytest.approx(sum(expected))


def test_conversions_get_no_verdict_within_the_first_week(quick_api):
    experiment, _ = follow(quick_api, "Conversions")
    for first, winner in ((0, None), (100, "green")):
        units = range(first, first + 100)
        quick_api.visit(units, lambda choice: choice["arm"] == "green" or None, experiment["key"])
        assert settle(quick_api, experiment)["winner"] == winner
        quick_api.analyse(after=6 * 86400)


def test_conversions_that_are_alike_end_on_the_control_by_themselves(quick_api):
    experiment, _ = follow(quick_api, "Conversions")
    quick_api.visit(range(400), lambda choice: int(choice["unit"]) % 2 or None, experiment["key"])
    quick_api.analyse(after=28 * 86400)
    report = settle(quick_api, experiment)
    assert (report["result"], report["winner"]) == ("flat", "blue")


def test_a_nightly_upload_counts_a_day_late(commanded, tmp_path, monkeypatch):
    experiment, _ = (commanded.call(*request) for request in UPLOAD)
    monkeypatch.chdir(tmp_path)
    rows = "order_id,user_id,amount,paid_at\n1017,user-42,59.90,2027-01-15 14:30:00 UTC\n"
    Path("orders.csv").write_text(rows)
    commanded.analyse(after=2 * 86400)

    fanmill(*re.search(r"^fanmill (import .*)", PAGE, re.M)[1].split())

    assert sum(arm["total"] or 0 for arm in settle(commanded, experiment)["arms"]) == 1


def test_a_retried_refund_counts_once(quick_api):
    follow(quick_api, "Revenue with refunds")
    (result,) = quick_api.call(*RECIPES["Revenue with refunds"][-1])["results"]
    assert result["status"] == "duplicate"


def test_headlines_shift_to_the_leader_and_end_on_it_after_two_hours(quick_api):
    experiment, choice = follow(quick_api, "Headlines")
    assert choice["payload"] in [arm["payload"] for arm in experiment["arms"]]
    quick_api.visit(range(150), lambda choice: choice["arm"] == "cost" or None, experiment["key"])
    report = settle(quick_api, experiment)
    assert (report["state"], report["arms"][1]["probability"] > 0.9) == ("running", True)
    quick_api.analyse(after=7200)
    report = quick_api.status(experiment["key"])
    assert (report["winner"], report["conclusion"]["basis"]) == ("cost", "budget")


def test_a_thumb_can_be_turned_down(quick_api):
    experiment, choice = follow(quick_api, "LLM prompts, by thumbs")
    quick_api.reward(choice["unit"], experiment["key"], value=False)
    assert [arm["mean"] for arm in settle(quick_api, experiment)["arms"] if arm["settled"]] == [0]


def test_the_prompt_that_is_scored_most_often_does_not_win_by_that(quick_api):
    experiment, _ = follow(quick_api, "LLM prompts, by a judge's score")

    def score(choice):
        every, value = (5, 0.8) if choice["arm"] == "plain" else (2, 0.4)
        return None if int(choice["unit"]) % every else value

    quick_api.visit(range(1200), score, experiment["key"])
    assert settle(quick_api, experiment)["winner"] == "plain"


def test_a_model_that_hangs_loses(quick_api):
    experiment, _ = follow(quick_api, "LLM prompts, by latency")
    quick_api.visit(range(100), lambda choice: {"small": 5}.get(choice["arm"]), experiment["key"])
    assert settle(quick_api, experiment)["winner"] == "small"
