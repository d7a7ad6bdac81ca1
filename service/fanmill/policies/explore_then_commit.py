"""Split traffic evenly for a set number of outcomes, then conclude on the leader."""

from collections.abc import Sequence
from math import ceil, log

import numpy as np

from fanmill.domain.checks import wrong
from fanmill.domain.findings import Progress
from fanmill.domain.values import Count, Positive
from fanmill.inference.arrays import Floats
from fanmill.policies.policy import BasePolicy, PolicyContext, Verdict


class ExploreThenCommit(BasePolicy, frozen=True, kw_only=True, tag="explore_then_commit"):
    """As in Lattimore and Szepesvári's Bandit Algorithms, chapter 6.

    The policy commits however thin the evidence is, so δ does not bound its error rate.
    """

    pulls_per_arm: Count | None = None
    """The outcomes that each arm gets before the commitment. Give this or `horizon`."""
    horizon: Count | None = None
    """The decisions that you expect in all, from which the length of exploration is worked out."""
    gap: Positive | None = None
    """With `horizon`: how far apart you expect the arms to be, in the reward's units."""

    def __post_init__(self) -> None:
        if (self.pulls_per_arm is None) == (self.horizon is None):
            raise wrong("pulls_per_arm", "the policy needs either this or a horizon, not both.")
        if self.gap is not None and self.horizon is None:
            raise wrong("gap", "this goes with a horizon: give one, or leave this out.")

    @property
    def own_schedule(self) -> bool:
        return True

    @property
    def closed_because(self) -> str | None:
        return (
            "explore_then_commit explores all its arms side by side, for a length fixed in advance"
        )

    @property
    def needs_sigma_for(self) -> str | None:
        return None if self.gap is None else "gap"

    def check(self, arm_keys: Sequence[str], *, first_arms: int) -> None:
        if self.horizon is not None and self.horizon < first_arms:
            raise wrong("policy.horizon", "expected at least the number of arms, {}.", first_arms)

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

    def judge(self, context: PolicyContext) -> Verdict:
        if self._missing(context).any():
            return Verdict()
        leader = context.leader()
        if leader is None or leader in context.uncleared:
            return Verdict()
        return Verdict(winner=(leader, "committed"))

    def progress(self, context: PolicyContext) -> Progress:
        return {
            "pulls_per_arm": self._pulls(context),
            "outcomes_needed": round(self._missing(context).sum()),
        }

    def pulls_needed(self, context: PolicyContext, gaps: Floats) -> Floats | None:
        return np.full_like(gaps, self._missing(context).max())

    def _pulls(self, context: PolicyContext) -> int:
        return self.pulls(arms=context.reward.first_arms, sigma=context.reward.metric.spread)

    def _missing(self, context: PolicyContext) -> Floats:
        count = context.reward.evidence.count[context.active]
        return np.maximum(self._pulls(context) - count, 0)
