"""Split traffic evenly for a set number of outcomes, then conclude on the leader."""

from collections.abc import Sequence
from math import ceil, log

import numpy as np

from fanmill.domain.errors import Invalid
from fanmill.domain.findings import Progress
from fanmill.domain.values import Count, Positive
from fanmill.inference.arrays import Floats
from fanmill.policies.policy import EvenSplit, Situation, Verdict


class ExploreThenCommit(EvenSplit, frozen=True, kw_only=True, tag="explore_then_commit"):
    """As in Lattimore and Szepesvári's Bandit Algorithms, chapter 6.

    It commits however thin the evidence is, so δ does not bound its chance of a wrong winner.
    """

    pulls_per_arm: Count | None = None
    horizon: Count | None = None
    gap: Positive | None = None

    def __post_init__(self) -> None:
        if (self.pulls_per_arm is None) == (self.horizon is None):
            raise Invalid("explore_then_commit needs either `pulls_per_arm` or `horizon`")
        if self.gap is not None and self.horizon is None:
            raise Invalid("`gap` goes with `horizon`, not with `pulls_per_arm`")

    @property
    def closed_because(self) -> str | None:
        return (
            "explore_then_commit explores all its arms side by side, for a length fixed in advance"
        )

    def check(self, arm_keys: Sequence[str], *, first_arms: int) -> None:
        if self.horizon is not None and self.horizon < first_arms:
            raise Invalid(f"`horizon` must be at least the number of arms, {first_arms}")

    def pulls(self, *, arms: int, sigma: float) -> int:
        """m: as given, or ⌈(4σ²/Δ²)·ln(nΔ²/4σ²)⌉ for a gap Δ, or ⌈(n/K)^⅔⌉; from 1 to ⌊n/K⌋."""
        if self.horizon is None:
            return self.pulls_per_arm or 1
        if self.gap is None:
            wanted = (self.horizon / arms) ** (2 / 3)
        else:
            signal = (self.gap / (2 * sigma)) ** 2
            wanted = log(self.horizon * signal) / signal if self.horizon * signal > 1 else 1
        return max(1, min(self.horizon // arms, ceil(wanted)))

    def judge(self, situation: Situation) -> Verdict:
        if self._missing(situation).any():
            return Verdict()
        leader = situation.leader()
        if leader is None or leader in situation.uncleared:
            return Verdict()
        return Verdict(winner=(leader, "committed"))

    def progress(self, situation: Situation) -> Progress:
        return {
            "pulls_per_arm": self._pulls(situation),
            "outcomes_needed": round(self._missing(situation).sum()),
        }

    def pulls_needed(self, situation: Situation, gaps: Floats) -> Floats | None:
        return np.full_like(gaps, self._missing(situation).max())

    def _pulls(self, situation: Situation) -> int:
        return self.pulls(arms=situation.reward.first_arms, sigma=situation.reward.metric.spread)

    def _missing(self, situation: Situation) -> Floats:
        count = situation.reward.evidence.count[situation.active]
        return np.maximum(self._pulls(situation) - count, 0)
