"""Guardrails: an arm must be shown harmless enough before it may beat another."""

from collections.abc import Iterator, Sequence
from copy import copy
from math import exp

import numpy as np

from fanmill.domain.allocation import CONTROL, AllocationState
from fanmill.domain.findings import GuardrailState
from fanmill.inference.metric_evidence import MetricEvidence


class GuardrailTest:
    """The test of one guardrail. An arm shown to be within the margin stays cleared for good."""

    def __init__(self, key: str, margin: float, measured: MetricEvidence) -> None:
        self.key = key
        self.measured = measured
        self.margin = margin / measured.scale.span
        self.cleared = {CONTROL}

    def uncleared(self, active: Sequence[int]) -> list[int]:
        return [arm for arm in active if arm not in self.cleared]

    def clear(self, active: Sequence[int]) -> None:
        if pending := self.uncleared(active):
            arms = np.array(pending)
            strength = self.measured.evidence.log_e_value(arms, CONTROL, -self.margin)
            self.cleared.update(
                arms[strength + self.measured.log_alphas[arms, CONTROL] >= 0].tolist()
            )

    def harmful(self, active: Sequence[int]) -> Iterator[tuple[int, float]]:
        """The uncleared arms that are shown to be worse than the control, with ln(α·E) for each."""
        if pending := self.uncleared(active):
            arms = np.array(pending)
            strength = self.measured.evidence.log_e_value(CONTROL, arms)
            strength += self.measured.log_alphas[CONTROL, arms]
            yield from (
                pair for pair in zip(pending, strength.tolist(), strict=True) if pair[1] >= 0
            )

    def at_risk(self, provisional: MetricEvidence, active: Sequence[int]) -> list[int]:
        """The arms that the provisional evidence would eliminate. The real test is unchanged."""
        trial = copy(self)
        trial.measured, trial.cleared = provisional, set(self.cleared)
        trial.clear(active)
        return [arm for arm, _ in trial.harmful(active)]

    def states(self, allocation: AllocationState) -> tuple[GuardrailState, ...]:
        # While an experiment is paused, an arm that is shown to be harmful stays in.
        shown = dict(self.harmful(allocation.active))
        return tuple(
            "harmful"
            if position in shown or (arm.elimination and arm.elimination.metric == self.key)
            else ("cleared" if position in self.cleared else "pending")
            for position, arm in enumerate(allocation.arms)
        )


def p_value(strength: float, *, delta: float) -> float:
    """The p-value δ/(α·E), given `strength` = ln(α·E)."""
    return min(1.0, delta * exp(min(-strength, 700)))
