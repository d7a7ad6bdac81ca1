import csv

import pytest

from testbed.api import ANY_DAY
from tests.web.dashboard.visitor import run_until_settled

PAGE = "/experiments/test"


def test_pausing_and_resuming_take_one_click(quick_api, admin):
    quick_api.create()
    assert "New units get the control" in admin.send(PAGE, "/pause").text
    assert quick_api.status()["state"] == "paused"
    admin.send(PAGE, "/resume")
    assert quick_api.status()["state"] == "running"


@pytest.mark.parametrize("step", ["conclude", "stop", "archive", "delete", "remove_arm?arm=b"])
def test_what_cannot_be_undone_asks_first(quick_api, admin, step):
    quick_api.create()
    page = admin.open(f"{PAGE}/{step}")
    assert page.form(step.partition("?")[0]).fields["csrf"]
    assert "Cancel" in page.text
    assert len(quick_api.events()) == 1


def test_one_button_sends_everyone_to_the_control_even_after_a_winner(quick_api, admin):
    quick_api.create()
    quick_api.choose_many(range(20))
    admin.send(f"{PAGE}/conclude", "/conclude", {"winner": "b"})
    assert {choice["arm"] for choice in quick_api.choose_many(range(30))} == {"b"}
    page = admin.send(f"{PAGE}/stop", "/stop")
    assert {choice["arm"] for choice in quick_api.choose_many(range(30))} == {"a"}
    assert "Send everyone" not in page.text


def test_a_canarys_winner_is_not_said_to_reach_everyone(quick_api, admin):
    quick_api.create(traffic=0.05)
    page = admin.send(f"{PAGE}/conclude", "/conclude", {"winner": "b"})
    assert "5% of traffic now gets b, and the rest gets the control" in page.text


def test_arms_come_and_go(quick_api, admin):
    quick_api.create()
    admin.send(f"{PAGE}/settings", "/arm", {"key": "50% & ?more", "payload": '{"n": 1}'})
    assert quick_api.choose("u", force="50% & ?more")["payload"] == {"n": 1}
    (link,) = (a for a in admin.open(f"{PAGE}/settings").having("hx-get") if "50" in a["href"])
    admin.send(link["href"], "/remove_arm")
    assert [arm["state"] for arm in quick_api.status()["arms"]] == ["active", "active", "removed"]
    assert "concludes on a" in admin.open(f"{PAGE}/remove_arm", arm="b").text


def test_a_stale_page_is_told_what_has_happened_meanwhile(quick_api, admin):
    quick_api.create()
    form = admin.open(PAGE).form("/pause")
    quick_api.steer("archive")
    page = admin.submit(form)
    assert (page.status, "The experiment is archived" in page.text) == (409, True)


@pytest.mark.parametrize("step", ["conclude", "archive", "remove_arm?arm=b", "resume"])
def test_a_step_is_refused_on_a_state_that_was_not_seen_and_shows_what_changed(
    quick_api, admin, step
):
    quick_api.create(arms=["a", "b", "c"], traffic=0.1)
    quick_api.steer("pause")
    quick_api.clock.advance(1)
    ending = step.partition("?")[0]
    form = admin.open(PAGE if step == "resume" else f"{PAGE}/{step}").form(ending)
    quick_api.patch(traffic=1)

    page = admin.submit(form, {"winner": "b"})

    assert (page.status, quick_api.events()[-1]["type"]) == (409, "changed")
    assert "Traffic went from 10% to 100%." in page.text
    assert "Created with" not in page.text


def test_a_conclusion_does_not_undo_an_emergency_stop_that_it_has_not_seen(quick_api, admin):
    quick_api.create()
    form = admin.open(f"{PAGE}/conclude").form("/conclude")
    admin.send(f"{PAGE}/stop", "/stop")

    page = admin.submit(form, {"winner": "b"})

    assert (quick_api.status()["winner"], "admin decided so" in page.text) == ("a", True)
    admin.submit(page.form("/conclude"))
    assert quick_api.status()["winner"] == "b"


@pytest.mark.parametrize("steps", [[], ["conclude"], ["archive"], ["conclude", "archive"]])
def test_the_emergency_stop_works_whatever_happened_since_it_was_opened(quick_api, admin, steps):
    quick_api.create()
    form = admin.open(f"{PAGE}/stop").form("/stop")
    quick_api.patch(description="Theirs")
    for step in steps:
        quick_api.steer(step, **{"winner": "b"} if step == "conclude" else {})

    page = admin.submit(form)

    assert "Everyone now gets the control." in page.text
    assert "Send everyone" not in page.text
    assert {choice["arm"] for choice in quick_api.choose_many(range(30))} == {"a"}


@pytest.mark.drill
def test_every_step_that_is_sent_twice_is_taken_once_and_succeeds_twice(quick_api, admin):
    quick_api.create(arms=["a", "b", "c"])
    for path, ending, changes, done in (
        ("", "/pause", {}, "Paused."),
        ("", "/resume", {}, "Resumed."),
        ("/settings", "/arm", {"key": "d"}, "The arm was added."),
        ("/settings", "/traffic", {"traffic": "50"}, "Saved."),
        ("/remove_arm?arm=c", "/remove_arm", {}, "The arm was removed."),
        ("/conclude", "/conclude", {"winner": "b"}, "Concluded."),
        ("/archive", "/archive", {}, "Archived."),
        ("/delete", "/delete", {"confirm": "test"}, "The experiment was deleted."),
    ):
        form = admin.open(PAGE + path).form(ending)
        assert all(done in admin.submit(form, changes).text for _ in range(2)), ending
    assert len(quick_api.call("GET", "/admin/events")["events"]) == 9


def test_removing_the_control_says_who_will_get_its_stand_in_and_moves_the_badge(quick_api, admin):
    quick_api.create(arms=["a", "b", "c"], traffic=0.1)
    assert "takes its place" not in admin.open(f"{PAGE}/remove_arm", arm="b").text
    page = admin.open(f"{PAGE}/remove_arm", arm="a")
    assert "b takes its place, also for the 90% of traffic that is outside" in page.text
    assert "a Removed b Control" in admin.submit(page.form("/remove_arm")).text
    assert "a Control" not in admin.open(PAGE).text


def test_a_look_up_shows_the_arm_that_a_unit_gets_in_place_of_a_removed_one(quick_api, admin):
    quick_api.create(arms=["a", "b", "c"])
    first = quick_api.choose("u")["arm"]
    quick_api.remove_arm(first)
    text = admin.open("/units", unit="u").text
    assert f"Gets now {quick_api.choose('u')['arm']} Was assigned {first}" in text


def test_the_proposed_winner_is_preselected_and_signed_off_with_a_note(quick_api, admin):
    quick_api.create(stop=ANY_DAY | {"sign_off": True})
    run_until_settled(quick_api, {"b"})
    page = admin.open(f"{PAGE}/conclude")
    assert (page.form("/conclude").fields["winner"], "b proposed" in page.text) == (["b"], True)
    assert list(admin.submit(page.form("/conclude"), {"note": "n" * 10_001}).faults) == ["note"]
    admin.submit(page.form("/conclude"), {"note": "Ship it.\r\nToday. "})
    conclusion = quick_api.status()["conclusion"]
    assert (conclusion["basis"], conclusion["note"]) == ("last_arm", "Ship it.\nToday.")


def test_a_conclusion_is_refused_once_a_proposal_has_come_or_gone_and_keeps_its_note(
    quick_api, admin
):
    quick_api.create(stop=ANY_DAY | {"sign_off": True})
    form = admin.open(f"{PAGE}/conclude").form("/conclude")
    run_until_settled(quick_api, {"b"})

    page = admin.submit(form, {"winner": "a", "note": "Mine"})
    assert (page.status, "b proposed" in page.text) == (409, True)
    quick_api.call("POST", "/admin/experiments/test/arms", "c")
    page = admin.submit(page.form("/conclude"), {"winner": "b"})

    assert (page.status, page.form("/conclude").fields["note"]) == (409, ["Mine"])
    assert quick_api.status()["state"] == "running"


def test_a_note_for_an_arm_that_has_won_already_is_not_dropped_unannounced(quick_api, admin):
    quick_api.create()
    form = admin.open(f"{PAGE}/conclude").form("/conclude")
    quick_api.steer("conclude", winner="b")
    page = admin.submit(form, {"winner": "b", "note": "Mine"})
    assert (page.status, page.form("/conclude").fields["note"]) == (409, ["Mine"])
    assert list(admin.submit(page.form("/conclude")).faults) == ["note"]


def test_deleting_takes_the_key_typed_out(quick_api, admin):
    quick_api.create()
    admin.send(f"{PAGE}/archive", "/archive")
    assert admin.send(f"{PAGE}/delete", "/delete", {"confirm": "yes"}).status == 422
    page = admin.send(f"{PAGE}/delete", "/delete", {"confirm": "test"})
    assert "Run your first experiment" in page.text
    assert "may have been deleted" in admin.open(PAGE).text


def test_a_unit_is_found_by_its_alias_and_then_erased(quick_api, admin):
    quick_api.create()
    arm = quick_api.choose("anon-7", attributes={"country": "DE"})["arm"]
    quick_api.alias("anon-7", "user-42")
    quick_api.reward("user-42")
    text = admin.open("/units", unit="user-42").text
    for fact in ("Also known as anon-7", f"Arm {arm}", "country DE", "Recorded"):
        assert fact in text
    admin.send("/units/erase?unit=user-42", "/erase")
    assert "anon-7 has no decisions" in admin.open("/units", unit="anon-7").text


def test_the_export_is_a_download_of_every_decision(quick_api, admin):
    quick_api.create()
    quick_api.choose_many(["u1", "u2"])
    answer = admin.http.get(f"{PAGE}/export")
    assert answer.headers["Content-Disposition"] == "attachment; filename=test-decisions.csv"
    assert [row["unit"] for row in csv.DictReader(answer.text.splitlines())] == ["u1", "u2"]
