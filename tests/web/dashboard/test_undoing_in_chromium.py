"""Nobody undoes what they have not seen: by a restored form, a second press or a double click."""

import pytest
from playwright.sync_api import expect

from tests.web.dashboard.browsing import field, press, sign_in, stored, values

pytestmark = pytest.mark.drill

RESTART, SAVE_DRAFT = "Archive this run and restart", "Save the draft"
GERMANY = {"country": "DE"}


def arms(server, key):
    return [arm["key"] for arm in stored(server, key)["arms"]]


def colleague_steers(server, key):
    server.api.call("PATCH", f"/admin/experiments/{key}", {"traffic": 0.1, "audience": GERMANY})
    server.api.call("DELETE", f"/admin/experiments/{key}/arms/broken")


def test_a_restored_restart_brings_back_only_what_was_edited(page, server, key):
    server.api.create(key, ["a", "b", "broken"])
    page.goto(f"/experiments/{key}/restart")
    field(page, "description").fill("Again")
    page.goto("/")
    colleague_steers(server, key)

    page.goto(f"/experiments/{key}/restart")
    expect(page.get_by_text("This is what you typed earlier")).to_be_visible()
    expect(field(page, "description")).to_have_value("Again")
    assert (values(page, "traffic"), values(page, "arms.key")) == (["10"], ["a", "b"])
    press(page, RESTART)

    found = stored(server, key)
    assert (found["run"], found["description"], arms(server, key)) == (2, "Again", ["a", "b"])
    assert (found["traffic"], found["audience"]) == (0.1, GERMANY)


def test_restored_edits_are_merged_with_a_colleagues_to_the_same_fields(page, server, key):
    server.api.create(key, ["a", "b", "broken"], traffic=0.5)
    page.goto(f"/experiments/{key}/restart")
    field(page, "traffic").fill("80")
    page.get_by_role("button", name="Add an arm").click()
    page.keyboard.type("mine")
    page.goto("/")
    colleague_steers(server, key)

    page.goto(f"/experiments/{key}/restart", wait_until="commit")
    clash = page.get_by_text("Someone has changed this to")
    expect(clash).to_contain_text("10%")
    expect(clash).to_be_in_viewport()
    assert (values(page, "arms.key"), stored(server, key)["run"]) == (["a", "b", "mine"], 1)
    page.reload()
    expect(page.get_by_text("This is what you typed earlier")).to_be_visible()
    press(page, RESTART)

    found = stored(server, key)
    assert (found["traffic"], found["audience"]) == (0.8, GERMANY)
    assert arms(server, key) == ["a", "b", "mine"]


@pytest.mark.parametrize("width", [1280, 360])
def test_a_refusal_is_on_screen_and_a_second_press_keeps_both_edits(page, server, key, width):
    page.set_viewport_size({"width": width, "height": 700})
    server.api.create(key, draft=True)
    page.goto(f"/experiments/{key}/edit")
    field(page, "description").fill("Mine")
    server.api.call("PATCH", f"/admin/experiments/{key}", {"hypothesis": "Theirs"})

    press(page, SAVE_DRAFT)
    expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)
    expect(page.get_by_role("alert")).to_be_focused()
    press(page, SAVE_DRAFT)

    found = stored(server, key)
    assert (found["description"], found["hypothesis"]) == ("Mine", "Theirs")


def test_the_form_of_a_deleted_draft_can_only_save_a_draft(page, server, key):
    server.api.create(key, ["one", "two"], draft=True)
    page.goto(f"/experiments/{key}/edit")
    field(page, "description").fill("Mine")
    server.api.call("DELETE", f"/admin/experiments/{key}")

    press(page, SAVE_DRAFT)
    expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)
    page.reload()
    expect(page.locator("aside > button")).to_have_text(["Save as a new draft"])
    press(page, "Save as a new draft")

    found = stored(server, key)
    assert (found["state"], found["description"]) == ("draft", "Mine")
    assert arms(server, key) == ["one", "two"]


def centre(control):
    box = control.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def second_click(page, at, *, count=2):
    """Returns whether the click sent a form."""
    page.evaluate("addEventListener('submit', (e) => { window.sent = true; e.preventDefault(); })")
    page.mouse.move(*at)
    page.mouse.down(click_count=count)
    page.mouse.up(click_count=count)
    return page.evaluate("window.sent === true")


@pytest.mark.parametrize("count", [2, 1], ids=["counted", "uncounted"])
def test_a_double_click_on_pause_does_not_resume(page, server, key, count):
    server.api.create(key)
    page.goto(f"/experiments/{key}/code")
    # The page's clock stands still, so the two clicks are one double click on any machine.
    page.add_init_script("Date.now = () => 0")
    page.reload()
    at = centre(page.get_by_role("button", name="Pause"))
    with page.expect_navigation():
        page.mouse.click(*at)
    assert page.evaluate("([x, y]) => document.elementFromPoint(x, y).closest('#resume')", at)

    assert not second_click(page, at, count=count)
    page.evaluate("Date.now = () => 1000; 0")
    assert second_click(page, at, count=1)


def test_neither_a_second_click_nor_a_second_enter_answers_a_dialog(page, server, key):
    server.api.create(key)
    server.api.steer("conclude", key, winner="b")
    page.goto(f"/experiments/{key}")
    page.get_by_text("More", exact=True).click()
    page.get_by_role("link", name="Change the final arm").press("Enter")
    dialog = page.get_by_role("dialog")
    expect(dialog.get_by_role("radio", checked=True)).to_be_focused()

    assert not second_click(page, centre(dialog.get_by_role("radio", checked=False)))
    expect(dialog.locator("[value=b]")).to_be_checked()
    dialog.locator("[value=b]").press("Enter")
    assert not second_click(page, centre(dialog.get_by_role("button")))


def test_a_double_click_removes_one_row(page, server, key):
    server.api.create(key, ["a", "b", "c", "d"], draft=True)
    page.goto(f"/experiments/{key}/edit")
    page.get_by_role("button", name="Remove this arm").nth(1).dblclick()
    assert values(page, "arms.key") == ["a", "c", "d"]


def test_offered_edits_outlast_typing_and_saving_in_their_card(page, server, key):
    server.api.create(key)
    page.goto(f"/experiments/{key}/settings")
    field(page, "hypothesis").fill("Long and careful")
    page.reload()
    card = page.locator("#description")

    field(page, "description").fill("Quick")
    expect(card.get_by_role("button", name="Put them back")).to_be_visible()
    press(card, "Save")
    card.get_by_role("button", name="Put them back").click()

    assert values(page, "description") + values(page, "hypothesis") == ["Quick", "Long and careful"]
    assert stored(server, key)["hypothesis"] == ""
    page.reload()
    card.get_by_role("button", name="Forget them").click()
    expect(card.get_by_role("button", name="Put them back")).to_be_hidden()
    assert "Long and careful" not in page.evaluate("JSON.stringify(sessionStorage)")


@pytest.mark.parametrize("ending", ["revoked", "expired"])
def test_unsaved_edits_never_show_to_the_next_person(page, server, key, ending):
    server.api.create(key)
    first, second = (
        server.api.call("POST", "/admin/keys", {"name": f"{ending}-{n}", "role": "editor"})
        for n in (1, 2)
    )
    page.context.clear_cookies()
    page.goto("/new")
    sign_in(page, first["key"])
    field(page, "description").fill("Private")
    page.goto(f"/experiments/{key}/settings")
    field(page, "description").fill("Private")
    if ending == "revoked":
        server.api.call("DELETE", f"/admin/keys/{first['name']}")
    else:
        page.context.clear_cookies()
    press(page.locator("#description"), "Save")

    sign_in(page, second["key"])

    assert values(page, "description") == [""]
    assert "Private" not in page.evaluate("JSON.stringify(sessionStorage)")
    page.goto("/new")
    assert values(page, "description") == [""]
    page.context.clear_cookies()


def test_saving_the_rates_keeps_what_was_typed_into_the_other_defaults(page):
    page.goto("/defaults")
    field(page, "rest").fill('{"delta": 0.02}')
    press(page.locator("#defaults-form"), "Save")
    expect(field(page, "rest")).to_have_value('{"delta": 0.02}')
    expect(page.locator("#default-test-form").get_by_text("Not saved yet")).to_be_visible()
