"""What the pages say of a test whose control has been removed."""

import pytest


@pytest.fixture
def said(quick_api, admin):
    quick_api.create(arms=["a", "b", "c"], traffic=0.5, audience={"c": "DE"}, overrides={"qa": "a"})
    return lambda path="", **query: admin.open(f"/experiments/test{path}", **query).text


def test_the_question_says_who_else_leaves_the_control(said):
    question = said("/remove_arm", arm="a")
    assert "Units that are outside the audience get b too." in question
    assert "The overrides that pin units to it no longer apply." in question


def test_concluding_promises_the_winner_only_to_the_traffic(quick_api, said):
    quick_api.remove_arm("a")
    assert "The 50% of traffic that is in the experiment will get the arm" in said("/conclude")


def test_no_page_claims_that_units_stay_pinned_to_it(quick_api, said):
    assert "an override pins" in said("/stop")
    quick_api.remove_arm("a")
    assert "an override pins" not in said("/stop")
    assert "a was removed, so nobody is pinned to it." in said()
