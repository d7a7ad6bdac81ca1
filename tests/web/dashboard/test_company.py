import re

import pytest
from playwright.sync_api import expect

from tests.support.people import WITH_PROVIDER, grant, session_of, team, visitor_with
from tests.web.dashboard.visitor import Visitor

HOOK = "https://hooks.example/hunter2"
FIXED = {"type": "fixed"}


@pytest.fixture
def quick_api(open_api, sqlite_url):
    return open_api(sqlite_url, **WITH_PROVIDER)


def teams(api):
    return api.call("GET", "/admin/teams")["teams"]


def test_a_team_is_created_edited_and_deleted_and_no_page_holds_its_webhook(quick_api, admin):
    typed = {"key": "web", "experiments": "web-*, home", "webhook_url": HOOK}
    wrong = admin.send("/teams", "/teams", typed | {"key": "a b", "experiments": ""})
    made = admin.send("/teams", "/teams", typed)
    taken = admin.send("/teams", "/teams", typed)
    assert (set(wrong.faults), list(taken.faults)) == ({"key", "experiments"}, ["key"])
    assert made.snippets[0].startswith("whsec_")
    pages = [wrong, made, taken, *map(admin.open, ("/teams", "/teams/web", "/activity"))]
    assert not any("hunter2" in page.response.text for page in pages)

    form = admin.open("/teams/web").form("/teams/web")
    quick_api.call("PATCH", "/admin/teams/web", {"experiments": ["colleagues-*"]})
    admin.submit(form, {"events": "click view"})
    kept = {"key": "web", "experiments": ["colleagues-*"], "events": ["click", "view"]}
    assert teams(quick_api) == [kept | {"has_webhook": True}]
    admin.send("/teams/web", "/teams/web", {"no_webhook": "on", "events": ""})
    assert teams(quick_api) == [kept | {"has_webhook": False, "events": []}]
    admin.send("/teams/web/delete", "/delete")
    assert teams(quick_api) == []


def test_a_grant_is_given_and_taken_away(quick_api, admin):
    team(quick_api, "web")
    assert list(admin.send("/people", "/people", {"name": "example.com"}).faults) == ["name"]
    typed = {"kind": "domain", "name": "@Example.com", "role": "editor", "team": "web"}
    assert "Everyone at example.com Editor Team web" in admin.send("/people", "/people", typed).text
    maria = visitor_with(quick_api, session_of(quick_api))
    assert maria.signed_in

    admin.send("/people/1/revoke", "/revoke")
    assert not maria.signed_in


def test_a_grant_for_a_team_that_is_gone_never_becomes_one_for_everything(quick_api, admin):
    refused = admin.send("/people", "/people", {"name": "a@b.c", "role": "admin", "team": "gone"})
    assert list(refused.faults) == ["team"]
    assert list(admin.submit(refused.form("/people")).faults) == ["team"]


def test_the_holdout_menu_offers_holdouts_alone_and_a_team_gets_the_companys(quick_api, admin):
    team(quick_api, "web")
    team(quick_api, "pay")
    for key in ("q1", "pay-q1"):
        quick_api.create(key, policy=FIXED, tags=["holdout"])
    for key in ("split", "named"):
        quick_api.create(key, policy=FIXED)
    quick_api.create("pay-1", holdout="named")
    grant(quick_api, "editor", team="web")
    maria = visitor_with(quick_api, session_of(quick_api))

    def offered(visitor):
        menu = visitor.open("/new").response.text.split('name="holdout"')[1].split("</select>")[0]
        return set(re.findall(r'value="([^"]+)"', menu))

    assert (offered(admin), offered(maria)) == ({"q1", "pay-q1", "named"}, {"q1", "named"})
    assert "The company’s holdouts" in maria.open("/holdouts").text
    maria.send("/new", "/new", {"key": "web-1", "arms.key": ["a", "b"], "holdout": "q1"})
    assert quick_api.call("GET", "/admin/experiments/web-1")["holdout"] == "q1"
    assert maria.open("/new", clone="web-1").form("/new").fields["holdout"] == ["q1"]


def test_the_keys_form_offers_the_events_that_a_browser_keys_tests_measure(quick_api, admin):
    quick_api.create("home-1", reward={"event": "signup"}, metrics=[{"event": "purchase"}])
    quick_api.create("home-2")
    quick_api.create("other", reward={"event": "refund"})
    typed = {"role": "browser", "experiments": "home-*"}

    offer = admin.open("/keys/events", **typed).response.text
    events = [one for one in ("signup", "purchase", "home-2", "refund") if f'"{one}"' in offer]
    assert events == ["signup", "purchase"]
    made = admin.send("/keys", "/keys", typed | {"name": "pages", "ticked": "signup"})
    assert "It cannot send purchase." in made.text
    assert "Cannot send purchase, which its experiments measure" in admin.open("/keys").text
    body = {"experiment": "home-1", "unit": "u"}
    for path in ("/choose", "/reward"):
        sent = {"json": body, "headers": {"Authorization": f"Bearer {made.snippets[0]}"}}
        assert quick_api.http.post(path, **sent).is_success
    assert sum(arm["rewards"] for arm in quick_api.status("home-1")["arms"]) == 1


def test_a_team_is_not_told_that_a_recorded_reward_found_no_decision(quick_api, admin):
    quick_api.create("web-1")
    quick_api.choose("u", "web-1")
    quick_api.reward("u", "web-1")
    scoped = Visitor(quick_api)
    scoped.sign_in(quick_api.issue("viewer", experiments=["web-*"]))

    assert "Found a decision" in admin.open("/units", unit="u").text
    page = scoped.open("/units", unit="u").text
    assert "recorded" in page.lower()
    assert "Found a decision" not in page


def test_the_sign_in_page_offers_the_provider_only_where_there_is_one(
    quick_api, open_api, sqlite_url
):
    page = Visitor(quick_api).open("/layers")
    start = "https://company.test/ab/sign-in/provider?next=%2Flayers"
    assert start in [link["href"] for link in page.having("href")]
    plain = Visitor(open_api(sqlite_url))
    assert "company account" not in plain.open("/layers").text
    assert [plain.open(f"/sign-in/{step}").status for step in ("provider", "callback")] == [404] * 2
    for state in ("", "é;=", "0" * 64):
        assert Visitor(quick_api).open("/sign-in/callback", state=state, code="c").status == 401


def test_cookies_are_secure_at_an_https_public_address_even_if_no_proxy_says_so(quick_api):
    for host, is_secure in (("company.test", True), ("localhost", False)):
        answer = Visitor(quick_api).http.get("/sign-in", headers={"Host": host})
        assert ("Secure" in answer.headers["Set-Cookie"]) == is_secure


@pytest.mark.drill
def test_the_offered_events_follow_what_is_typed_and_stay_ticked(page, server):
    server.api.create("offer-1", reward={"event": "offer-signup"})
    server.api.create("further-1", reward={"event": "further-click"})
    page.goto("/keys")
    page.locator("[name=name]").fill("offered-pages")
    page.locator("[name=experiments]").fill("offer-*")
    page.locator("[name=role]").select_option("browser")
    page.get_by_label("offer-signup").check()
    page.locator("[name=experiments]").fill("offer-*, further-*")
    expect(page.get_by_label("further-click")).not_to_be_checked()
    page.get_by_role("button", name="Create the key").click()

    expect(page.locator("#new-key")).to_contain_text("It cannot send further-click")
    expect(page.locator("#key-offered-pages")).to_contain_text("May also send offer-signup")
