"""Serve each arm as often as it is likely to be the best."""

from collections.abc import Sequence
from functools import lru_cache
from math import sqrt

import numpy as np

from fanmill.domain.values import Share
from fanmill.inference import ranking
from fanmill.inference.arrays import Floats
from fanmill.policies.policy import BasePolicy, PolicyContext

DRAWS = 2048
# An arm that wins none of the draws still has some chance of being the best.
LEAST_CHANCE = 1e-5
# A move is not worth an epoch until some arm's probability changes by this much, or by this share.
LEAST_MOVE, LEAST_RELATIVE_MOVE = 0.01, 0.1


class Thompson(BasePolicy, frozen=True, kw_only=True, tag="thompson"):
    """Thompson (1933), on a normal posterior for outcome = epoch's level + arm's effect.

    Giving each epoch its own level keeps a drifting base rate from flattering the arms that were
    served when it was high.
    """

    floor: Share = 0.05
    """The share of traffic that stays spread evenly."""

    @property
    def adaptive(self) -> bool:
        return True

    def weigh(self, context: PolicyContext) -> Sequence[float]:
        active, evidence = context.active, context.reward.evidence
        spread = sqrt(evidence.variance(active))
        if not (spread and evidence.count[active].all()):
            return [1.0] * len(active)
        effects, precision = ranking.effects(evidence)
        root = np.linalg.inv(np.linalg.cholesky(precision))[:, active]
        draws = effects[active] + _normals(len(effects)) @ (spread * root)
        chance = np.bincount(draws.argmax(axis=1), minlength=len(active)) / DRAWS + LEAST_CHANCE
        wanted = (1 - self.floor) * chance / chance.sum() + self.floor / len(active)
        present = np.array(context.allocation.probabilities)[active]
        slight = abs(wanted - present) <= np.minimum(LEAST_MOVE, LEAST_RELATIVE_MOVE * wanted)
        weights: list[float] = (present if slight.all() else wanted).tolist()
        return weights


@lru_cache(maxsize=8)
def _normals(arms: int) -> Floats:
    """The same draws every time, so that any analyser turns the same evidence into one answer."""
    half = np.random.default_rng(arms).standard_normal((DRAWS // 2, arms))
    return np.concatenate((half, -half))
