"""In a page, one visitor is one unit."""

import json

import pytest
from playwright.sync_api import expect

from testbed.processes import wait_for
from tests.js.browsing import CHOOSE, TWO_FRAMES, choices_sent, counts, warnings_of

pytestmark = pytest.mark.drill

ID = "client.anonymousId"
FLUSH = "client.flush(60_000)"
SHARED = {"cookieDomain": "shop.test"}


def cookies(context):
    return [(one["domain"], one["value"]) for one in context.cookies()]


def rewarded(service, experiment):
    """Each enrolled unit's number of rewards."""
    lines = service.api.http.get(f"/admin/experiments/{experiment}/export?format=jsonl").text
    return {row["unit"]: row["rewards"] for row in map(json.loads, lines.splitlines())}


def test_without_consent_nobody_is_counted_and_with_it_two_pages_are_one_unit(
    visit, page, context, service, experiment
):
    warnings, sent = warnings_of(page), choices_sent(page)
    visit("plain", experiment=experiment, options={})
    choices = [page.evaluate(CHOOSE) for _ in range(2)]
    page.evaluate("client.reward(experiment); client.reward(experiment, { unit: '' })")

    assert {(c["arm"], c["reason"], c["why"]) for c in choices} == {
        ("blue", "not_enrolled", "no_id")
    }
    assert ["setConsent(true)" in line for line in warnings] == [True]
    assert [body.get("unit") for body in sent] == [None, None]
    assert (cookies(context), page.evaluate("client.stats.pending")) == ([], 0)
    assert page.evaluate("localStorage.length + sessionStorage.length") == 0

    page.evaluate("client.setConsent(true)")
    for _ in range(2):
        assert page.evaluate(CHOOSE)["arm"] == "green"
        page.evaluate(FLUSH)
        visit("plain", experiment=experiment, options={})
    assert counts(service, experiment, "decisions") == {"blue": 0, "green": 1}


def test_the_manuals_first_example_on_two_pages_is_one_unit(
    visit, page, service, experiment, browser_key
):
    key, policy = f"{experiment}-button", {"type": "fixed", "weights": {"blue": 1e-9, "green": 1}}
    service.api.create(key, ["blue", "green"], policy=policy)
    names = {"FANMILL_URL": service.url, "BROWSER_KEY": browser_key, "experiment": key}
    for _ in range(2):
        visit("first", '<button id="checkout">Buy</button>', **names)
        expect(page.locator("button")).to_have_class("green")
    page.click("button")
    wait_for(lambda: list(rewarded(service, key).values()) == [1])


def test_a_page_that_awaits_consent_leaves_the_earlier_id_alone_until_log_out(visit, page):
    visit("plain")
    earlier = page.evaluate(ID)
    visit("plain", options={"consent": False})
    assert page.evaluate(ID) is None
    assert page.evaluate(f"client.setConsent(true), {ID}") == earlier is not None

    visit("plain", options={"consent": False})
    assert page.evaluate(f"client.reset(), client.setConsent(true), {ID}") not in (None, earlier)


def test_a_servers_choice_is_not_counted_while_consent_is_refused(
    visit, page, context, service, experiment, rendered
):
    cookie = {"name": "fanmill_id", "value": experiment, "domain": "www.shop.test", "path": "/"}
    context.add_cookies([cookie])
    visit("react", options={"consent": False}, **rendered)
    page.evaluate("scrollTo(0, 1e6)")
    expect(page.locator("button")).to_have_text(["blue", "blue"])
    assert page.evaluate("client.stats.pending + client.stats.delivered") == 0


def test_consent_that_is_given_twice_queues_nothing_twice(visit, page):
    visit("plain")
    calls = "client.track('click'), client.setConsent(true), client.stats.pending"
    assert page.evaluate(calls) == 1


def test_where_cookies_are_refused_nobody_is_counted(app, visit, page, experiment):
    visit("plain", '<iframe sandbox="allow-scripts" src="next.html"></iframe>')
    frame, warnings = page.frames[1], warnings_of(page)
    frame.evaluate("(given) => { window.settings = given }", page.evaluate("settings"))
    frame.add_script_tag(path=app.folder / "out/plain.js")
    assert frame.evaluate(f"(experiment) => {CHOOSE}", experiment)["why"] == "no_id"
    assert "cookies are blocked" in warnings[0]


def test_two_tabs_share_the_id_through_consent_log_out_and_withdrawal(visit, page, context):
    visit("plain", options={})
    tabs = page, context.new_page()
    tabs[1].goto(page.url)

    def ids_after(call, *callers):
        for tab in callers:
            tab.evaluate(f"client.{call}")
        # A cookie takes a moment to reach another tab's process.
        tabs[0].wait_for_function(f"(id) => ({ID} ?? null) === id", arg=tabs[1].evaluate(ID))
        return tabs[0].evaluate(ID)

    tabs[0].evaluate("client.setConsent(true)")
    tabs[1].wait_for_function("document.cookie")
    first = ids_after("setConsent(true)", tabs[1])
    assert ids_after("reset()", tabs[1]) not in (None, first)
    assert ids_after("setConsent(false)", tabs[1]) is None
    assert ids_after("reset()", tabs[1]) is None


def test_subdomains_share_the_id_that_one_of_them_had_and_withdrawal_removes_all(
    visit, page, context
):
    visit("plain")
    own = page.evaluate(ID)
    visit("plain", options=SHARED)
    page.goto(page.url.replace("www.", "pay."))
    assert (page.evaluate(ID), cookies(context)) == (own, [(".shop.test", own)])

    page.evaluate("client.track('click'); client.setConsent(false)")
    assert (cookies(context), page.evaluate("localStorage.length")) == ([], 0)


def test_a_wrong_cookie_domain_is_logged_and_the_host_keeps_its_id(visit, page):
    warnings, ids = warnings_of(page), set()
    for _ in range(2):
        visit("plain", options={"consent": True, "cookieDomain": "other.test"})
        ids.add(page.evaluate(ID))
    assert [bool(one) for one in ids] == [True]
    assert "`cookieDomain` is wrong" in warnings[0]


@pytest.mark.parametrize(("domain", "options"), [("www.shop.test", {}), (".shop.test", SHARED)])
def test_a_cookie_that_a_server_has_set_is_never_written_again(
    visit, page, context, domain, options
):
    # Rewriting this session cookie would give it a date of expiry.
    context.add_cookies([{"name": "fanmill_id", "value": "ours", "domain": domain, "path": "/"}])
    before = context.cookies()
    visit("plain", options=options | {"consent": True})
    assert page.evaluate(f"client.setConsent(true), {ID}") == "ours"
    assert context.cookies() == before


def test_an_id_that_loads_late_is_the_only_unit_and_gets_the_rewards(
    visit, page, service, experiment
):
    sent = choices_sent(page)
    visit("react", props={"experiment": experiment, "loading": True})
    page.locator("button").first.click()
    page.evaluate(TWO_FRAMES)
    expect(page.locator("[data-state=loading]")).to_have_count(2)
    assert (sent, page.evaluate("client.stats.pending + client.stats.delivered")) == ([], 0)

    with page.expect_request("**/reward/batch?*") as early:
        page.evaluate("render({ loading: false, unit: 'maria' })")
    expect(page.locator("[data-state=assigned]")).to_have_count(2)
    assert json.loads(early.value.post_data)["requests"][0]["unit"] == "maria"
    assert list(rewarded(service, experiment)) == ["maria"]


def test_each_new_visitor_gets_a_choice_of_their_own_and_not_the_servers(
    visit, page, service, experiment, rendered
):
    def buy_as(change):
        with page.expect_request(lambda r: "ticket" in (r.post_data or "")):
            page.evaluate(change)
        expect(page.locator("[data-state=assigned]")).to_have_count(2)
        page.locator("button").first.click()
        page.evaluate(FLUSH)
        return page.evaluate(ID)

    visit("react", html=rendered["html"], props=rendered["props"] | {"unit": experiment})
    buy_as("scrollTo(0, 1e6)")
    buy_as("render({ unit: 'next-user' })")
    anonymous = [buy_as("render({ unit: null })"), buy_as("client.reset()")]

    assert rewarded(service, experiment) == dict.fromkeys([experiment, "next-user", *anonymous], 1)
    assert anonymous[0] != anonymous[1]
    page.evaluate("client.setConsent(false)")
    expect(page.locator("[data-state=preview]")).to_have_text(["blue", "blue"])
