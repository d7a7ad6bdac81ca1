"""A past run is a record. Nothing that is done to it may seem to steer the live run."""

import pytest

from tests.web.dashboard.conftest import signed_in

PAST = "/admin/experiments/test.run-1"


@pytest.fixture
def restarted(quick_api):
    quick_api.create(arms=["old", "new"])
    quick_api.steer("conclude", winner="new")
    quick_api.track("test", "before")
    quick_api.clock.advance(5)
    quick_api.restart()
    quick_api.clock.advance(5)
    return quick_api


def test_the_api_refuses_every_live_control_and_names_the_present_run(restarted):
    for method, path, body in (
        ("PATCH", "", {"traffic": 0}),
        ("PATCH", "", {"overrides": {"me": "old"}}),
        ("POST", "/conclude", {"winner": "old"}),
        ("POST", "/conclude", {"winner": "new"}),
        ("POST", "/pause", None),
        ("POST", "/arms", {"key": "newer"}),
        ("DELETE", "/arms/new", None),
        ("POST", "/restart", {"run": 1}),
    ):
        status, _, detail = restarted.refused(method, PAST + path, body)
        assert (status, "is a past run of `test`" in detail) == (409, True), (method, path, detail)
    assert restarted.status("test.run-1")["replaced_by"] == "test"
    assert restarted.status()["replaced_by"] is None


def test_its_notes_can_be_edited_and_it_can_be_deleted(restarted):
    assert restarted.patch("test.run-1", learning="Broken.", tags=["x"])["learning"] == "Broken."
    restarted.steer("archive", "test.run-1")
    restarted.call("DELETE", PAST)
    assert "Run 1" not in signed_in(restarted).open("/experiments/test").text


def test_its_page_links_the_runs_and_offers_no_live_control(restarted):
    admin = signed_in(restarted)
    past, present = (admin.open(f"/experiments/{key}") for key in ("test.run-1", "test"))
    for page in (past, present):
        links = {one["href"] for one in page.having("href")}
        assert {"/experiments/test", "/experiments/test.run-1"} <= links
    assert "This is a past run" in past.text
    assert "Everyone now gets" not in past.text
    assert not {"kill", "restart"} & {one["id"] for one in past.having("id")}
    token = present.form("/pause").fields["csrf"]
    assert admin.http.post("/experiments/test.run-1/stop", data={"csrf": token}).status_code == 409


def test_its_export_of_events_ends_at_the_restart(restarted):
    restarted.track("test", "after")
    for key, own, other in (("test.run-1", "before", "after"), ("test", "after", "before")):
        rows = restarted.http.get(f"/admin/experiments/{key}/export?rows=events").text
        assert (own in rows, other in rows) == (True, False)


def test_an_experiment_that_is_only_named_like_a_past_run_can_be_steered(quick_api):
    quick_api.create("promo.run-1")
    quick_api.steer("conclude", "promo.run-1", winner="b")
    quick_api.steer("archive", "promo.run-1")
    assert quick_api.patch("promo.run-1", traffic=0)["traffic"] == 0
