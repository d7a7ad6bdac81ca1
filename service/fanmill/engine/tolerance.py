"""The tolerance: the stop rule that ends a tie."""

from math import ceil, inf

import numpy as np

from fanmill.domain.stop import StopRules
from fanmill.inference.arrays import Floats, Indices
from fanmill.inference.figures import baselines
from fanmill.inference.metric_evidence import MetricEvidence
from fanmill.inference.projection import rounded


def tolerances(reward: MetricEvidence, stop: StopRules, leader: int, rivals: Indices) -> Floats:
    """How far below each rival the leader may be, on the evidence's scale.

    A relative tolerance is a share of the smallest magnitude that the rival's mean may have. That
    mean is taken in the reward's own units, because the evidence's scale mirrors a metric that is
    minimised, and an error rate of 2% would pass for a baseline of 98%.
    """
    allowed: Floats = np.full(len(rivals), stop.tolerance or 0.0)
    if stop.relative_tolerance:
        low, high = baselines(reward.evidence, reward.scale, reward.log_alphas, leader, rivals).T
        least = np.maximum(np.maximum(low, -high), 0)
        allowed = np.maximum(allowed, stop.relative_tolerance * least)
    allowed /= reward.scale.span
    return allowed


def within_tolerance(
    reward: MetricEvidence, stop: StopRules, leader: int, active: list[int]
) -> bool:
    """Whether the leader is shown to be within the tolerance of every active rival."""
    if not (stop.tolerance or stop.relative_tolerance):
        return False
    rivals = np.array([arm for arm in active if arm != leader], dtype=np.int64)
    allowed = tolerances(reward, stop, leader, rivals)
    strength = reward.evidence.log_e_value(leader, rivals, -allowed)
    return bool((strength + reward.log_alphas[leader, rivals] >= 0).all())


def sufficient_tolerance(reward: MetricEvidence, leader: int, active: list[int]) -> float | None:
    """A tolerance that the leader is already within, with room for the next few batches."""
    rivals = np.array([arm for arm in active if arm != leader], dtype=np.int64)
    bounds = reward.evidence.lower_bound(leader, rivals, reward.log_alphas[leader, rivals])
    least = -float(bounds.min()) * reward.scale.span
    return rounded(1.1 * least, ceil) if 0 < least < inf else None
