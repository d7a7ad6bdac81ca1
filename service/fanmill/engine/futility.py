"""Whether the arms can be compared at all, and whether a rival can still be shown to be better.

Ending early with no winner claims nothing but what the intervals say, so it spends no error.
"""

from math import exp
from statistics import NormalDist

import numpy as np

from fanmill.domain.values import Millis
from fanmill.engine.state import AnalysisState
from fanmill.engine.weights import HELD_SHARE
from fanmill.inference.arrays import Floats
from fanmill.inference.evidence import Evidence

# A comparison needs this many outcomes of each arm, and this many conversions or the like in all.
FEWEST_OUTCOMES, FEWEST_INFORMATIVE = 20, 10
# Tracking has broken if this share of the decisions, the latest, has had no reward, though this
# many were to be expected.
SILENT_SHARE, MISSING_REWARDS = 0.1, 30
# No test ends early before this share of its duration.
EARLIEST_END = 0.25


def can_compare(state: AnalysisState, evidence: Evidence, arm: int, base: int) -> bool:
    """`evidence` is the reward's, settled or provisional."""
    informative = evidence.informative([arm, base])
    if evidence.count[[arm, base]].min() < FEWEST_OUTCOMES or informative < FEWEST_INFORMATIVE:
        return False
    folded, heard = state.reward.folded, state.checkpoint.pace.last_heard
    silent = folded - (heard or folded)
    return silent <= SILENT_SHARE * folded or silent * informative < MISSING_REWARDS * (heard or 0)


def least_within_reach(folded: Floats | float, log_alpha: float | None) -> Floats:
    """The lead, in standard errors, that leaves a rival about a 2% chance of winning in time.

    With f the share of the pair's final weight that has been `folded`, that is c·√f − 2·√(1 − f)
    under a flat prior, where c = Φ⁻¹(1 − α/2). A default arm other than the control ships within
    one standard error, so it has no `log_alpha`, and c = 1.
    """
    needed = 1.0 if log_alpha is None else -NormalDist().inv_cdf(exp(log_alpha) / 2)
    lead: Floats = needed * np.sqrt(folded) - 2 * np.sqrt(1 - folded)
    return lead


def all_out_of_reach(state: AnalysisState, default: int, *, until: Millis) -> bool:
    """Whether no rival has over about a 2% chance of being shown to beat the default arm in time.

    The decisions before `until` have been folded.
    """
    duration, evidence = state.design.stop.duration_millis, state.reward.evidence
    elapsed = state.checkpoint.timeline.running_time(until)
    if duration is None or elapsed < EARLIEST_END * duration or not state.reward.folded:
        return False
    allocation = state.allocation
    held = np.array([HELD_SHARE if arm.held_back else 1 for arm in allocation.arms])
    unheld = np.array(allocation.probabilities) / held
    outcomes = state.expected(duration, at=until) * evidence.count.sum() / state.reward.folded
    future = outcomes * unheld / unheld[state.active].sum()

    def is_out_of_reach(rival: int) -> bool:
        weight = float(evidence.estimate(rival, default)[2])
        if not (weight and can_compare(state, evidence, rival, default)):
            return False
        to_come = future[rival] * future[default] / max(future[rival] + future[default], 1)
        is_control = default == allocation.control
        log_alpha = state.reward.log_alphas[rival, default] if is_control else None
        least = least_within_reach(weight / (weight + to_come), log_alpha)
        return bool(evidence.standard_score(rival, default) < least)

    return all(is_out_of_reach(rival) for rival in state.active if rival != default)
