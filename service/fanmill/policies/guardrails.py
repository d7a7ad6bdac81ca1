"""Guardrails: an arm must be shown harmless enough before it may beat another."""

from collections.abc import Iterator, Sequence
from math import exp

import numpy as np

from fanmill.domain.findings import GuardrailState
from fanmill.domain.standing import CONTROL, Standing
from fanmill.inference.ledger import Ledger


class Guard:
    """One guardrail, and the arms that have been shown to be within its margin, for good."""

    def __init__(self, key: str, margin: float, ledger: Ledger) -> None:
        self.key = key
        self.ledger = ledger
        self.margin = margin / ledger.scale.span
        self.within = {CONTROL}

    def pending(self, active: Sequence[int]) -> list[int]:
        return [arm for arm in active if arm not in self.within]

    def clear(self, active: Sequence[int]) -> None:
        if pending := self.pending(active):
            arms = np.array(pending)
            proof = self.ledger.evidence.log_evidence(arms, CONTROL, -self.margin)
            self.within.update(arms[proof + self.ledger.budgets[arms, CONTROL] >= 0].tolist())

    def harmful(self, active: Sequence[int]) -> Iterator[tuple[int, float]]:
        """The pending arms that are shown to be worse than the control, and ln(α·E) for each."""
        if pending := self.pending(active):
            arms = np.array(pending)
            proof = self.ledger.evidence.log_evidence(CONTROL, arms)
            proof += self.ledger.budgets[CONTROL, arms]
            yield from (pair for pair in zip(pending, proof.tolist(), strict=True) if pair[1] >= 0)

    def states(self, standing: Standing) -> tuple[GuardrailState, ...]:
        # While an experiment is paused, an arm that is shown to be harmful stays in.
        shown = dict(self.harmful(standing.active))
        return tuple(
            "harmful"
            if position in shown or (arm.elimination and arm.elimination.metric == self.key)
            else ("cleared" if position in self.within else "pending")
            for position, arm in enumerate(standing.arms)
        )


def p_value(proof: float, *, delta: float) -> float:
    """δ/(α·E), from ln(α·E)."""
    return min(1.0, delta * exp(min(-proof, 700)))
