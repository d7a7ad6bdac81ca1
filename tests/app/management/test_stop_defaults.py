"""The duration, whole weeks and the default arm: their defaults, and how they may change."""

import pytest

from fanmill.app.management.specs import resolve
from tests.support.command import fanmill

PATH = "/admin/experiments/test"
DAY = 86400
PHASED = {"type": "successive_elimination", "rule": "phased"}
COMMIT = {"type": "explore_then_commit", "pulls_per_arm": 9}


def rules(stop):
    days = stop["duration_seconds"] and stop["duration_seconds"] / DAY
    return days, stop["whole_weeks"], stop["default_arm"]


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ({}, (28, True, "a")),
        ({"reward": {"window_seconds": 60}, "stop": {"tolerance": 0.1}}, (28, True, "a")),
        ({"reward": {"window_seconds": 59}}, (None, False, "a")),
        ({"stop": {"max_decisions": 9}}, (None, False, "a")),
        ({"stop": {"max_seconds": 9}}, (None, False, "a")),
        ({"stop": {"duration_seconds": None}}, (None, True, "a")),
        ({"stop": {"duration_seconds": 6 * DAY}}, (6, False, "a")),
        ({"stop": {"duration_seconds": 7 * DAY}}, (7, True, "a")),
        ({"stop": {"min_seconds": 30 * DAY}}, (35, True, "a")),
        ({"stop": {"min_seconds": 1e15}}, (None, True, "a")),
        ({"stop": {"whole_weeks": False, "default_arm": None}}, (28, False, None)),
        ({"policy": PHASED}, (None, False, "a")),
        ({"policy": {"type": "fixed"}}, (None, False, "a")),
        ({"policy": {"type": "thompson"}, "stop": {"duration_seconds": 9 * DAY}}, (9, False, None)),
        ({"policy": COMMIT}, (None, False, None)),
    ],
)
def test_a_default_gives_way_to_what_was_written(written, expected):
    stop = resolve({"key": "test", "arms": ["a", "b"], **written}).stop
    days = stop.duration_seconds and stop.duration_seconds / DAY
    assert (days, stop.whole_weeks, stop.default_arm) == expected


@pytest.mark.parametrize(
    ("written", "path"),
    [
        ({"policy": PHASED, "stop": {"duration_seconds": DAY}}, "stop.duration_seconds"),
        ({"policy": COMMIT, "stop": {"whole_weeks": True}}, "stop.whole_weeks"),
        ({"stop": {"default_arm": "z"}}, "stop.default_arm"),
        ({"stop": {"duration_seconds": 9, "min_seconds": 10}}, "stop.min_seconds"),
        ({"stop": {"duration_seconds": 1e12}}, "stop.duration_seconds"),
    ],
)
def test_rules_that_cannot_hold_are_refused_at_creation_and_later(quick_api, written, path):
    body = {"key": "test", "arms": ["a", "b"], **written}
    created = quick_api.http.post("/admin/experiments", json=body)
    quick_api.call("POST", "/admin/experiments", body | {"stop": {}})
    patched = quick_api.http.patch(PATH, json={"stop": written["stop"]})

    for answer in (created, patched):
        assert [error["path"] for error in answer.json()["errors"]] == [path]


def test_a_running_tests_default_duration_grows_to_cover_a_shortest_run(quick_api):
    quick_api.create()
    assert rules(quick_api.patch(stop={"max_decisions": 10**6})["stop"]) == (28, True, "a")
    assert rules(quick_api.patch(stop={"min_seconds": 40 * DAY})["stop"]) == (42, True, "a")


def test_defaults_that_are_read_and_sent_back_follow_a_drafts_other_changes(quick_api):
    shown = quick_api.create(draft=True)
    changed = quick_api.call(
        "PATCH", PATH, shown | {"arms": ["x", "y"], "policy": {"type": "fixed"}}
    )
    assert rules(changed["stop"]) == (None, False, "x")


def test_a_restart_drops_the_rules_that_its_policy_or_its_arms_rule_out(quick_api):
    quick_api.create(arms=["a", "b", "c"], stop={"duration_seconds": DAY, "default_arm": "c"})
    assert rules(quick_api.restart()["stop"]) == (1, False, "c")
    quick_api.remove_arm("c")
    assert rules(quick_api.restart(2, policy=PHASED)["stop"]) == (None, False, "a")


def test_a_file_that_is_silent_on_the_duration_does_not_undo_an_extension(commanded, tmp_path):
    file = tmp_path / "experiments.toml"
    file.write_text('[[experiments]]\nkey = "test"\narms = ["a", "b"]\n')
    fanmill("apply", file)
    commanded.patch(stop={"duration_seconds": 35 * DAY, "whole_weeks": False})

    assert fanmill("apply", file).stdout == "test: unchanged\n"

    file.write_text(file.read_text() + 'stop = { duration_seconds = "null", default_arm = "b" }')
    fanmill("apply", file)
    assert rules(commanded.call("GET", PATH)["stop"]) == (None, False, "b")
