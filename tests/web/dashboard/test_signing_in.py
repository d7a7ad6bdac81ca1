import re
from urllib.parse import parse_qs, quote, urlsplit

import pytest

from fanmill.app.access import sessions, sign_in_limits
from fanmill.app.access.sign_in_limits import MOST_FAILURES, PERIOD_SECONDS
from testbed.api import ADMIN_KEY, CLIENT_KEY
from testbed.processes import Redis
from tests.web.dashboard.visitor import Visitor, new_key

OPEN_TO_ALL = ("static", "sign_in", "sign_in_form", "follow_link")


def routes(api):
    """Every route behind the sign-in, as (method, path)."""
    for rule in api.app.url_map.iter_rules():
        blueprint, _, name = rule.endpoint.partition(".")
        if blueprint == "dashboard" and name not in OPEN_TO_ALL:
            (method,) = rule.methods - {"HEAD", "OPTIONS"}
            path = rule.rule.replace("<key>", "test")
            choices = re.search(r"<any\((.*)\):\w+>", path)
            for choice in choices[1].split(", ") if choices else [None]:
                yield method, path.replace(choices[0], choice) if choices else path


def fail(visitor, times):
    return [visitor.sign_in("wrong").status for _ in range(times)]


def test_every_page_sends_a_stranger_to_sign_in(quick_api):
    quick_api.create()
    stranger = Visitor(quick_api)
    ends = {stranger.http.request(method, path).url.path for method, path in routes(quick_api)}
    assert ends == {"/sign-in", "/sign-in/provider", "/sign-in/callback"}


def test_a_session_holds_on_every_node_until_sign_out(database_url, open_api):
    here, there = Visitor(open_api(database_url)), Visitor(open_api(database_url))
    here.sign_in(f"  {ADMIN_KEY}\n")
    there.http.cookies = dict(here.http.cookies)
    assert there.signed_in
    here.send("/", "/sign-out")
    assert not there.signed_in


def test_revoking_a_key_ends_its_sessions(api):
    viewer = Visitor(api)
    viewer.sign_in(new_key(api, "viewer"))
    assert viewer.signed_in
    api.call("DELETE", "/admin/keys/our-viewer")
    assert not viewer.signed_in


def test_a_session_expires(quick_api, admin):
    quick_api.clock.advance(sessions.KEY_SECONDS - 1)
    assert admin.signed_in
    quick_api.clock.advance(1)
    assert not admin.signed_in


def test_a_client_key_is_told_why_it_cannot_sign_in(quick_api):
    visitor = Visitor(quick_api)
    page = visitor.sign_in(CLIENT_KEY)
    assert "That is a client key" in page.text
    assert CLIENT_KEY not in page.response.text
    assert not visitor.signed_in


@pytest.mark.parametrize(("proxies", "secure"), [(0, False), (1, True)])
def test_the_cookie_is_secure_behind_a_trusted_proxy(sqlite_url, open_api, proxies, secure):
    api = open_api(sqlite_url, trusted_proxies=proxies)
    visitor = Visitor(api)
    form = visitor.open("/sign-in").form("/sign-in")
    answer = visitor.http.post(
        form.action,
        data=form.fields | {"key": ADMIN_KEY},
        headers={"X-Forwarded-Proto": "https"},
        follow_redirects=False,
    )
    flags = answer.headers["Set-Cookie"].split("; ")
    assert {"HttpOnly", "SameSite=Lax"} <= set(flags)
    assert ("Secure" in flags) == secure
    assert ADMIN_KEY not in flags[0]


@pytest.mark.parametrize(
    ("wanted", "reached"),
    [
        ("/units?unit=a", "/units?unit=a"),
        *((other, "/") for other in ("//a.test", "/\\a.test", "/\t/a.test", "http://a.test")),
    ],
)
def test_signing_in_leads_on_only_within_the_site(quick_api, wanted, reached):
    visitor = Visitor(quick_api)
    data = visitor.open("/sign-in").form("/sign-in").fields | {"key": ADMIN_KEY, "next": wanted}
    answer = visitor.http.post("/sign-in", data=data, follow_redirects=False)
    assert answer.headers["Location"] == reached


@pytest.mark.parametrize("prefix", ["", "/ab tests"])
def test_a_form_sent_after_its_session_ended_leads_back_to_its_page(quick_api, prefix):
    client, root = quick_api.app.test_client(), f"http://localhost{quote(prefix)}"
    sent = client.post("/new", base_url=root, headers={"Referer": f"{root}/new?clone=test"})
    assert sent.location.startswith(f"{quote(prefix)}/sign-in?")
    assert parse_qs(urlsplit(sent.location).query)["next"] == ["/new?clone=test"]


def test_no_form_is_taken_without_its_own_sessions_token(quick_api, admin):
    quick_api.create()
    other = Visitor(quick_api)
    foreign = other.sign_in().form("/sign-out").fields
    own = admin.open("/").form("/sign-out").fields
    for path in (path for method, path in routes(quick_api) if method == "POST"):
        assert admin.http.post(path).status_code == 403
        assert admin.http.post(path, data=foreign).status_code == 403
        sibling = {"Sec-Fetch-Site": "same-site"}
        assert admin.http.post(path, data=own, headers=sibling).status_code == 403
    assert Visitor(quick_api).http.post("/sign-in", data={"key": ADMIN_KEY}).status_code == 403
    assert len(quick_api.events()) == 1


def test_a_viewer_is_offered_no_change_and_can_make_none(quick_api):
    quick_api.create()
    viewer = Visitor(quick_api)
    token = viewer.sign_in(new_key(quick_api, "viewer")).form("/sign-out").fields
    changes = [path for method, path in routes(quick_api) if method == "POST"]
    changes.remove("/sign-out")
    assert {viewer.http.post(path, data=token).status_code for path in changes} == {403}
    text = viewer.open("/experiments/test/settings").text
    assert not re.search("Pause|Conclude|Save|Clone|Archive|Remove", text)


def test_an_editor_steers_under_their_own_name_but_erases_nobody(quick_api):
    quick_api.create()
    editor = Visitor(quick_api)
    editor.sign_in(new_key(quick_api, "editor"))
    editor.send("/experiments/test", "/pause")
    assert quick_api.events()[-1]["actor"] == "our-editor"
    assert editor.open("/units/erase", unit="a").status == 403


def test_pages_allow_nothing_inline_or_from_elsewhere_and_are_not_stored(admin):
    for path in ("/", "/experiments/missing"):
        headers = admin.open(path).response.headers
        sources = {
            word
            for part in headers["Content-Security-Policy"].split(";")
            for word in part.split()[1:]
        }
        assert sources == {"'self'", "'none'"}
        assert headers["Cache-Control"] == "no-store"


def test_a_link_signs_in_but_no_key_or_session_passes_for_one(quick_api, admin):
    link = sessions.make_link(quick_api.service, ADMIN_KEY)
    visitor = Visitor(quick_api)
    for token in (ADMIN_KEY, admin.http.cookies["fanmill_session"], ""):
        assert visitor.open("/sign-in/link", token=token).status == 401
    assert visitor.open("/sign-in/link", token=link).response.url.path == "/"


def test_failures_lock_out_one_address_for_a_while(quick_api):
    visitor = Visitor(quick_api)
    assert set(fail(visitor, MOST_FAILURES)) == {401}
    refused = visitor.sign_in()
    assert refused.status == 429
    assert 0 < int(refused.response.headers["Retry-After"]) <= PERIOD_SECONDS
    assert Visitor(quick_api, address="192.0.2.2").sign_in().status == 200
    quick_api.clock.advance(PERIOD_SECONDS)
    assert visitor.sign_in().status == 200


def test_a_success_neither_counts_as_a_failure_nor_forgives_one(quick_api):
    fail(Visitor(quick_api), MOST_FAILURES - 1)
    assert [Visitor(quick_api).sign_in().status for _ in range(2)] == [200, 200]
    assert fail(Visitor(quick_api), 2) == [401, 429]


def test_an_ipv6_network_counts_as_one_address(quick_api):
    fail(Visitor(quick_api, address="2001:db8::1"), MOST_FAILURES)
    assert Visitor(quick_api, address="2001:db8::2").sign_in().status == 429
    assert Visitor(quick_api, address="2001:db8:1::1").sign_in().status == 200


def test_addresses_beyond_the_memory_bound_are_still_limited(quick_api, monkeypatch):
    monkeypatch.setattr(sign_in_limits, "MOST_ADDRESSES", 1)
    visitors = [Visitor(quick_api, address=f"192.0.2.{n}") for n in range(MOST_FAILURES + 2)]
    assert [visitor.sign_in("wrong").status for visitor in visitors][-2:] == [401, 429]


def test_nodes_share_the_limit_through_redis_and_keep_their_own_without_it(
    sqlite_url, open_api, tmp_path
):
    redis = Redis(tmp_path).start()
    try:
        here, there = (Visitor(open_api(sqlite_url, redis_url=redis.url)) for _ in range(2))
        fail(here, MOST_FAILURES)
        assert there.sign_in().status == 429
    finally:
        redis.kill()
    assert here.sign_in().status == 429
    assert there.sign_in().status == 200
