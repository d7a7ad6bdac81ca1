from collections import Counter
from math import sqrt

import pytest
from msgspec.structs import replace

from fanmill.domain.allocation import AllocationState, ArmStatus
from fanmill.domain.arms import Arm
from fanmill.domain.assignment import draw
from fanmill.domain.metrics import Metric
from fanmill.domain.rewards import Decision
from fanmill.engine.experiment import Definition, Experiment
from fanmill.engine.participation import Unit, place
from fanmill.policies import Fixed, Thompson

# The split under which the units came.
FIRST = AllocationState(
    arms=tuple(ArmStatus(key=key) for key in "abc"), epoch=2, probabilities=(0.49, 0.02, 0.49)
)
WEIGHTS = {"a": 49, "b": 2, "c": 49}
ON_C = [unit for unit in map(str, range(4000)) if draw("salt", unit, FIRST) == 2]


def after_removing_c(policy, probabilities):
    """Where c's units are now. A fourth probability is of an arm that was added later."""
    a, b, c = FIRST.arms
    arms = (a, b, replace(c, state="removed"), ArmStatus(key="d", first_epoch=4))
    arms = arms[: len(probabilities)]
    definition = Definition(
        key="test",
        description="",
        arms=tuple(Arm(arm.key) for arm in arms),
        segments=(),
        traffic=1,
        policy=policy,
        reward=Metric(),
    )
    experiment = Experiment(
        id=1,
        salt="salt",
        state="running",
        created_at=0,
        definition=definition,
        allocation=AllocationState(arms=arms, epoch=4, probabilities=probabilities),
    )
    units = (Unit(unit, decisions=[Decision(1, unit, 2, 2, 0)]) for unit in ON_C)
    return [arms[place(experiment, unit, now=0).arm].key for unit in units]


def about(share):
    """Within z = 4 of the binomial mean."""
    return pytest.approx(len(ON_C) * share, abs=4 * sqrt(len(ON_C) * share * (1 - share)))


@pytest.mark.parametrize(("policy", "share"), [(Fixed(weights=WEIGHTS), 2 / 51), (Thompson(), 0.5)])
def test_moved_units_follow_fixed_weights_and_are_otherwise_split_evenly(policy, share):
    assert after_removing_c(policy, (49 / 51, 2 / 51, 0)).count("b") == about(share)


@pytest.mark.parametrize("policy", [Fixed(weights=WEIGHTS), Thompson()])
def test_moved_units_stay_put_when_probabilities_shift_or_an_arm_is_added(policy):
    assert after_removing_c(policy, (0.9, 0.1, 0)) == after_removing_c(policy, (0.1, 0.4, 0, 0.5))


def test_new_fixed_weights_move_only_as_many_as_they_must():
    before = after_removing_c(Fixed(weights=WEIGHTS), (49 / 51, 2 / 51, 0))
    after = after_removing_c(Fixed(weights=WEIGHTS | {"b": 49}), (0.5, 0.5, 0))
    moves = Counter(zip(before, after, strict=True))
    assert (moves["a", "b"], moves["b", "a"]) == (about(0.5 - 2 / 51), 0)
