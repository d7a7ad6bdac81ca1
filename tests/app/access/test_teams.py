import pytest

from tests.support.people import team

TEAMS = "/admin/teams"
HOOK = "https://hooks.example/T0/hunter2"
FIXED = {"type": "fixed"}


def test_a_team_is_saved_changed_and_deleted_and_its_webhook_is_never_shown(api):
    spec = {"key": "web", "experiments": ["web-*"]}
    answers = [
        api.call("POST", f"{TEAMS}/web/dry-run", spec | {"webhook_url": HOOK}),
        api.call("POST", TEAMS, spec | {"webhook_url": HOOK}),
        team(api, "web", webhook_url=HOOK),
        team(api, "web", "web-*", "home"),
        api.call("PATCH", f"{TEAMS}/web", {"webhook_url": f"{HOOK}2", "events": ["click"]}),
        api.call("PATCH", f"{TEAMS}/web", {"webhook_url": None}),
    ]

    created = ["create", "set the experiments to web-*", "set the webhook"]
    assert [(one["steps"], one["has_webhook"]) for one in answers] == [
        (created, True),
        (created, True),
        ([], True),
        (["set the experiments to web-*, home"], True),
        (["set the events to click", "replace the webhook"], True),
        (["remove the webhook"], False),
    ]
    assert [bool(one["webhook_secret"]) for one in answers] == [False, True, *[False] * 4]
    stored = {"key": "web", "experiments": ["web-*", "home"], "events": ["click"]}
    assert api.call("GET", TEAMS)["teams"] == [stored | {"has_webhook": False}]
    assert api.refused("POST", TEAMS, spec)[:2] == (409, "team_exists")
    api.call("DELETE", f"{TEAMS}/web")
    for method in ("GET", "PATCH", "DELETE"):
        assert api.refused(method, f"{TEAMS}/web", {})[:2] == (404, "unknown_team")
    events = api.call("GET", "/admin/events")["events"]
    assert [one["type"] for one in events] == [*["team_saved"] * 4, "team_deleted"]
    assert "hunter2" not in f"{answers} {events}"
    assert answers[1]["webhook_secret"] not in str(events)


def test_a_wrong_webhook_is_refused_without_being_quoted(quick_api):
    wrong = ["hunter2", "ftp://a/hunter2", "http://a:hunter2/", "http://[hunter2", f"{HOOK} x"]
    for url in (*wrong, f"{HOOK}\x00", HOOK * 100, [HOOK], {HOOK: 1}):
        body = {"key": "web", "experiments": ["web-*"], "webhook_url": url}
        answer = quick_api.http.post(TEAMS, json=body)
        assert (answer.status_code, "hunter2" in answer.text) == (422, False), url
        assert answer.json()["detail"].startswith("`webhook_url`")


def test_the_key_in_the_path_need_not_be_repeated_and_cannot_change(quick_api):
    body = {"experiments": ["web-*"]}
    assert quick_api.call("PUT", f"{TEAMS}/web", body)["key"] == "web"
    assert quick_api.call("PATCH", f"{TEAMS}/web", body | {"key": "web"})["steps"] == []
    for method, key, sent in (("PUT", "web", "app"), ("PATCH", "web", "app"), ("PUT", "a b", None)):
        named = {"key": sent} if sent else {}
        status, _, detail = quick_api.refused(method, f"{TEAMS}/{key}", body | named)
        assert (status, detail[:5]) == (422, "`key`")


@pytest.fixture
def web(quick_api):
    """The key of one of two teams."""
    for key, patterns in (("web", "web-*"), ("pay", "pay-*"), ("platform", "*")):
        team(quick_api, key, patterns)
    return quick_api.holding("editor", experiments=["web-*"])


def test_a_team_starts_tests_under_the_companys_holdout_and_learns_nothing_more(quick_api, web):
    quick_api.create("q1", policy=FIXED, tags=["holdout"])
    quick_api.create("web-drafted", holdout="q1", draft=True)

    assert web.steer("start", "web-drafted")["state"] == "running"
    assert web.create("web-own", holdout="q1")["holdout"] == "q1"
    quick_api.choose("u", "web-own")
    assert quick_api.status("q1")["decisions"] == 1
    assert web.refused("GET", "/admin/experiments/q1")[0] == 404
    assert [one["key"] for one in web.call("GET", TEAMS)["teams"]] == ["web"]


def test_another_teams_holdout_and_a_plain_test_look_like_nothing_at_all(quick_api, web):
    quick_api.create("pay-q1", policy=FIXED, tags=["holdout"])
    quick_api.create("plain", policy=FIXED)

    def refusal(key):
        spec = {"key": "web-1", "arms": ["a", "b"], "holdout": key}
        return str(web.refused("POST", "/admin/experiments", spec)).replace(key, "KEY")

    assert refusal("pay-q1") == refusal("plain") == refusal("missing")
    quick_api.create("web-drafted", holdout="pay-q1", draft=True)
    assert web.steer("start", "web-drafted")["holdout"] == "pay-q1"


def test_a_team_learns_only_the_name_and_free_room_of_the_companys_layer(quick_api, web):
    quick_api.create("pay-1", layer={"key": "home", "share": 0.75})
    quick_api.create("pay-2", layer={"key": "pay-cart", "share": 0.5})

    layers = web.call("GET", "/admin/layers")["layers"]
    assert layers == [{"key": "home", "free": 0.25, "experiments": []}]
    assert web.create("web-1", layer={"key": "home", "share": 0.25})["layer"]["key"] == "home"


def test_a_team_takes_no_room_in_another_teams_layer_until_it_is_given_some(quick_api, web):
    layer = {"layer": {"key": "pay-cart", "share": 0.25}}
    web.create("web-draft", draft=True)
    spec = {"key": "web-1", "arms": ["a", "b"], **layer}
    for method, path, body in (("POST", "", spec), ("PATCH", "/web-draft", layer)):
        status, _, detail = web.refused(method, f"/admin/experiments{path}", body)
        assert (status, "fits another team's patterns" in detail) == (403, True)

    quick_api.create("web-given", **layer)
    web.call("POST", "/admin/experiments/web-given/conclude", {"winner": "a"})
    assert web.restart(key="web-given")["layer"] == layer["layer"]
    assert web.create("web-1", **layer)["layer"] == layer["layer"]


def test_a_teams_key_measures_shared_events_in_a_test_and_in_a_reanalysis(quick_api, web):
    for key in ("purchase", "refund"):
        quick_api.call("POST", "/admin/metrics", {"key": key})
    assert web.create("web-1", reward="purchase")["reward"]["event"] == "purchase"
    assert web.reanalyse("web-1", reward={"event": "refund"})["state"] == "done"
    other = {"reward": {"event": "salary"}}
    assert web.refused("POST", "/admin/experiments/web-1/analyses", other)[1] == "event_not_allowed"


def test_a_test_that_has_made_decisions_cannot_become_a_holdout_by_being_named(api):
    api.create("tagged", policy=FIXED, tags=["holdout"])
    api.create("as-documented", ["held-out", "rest"], policy=FIXED)
    for key in ("plain", "unused"):
        api.create(key, policy=FIXED)
    for key in ("tagged", "as-documented", "plain"):
        api.choose("u", key)

    for number, key in enumerate(("tagged", "as-documented", "unused", "unused")):
        api.create(f"test-{number}", holdout=key)
        api.choose("v", f"test-{number}")
    api.create("draft", draft=True)
    spec = {"key": "late", "arms": ["a", "b"], "holdout": "plain"}
    for method, path, body in (("POST", "", spec), ("PATCH", "/draft", {"holdout": "plain"})):
        assert api.refused(method, f"/admin/experiments{path}", body)[:2] == (422, "not_a_holdout")
