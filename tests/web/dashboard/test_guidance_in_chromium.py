"""The forms do not lead people astray."""

import pytest
from playwright.sync_api import expect

from tests.web.dashboard.browsing import field, press, stored

pytestmark = pytest.mark.drill

CREATE, WHO = "Create and start", "Who takes part, and when"


@pytest.fixture
def form(page, key):
    page.goto("/new")
    field(page, "key").fill(key)
    field(page, "arms.key").nth(1).fill("b")
    return page


def test_a_start_date_with_no_time_is_shown_though_its_section_is_closed(form):
    form.get_by_text(WHO).click()
    field(form, "start_at").press_sequentially("01022040")
    form.get_by_text(WHO).click()
    form.get_by_role("button", name=CREATE).click()
    expect(field(form, "start_at")).to_be_focused()
    expect(field(form, "start_at")).to_be_in_viewport()


def test_a_version_is_not_taken_for_a_number(form, server, key):
    form.get_by_text(WHO).click()
    field(form, "audience.attribute").fill("app")
    hint = form.get_by_text("This compares numbers")
    expect(hint).to_be_hidden()
    field(form, "audience.operator").select_option(label="is at least")
    expect(hint).to_be_visible()
    field(form, "audience.value").fill("2.10")
    press(form, CREATE)
    expect(field(form, "audience.value")).to_be_focused()
    field(form, "audience.operator").select_option(label="is at least version")
    press(form, CREATE)
    assert stored(server, key)["audience"] == {"app": {"version_gte": "2.10"}}


def test_a_covariate_that_is_entered_twice_is_marked(form):
    field(form, "reward.type").select_option("numeric")
    for place in (0, 1):
        field(form, f"reward.source_{place}").select_option("attribute")
        field(form, f"reward.name_{place}").fill("spend")
    press(form, CREATE)
    expect(field(form, "reward.name_1")).to_be_focused()


def test_the_estimate_follows_the_share_of_the_layer(form):
    field(form, "plan.baseline").fill("5")
    field(form, "plan.per_day").fill("30000")
    form.get_by_text(WHO).click()
    field(form, "layer.key").fill("home")
    field(form, "layer.share").fill("10")
    expect(form.locator("#plan")).to_contain_text("10% of the units take part")


def test_the_textbooks_choices_lie_behind_advanced_until_one_is_in_use(form, server, key):
    greedy = form.get_by_label("Epsilon-greedy")
    expect(form.locator("[name='policy.type']:visible")).to_have_count(3)
    expect(field(form, "policy.rule")).to_have_count(0)
    field(form, "reward.type").press("End")
    expect(field(form, "reward.type")).to_have_value("share")
    form.locator("summary", has_text="Advanced").click()
    field(form, "reward.type").press("End")
    expect(field(form, "reward.type")).to_have_value("sub_gaussian")
    field(form, "reward.type").press("Home")
    expect(field(form, "policy.rule")).to_be_visible()
    greedy.check()
    field(form, "policy.epsilon").fill("20")
    press(form, CREATE)
    assert stored(server, key)["policy"]["epsilon"] == 0.2

    form.goto(f"/experiments/{key}/restart")
    expect(greedy).to_be_visible()
    expect(greedy).to_be_checked()


def test_the_cards_for_traffic_and_weights_say_that_they_reach_new_units_only(page, server, key):
    server.api.create(key, policy={"type": "fixed"})
    page.goto(f"/experiments/{key}/settings")
    for card in ("#traffic", "#weights"):
        expect(page.locator(card)).to_contain_text("A change reaches new units only")


def test_a_listed_value_is_given_its_own_arm_when_concluding(page, server, key):
    stop = {"by_segment": {"device": ["phone", "desktop"]}, "duration_seconds": 86400}
    server.api.create(key, stop=stop)
    page.goto(f"/experiments/{key}")
    page.get_by_role("link", name="Conclude").click()
    page.locator("[name=winner][value=a]").check()
    page.get_by_text("Exceptions by device").click()
    field(page, "exceptions.value").select_option("desktop")
    field(page, "exceptions.arm").select_option("b")
    press(page, "Conclude")
    assert stored(server, key)["exceptions"] == {"desktop": "b"}
