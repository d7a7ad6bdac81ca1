"""A holdout's verdict says what its tests added up to, and who is held out."""

import pytest

from tests.web.dashboard.conftest import signed_in

ARMS = ["held-out", "everyone-else"]


def measure(api, held_out, others):
    """Of every ten units, so many buy."""
    api.create("q1", ARMS, policy={"type": "fixed"}, reward={"event": "purchase"})
    api.create(holdout="q1")
    api.choose_many(range(400))
    buyers = {"held-out": held_out, "everyone-else": others}
    api.visit(range(400), lambda one: int(int(one["unit"]) % 10 < buyers[one["arm"]]), "q1")
    api.analyse(after=3700)


@pytest.mark.drill
@pytest.mark.parametrize(
    ("held_out", "others", "effect"),
    [(3, 7, "a gain in purchase: +"), (7, 3, "a loss in purchase: −"), (5, 5, "no clear change")],
)
def test_a_holdout_has_no_best_arm_and_no_winner(quick_api, held_out, others, effect):
    measure(quick_api, held_out, others)
    said = [quick_api.status("q1")["summary"], quick_api.reanalyse("q1")["report"]["summary"]]
    said.append(signed_in(quick_api).open("/experiments/q1").text)
    quick_api.steer("conclude", "q1", winner="everyone-else")
    said.append(quick_api.events("q1")[-1]["detail"]["verdict"]["headline"])
    for text in said:
        assert f"The tests under this holdout added up to {effect}" in text
        assert not any(word in text for word in ("best arm", "Leading", " won "))
    assert "nobody is held out any longer" in quick_api.status("q1")["summary"]


@pytest.mark.drill
def test_a_paused_holdout_says_that_new_units_get_the_winners(quick_api):
    measure(quick_api, 5, 5)
    quick_api.steer("conclude", winner="b")
    quick_api.steer("pause", "q1")
    assert {one["arm"] for one in quick_api.choose_many(range(5000, 5050))} == {"b"}
    assert [arm["share"] for arm in quick_api.status("q1")["arms"]] == [0, 1]
    text = signed_in(quick_api).open("/experiments/q1").text
    assert "no new unit is held out" in text
    assert "New units get the control" not in text
    assert "New units now get the control" not in text
