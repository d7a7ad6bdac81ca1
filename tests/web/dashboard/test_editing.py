import pytest

from fanmill.app.management import changes
from testbed.api import ANY_DAY
from tests.web.dashboard.visitor import run_until_settled

PAGE = "/experiments/test"
SETTINGS = f"{PAGE}/settings"
STOP = "/settings/stop"


def stored(api):
    return api.call("GET", "/admin/experiments/test")


def test_saving_one_setting_leaves_a_colleagues_change_to_another(quick_api, admin):
    quick_api.create(policy={"type": "fixed"})
    page = admin.open(SETTINGS)
    quick_api.patch(description="Theirs")
    admin.submit(page.form("/traffic"), {"traffic": "20"})
    admin.submit(page.form(STOP), {"stop.max_seconds": "14"})
    admin.submit(page.form("/weights"), {"weights.a": "3"})
    found = quick_api.call("GET", "/admin/experiments/test")
    assert (found["description"], found["traffic"]) == ("Theirs", 0.2)
    assert found["stop"]["max_seconds"] == 14 * 86400
    assert [arm["probability"] for arm in quick_api.status()["arms"]] == [0.75, 0.25]
    text = admin.open(f"{PAGE}/events").text
    for line in (
        "Traffic went from 100% to 20%.",
        "Longest run went from off to 14 days.",
        "The weights went from a 1 / b 1 to a 3 / b 1.",
        "Description went from empty to “Theirs”.",
    ):
        assert line in text


def test_a_refused_setting_says_why_and_keeps_what_was_typed(quick_api, admin):
    quick_api.create()
    typed = {"stop.min_seconds": "9", "stop.max_seconds": "2"}
    page = admin.send(SETTINGS, STOP, typed)
    assert page.faults == {"stop.min_seconds": "Expected at most the longest run, 2 days."}
    assert page.form(STOP).fields["stop.min_seconds"] == ["9"]


def test_a_budget_that_is_already_spent_asks_first(quick_api, admin):
    quick_api.create()
    quick_api.choose_many(range(20))
    asked = admin.send(SETTINGS, STOP, {"stop.max_decisions": "10"})
    assert "already past that limit" in asked.text
    assert len(quick_api.events()) == 1
    admin.submit(asked.form(STOP), {"end": "on"})
    assert quick_api.call("GET", "/admin/experiments/test")["stop"]["max_decisions"] == 10


@pytest.mark.parametrize("paused", [False, True])
@pytest.mark.parametrize("limit", [{"stop.max_decisions": "10"}, {"stop.max_seconds": "0.001"}])
def test_yes_ends_the_experiment_at_once_though_outcomes_are_pending(
    quick_api, admin, limit, paused
):
    quick_api.create()
    quick_api.choose_many(range(20))
    quick_api.clock.advance(600)
    if paused:
        quick_api.steer("pause")
    asked = admin.send(SETTINGS, STOP, limit)
    assert "would not wait for 20 pending outcomes" in asked.text
    admin.submit(asked.form(STOP), {"end": "on"})
    status = quick_api.status()
    assert (status["state"], status["conclusion"]["basis"]) == ("concluded", "budget")


@pytest.mark.parametrize("tick", [{}, {"end": "on"}])
def test_a_corrected_limit_is_saved_and_ends_nothing(quick_api, admin, tick):
    quick_api.create()
    quick_api.choose_many(range(20))
    asked = admin.send(SETTINGS, STOP, {"stop.max_decisions": "10"})
    admin.submit(asked.form(STOP), {"stop.max_decisions": "10000"} | tick)
    found = stored(quick_api)
    assert (found["state"], found["stop"]["max_decisions"]) == ("running", 10000)


def test_a_card_saves_only_the_fields_that_were_edited_in_it(quick_api, admin):
    quick_api.create(description="One\r\nTwo ", stop={"max_seconds": 30 * 86400})
    page = admin.open(SETTINGS)
    quick_api.patch(stop={"max_decisions": 5000, "max_seconds": None}, traffic=0.5, description="2")

    admin.submit(page.form(STOP), {"stop.min_seconds": "7"})
    for ending in ("/traffic", "/description"):
        assert "Nothing was edited." in admin.submit(page.form(ending)).text

    found = stored(quick_api)
    rules = {name: value for name, value in found["stop"].items() if value}
    assert rules == {"max_decisions": 5000, "min_seconds": 7 * 86400, "default_arm": "a"}
    assert (found["traffic"], found["description"]) == (0.5, "2")


@pytest.mark.parametrize(
    ("ending", "name", "theirs", "shown"),
    [
        (STOP, "stop.max_seconds", {"stop": {"max_seconds": 7200}}, "2 hours"),
        (STOP, "stop.tolerance", {"stop": {"tolerance": 0.005}}, "0.5 pp"),
        ("/traffic", "traffic", {"traffic": 0.0725}, "7.25%"),
        ("/weights", "weights.a", {"weights": {"a": 90}}, "90"),
        ("/description", "description", {"description": "Theirs"}, "“Theirs”"),
    ],
)
def test_a_clash_is_refused_with_their_value_and_keeps_ours_for_a_second_save(
    quick_api, admin, ending, name, theirs, shown
):
    quick_api.create(policy={"type": "fixed"})
    form = admin.open(SETTINGS).form(ending)
    after_theirs = quick_api.patch(**theirs)

    page = admin.submit(form, {name: "30"})

    assert (page.status, stored(quick_api)) == (409, after_theirs)
    assert f"changed this to {shown}." in page.faults[name]
    assert page.form(ending).fields[name] == ["30"]
    assert admin.submit(page.form(ending)).form(ending).fields[name] == ["30"]
    assert stored(quick_api) != after_theirs


@pytest.mark.parametrize(
    ("ending", "typed", "theirs", "shown"),
    [
        (
            "/traffic",
            {"traffic": "100"},
            lambda api: api.steer("conclude", winner="b"),
            "b was chosen by hand",
        ),
        ("/weights", {"weights.a": "5"}, lambda api: api.patch(weights={"b": 9}), "b 9"),
        ("/weights", {"weights.c": "5"}, lambda api: api.remove_arm("c"), "c was removed"),
        ("/arm", {"key": "d"}, lambda api: api.patch(weights={"b": 9}), "b 9"),
        (STOP, {"stop.max_decisions": "5"}, lambda api: api.steer("archive"), "Archived."),
    ],
)
def test_a_card_is_refused_once_its_fields_would_mean_something_else(
    quick_api, admin, ending, typed, theirs, shown
):
    quick_api.create(arms=["a", "b", "c"], policy={"type": "fixed"}, traffic=0.1)
    form = admin.open(SETTINGS).form(ending)
    after_theirs = theirs(quick_api)

    page = admin.submit(form, typed)

    assert (page.status, stored(quick_api)) == (409, after_theirs)
    assert shown in page.text


def test_a_change_that_lands_while_a_card_is_being_saved_is_not_overwritten(
    quick_api, admin, monkeypatch
):
    quick_api.create()
    form, change = admin.open(SETTINGS).form("/traffic"), changes.patch

    def overtaken(*arguments, **options):
        monkeypatch.setattr(changes, "patch", change)
        quick_api.patch(traffic=0.2)
        return change(*arguments, **options)

    monkeypatch.setattr(changes, "patch", overtaken)
    assert list(admin.submit(form, {"traffic": "50"}).faults) == ["traffic"]
    assert stored(quick_api)["traffic"] == 0.2


def test_an_arm_for_an_uneven_split_must_be_given_its_weight(quick_api, admin):
    arms = [{"key": key, "payload": key} for key in "ab"]
    quick_api.create(arms=arms, policy={"type": "fixed", "weights": {"a": 96, "b": 2}})
    page = admin.send(SETTINGS, "/arm", {"key": "b"})
    assert list(page.faults) == ["key", "payload", "weight"]
    admin.submit(page.form("/arm"), {"key": "c", "payload": '"c"', "weight": "2"})
    assert quick_api.status()["arms"][2]["probability"] == pytest.approx(0.02)
    assert "c was added, with a weight of 2." in admin.open(f"{PAGE}/events").text


def test_events_give_both_values_in_the_forms_units(quick_api, admin):
    long = "The same. " * 100
    quick_api.create(description=f"{long}Before", stop={"tolerance": 0.005, "min_seconds": 5400})
    rules = {"tolerance": 0.0125, "min_seconds": None, "relative_tolerance": 0.02}
    quick_api.patch(stop=rules, arms=["a", {"key": "b", "payload": 1}], description=f"{long}After")
    assert "0.5 pp to 1.25 pp" in admin.open(PAGE).text
    text = admin.open(f"{PAGE}/events").text
    for line in (
        "Tolerance went from 0.5 pp to 1.25 pp.",
        "Relative tolerance went from off to 2%.",
        "Shortest run went from 90 minutes to off.",
        "The payload of b went from null to 1.",
        "The same. Before” to “…",
    ):
        assert line in text


def test_early_steering_and_sign_off_are_switched_and_the_events_say_so(quick_api, admin):
    quick_api.create()
    admin.send(SETTINGS, "/traffic", {"steer_early": "off"})
    admin.send(SETTINGS, STOP, {"stop.sign_off": ["on", "off"]})
    assert (stored(quick_api)["steer_early"], stored(quick_api)["stop"]["sign_off"]) == (
        False,
        True,
    )
    text = admin.open(f"{PAGE}/events").text
    assert "Early steering went from on to off." in text
    assert "Sign-off went from off to on." in text


def test_early_steering_is_not_offered_where_it_cannot_be_set(quick_api, admin):
    quick_api.create(policy={"type": "successive_elimination", "rule": "phased"})
    page = admin.send(SETTINGS, "/traffic", {"traffic": "50"})
    assert ("Saved." in page.text, "Early steering" in page.text) == (True, False)


@pytest.mark.drill
def test_switching_sign_off_off_asks_first_while_a_winner_is_proposed(quick_api, admin):
    quick_api.create(stop=ANY_DAY | {"sign_off": True})
    run_until_settled(quick_api, {"b"})
    assert "Saved." in admin.send(SETTINGS, STOP, {"stop.max_decisions": "10"}).text
    asked = admin.send(SETTINGS, STOP, {"stop.sign_off": "off"})
    assert (asked.status, quick_api.status()["state"]) == (409, "running")
    assert "Concluded." in admin.submit(asked.form(STOP), {"end": "on"}).text
    assert quick_api.status()["winner"] == "b"


def test_an_arm_for_an_even_split_gets_an_even_share_whatever_a_removed_arm_had(quick_api, admin):
    weights = {"a": 49, "b": 49, "c": 2}
    quick_api.create(arms=list(weights), policy={"type": "fixed", "weights": weights})
    quick_api.remove_arm("c")
    admin.send(SETTINGS, "/arm", {"key": "d"})
    assert [arm["probability"] for arm in quick_api.status()["arms"]] == [1 / 3, 1 / 3, 0, 1 / 3]


def test_an_end_is_not_threatened_for_a_proposal_whose_budget_is_being_raised(quick_api, admin):
    quick_api.create(stop={"sign_off": True, "max_decisions": 10})
    run_until_settled(quick_api, set(), units=20)
    assert quick_api.status()["proposal"]["basis"] == "budget"
    edits = {"stop.sign_off": "off", "stop.max_decisions": "5000"}
    assert "Saved." in admin.send(SETTINGS, STOP, edits).text
    assert quick_api.status()["state"] == "running"


@pytest.mark.parametrize(
    ("stop", "winners", "edit"),
    [
        (ANY_DAY | {"default_arm": None}, set(), {"stop.tolerance": "50"}),
        (ANY_DAY | {"min_seconds": 9e5}, {"b"}, {"stop.min_seconds": ""}),
        ({}, {"b"}, {"stop.whole_weeks": "off"}),
    ],
)
def test_any_stop_rule_that_would_end_the_experiment_asks_first(
    quick_api, admin, stop, winners, edit
):
    quick_api.create(stop=stop)
    run_until_settled(quick_api, winners)
    before = stored(quick_api), quick_api.events()

    page = admin.send(SETTINGS, STOP, edit)

    assert "already meets these rules, so it would end now" in page.text
    assert (stored(quick_api), quick_api.events()) == before
    admin.submit(page.form(STOP), {"end": "on"})
    assert stored(quick_api)["state"] == "concluded"


def test_a_stop_rule_is_not_said_to_be_saved_once_the_experiment_has_ended(quick_api, admin):
    quick_api.create()
    form = admin.open(SETTINGS).form(STOP)
    quick_api.steer("conclude", winner="b")
    refused = admin.submit(form, {"stop.max_decisions": "77"})
    assert "is concluded, so this would have no effect" in admin.submit(refused.form(STOP)).text


def test_the_controls_that_would_undo_a_proposal_say_so(quick_api, admin):
    quick_api.create(stop=ANY_DAY | {"sign_off": True})
    form = admin.open(SETTINGS).form("/arm")
    run_until_settled(quick_api, {"b"})
    page = admin.submit(form, {"key": "c"})
    assert (page.status, "withdraws the proposal of b" in page.text) == (409, True)
    assert "the proposal goes with it" in admin.open(f"{PAGE}/remove_arm", arm="b").text
    assert "Any other arm overrules it" in admin.open(f"{PAGE}/conclude").text
