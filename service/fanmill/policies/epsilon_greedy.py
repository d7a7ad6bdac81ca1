"""Serve the leader, but keep a share ε of the traffic spread evenly."""

from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta, structs

from fanmill.domain.checks import wrong
from fanmill.domain.findings import Progress
from fanmill.domain.values import Positive
from fanmill.policies.policy import BasePolicy, PolicyContext

DEFAULT_EPSILON = 0.1


class EpsilonGreedy(BasePolicy, frozen=True, kw_only=True, tag="epsilon_greedy"):
    """With a constant ε, regret per decision tends to (ε/K)·ΣΔ.

    With `decay_scale` c, ε = min(1, cK/t) after t outcomes, as in Auer, Cesa-Bianchi and Fischer
    (2002). Regret is then logarithmic, provided that c is large for the smallest gap.
    """

    epsilon: Annotated[float, Meta(gt=0, le=1)] | None = None
    """The share of traffic that stays spread evenly. 0.1 unless this or `decay_scale` is set."""
    decay_scale: Positive | None = None
    """In place of `epsilon`: the share is then this × arms ÷ outcomes, and at most 1."""

    def __post_init__(self) -> None:
        if self.epsilon is not None and self.decay_scale is not None:
            raise wrong("decay_scale", "give either this or epsilon, not both.")
        if self.epsilon is None and self.decay_scale is None:
            structs.force_setattr(self, "epsilon", DEFAULT_EPSILON)

    @property
    def adaptive(self) -> bool:
        return True

    def weigh(self, context: PolicyContext) -> Sequence[float]:
        active = context.active
        tried = context.reward.evidence.count[active].all()
        leader = context.leader() if tried else None
        if leader is None:
            return [1.0] * len(active)
        epsilon = self._epsilon(context)
        return [epsilon / len(active) + (1 - epsilon) * (arm == leader) for arm in active]

    def progress(self, context: PolicyContext) -> Progress:
        return {"epsilon": self._epsilon(context)}

    def _epsilon(self, context: PolicyContext) -> float:
        if self.decay_scale is None:
            return self.epsilon or DEFAULT_EPSILON
        outcomes = float(context.reward.evidence.count.sum())
        return min(1.0, self.decay_scale * len(context.active) / outcomes) if outcomes else 1.0
