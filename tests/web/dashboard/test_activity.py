"""The audit trail as pages: an experiment's events, and the installation's."""

from fanmill.app.operations.webhooks import notification
from fanmill.app.reports import report
from tests.web.dashboard.visitor import Visitor


def test_the_installations_events_are_shown_in_words(quick_api, admin):
    call = quick_api.call
    quick_api.create("gone")
    quick_api.choose("ann", "gone")
    call("DELETE", "/admin/units", unit="ann")
    quick_api.steer("archive", "gone")
    call("DELETE", "/admin/experiments/gone")
    call("POST", "/admin/keys", {"name": "ci", "role": "viewer"})
    call("POST", "/admin/teams", {"key": "shop", "experiments": ["shop-*"]})
    call("POST", "/admin/grants", {"domain": "example.com", "role": "editor", "team": "shop"})
    call("POST", "/admin/grants", {"group": "<b>ops</b>", "role": "admin"})
    call("POST", "/admin/metrics", {"key": "purchase"})
    stop = {"duration_seconds": 14 * 86400}
    call("PUT", "/admin/defaults", {"stop": stop, "reward": "purchase", "currencies": {"EUR": 1}})
    call("PUT", "/admin/defaults", {"reward": {"goal": "minimize"}, "metrics": ["purchase"]})
    text = admin.open("/activity").text
    for sentence in (
        "A unit was erased: 1 id and 1 decision.",
        "gone: The experiment was deleted",
        "The key ci was created, with the role viewer.",
        "The team shop was created.",
        "Everyone at example.com was given the role editor in the team shop.",
        "The group <b>ops</b> was given the role admin.",
        "The shared metric purchase was created.",
        "The duration of the default stop rules went from none to 14 days.",
        "The rate of EUR went from none to 1.",
        "The default reward went from none to purchase.",
        "The default metrics went from none to purchase.",
    ):
        assert sentence in text
    assert "Created with" not in text
    assert "gone: Created with a and b." in admin.open("/activity", all=1).text


def test_a_team_sees_only_its_own_experiments_events(quick_api):
    quick_api.create("secret")
    quick_api.create("shop-1")
    team = Visitor(quick_api)
    team.sign_in(quick_api.issue("viewer", experiments=["shop-*"]))
    text = team.open("/activity").text
    assert ("shop-1: Created" in text, "secret" in text, "The key" in text) == (True, False, False)


def test_an_emergency_stop_is_told_from_a_verdict_for_the_control(quick_api, admin):
    for key in ("judged", "stopped", "shipped"):
        quick_api.create(key)
    quick_api.steer("conclude", "judged", winner="a")
    quick_api.steer("conclude", "shipped", winner="b")
    quick_api.steer("archive", "shipped")
    said = "Emergency stop: admin sent everyone to the control, a."
    for key in ("stopped", "shipped"):
        form = admin.open(f"/experiments/{key}/stop").form("/stop")
        admin.submit(form)
        admin.submit(form)
        assert admin.open(f"/experiments/{key}/events").text.count(said) == 1
    assert "Emergency" not in admin.open("/experiments/judged/events").text
    events = report.list_events(quick_api.as_admin, "stopped", report.Page()).events
    assert f"stopped: {said}" in [notification(event).text for event in events]


def test_a_restart_gives_old_and_new_values(quick_api, admin):
    quick_api.create(arms=[{"key": "a", "payload": 1}, {"key": "b", "payload": 2}])
    arms = [{"key": "a", "payload": 5}, {"key": "c", "payload": 2}]
    quick_api.restart(arms=arms, traffic=0.5)
    text = admin.open("/experiments/test/events").text
    assert "The arms went from a and b to a and c. The payload of a went from 1 to 5." in text
    assert "went from 100% to 50%" in text


def test_a_winner_for_one_segment_can_still_be_stopped(quick_api, admin):
    quick_api.create(stop={"by_segment": {"device": ["phone", "desktop"]}})
    quick_api.steer("conclude", winner="a", exceptions={"phone": "b"})
    page = admin.open("/experiments/test")
    assert "Everyone else now gets a." in page.text
    assert "kill" in {one["id"] for one in page.having("id")}
    assert "Emergency stop" in admin.send("/experiments/test/stop", "/stop").text
