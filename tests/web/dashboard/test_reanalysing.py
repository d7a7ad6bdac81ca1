from fanmill.app.reanalysis import runner
from testbed.api import only
from tests.web.dashboard.visitor import Visitor, new_key

TAB, RESTART = "/experiments/test/reanalyses", "/experiments/test/restart"
FIXED = {"policy": {"type": "fixed"}, "reward": {"window_seconds": 60}}


def test_the_form_as_it_opens_asks_for_the_live_report(admin, quick_api):
    metrics = [{"event": "error", "guardrail": {"margin": 0.1}, "grace_seconds": 0}]
    quick_api.create(reward={"grace_seconds": 90}, metrics=metrics, segments=["plan"])

    waiting = admin.send(TAB, "/reanalyses")

    assert "0% done" in waiting.text
    assert quick_api.events()[-1]["detail"]["changes"] == {}


def test_a_span_is_read_in_the_forms_time_zone_and_a_viewer_can_read_the_result(admin, quick_api):
    quick_api.create(**FIXED)
    quick_api.visit(range(60), only("a"))
    quick_api.clock.advance(60)
    quick_api.choose_many(range(60, 160), attributes={"<b>": "<i>x"})
    quick_api.analyse(after=62)
    span = {"exclude.start": "2027-01-15T09:00", "exclude.end": "2027-01-15T09:01"}

    asked = admin.send(TAB, "/reanalyses", span | {"zone": "Europe/Berlin", "segments": "<b>"})
    runner.reanalyse(quick_api.service)

    viewer = Visitor(quick_api)
    viewer.sign_in(new_key(quick_api, "viewer"))
    shown = viewer.open(asked.response.url.path)
    assert "leaves out 60 decisions made in an excluded span" in shown.text
    assert "<i>x 100 decisions" in shown.text
    assert "1 span left out" in viewer.open(TAB).text
    again = admin.open(TAB, like=1).form("/reanalyses").fields
    assert (again["exclude.start"], again["zone"]) == (["2027-01-15T08:00"], ["UTC"])


def test_every_wrong_entry_is_marked_and_kept(admin, quick_api):
    quick_api.create()
    wrong = {"reward.grace_seconds": "31", "zone": "Mars/Olympus", "exclude.start": "soon"}

    refused = admin.send(TAB, "/reanalyses", wrong)

    assert refused.faults.keys() == {*wrong, "exclude.end"}
    assert refused.faults["reward.grace_seconds"] == "Expected at most 30 days."
    assert refused.form("/reanalyses").fields["exclude.start"] == ["soon"]


def test_the_forms_offer_the_events_that_apps_send(admin, quick_api):
    quick_api.create()
    quick_api.track("added_to_cart", "u")

    for path in ("/new", TAB):
        assert '<option value="added_to_cart">1 in the last day' in admin.open(path).response.text
    assert "added_to_cart" in admin.open("/units", unit="u").text


def test_a_restart_takes_changes_once_and_a_colleagues_stale_forms_do_nothing(admin, quick_api):
    quick_api.create(**FIXED)
    form, question = admin.open(RESTART).form("/restart"), admin.open(TAB).form("/reanalyses")
    quick_api.clock.advance(5)

    for _ in range(2):
        assert "Run 2" in admin.submit(form, {"reward.grace_seconds": "2"}).text
    overtaken = admin.submit(form, {"traffic": "10"})

    assert "Run 2 began" in overtaken.text
    assert overtaken.status == admin.submit(question).status == 409
    stored = quick_api.call("GET", "/admin/experiments/test")
    assert (stored["run"], stored["traffic"], stored["reward"]["grace_seconds"]) == (2, 1, 172800)
