from collections import Counter
from math import sqrt

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fanmill.domain.allocation import AllocationState, ArmStatus
from fanmill.domain.assignment import draw, redraw, uniform, within_traffic

# (unit, its traffic number, its arm at an even split, its arm at 80/15/5), for the salt "5eed".
# Worked out apart from the code, from hex digests and the largest u^(1/weight).
VECTORS = [
    ("user-42", 0.891485042884583, "blue", "blue"),
    ("42", 0.911473686277326, "red", "blue"),
    ("用户", 0.5033241997625991, "red", "blue"),
    ("🙂", 0.09086739503705743, "blue", "blue"),
    ("a ", 0.9893750232475985, "green", "green"),
    ("A", 0.19590528969280963, "blue", "blue"),
]
UNITS = [f"user-{number}" for number in range(20_000)]
units = st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1, max_size=30)
weights = st.lists(st.floats(0.01, 1), min_size=3, max_size=8)


def allocation(probabilities, keys=None, first_epochs=None):
    arms = tuple(
        ArmStatus(
            key=keys[arm] if keys else f"arm-{arm}",
            state="active" if share else "eliminated",
            first_epoch=first_epochs[arm] if first_epochs else 1,
        )
        for arm, share in enumerate(probabilities)
    )
    return AllocationState(arms=arms, epoch=1, probabilities=tuple(probabilities))


def assert_share(count, total, share):
    """Within z = 4 of the binomial mean."""
    assert abs(count - total * share) < 4 * sqrt(total * share * (1 - share))


@pytest.mark.parametrize(("unit", "number", "even", "uneven"), VECTORS)
def test_the_hash_is_pinned(unit, number, even, uneven):
    keys = ["blue", "green", "red"]
    assert uniform(f"traffic\x005eed\0{unit}") == number
    assert within_traffic("5eed", unit, number + 1e-9)
    assert not within_traffic("5eed", unit, number)
    assert keys[draw("5eed", unit, allocation([1 / 3] * 3, keys))] == even
    assert keys[draw("5eed", unit, allocation([0.8, 0.15, 0.05], keys))] == uneven


@pytest.mark.parametrize("probabilities", [[0.5, 0.5], [0.9, 0.07, 0.03], [0.25, 0, 0.75]])
def test_arms_are_drawn_with_their_probabilities(probabilities):
    split = allocation(probabilities)
    drawn = Counter(draw("salt", unit, split) for unit in UNITS)
    assert set(drawn) == set(split.active)
    for arm in drawn:
        assert_share(drawn[arm], len(UNITS), probabilities[arm])


@pytest.mark.parametrize("traffic", [0.01, 0.1])
def test_arms_are_balanced_within_a_small_share_of_traffic(traffic):
    inside = [unit for n in range(100_000) if within_traffic("salt", unit := str(n), traffic)]
    assert_share(len(inside), 100_000, traffic)
    assert_share(sum(draw("salt", u, allocation([0.5, 0.5])) for u in inside), len(inside), 0.5)


def test_two_experiments_assign_the_same_units_independently():
    even = allocation([0.5, 0.5])
    cells = Counter((draw("one", unit, even), draw("two", unit, even)) for unit in UNITS)
    assert len(cells) == 4
    for count in cells.values():
        assert_share(count, len(UNITS), 0.25)


@given(units, st.floats(0, 1), st.floats(0, 1))
def test_raising_traffic_takes_nobody_out(unit, one, other):
    low, high = sorted((one, other))
    assert within_traffic("salt", unit, low) <= within_traffic("salt", unit, high)


@given(units, weights)
def test_dropping_an_arm_moves_only_its_own_units(unit, shares):
    own = draw("salt", unit, allocation(shares))
    for dropped in range(len(shares)):
        rest = [0 if arm == dropped else share * 2 for arm, share in enumerate(shares)]
        assert (draw("salt", unit, allocation(rest)) == own) == (dropped != own)


@given(units, weights)
def test_a_reassigned_unit_stays_put_when_weights_shift_or_an_arm_is_added(unit, shares):
    arms = len(shares)
    before = redraw("salt", unit, allocation([0] + [1] * arms), epoch=1)
    later = allocation([0, *shares, 1], first_epochs=[1] * (arms + 1) + [3])
    assert redraw("salt", unit, later, epoch=1) == before != 0


@given(units)
def test_a_later_arm_takes_a_reassigned_unit_once_no_older_one_is_left(unit):
    assert redraw("salt", unit, allocation([0, 0, 1, 1], first_epochs=[1, 1, 2, 3]), epoch=1) == 2


@pytest.mark.parametrize(
    ("first", "weights", "share"),
    [([1, 1, 1], None, 0.5), ([49, 2, 49], {"arm-0": 49, "arm-1": 2}, 2 / 51)],
)
def test_the_first_epochs_units_are_redrawn_evenly_or_by_the_weights(first, weights, share):
    before, after = allocation(first), allocation([1, 1, 0])
    moved = [unit for unit in UNITS[:6000] if draw("salt", unit, before) == 2]
    arms = [redraw("salt", unit, after, epoch=1, weights=weights) for unit in moved]
    assert_share(arms.count(1), len(moved), share)
