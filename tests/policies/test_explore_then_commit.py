import pytest

from fanmill.policies import ExploreThenCommit
from tests.engine.bench import Bench


@pytest.mark.parametrize(
    ("horizon", "gap", "arms", "pulls"),
    [
        (1000, 0.5, 2, 67),
        (1000, 0.1, 2, 367),
        (10_000, 0.1, 2, 1288),
        (100, 0.1, 2, 1),
        (1000, 0.1, 5, 200),
        (1000, 1e-300, 2, 1),
        (2000, None, 2, 100),
        (1000, None, 3, 49),
        (3, None, 2, 1),
    ],
)
def test_the_exploration_has_the_textbook_length(horizon, gap, arms, pulls):
    assert ExploreThenCommit(horizon=horizon, gap=gap).pulls(arms=arms, sigma=1) == pulls


def test_the_gap_is_measured_in_sigmas():
    assert ExploreThenCommit(horizon=1000, gap=5).pulls(arms=2, sigma=10) == 67


def test_it_commits_once_every_arm_has_its_outcomes_and_shows_thin_evidence_as_such():
    bench = Bench(3, policy=ExploreThenCommit(pulls_per_arm=10)).feed([0.1, 0.5, 0], [10, 20, 9])
    assert bench.findings.progress == {"pulls_per_arm": 10, "outcomes_needed": 1}
    assert bench.feed([0, 0, 0], [0, 0, 1]).verdict == (1, "committed")
    assert bench.states == ["retired", "active", "retired"]
    assert bench.findings.confidence.status == "collecting"


def test_it_eliminates_nothing_while_it_explores():
    bench = Bench(policy=ExploreThenCommit(pulls_per_arm=5000)).feed([0.1, 0.9])
    assert bench.allocation.probabilities == (0.5, 0.5)
    assert bench.findings.confidence.status == "confident"
