"""A draft's form and Restart lay one person's edits over a colleague's changes."""

import pytest
from werkzeug.datastructures import MultiDict

from fanmill.web.dashboard.forms.experiment_form import ExperimentForm
from fanmill.web.dashboard.forms.merging import as_drawn
from tests.web.dashboard.test_programme import EVERYTHING

EDIT, RESTART = "/experiments/test/edit", "/experiments/test/restart"


def stored(api):
    return api.call("GET", "/admin/experiments/test")


@pytest.mark.parametrize("spec", [{"description": "One\r\ntwo"}, EVERYTHING | {"holdout": None}])
def test_a_form_that_is_sent_as_it_was_drawn_has_no_edit(quick_api, admin, spec):
    quick_api.create(**spec, draft=True)
    sent = MultiDict(admin.open(EDIT).form(EDIT).fields)
    # The page fills in a blank zone.
    sent["zone"] = sent["zone"] or "Europe/Berlin"
    was = {name.removeprefix("was."): sent[name] for name in sent if name.startswith("was.")}
    assert as_drawn(ExperimentForm.read(sent)) == was


def test_a_second_restart_keeps_what_a_colleague_did_while_the_form_was_open(quick_api, admin):
    quick_api.create(arms=["a", "b", "broken"])
    form = admin.open(RESTART).form(RESTART)
    quick_api.patch(traffic=0.1, audience={"country": "DE"}, stop={"max_decisions": 900})
    quick_api.remove_arm("broken")

    refused = admin.submit(form, {"reward.grace_seconds": "2", "stop.min_seconds": "1"})
    assert (refused.status, refused.faults, stored(quick_api)["run"]) == (409, {}, 1)
    assert "broken was removed from this run, and stays out" in refused.text
    admin.submit(refused.form(RESTART))

    found = stored(quick_api)
    assert (found["run"], found["traffic"], found["audience"]) == (2, 0.1, {"country": "DE"})
    assert [arm["key"] for arm in found["arms"]] == ["a", "b"]
    assert (found["stop"]["max_decisions"], found["stop"]["min_seconds"]) == (900, 86400)
    assert found["reward"]["grace_seconds"] == 2 * 86400


@pytest.mark.parametrize(
    ("mine", "theirs", "merged"),
    [
        ("abcd", "ab", "abd"),
        ("ab", "abcd", "abd"),
        ("abcd", "xbc", "xbcd"),
        ("xbc", "abcd", "xbcd"),
        ("abcd", "cba", "cdba"),
        ("cba", "abcd", "cdba"),
        ("abcd", "abcd", "abcd"),
        ("aydc", "abc", "aydc"),
    ],
)
def test_arms_are_merged_row_by_row(shared_api, shared_admin, key, mine, theirs, merged):
    path = f"/experiments/{key}/edit"
    shared_api.create(key, list("abc"), draft=True, stop={"default_arm": None})
    form = shared_admin.open(path).form(path)
    shared_api.call("PATCH", f"/admin/experiments/{key}", {"arms": list(theirs), "traffic": 0.5})
    refused = shared_admin.submit(form, {"arms.key": list(mine), "description": "Mine"})
    assert (refused.form(path).fields["arms.key"], refused.faults) == (list(merged), {})


@pytest.mark.parametrize(
    ("typed", "theirs", "said"),
    [
        ({"traffic": "80"}, {"traffic": 0.1}, "changed this to 10%."),
        ({"reward.window_seconds": "5"}, {"reward": {"window_seconds": 172800}}, "“2 days”"),
        ({"arms.payload": ["", "", "1"]}, {"arms": ["a", "b", {"key": "c", "payload": 2}]}, "“2”"),
        ({"arms.payload": ["", "", "1"]}, {"arms": ["a", "b"]}, "has removed this"),
        ({"segments": ["os"]}, {"segments": ["city", "plan"]}, "“city, plan”"),
    ],
)
def test_a_field_that_both_changed_is_marked(shared_api, shared_admin, key, typed, theirs, said):
    path = f"/experiments/{key}/edit"
    shared_api.create(key, list("abc"), draft=True)
    form = shared_admin.open(path).form(path)
    shared_api.call("PATCH", f"/admin/experiments/{key}", theirs)

    refused = shared_admin.submit(form, typed)

    (fault,) = refused.faults.values()
    assert (refused.status, said in fault) == (409, True)
    assert "Saved." in shared_admin.submit(refused.form(path)).text


def test_a_form_that_has_seen_no_version_is_never_saved(quick_api, admin):
    """The page sends this by itself, to have restored edits merged."""
    before = quick_api.create()
    assert admin.send(RESTART, RESTART, {"seen": "", "since": "0"}).status == 409
    assert stored(quick_api) == before


def test_a_past_run_offers_no_live_control(quick_api, admin):
    quick_api.create()
    quick_api.steer("conclude", winner="b")
    quick_api.restart()
    past = "/experiments/test.run-1"

    assert "Your app now gets test." in admin.open(f"{past}/stop").text
    assert admin.send(f"{past}/stop", "/stop").status == 409
    assert admin.open(f"{past}/restart").response.url.path == past
    cards = admin.open(f"{past}/settings")
    assert [one["aria-label"] for one in cards.having("disabled")] == [
        "Traffic",
        "Audience",
        "Overrides",
    ]


def test_the_restarts_event_gives_old_and_new_values_and_the_removed_arms(quick_api):
    quick_api.create(arms=list("abcd"), traffic=0.1)
    for arm in "cd":
        quick_api.remove_arm(arm)

    quick_api.restart(arms=list("abc"), traffic=1)

    detail = quick_api.events()[-1]["detail"]
    arms = {side: [arm["key"] for arm in some] for side, some in detail["changes"]["arms"].items()}
    assert arms == {"from": ["a", "b"], "to": ["a", "b", "c"]}
    assert detail["changes"]["traffic"] == {"from": 0.1, "to": 1}
    assert (detail["brought_back"], detail["kept_out"]) == (["c"], ["d"])


def test_a_holdout_keeps_its_tag_though_the_field_was_emptied(quick_api, admin):
    admin.send("/holdouts/new", "/new", {"key": "test", "reward.event": "buy", "tags": ""})
    assert stored(quick_api)["tags"] == ["holdout"]
