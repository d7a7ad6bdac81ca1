"""The duration, whole weeks and the default arm: in the forms, and as a test runs and ends."""

import pytest

PAGE = "/experiments/test"
SETTINGS, STOP = f"{PAGE}/settings", "/settings/stop"
DAY = 86400
NEW = {"key": "test", "arms.key": ["a", "leader"]}
RULES = ("duration_seconds", "whole_weeks", "default_arm")


def rules(api, key="test"):
    stop = api.call("GET", f"/admin/experiments/{key}")["stop"]
    return tuple(stop[name] for name in RULES)


def written(api, key="test"):
    found = api.service.catalog.refresh().entries.values()
    return next(one for one in found if one.key == key).spec.get("stop", {})


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ({}, (28 * DAY, True, "a")),
        ({"stop.duration_seconds": "3"}, (3 * DAY, False, "a")),
        ({"stop.duration_seconds": "3", "stop.duration_unit": "none"}, (None, True, "a")),
        ({"stop.whole_weeks": "off", "stop.default_arm": "leader"}, (28 * DAY, False, None)),
        ({"stop.default_arm": "arm:leader"}, (28 * DAY, True, "leader")),
        ({"policy.type": "thompson", "stop.whole_weeks": "on"}, (None, True, None)),
        (
            {"policy.rule": "phased", "stop.duration_seconds": "9", "stop.whole_weeks": "on"},
            (None, False, "a"),
        ),
    ],
)
def test_the_form_sets_the_three_rules_and_a_clone_keeps_them_as_written(
    quick_api, admin, typed, expected
):
    admin.send("/new", "/new", NEW | typed)
    admin.send("/new?clone=test", "/new")
    assert rules(quick_api) == rules(quick_api, "test-copy") == expected
    assert written(quick_api) == written(quick_api, "test-copy")
    assert typed or written(quick_api) == {}


def test_a_default_arm_that_is_no_arm_is_marked_and_stays_chosen(admin):
    typed = {"stop.default_arm": "arm:gone", "stop.duration_seconds": "soon"}
    page = admin.send("/new", "/new", NEW | typed)
    assert set(page.faults) == set(typed)
    assert page.form("/new").fields["stop.default_arm"] == ["arm:gone"]


def test_settings_change_the_three_rules_and_the_events_say_so(quick_api, admin):
    quick_api.create()
    assert "Nothing was edited." in admin.send(SETTINGS, STOP).text
    edits = {"stop.duration_unit": "none", "stop.whole_weeks": "off", "stop.default_arm": "leader"}
    admin.send(SETTINGS, STOP, edits)
    assert rules(quick_api) == (None, False, None)
    assert (
        "Duration went from 28 days to no end. Whole weeks went from on to off."
        " Default arm went from a to the leader."
    ) in admin.open(PAGE).text
    edits = {"stop.duration_seconds": "2", "stop.duration_unit": "hours"}
    admin.send(SETTINGS, STOP, edits | {"stop.default_arm": "arm:b"})
    assert rules(quick_api) == (7200, False, "b")


def test_settings_offer_no_clock_to_a_policy_with_its_own_schedule(quick_api, admin):
    quick_api.create(policy={"type": "explore_then_commit", "pulls_per_arm": 50})
    fields = admin.open(SETTINGS).form(STOP).fields
    assert [name for name in RULES if f"stop.{name}" in fields] == ["default_arm"]
