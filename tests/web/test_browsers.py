"""Keys that sit in a page, tickets, and the revisions that a cache polls."""

import pytest

from testbed.api import ADMIN_KEY, CLIENT_KEY, only, units_on

FIXED = {"policy": {"type": "fixed"}}


@pytest.fixture
def page(quick_api):
    quick_api.create()
    quick_api.create("test-sales", reward={"event": "purchase"})
    return quick_api.holding("browser", experiments=["test*"], events=["click"])


def test_a_browser_key_needs_experiments_and_events_are_refused_where_they_limit_nothing(quick_api):
    for fields in (
        {"role": "browser"},
        {"role": "editor", "events": ["click"]},
        {"role": "client", "experiments": ["test"], "events": ["click"]},
    ):
        assert quick_api.refused("POST", "/admin/keys", {"name": "k", **fields})[0] == 422


def test_a_browser_key_sends_only_its_own_and_its_listed_events_and_no_old_ones(page):
    page.choose("u")
    sent = [
        {"event": "click"},
        {"event": "test"},
        {"experiment": "test", "at": page.seconds - 3600},
        {"event": "purchase"},
        {"experiment": "test-sales"},
        {"event": "test-unknown"},
        {"event": "click", "at": page.seconds - 3601},
    ]

    results = page.batch("reward", [{"unit": "u", **one} for one in sent])

    assert [one.get("error", {}).get("status") for one in results] == [None] * 3 + [403] * 4
    assert page.refused("POST", "/choose", {"experiment": "test", "force": "b"})[0] == 403
    assert page.refused("POST", "/alias", {"unit": "u", "alias": "v"})[0] == 403


def test_a_browser_keys_reward_may_be_as_old_as_a_metric_that_it_reaches_waits(page, quick_api):
    day = 86_400
    quick_api.create("test-app", reward={"grace_seconds": 3 * day}, metrics=[{"event": "click"}])
    quick_api.create("unseen", reward={"event": "click", "grace_seconds": 30 * day})
    page.choose("u", "test-app")
    clicked = page.seconds + 60

    def send(**target):
        (answer,) = page.batch("reward", [{"unit": "u", "at": clicked, **target}])
        return answer["error"]["status"] if "error" in answer else answer["results"][0]["status"]

    page.clock.advance(3 * day)
    assert [send(experiment="test-app"), send(event="click")] == ["recorded"] * 2
    assert send(experiment="test") == 403
    page.clock.advance(3661)
    assert [send(experiment="test-app"), send(event="click")] == [403] * 2


def test_a_secret_key_is_refused_from_a_page_and_a_browser_key_says_what_it_is(page):
    key = page.http.headers.pop("X-API-Key")

    def status(sent):
        headers = {"Authorization": f"Browser {sent}"}
        return page.http.post("/choose", json={"experiment": "test"}, headers=headers).status_code

    assert key.startswith("fm_browser_")
    assert [status(key), status(CLIENT_KEY)] == [200, 401]


def test_only_a_browser_key_may_stand_in_the_address(page):
    key = page.http.headers.pop("X-API-Key")

    assert page.call("POST", "/choose", {"experiment": "test"}, key=key)["reason"] == "assigned"
    assert page.call("GET", "/revisions", key=key, experiments="test")["revisions"].keys() == {
        "test"
    }
    assert page.refused("POST", "/choose", {"experiment": "test"}, key=ADMIN_KEY)[0] == 401


def test_each_address_behind_a_proxy_has_its_own_limit_by_the_minute(sqlite_url, open_api):
    api = open_api(sqlite_url, browser_rate=5, trusted_proxies=1, cors_origins="https://shop.test")
    api.create()
    page = api.holding("browser", experiments=["test"])

    def choose(address, items=1, caller=page):
        headers = {"X-Forwarded-For": address, "Origin": "https://shop.test"}
        body = {"requests": [{"experiment": "test"}] * items}
        return caller.http.post("/choose/batch", json=body, headers=headers)

    assert [choose("2001:db8::1", items).status_code for items in (3, 3, 2)] == [200, 429, 200]
    api.clock.advance(20)
    refused = choose("2001:db8::2")
    assert (refused.status_code, refused.headers["Retry-After"]) == (429, "40")
    assert refused.headers["Access-Control-Allow-Origin"] == "https://shop.test"
    assert choose("192.0.2.1").is_success
    assert choose("2001:db8::1", 9, api).is_success
    api.clock.advance(40)
    assert choose("2001:db8::1").is_success


def redeem(api, previews):
    fields = ("experiment", "unit", "ticket")
    return api.batch("choose", [{name: one[name] for name in fields} for one in previews])


def test_a_ticket_stores_what_was_shown_though_the_weights_have_moved(api):
    api.create(**FIXED, audience={"plan": "secret-plan"}, reward={"window_seconds": 60})
    shown = api.choose_many(range(40), preview=True, attributes={"plan": "secret-plan"})
    api.patch(weights={"a": 1, "b": 99}, traffic=0.5)
    api.choose_many(range(100, 140), attributes={"plan": "secret-plan"})
    api.analyse(after=29 * 60)

    stored = redeem(api, shown)

    assert [one["arm"] for one in stored] == [one["arm"] for one in shown]
    assert {(c["reason"], c["probability"], c["epoch"]) for c in stored} == {("assigned", 0.5, 1)}
    assert api.unit(0)["enrolments"][0]["decision"]["attributes"] == {"plan": "secret-plan"}
    assert {one["reason"] for one in redeem(api, shown)} == {"sticky"}
    assert api.choose(0, preview=True)["ticket"] is None
    api.analyse(after=62)
    assert (api.status()["pending"]["decisions"], api.status()["warnings"]) == (0, [])


def test_a_deferred_choice_is_the_usual_answer_and_only_its_ticket_stores_it(quick_api):
    api = quick_api
    api.create(**FIXED)

    deferred = api.choose("u", defer=True)

    assert (deferred["reason"], api.status()["decisions"]) == ("assigned", 0)
    assert redeem(api, [deferred]) == [deferred | {"ticket": None}]
    assert api.choose("u", defer=True) == deferred | {"reason": "sticky", "ticket": None}
    both = {"experiment": "test", "unit": "u", "defer": True, "ticket": deferred["ticket"]}
    assert api.refused("POST", "/choose", both)[0] == 422


def test_a_prior_decision_wins_and_an_arm_that_is_out_or_a_pause_stores_nothing(quick_api):
    api = quick_api
    api.create(arms=["a", "b", "c"], **FIXED)
    known, paused, *_ = units_on(api, "a")
    shown = api.choose_many([known, units_on(api, "c")[0], paused], preview=True)
    api.patch(weights={"b": 1e9})
    api.choose(known)
    api.remove_arm("c")

    assert [(c["arm"], c["reason"]) for c in redeem(api, shown[:2])] == [
        ("b", "sticky"),
        ("b", "reassigned"),
    ]
    api.steer("pause")
    assert redeem(api, shown[2:])[0]["reason"] == "paused"
    assert api.status()["decisions"] == 1


def test_a_ticket_enrols_both_sides_of_a_holdout_as_they_were_shown(quick_api):
    api = quick_api
    api.create("q1", **FIXED)
    api.create(holdout="q1")
    api.steer("conclude", winner="b")
    shown = api.choose_many(range(30), preview=True)
    api.patch("q1", weights={"a": 1e9})

    stored = redeem(api, shown)

    assert [one["arm"] for one in stored] == [one["arm"] for one in shown]
    counts = [sum(one["arm"] == arm for one in shown) for arm in "ab"]
    assert [arm["decisions"] for arm in api.status("q1")["arms"]] == counts != [30, 0]


def test_a_ticket_is_bound_to_its_unit_its_run_and_its_half_hour(quick_api):
    for key in ("test", "other"):
        quick_api.create(key)
    shown = quick_api.choose("u", preview=True)
    ticket = shown["ticket"]

    def codes(*changes):
        return [one["error"]["code"] for one in redeem(quick_api, [shown | one for one in changes])]

    forged = ("", "é", ticket[:-2], "A" * len(ticket), f"{ticket[:5]}!{ticket[5:]}")
    wrong = [{"unit": "v"}, {"experiment": "other"}, *({"ticket": text} for text in forged)]
    assert codes(*wrong) == ["wrong_ticket"] * len(wrong)
    quick_api.clock.advance(35 * 60)
    assert codes({}) == ["stale_ticket"]
    quick_api.restart()
    assert codes({}) == ["wrong_ticket"]
    assert quick_api.status("test.run-1")["decisions"] == quick_api.status()["decisions"] == 0


def test_another_node_takes_a_ticket_of_a_run_that_it_has_not_heard_of(database_url, open_api):
    one, other = open_api(database_url), open_api(database_url)
    one.create()
    other.choose("warm")
    one.restart()

    assert redeem(other, [one.choose("u", preview=True)])[0]["reason"] == "assigned"


def test_bulk_ofrep_has_tickets_and_its_etag_holds_still_for_minutes(page):
    def evaluate(**headers):
        body = {"context": {"targetingKey": "u"}}
        return page.http.post("/ofrep/v1/evaluate/flags", json=body, headers=headers)

    page.clock.advance(1)
    first = evaluate()
    page.clock.advance(290)

    assert evaluate(**{"If-None-Match": first.headers["ETag"]}).status_code == 304
    flag = first.json()["flags"][0]
    assert page.choose("u", ticket=flag["metadata"]["ticket"])["arm"] == flag["variant"]


def test_the_revision_changes_when_a_known_units_answer_may_and_not_with_the_weights(quick_api):
    api, seen = quick_api, []
    api.create(arms=["a", "b", "c"], reward={"window_seconds": 5})

    def changed():
        seen.append(
            api.call("GET", "/revisions", experiments="test,unknown")["revisions"].get("test")
        )
        return seen[-1] not in seen[:-1]

    assert changed()
    api.patch(traffic=0.9, description="new")
    api.call("POST", "/admin/experiments/test/arms", "d")
    assert not changed()
    api.visit(range(200), only("a", "b", "d"))
    steps = [lambda: api.analyse(after=7), lambda: api.steer("pause"), api.restart]
    steps += [lambda: api.patch(overrides={"u": "a"}), lambda: api.steer("conclude", winner="a")]
    for step in steps:
        step()
        assert changed()
    assert seen[-1] is None


def test_a_page_is_told_of_no_experiment_before_it_begins(quick_api, page):
    quick_api.create("test-draft", draft=True, overrides={"qa": "b"})
    quick_api.create("test-later", start_at=page.seconds + 60)
    begun = {"test", "test-sales"}

    def flags(api, unit):
        found = api.call("POST", "/ofrep/v1/evaluate/flags", {"context": {"targetingKey": unit}})
        return {flag["key"] for flag in found["flags"]}

    assert flags(page, "u") == page.call("GET", "/revisions")["revisions"].keys() == begun
    assert flags(page, "qa") == {*begun, "test-draft"}
    assert flags(quick_api, "u") == {*begun, "test-draft", "test-later"}
    page.clock.advance(60)
    assert flags(page, "u") == {*begun, "test-later"}
