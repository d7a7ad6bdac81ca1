import pytest

from fanmill.domain.errors import Invalid
from fanmill.lab.policy_text import name_policy, parse_policy
from fanmill.policies import EpsilonGreedy, ExploreThenCommit, Fixed, SuccessiveElimination


@pytest.mark.parametrize(
    ("text", "policy"),
    [
        ("successive_elimination", SuccessiveElimination()),
        ("successive_elimination:rule=phased", SuccessiveElimination(rule="phased")),
        ("explore_then_commit: horizon=1e6, gap=.01", ExploreThenCommit(horizon=10**6, gap=0.01)),
        ("epsilon_greedy:decay_scale=1000", EpsilonGreedy(decay_scale=1000)),
        ("fixed:weights.1=9,weights.2=.5", Fixed(weights={"1": 9, "2": 0.5})),
    ],
)
def test_a_policy_is_read_from_its_name_and_fields(text, policy):
    assert parse_policy(text) == policy == parse_policy(name_policy(policy))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ucb", "use one of successive_elimination, "),
        ("thompson:flor=0", "write floor=VALUE"),
        ("thompson:0.1", "write floor=VALUE"),
        ("thompson:floor=nan", "floor"),
        ("fixed:weights=3", "write weights.ARM=VALUE"),
        ("explore_then_commit", "needs either"),
    ],
)
def test_a_bad_policy_is_refused_with_the_cure(text, message):
    with pytest.raises(Invalid, match=message):
        parse_policy(text)
