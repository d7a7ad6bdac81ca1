import msgspec
import pytest

from fanmill.domain.errors import Invalid
from fanmill.policies import DEFAULT_POLICY, AnyPolicy, ExploreThenCommit, Fixed
from tests.engine.bench import Bench


@pytest.mark.parametrize(
    "fields",
    [
        {"type": "successive_elimination", "rule": "phased"},
        {"type": "explore_then_commit", "pulls_per_arm": 10},
        {"type": "explore_then_commit", "horizon": 1000, "gap": 0.1},
        {"type": "epsilon_greedy"},
        {"type": "epsilon_greedy", "decay_scale": 100},
        {"type": "thompson", "floor": 0},
        {"type": "fixed"},
        {"type": "fixed", "weights": {"a": 9, "b": 1}},
    ],
)
def test_a_policy_reads_back_from_its_json(fields):
    policy = msgspec.convert(fields, AnyPolicy)
    assert fields.items() <= msgspec.to_builtins(policy).items()
    assert msgspec.json.decode(msgspec.json.encode(policy), type=AnyPolicy) == policy


def test_the_defaults_are_filled_in():
    assert DEFAULT_POLICY.rule == "anytime"
    assert msgspec.convert({"type": "epsilon_greedy"}, AnyPolicy).epsilon == 0.1
    assert msgspec.convert({"type": "thompson"}, AnyPolicy).floor == 0.05


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"type": "ucb"}, "type"),
        ({"type": "successive_elimination", "rule": "fast"}, "rule"),
        ({"type": "explore_then_commit"}, "pulls_per_arm"),
        ({"type": "explore_then_commit", "pulls_per_arm": 0}, "pulls_per_arm"),
        ({"type": "explore_then_commit", "pulls_per_arm": 5, "horizon": 50}, "horizon"),
        ({"type": "explore_then_commit", "pulls_per_arm": 5, "gap": 0.1}, "gap"),
        ({"type": "epsilon_greedy", "epsilon": 0}, "epsilon"),
        ({"type": "epsilon_greedy", "epsilon": 1.5}, "epsilon"),
        ({"type": "epsilon_greedy", "epsilon": 0.1, "decay_scale": 5}, "decay_scale"),
        ({"type": "thompson", "floor": 2}, "floor"),
        ({"type": "thompson", "flor": 0.1}, "flor"),
        ({"type": "fixed", "weights": {"a": 0}}, "weights"),
        ({"type": "fixed", "weights": {}}, "weights"),
    ],
)
def test_a_bad_setting_is_refused_by_name(fields, named):
    with pytest.raises(msgspec.ValidationError, match=named):
        msgspec.convert(fields, AnyPolicy)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (Fixed(weights={"a": 1, "b": 1, "z": 1}), "names 'z'"),
        (Fixed(weights={"a": 0.9}), "lacks 'b'"),
        (ExploreThenCommit(horizon=1), "at least the number of arms"),
    ],
)
def test_settings_that_do_not_fit_the_arms_are_refused(policy, message):
    with pytest.raises(Invalid, match=message):
        Bench(policy=policy)
