import csv

import pytest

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


def test_saving_one_setting_leaves_a_colleagues_change_to_another(quick_api, admin):
    quick_api.create(policy={"type": "fixed"})
    page = admin.open(f"{PAGE}/settings")
    quick_api.patch(description="Theirs")
    admin.submit(page.form("/traffic"), {"traffic": "20"})
    admin.submit(page.form("/settings/stop"), {"stop.max_seconds": "14"})
    admin.submit(page.form("/weights"), {"arms.weight": ["3", "1"]})
    found = quick_api.call("GET", "/admin/experiments/test")
    assert (found["description"], found["traffic"]) == ("Theirs", 0.2)
    assert found["stop"]["max_seconds"] == 14 * 86400
    assert [arm["probability"] for arm in quick_api.status()["arms"]] == [0.75, 0.25]
    text = admin.open(f"{PAGE}/events").text
    for line in ("Traffic went from 100% to 20%.", "longest run 14 days.", "The weights changed."):
        assert line in text


def test_a_refused_setting_says_why_and_keeps_what_was_typed(quick_api, admin):
    quick_api.create()
    typed = {"stop.min_seconds": "9", "stop.max_seconds": "2"}
    page = admin.send(f"{PAGE}/settings", "/settings/stop", typed)
    assert "min_seconds must not be above max_seconds" in page.text
    assert page.form("/settings/stop").fields["stop.min_seconds"] == ["9"]


def test_a_budget_that_is_already_spent_asks_first(quick_api, admin):
    quick_api.create()
    quick_api.choose_many(range(20))
    asked = admin.send(f"{PAGE}/settings", "/settings/stop", {"stop.max_decisions": "10"})
    assert "already past that limit" in asked.text
    assert len(quick_api.events()) == 1
    admin.submit(asked.form("/settings/stop"), {"end": "on"})
    assert quick_api.call("GET", "/admin/experiments/test")["stop"]["max_decisions"] == 10


def test_a_stale_page_is_told_what_has_happened_meanwhile(quick_api, admin):
    quick_api.create()
    form = admin.open(PAGE).form("/pause")
    quick_api.steer("archive")
    page = admin.submit(form)
    assert (page.status, "The experiment is archived" in page.text) == (409, True)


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
