"""The history's differences by day."""

import pytest

DAY = 86400


def days(api):
    return api.call("GET", "/admin/experiments/test/history")["days"]


@pytest.mark.drill
@pytest.mark.parametrize("goal", ["maximize", "minimize"])
@pytest.mark.parametrize("kind", [{"type": "bounded", "min": 0, "max": 200}, {"type": "numeric"}])
def test_a_fading_effect_shows_in_the_rewards_own_units_and_sign(quick_api, goal, kind):
    reward = kind | {"goal": goal, "aggregation": "sum", "default": 0}
    quick_api.create(policy={"type": "fixed"}, reward=reward)
    assert days(quick_api) == []
    gaps = (30, 10, 0)
    for day, gap in enumerate(gaps):
        quick_api.visit(
            range(400 * day, 400 * day + 400),
            lambda choice, gap=gap: 50 + int(choice["unit"]) % 20 + gap * (choice["arm"] == "b"),
        )
        quick_api.analyse(after=DAY)

    found = days(quick_api)

    assert [day["at"][:13] for day in found] == [f"2027-01-{n}T00" for n in (15, 16, 17)]
    for day, gap in zip(found, gaps, strict=True):
        (arm,) = day["arms"]
        low, high = arm["interval"]
        assert (arm["key"], arm["difference"]) == ("b", pytest.approx(gap, abs=2))
        assert gap - 6 < low < gap < high < gap + 6


def test_an_arm_has_no_figure_before_it_joined_or_on_a_day_with_few_outcomes(quick_api):
    quick_api.create(policy={"type": "fixed"})
    for day, units in enumerate((200, 300, 5)):
        if day == 1:
            quick_api.call("POST", "/admin/experiments/test/arms", "c")
        quick_api.visit(range(300 * day, 300 * day + units), lambda c: int(c["unit"]) % 2)
        quick_api.analyse(after=DAY)
    keys = [[arm["key"] for arm in day["arms"]] for day in days(quick_api)]
    assert keys == [["b"], ["b", "c"], []]
