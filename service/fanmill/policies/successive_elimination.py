"""Split traffic evenly, and drop each arm once it is shown to be worse than another."""

from math import ceil, log
from typing import Literal

import numpy as np

from fanmill.domain.allocation import CONTROL
from fanmill.domain.findings import Progress
from fanmill.inference.arrays import Floats
from fanmill.policies.policy import BasePolicy, PolicyContext, Verdict

_FORECAST_PHASES = 24


def phase_length(phase: int, *, arms: int, delta: float) -> int:
    """τ = ⌈2·ε⁻²·ln(4ℓ²K/δ)⌉ fresh outcomes of each arm in phase ℓ, where ε = 2^−ℓ."""
    return ceil(2 * 4.0**phase * (log(4 * phase**2 * arms) - log(delta)))


class SuccessiveElimination(BasePolicy, frozen=True, kw_only=True, tag="successive_elimination"):
    """Even-Dar, Mannor and Mansour's algorithm. The best arm is dropped with probability ≤ δ.

    The `anytime` rule drops an arm as soon as the evidence shows another to be better. The
    `phased` rule is the textbook's: it assumes the worst variance and starts afresh in each phase.
    """

    rule: Literal["anytime", "phased"] = "anytime"
    """`anytime` is the quicker. `phased` takes no new arms, early steering or numeric reward."""

    @property
    def eliminates(self) -> bool:
        return True

    @property
    def own_schedule(self) -> bool:
        return self.rule == "phased"

    @property
    def own_tolerance(self) -> bool:
        return self.rule == "phased"

    @property
    def closed_because(self) -> str | None:
        if self.rule == "anytime":
            return None
        return "the phased rule's schedule is fixed by the number of arms that it started with"

    @property
    def waits_because(self) -> str | None:
        if self.rule == "anytime":
            return None
        return "the phased rule compares plain means, which is fair only under an even split"

    @property
    def needs_sigma_for(self) -> str | None:
        return None if self.rule == "anytime" else "rule"

    def judge(self, context: PolicyContext) -> Verdict:
        return _anytime(context) if self.rule == "anytime" else _phased(context)

    def progress(self, context: PolicyContext) -> Progress:
        if self.rule == "anytime":
            return {}
        length = _length(context, context.phase.number)
        return {
            "phase": context.phase.number,
            "outcomes_per_arm": length,
            "outcomes_needed": round(np.maximum(length - _fresh(context), 0).sum()),
        }

    def pulls_needed(self, context: PolicyContext, gaps: Floats) -> Floats | None:
        if self.rule == "anytime":
            return None
        phases = context.phase.number + np.arange(_FORECAST_PHASES)
        lengths = np.array([_length(context, phase) for phase in phases.tolist()], np.float64)
        lengths[0] = max(lengths[0] - _fresh(context).min(), 0)
        tolerance = (context.stop.tolerance or 0) / context.reward.scale.span
        # A rival goes in the first phase whose threshold is below its gap, or within the tolerance.
        passed = (np.maximum(gaps, tolerance)[..., None] < 2.0**-phases).sum(axis=-1)
        pulls: Floats = lengths.cumsum()[np.minimum(passed, _FORECAST_PHASES - 1)]
        return pulls


def _anytime(context: PolicyContext) -> Verdict:
    if context.strength.max() < 0:
        return Verdict()
    left = list(context.active)
    shown = np.argwhere(context.strength >= 0).tolist()
    # The strongest evidence goes first, and a dropped arm drops no other, so one always survives.
    shown.sort(key=lambda pair: -context.strength[pair[0], pair[1]])
    drops = []
    while drop := next(
        (
            (arm, by)
            for by, arm in shown
            if by in left and arm in left and context.may_drop(arm, by=by, among=left)
        ),
        None,
    ):
        drops.append(drop)
        left.remove(drop[0])
    return Verdict(drops=tuple(drops))


def _phased(context: PolicyContext) -> Verdict:
    phase, active = context.phase, context.active
    fresh = _fresh(context)
    if fresh.min() < _length(context, phase.number):
        return Verdict()
    means = (context.reward.evidence.total - phase.total)[active] / fresh
    best = active[int(means.argmax())]
    if best in context.uncleared:
        return Verdict()
    # 2·ε·σ, where σ is ½ on the evidence's scale.
    threshold = 2.0**-phase.number
    behind = [arm for arm, gap in zip(active, means.max() - means, strict=True) if gap > threshold]
    left = [arm for arm in active if arm not in behind or arm == CONTROL]
    drops = tuple((arm, best) for arm in behind if context.may_drop(arm, by=best, among=left))
    tolerance = context.stop.tolerance
    close = tolerance is not None and threshold * context.reward.scale.span <= tolerance
    return Verdict(drops=drops, winner=(best, "tolerance") if close else None, next_phase=True)


def _length(context: PolicyContext, phase: int) -> int:
    return phase_length(phase, arms=context.reward.first_arms, delta=context.reward.delta)


def _fresh(context: PolicyContext) -> Floats:
    fresh: Floats = (context.reward.evidence.count - context.phase.count)[context.active]
    return fresh
