import pytest

from fanmill.app.access import sessions
from fanmill.app.access.identities import GOOGLE, person_from
from fanmill.app.call import Call
from fanmill.app.management import lifecycle
from fanmill.domain.errors import Forbidden, Invalid
from fanmill.web.dashboard.pages.layers_and_holdouts import possible_holdouts
from tests.support.people import ISSUER, WITH_PROVIDER, grant, session_of, team

GRANTS = "/admin/grants"
MARIA = {"iss": ISSUER, "sub": "1", "email": "maria@example.com"}


@pytest.fixture
def company(open_api, sqlite_url):
    return open_api(sqlite_url, **WITH_PROVIDER)


def call_of(api, token):
    return Call(api.service, sessions.caller(api.service, token))


def test_grants_add_up_and_each_stops_at_once_on_every_node(open_api, database_url):
    api, other = (open_api(database_url, **WITH_PROVIDER) for _ in range(2))
    team(api, "web")
    team(api, "app")
    viewing = grant(api, "viewer", domain="Example.com")
    editing = grant(api, "editor", group="Web", team="web")
    grant(api, "admin", team="app")
    grant(api, "admin", group="web")
    token = session_of(api, groups=["Web"])

    def rights():
        call = call_of(other, token)
        return [(call.sees(key), call.may("editor", key)) for key in ("web-1", "app-1", "mail-1")]

    assert rights() == [(True, True), (True, True), (True, False)]
    for role, whole in (("admin", False), ("editor", True)):
        with pytest.raises(Forbidden, match="reaches every experiment"):
            call_of(other, token).require(role, whole=whole)
    api.call("DELETE", f"{GRANTS}/{editing['id']}")
    assert rights() == [(True, False), (True, True), (True, False)]
    api.call("DELETE", f"{GRANTS}/{viewing['id']}")
    team(api, "app", "mail-*")
    assert rights() == [(False, False), (False, False), (True, True)]
    api.call("DELETE", "/admin/teams/app")
    team(api, "app")
    assert sessions.caller(other.service, token) is None


def test_a_grant_is_given_once_and_its_id_is_never_used_again(api):
    first = grant(api, "viewer", email="Maria@Example.com")
    assert grant(api, "viewer") == first
    assert api.call("GET", GRANTS)["grants"] == [first]
    assert api.call("DELETE", f"{GRANTS}/{first['id']}") == first
    grant(api, "editor")

    for gone in (first["id"], "x", 10**30):
        assert api.refused("DELETE", f"{GRANTS}/{gone}")[:2] == (404, "unknown_grant")
    revoked = api.call("GET", "/admin/events")["events"][1]
    assert (revoked["type"], revoked["detail"]["name"]) == ("grant_revoked", "maria@example.com")


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({}, "exactly one of"),
        ({"email": "a@b.c", "group": "g"}, "exactly one of"),
        ({"email": "example.com"}, "`email`: expected one address"),
        ({"email": "*@example.com"}, "`email`: expected one address"),
        ({"email": 5}, "`email`"),
        ({"domain": "*.example.com"}, "`domain`: expected one whole domain"),
        ({"domain": "@example.com"}, "`domain`: expected one whole domain"),
        ({"group": "web "}, "`group`"),
        ({"group": "web", "role": "client"}, "`role`"),
        ({"group": "web", "team": "none"}, "`team`: there is no team"),
    ],
)
def test_a_wrong_grant_is_refused(quick_api, body, words):
    status, _, detail = quick_api.refused("POST", GRANTS, {"role": "viewer"} | body)
    assert (status, words in detail) == (422, True), detail
    assert quick_api.call("GET", GRANTS)["grants"] == []


def test_only_an_exact_and_verified_address_or_domain_counts(company):
    grant(company, "viewer", domain="bank.test")
    grant(company, "viewer", email="kim@example.com")
    domains = ("eu.bank.test", "mybank.test", "bank.test.eu", "ban\N{KELVIN SIGN}.test")
    others = [*(f"a@{one}" for one in domains), "a@bank.test@eu.test", "bank.test"]
    refused = [{"email": one} for one in (*others, "\N{KELVIN SIGN}im@example.com")]
    refused += [{"email": "a@bank.test", "email_verified": no} for no in (False, "false", None)]

    for claims in refused:
        with pytest.raises(Forbidden, match="has not been given access"):
            session_of(company, **claims)
    for email in ("A@BANK.test", "Kim@example.com"):
        assert call_of(company, session_of(company, email=email)).caller.name == email.lower()


@pytest.mark.parametrize(
    ("token", "userinfo", "email", "domain"),
    [
        ({"email_verified": "true"}, {}, "maria@example.com", "example.com"),
        ({"xms_edov": True}, {}, "maria@example.com", "example.com"),
        ({}, {"email": "m@eu.test", "email_verified": True}, "m@eu.test", "eu.test"),
        ({}, {"email_verified": True}, None, None),
        ({"iss": GOOGLE, "email_verified": True}, {}, "maria@example.com", None),
        (
            {"iss": GOOGLE, "email_verified": True, "hd": "example.com"},
            {},
            "maria@example.com",
            "example.com",
        ),
    ],
)
def test_each_providers_way_of_verifying_an_address_is_read(token, userinfo, email, domain):
    person = person_from(MARIA | token, userinfo)
    assert (person.email, person.domain) == (email, domain)


def test_capitals_beyond_ascii_do_not_matter_either(company):
    grant(company, "viewer", email="JÖRG@Bücher.test")
    for email in ("jörg@bücher.test", "Jörg@BÜCHER.test"):
        assert call_of(company, session_of(company, email=email)).caller.name == "jörg@bücher.test"


@pytest.mark.parametrize("groups", ["web", ["\ud800", None, {}, "web"]])
def test_a_group_counts_alone_and_beside_values_that_are_no_names(company, groups):
    grant(company, "editor", group="web")
    assert call_of(company, session_of(company, groups=groups)).may("editor")


def test_viewing_another_teams_tests_gives_no_right_to_put_a_test_under_them(company):
    for key in ("web", "pay"):
        team(company, key)
    for key, tags in (("q1", ["holdout"]), ("pay-q1", ["holdout"]), ("pay-1", []), ("plain", [])):
        company.create(key, policy={"type": "fixed"}, tags=tags)
    grant(company, "viewer")
    grant(company, "editor", team="web")
    call = call_of(company, session_of(company))

    def create(holdout):
        return lifecycle.create(call, {"key": "web-1", "arms": ["a", "b"], "holdout": holdout})

    assert possible_holdouts(call, but=None) == ["q1"]
    for key in ("pay-q1", "pay-1", "plain"):
        with pytest.raises(Invalid, match="is no holdout of your team or of the whole company"):
            create(key)
    assert create("q1").definition.holdout == "q1"


def test_a_group_admits_an_unverified_address_under_a_name_that_is_nobody_elses(company):
    grant(company, "editor", group="web")
    unverified = {"groups": ["web"], "email_verified": False}
    for number, name in enumerate(("admin", "admin", "maria@example.com", "a\x00\nb")):
        token = session_of(company, sub=str(number), preferred_username=name, **unverified)
        lifecycle.create(call_of(company, token), {"key": f"t{number}", "arms": ["a", "b"]})

    actors = {company.events(f"t{number}")[0]["actor"] for number in range(4)}
    assert len(actors) == 4
    assert {one.partition(" (account ")[0] for one in actors} == {"admin", MARIA["email"], "ab"}
    assert not actors & {"admin", MARIA["email"]}


def test_a_session_lasts_a_day_and_ends_with_its_provider(company, open_api, sqlite_url):
    grant(company, "viewer")
    token = session_of(company)
    for settings in ({}, WITH_PROVIDER | {"oidc_issuer": "https://other.test"}):
        assert sessions.caller(open_api(sqlite_url, **settings).service, token) is None
    company.clock.advance(86399)
    assert sessions.caller(company.service, token)
    company.clock.advance(1)
    assert sessions.caller(company.service, token) is None


def test_a_member_measures_the_teams_and_the_shared_events_but_none_it_only_views(company):
    team(company, "web", events=["click"])
    team(company, "pay", events=["bonus"])
    company.create("pay-1", reward={"event": "salary"})
    company.call("POST", "/admin/metrics", {"key": "purchase"})
    company.call("PUT", "/admin/defaults", {"metrics": [{"event": "error"}]})
    grant(company, "editor", team="web")
    grant(company, "viewer", team="pay")
    call = call_of(company, session_of(company))

    def create(key, reward):
        return lifecycle.create(call, {"key": key, "arms": ["a", "b"], "reward": reward})

    made = [create("web-1", "purchase"), create("web-2", {"event": "click"})]
    events = [[metric.event for metric in one.definition.all_metrics] for one in made]
    assert events == [["purchase", "error"], ["click", "error"]]
    for event in ("salary", "bonus", "pay-1"):
        with pytest.raises(Forbidden, match=f"has not been given the event `{event}`"):
            create("web-3", {"event": event})
    with pytest.raises(Forbidden, match=r"role `editor` is only for the experiments `web-\*`"):
        create("pay-2", "purchase")
