"""Audiences, overrides, layers, holdouts, drafts and the record, as pages."""

import csv

import pytest

from fanmill.web.dashboard.forms.audiences import Condition
from tests.web.dashboard.visitor import Visitor

PAGE = "/experiments/test"
TABS = ("", "/segments", "/reanalyses", "/events", "/try?unit=u", "/code", "/settings")
FIXED = {"type": "fixed"}
LATER = "2030-01-01T09:30:00Z"
MARKUP = "<img src=x onerror=alert(1)>"
EVERYTHING = {
    "audience": [{"city": ["a, b", MARKUP], "age": {"gte": 18}}, {"staff": {"exists": False}}],
    "overrides": {"qa, 1": "b", MARKUP: "a"},
    "holdout": "q1",
    "layer": {"key": "checkout", "share": 0.1234},
    "start_at": LATER,
    "tags": ["a, b", MARKUP],
    "hypothesis": MARKUP,
    "learning": "One\ntwo",
    "segments": ["city"],
    "reward": {
        "type": "numeric",
        "event": "order",
        "max": 900,
        "aggregation": "mean",
        "default": 0,
        "covariates": [{"attribute": "a, b"}, {"event": "order", "days": 0.5}, {"attribute": "n"}],
    },
    "metrics": [
        {"event": "order", "type": "numeric", "min": 1, "aggregation": "per_event"},
        {
            "event": "wait",
            "type": "bounded",
            "min": 0,
            "max": 9,
            "aggregation": "mean",
            "default": 9,
        },
        {"event": "view", "type": "numeric", "default": None, "covariates": [{"attribute": "n"}]},
    ],
}


def stored(api, key="test"):
    return api.call("GET", f"/admin/experiments/{key}")


def test_clone_restart_and_a_drafts_form_keep_every_field(quick_api, admin):
    quick_api.create("q1", policy=FIXED)
    made = quick_api.create(**EVERYTHING, draft=True)

    assert "Saved." in admin.send(f"{PAGE}/edit", "/edit").text
    assert stored(quick_api) == made
    admin.send("/new?clone=test", "/new", {"draft": ""})
    assert stored(quick_api, "test-copy") == made | {"key": "test-copy", "learning": ""}
    started = quick_api.steer("start")
    admin.send(f"{PAGE}/restart", "/restart")
    assert stored(quick_api) == started | {"run": 2, "learning": ""}


@pytest.mark.drill
def test_every_page_holds_for_a_draft_and_a_scheduled_test_and_text_stays_text(quick_api, admin):
    quick_api.create("q1", policy=FIXED)
    quick_api.create(**EVERYTHING, draft=True)
    for state, other in (("Draft", "/edit"), ("Scheduled", "/restart")):
        tabs = (PAGE + tab for tab in (*TABS, other, "/conclude", "/start"))
        for path in ("/", "/layers", "/experiments/q1", *tabs):
            page = admin.open(path)
            assert page.status == 200, path
            assert f" {state} " in page.text or path == PAGE + other, path
            assert not page.having("onerror"), path
        assert admin.http.get(f"{PAGE}/charts").status_code == 200
        quick_api.steer("start")
    assert admin.open(PAGE).text.count(MARKUP) >= 4


def test_a_draft_is_saved_edited_started_and_told_in_sentences(quick_api, admin):
    typed = {"key": "first", "arms.key": ["a", "b"], "draft": ""}
    assert "Saved as a draft." in admin.send("/new", "/new", typed).text
    edits = {"key": "test", "arms.key": ["a", "b", "c"], "policy.type": "thompson"}
    edits |= {"confidence": "90", "layer.key": "home", "layer.share": "50"}
    admin.send("/experiments/first/edit", "/edit", edits)
    assert quick_api.choose("u")["why"] == "not_started"

    asked = admin.open(f"{PAGE}/start").form("/start")
    quick_api.patch(traffic=0.5)
    refused = admin.submit(asked)
    assert (refused.status, stored(quick_api)["state"]) == (409, "draft")
    admin.submit(refused.form("/start"))

    assert stored(quick_api)["state"] == "running"
    text = admin.open(f"{PAGE}/events").text
    for line in (
        "Created as a draft with a and b.",
        "Policy went from Successive elimination to Thompson sampling.",
        "The event of the reward went from first to test.",
        "Confidence went from 95% to 90%.",
        "The arms went from a and b to a, b and c.",
        "Layer went from none to 50% of home.",
        "The draft was started.",
    ):
        assert line in text


def test_a_drafts_form_shows_a_colleagues_change_beside_a_wrong_field(quick_api, admin):
    quick_api.create(draft=True)
    form = admin.open(f"{PAGE}/edit").form("/edit")
    quick_api.patch(hypothesis="Theirs")
    overtaken = admin.submit(form, {"traffic": "lots"})
    assert "Hypothesis went from empty to “Theirs”." in overtaken.text
    assert list(overtaken.faults) == ["traffic"]
    admin.submit(overtaken.form("/edit"), {"traffic": "5"})
    assert (stored(quick_api)["traffic"], stored(quick_api)["hypothesis"]) == (0.05, "Theirs")

    admin.send(f"{PAGE}/delete", "/delete", {"confirm": "test"})
    assert admin.open(PAGE).status == 404


def test_a_drafts_form_keeps_its_entries_if_the_draft_is_renamed_or_started(quick_api, admin):
    quick_api.create(draft=True)
    form = admin.open(f"{PAGE}/edit").form("/edit")
    for _ in range(2):
        assert "Saved." in admin.submit(form, {"key": "renamed"}).text

    gone = admin.submit(form, {"hypothesis": "Mine"})
    assert (gone.status, "given another key" in gone.text) == (409, True)
    admin.submit(gone.form("/drafts/new"))
    assert (stored(quick_api)["state"], stored(quick_api)["hypothesis"]) == ("draft", "Mine")

    form = admin.open(f"{PAGE}/edit").form("/edit")
    quick_api.steer("start")
    late = admin.submit(form, {"hypothesis": "Too late"})
    assert "has been started, so nothing was saved" in late.text
    assert "send it again" not in late.text
    assert late.form("/edit").fields["hypothesis"] in ("Too late", ["Too late"])


def test_settings_save_who_takes_part_and_refuse_a_clash(quick_api, admin):
    quick_api.create(start_at=LATER, audience={"staff": 1}, overrides={"old": "a"})
    page = admin.open(f"{PAGE}/settings")
    assert "Nothing was edited." in admin.submit(page.form("/audience")).text
    quick_api.patch(audience={"plan": "free"}, hypothesis="Theirs")

    clash = admin.submit(page.form("/audience"), {"audience.value": "true"})
    assert "changed this to “plan is free”" in clash.text
    admin.submit(clash.form("/audience"))
    pins = {"overrides.units": "qa-1\r\nqa-2", "overrides.arm": "c"}
    wrong = admin.submit(page.form("/overrides"), pins)
    assert wrong.faults == {"overrides.arm": "Expected one of the arms: a and b."}
    admin.submit(wrong.form("/overrides"), {"overrides.arm": "b"})
    admin.submit(page.form("/description"), {"tags": "q1, home, q1"})
    start = {"start_at": "2031-06-01T12:00", "zone": "Europe/Berlin"}
    admin.submit(page.form("/settings/start"), start)

    found = stored(quick_api)
    assert found["audience"]["staff"] is True
    assert found["overrides"] == {"qa-1": "b", "qa-2": "b"}
    assert (found["tags"], found["hypothesis"]) == (["q1", "home"], "Theirs")
    assert found["started_at"] == "2031-06-01T10:00:00Z"
    assert "Pinned qa-1 and qa-2 on b. Unpinned old." in admin.open(f"{PAGE}/events").text

    form = admin.open(f"{PAGE}/settings").form("/audience")
    admin.submit(form, {f"audience.{name}": [] for name in Condition.__struct_fields__})
    assert stored(quick_api)["audience"] is None
    admin.send(f"{PAGE}/settings", "/settings/start", {"start_at": ""})
    assert 'name="start_at' not in admin.open(f"{PAGE}/settings").response.text


def test_trying_a_unit_shows_the_step_that_decided_and_stores_nothing(quick_api, admin):
    quick_api.create(audience={"city": "a, b", "age": {"gte": 18}}, overrides={"qa": "b"})

    def tried(unit, age):
        columns = {"name": ["city", "age"], "value": ['"a, b"', age]}
        query = {f"attributes.{name}": cells for name, cells in columns.items()}
        return admin.open(f"{PAGE}/try", unit=unit, **query)

    assert admin.open(f"{PAGE}/try").form("/try").fields["attributes.name"] == ["city", "age"]
    outside = tried("u", "17").text
    assert "It is outside the audience. This decided" in outside
    assert "Passes and age is at least 18 Fails" in outside
    assert "It is pinned to this arm, and is not counted. This decided" in tried("qa", "").text
    assert list(tried("", '"open').faults) == ["unit", "attributes.value"]
    inside = tried("u", "3, 18").text
    assert "at the present split. This decided" in inside
    assert quick_api.status()["decisions"] == 0
    chosen = quick_api.choose("u", attributes={"city": "a, b", "age": 18})
    assert f"It gets {chosen['arm']}" in inside
    assert "It was enrolled earlier. This decided" in tried("u", "1").text


def test_a_layer_shows_its_free_room_and_refuses_more(quick_api, admin):
    quick_api.create("first", layer={"key": "home", "share": 0.7})
    assert "home 30% free" in admin.open("/layers").text
    assert "home has 30% free" in admin.open("/new").text
    assert "home has 100% free" in admin.open("/experiments/first/restart").text
    refused = admin.send("/new?clone=first", "/new")
    assert "has 30.00% free" in refused.faults["layer.share"]


def test_a_holdout_is_created_offered_and_shown_with_its_tests(quick_api, admin):
    quick_api.create("bandit", policy={"type": "thompson"}, reward={"event": "click"})
    form = admin.open("/holdouts/new").form("/new")
    assert list(admin.submit(form, {"key": "q1"}).faults) == ["reward.event"]
    page = admin.submit(form, {"key": "q1", "reward.event": "order"})
    assert "No test is under it yet." in page.text
    assert stored(quick_api, "q1")["reward"]["window_seconds"] == 90 * 86400

    new = admin.open("/new")
    offered = {one["value"] for tag, one in new.tags if tag == "option"}
    assert offered & {"q1", "bandit"} == {"q1"}
    admin.submit(new.form("/new"), {"key": "test", "arms.key": ["a", "b"], "holdout": "q1"})
    quick_api.steer("conclude", winner="b")
    assert "test Concluded Chosen b" in admin.open("/experiments/q1").text
    assert "Units that are held out still get the control." in admin.open(PAGE).text
    assert "q1 Running" in admin.open("/holdouts").text
    assert "releases everyone" in admin.open("/experiments/q1/conclude").text


def test_the_list_and_its_csv_have_the_same_filters(quick_api, admin):
    quick_api.create("old", tags=["a&b"])
    quick_api.create("unready", draft=True)
    quick_api.clock.advance(86400 * 30)
    quick_api.create("recent", tags=["a&b"], learning="Green sells")
    admin.sign_in()
    for query, keys in (
        ({"tag": "a&b"}, {"old", "recent"}),
        ({"since": "2027-02-01"}, {"recent"}),
        ({"q": "green"}, {"recent"}),
        ({"state": "draft"}, {"unready"}),
    ):
        by_id = {one["id"]: one for one in admin.open("/", **query).having("id")}
        assert {i.removeprefix("experiment-") for i in by_id if "experiment-" in i} == keys
        rows = csv.DictReader(
            admin.http.get(by_id["csv"]["href"]).content.decode("utf-8-sig").splitlines()
        )
        assert {row["key"] for row in rows} == keys


def test_a_scoped_key_learns_nothing_of_other_experiments(quick_api):
    quick_api.call("POST", "/admin/teams", {"key": "theirs", "experiments": ["secret-*"]})
    quick_api.create("secret-q1", policy=FIXED)
    layer = {"key": "home", "share": 0.25}
    quick_api.create("secret-test", layer=layer, holdout="secret-q1", tags=["secret-tag"])
    quick_api.create("secret-too", layer={"key": "secret-layer", "share": 1})
    quick_api.create(layer=layer, holdout="secret-q1", segments=["city"])
    quick_api.choose("u")
    team, scoped = Visitor(quick_api), {"name": "team", "role": "admin", "experiments": ["test*"]}
    team.sign_in(quick_api.call("POST", "/admin/keys", scoped)["key"])

    shared = ("/", "/layers", "/holdouts", "/new?clone=test", "/holdouts/new", "/units?unit=u")
    for path in (*shared, f"{PAGE}/restart", *(PAGE + tab for tab in TABS)):
        answer = team.http.get(path)
        assert answer.status_code == 200, path
        assert [w for w in ("secret", '"/keys"', "/units/erase") if w in answer.text] == [], path
    assert team.open("/keys").status == 403
    assert list(team.send("/new?clone=test", "/new").faults) == ["holdout"]
    team.send(f"{PAGE}/restart", "/restart")
    assert (stored(quick_api)["run"], stored(quick_api)["holdout"]) == (2, "secret-q1")


@pytest.mark.drill
def test_a_numeric_reward_shows_what_its_covariates_removed(quick_api, admin):
    reward = {"type": "numeric", "window_seconds": 60, "covariates": [{"attribute": "spend"}]}
    value = {"event": "test", "key": "value", "type": "numeric", "aggregation": "per_event"}
    quick_api.create(policy=FIXED, reward=reward, metrics=[value], segments=["spend"])
    assert "Covariates (spend) are not in use" in admin.open(PAGE).text
    units = [{"experiment": "test", "unit": n, "attributes": {"spend": n % 3}} for n in range(400)]
    quick_api.batch("choose", units)
    sent = [{"event": "test", "unit": n, "value": 1 + n % 3 + n % 2} for n in range(400)]
    quick_api.batch("reward", sent)
    quick_api.analyse(after=65)

    removed = f"removed {round(quick_api.status()['variance_reduction'] * 100, 1):g}% of the var"
    for tab in ("", "/settings"):
        assert removed in admin.open(PAGE + tab).text
    assert "Mean per event" in admin.open(PAGE).text
    assert "An absurd value is clipped" in admin.open(f"{PAGE}/segments").text
    assert admin.http.get(f"{PAGE}/charts").json()["lines"][1]["mean"]["low"][-1] > 1
    admin.send(f"{PAGE}/reanalyses", "/reanalyses")
    assert quick_api.events()[-1]["detail"]["changes"] == {}


def test_the_page_counts_the_calls_turned_away_and_names_the_condition(quick_api, admin):
    quick_api.create(audience={"plan": "<b>pro</b>"})
    assert "It starts with your app’s first call" in admin.open(PAGE).text
    quick_api.choose_many(range(100))
    quick_api.analyse()

    page = admin.open(PAGE).text
    assert "It starts with your app’s first call" not in page
    assert "Outside the audience 100" in page
    assert "The audience admits nobody" in page
    assert '{"plan": "<b>pro</b>"}' in page
