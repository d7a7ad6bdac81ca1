"""The rules that turn evidence into an allocation, eliminations and a conclusion."""

from fanmill.policies.epsilon_greedy import EpsilonGreedy
from fanmill.policies.explore_then_commit import ExploreThenCommit
from fanmill.policies.fixed import Fixed
from fanmill.policies.policy import Policy
from fanmill.policies.successive_elimination import SuccessiveElimination
from fanmill.policies.thompson import Thompson

AnyPolicy = SuccessiveElimination | ExploreThenCommit | EpsilonGreedy | Thompson | Fixed
DEFAULT_POLICY = SuccessiveElimination()

__all__ = [
    "DEFAULT_POLICY",
    "AnyPolicy",
    "EpsilonGreedy",
    "ExploreThenCommit",
    "Fixed",
    "Policy",
    "SuccessiveElimination",
    "Thompson",
]
