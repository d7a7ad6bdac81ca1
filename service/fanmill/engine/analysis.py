"""An experiment's analysis from its first batch to its verdict, live or in the lab."""

from collections.abc import Sequence
from math import isclose

import numpy as np
from msgspec.structs import replace

from fanmill.domain.allocation import (
    CONTROL,
    AllocationState,
    ArmState,
    ArmStatus,
    Basis,
    Conclusion,
    Elimination,
)
from fanmill.domain.errors import Conflict
from fanmill.domain.findings import Findings
from fanmill.domain.values import MAX_ARMS, Millis
from fanmill.engine.design import Design
from fanmill.engine.findings import confident, report
from fanmill.engine.guardrails import GuardrailTest, p_value
from fanmill.engine.state import AnalysisState
from fanmill.engine.tolerance import within_tolerance
from fanmill.inference import ranking
from fanmill.inference.totals import Batch
from fanmill.policies import Policy
from fanmill.policies.policy import Phase

EPOCH_DECISIONS_PER_ARM = 50
# No active arm's probability rounds to 0, which would read as not being served.
LEAST_WEIGHT = 1e-12


class Analysis:
    """Arms are given by position. Metric 0 is the reward, and `metrics[i]` is i + 1.

    No method changes the allocation but `publish`, which follows any run of the others.
    """

    def __init__(self, state: AnalysisState) -> None:
        self._state = state
        self._checkpoint = state.checkpoint
        self._policy: Policy = state.design.policy
        # Recompute fixed weights once after loading: a PATCH may have changed them.
        self._weighed = False
        keys = [arm.key for arm in self.allocation.arms]
        self._policy.check(keys, first_arms=self._checkpoint.first_arms)

    @classmethod
    def start(cls, design: Design, arm_keys: Sequence[str]) -> "Analysis":
        analysis = cls(AnalysisState.start(design, arm_keys))
        analysis._checkpoint.allocation = replace(
            analysis.allocation, probabilities=analysis._next_probabilities()
        )
        return analysis

    @classmethod
    def load(cls, design: Design, data: bytes) -> "Analysis":
        """`design` may differ from the one that it started with in `stop` and fixed weights."""
        return cls(AnalysisState.load(design, data))

    def dump(self) -> bytes:
        return self._state.dump()

    @property
    def design(self) -> Design:
        return self._state.design

    @property
    def allocation(self) -> AllocationState:
        return self._checkpoint.allocation

    @property
    def confident(self) -> bool:
        return confident(self._state)

    def folded(self, metric: int) -> int:
        return self._state.metrics[metric].folded

    def findings(self, *, forecast: bool = True) -> Findings:
        return report(self._state, with_forecast=forecast)

    def fold(self, metric: int, batch: Batch, *, now: Millis, steer: bool = True) -> None:
        """Add a batch, and let the policy look unless `steer` is off. A conclusion freezes all."""
        if self.allocation.conclusion:
            return
        self._state.add(metric, batch)
        if steer:
            self.look(now=now)
            return
        self._note_peak_e_values()
        if self._checkpoint.due == "look":
            self._checkpoint.due = None

    def look(self, *, now: Millis) -> None:
        """Apply the guardrails, then the policy, then the stop rules."""
        if self.allocation.conclusion:
            return
        state = self._state
        if self._policy.adaptive or not self._weighed:
            self._checkpoint.due = self._checkpoint.due or "look"
        self._note_peak_e_values()
        for guardrail in state.guardrails.values():
            for arm, strength in guardrail.harmful(self._state.active):
                self._eliminate(arm, by=CONTROL, strength=strength, guardrail=guardrail, now=now)
        ending = None
        if len(self._state.active) > 1 and not state.before_min_seconds:
            ending = self._apply_policy(now) or self._apply_tolerance()
        active = self._state.active
        most = state.design.stop.max_decisions
        if len(active) == 1:
            self._conclude(active[0], "last_arm", now)
        elif ending:
            self._conclude(*ending, now)
        elif most is not None and state.reward.folded >= most:
            self.expire(now=now)

    def expire(self, *, now: Millis) -> None:
        """The budget is spent: end on the leader among the cleared arms, or else the first."""
        if self.allocation.conclusion:
            return
        active = self._state.active
        uncleared = self._state.uncleared(active)
        cleared = [arm for arm in active if arm not in uncleared]
        leader = ranking.leader(self._state.reward.evidence, cleared)
        self._conclude(cleared[0] if leader is None else leader, "budget", now)

    def publish(self, *, decisions: int) -> None:
        """Start a new epoch if one is wanted, given how many decisions have been made in all."""
        checkpoint, allocation = self._checkpoint, self.allocation
        if checkpoint.due is None:
            return
        if checkpoint.due == "look" and self._policy.adaptive and checkpoint.moved:
            # Tiny epochs starve the estimates, which compare arms within each.
            enough = min(
                checkpoint.epoch_began / 10, EPOCH_DECISIONS_PER_ARM * len(allocation.active)
            )
            if decisions - checkpoint.epoch_began < enough:
                return
        wanted = self._next_probabilities()
        if not all(map(isclose, wanted, allocation.probabilities)):
            checkpoint.allocation = replace(
                allocation, epoch=allocation.epoch + 1, probabilities=wanted
            )
            checkpoint.epoch_began = decisions
            checkpoint.moved = checkpoint.moved or checkpoint.due == "look"
        checkpoint.due, self._weighed = None, True

    def add_arm(self, key: str, *, now: Millis) -> None:
        self._require_open("added")
        allocation = self.allocation
        if any(arm.key == key for arm in allocation.arms):
            raise Conflict(
                f"this experiment has had an arm {key!r}, and a key is never reused: pick another",
                code="arm_exists",
            )
        if reason := self._policy.closed_because:
            raise Conflict(
                f"no arm can be added, because {reason}: start a new experiment",
                code="policy_takes_no_arms",
            )
        if len(allocation.arms) >= MAX_ARMS:
            raise Conflict(
                f"an experiment has {MAX_ARMS} arms at most, counting those that are out",
                code="too_many_arms",
            )
        if self._state.guardrails and CONTROL not in allocation.active:
            raise Conflict(
                "the control is out, so no guardrail could clear a new arm: start a new experiment",
                code="guardrail_needs_control",
            )
        arms = (*allocation.arms, ArmStatus(key=key, first_epoch=allocation.epoch + 1))
        self._state.grow(len(arms))
        self._change(replace(allocation, arms=arms, probabilities=(*allocation.probabilities, 0.0)))

    def remove_arm(self, arm: int, *, now: Millis) -> None:
        if self.allocation.arms[arm].state == "removed":
            return
        self._require_open("removed")
        if arm == CONTROL and (uncleared := self._state.uncleared(self._state.active)):
            keys = ", ".join(repr(self.allocation.arms[other].key) for other in sorted(uncleared))
            raise Conflict(
                f"the guardrails still compare {keys} with the control: wait until they are "
                "cleared, remove them first, or conclude the experiment",
                code="guardrail_needs_control",
            )
        self._take_out(arm, replace(self.allocation.arms[arm], state="removed"))
        if len(active := self._state.active) == 1:
            self._conclude(active[0], "manual", now)

    def conclude(self, arm: int, *, now: Millis) -> None:
        """A person's verdict. It may overrule an earlier one, and may pick an eliminated arm."""
        chosen = self.allocation.arms[arm]
        if chosen.state == "removed":
            raise Conflict(
                f"the arm {chosen.key!r} was removed, so it cannot win: pick another",
                code="arm_removed",
            )
        if arm != self.allocation.winner:
            self._conclude(arm, "manual", now)

    def _require_open(self, change: str) -> None:
        if self.allocation.conclusion:
            raise Conflict(
                f"the experiment has concluded, so no arm can be {change}",
                code="experiment_concluded",
            )

    def _note_peak_e_values(self) -> None:
        state = self._state
        if not state.before_min_seconds:
            np.maximum(state.peak_log_e, state.log_e_value(), out=state.peak_log_e)

    def _apply_policy(self, now: Millis) -> tuple[int, Basis] | None:
        state = self._state
        context = state.context()
        verdict = self._policy.judge(context)
        for arm, by in verdict.drops:
            # A policy's own guarantee counts as evidence that has just reached its threshold.
            state.peak_log_e[by, arm] = max(
                state.peak_log_e[by, arm], -state.reward.log_alphas[by, arm]
            )
            self._eliminate(arm, by=by, strength=max(float(context.strength[by, arm]), 0), now=now)
        if verdict.next_phase:
            totals = state.reward.evidence.totals
            count, total = totals.count.tolist(), totals.total.tolist()
            self._checkpoint.phase = Phase(context.phase.number + 1, tuple(count), tuple(total))
        return verdict.winner

    def _apply_tolerance(self) -> tuple[int, Basis] | None:
        state, stop = self._state, self._state.design.stop
        if stop.tolerance and self._policy.own_tolerance:
            stop = replace(stop, tolerance=None)
        if not (stop.tolerance or stop.relative_tolerance):
            return None
        active = self._state.active
        leader = ranking.leader(state.reward.evidence, active)
        if leader is None or leader in state.uncleared(active):
            return None
        close = within_tolerance(state.reward, stop, leader, active)
        return (leader, "tolerance") if close else None

    def _eliminate(
        self,
        arm: int,
        *,
        by: int,
        strength: float,
        now: Millis,
        guardrail: GuardrailTest | None = None,
    ) -> None:
        state = self._state
        measured = guardrail.measured if guardrail else state.reward
        elimination = Elimination(
            at=now,
            by=by,
            decisions=measured.folded,
            metric=guardrail.key if guardrail else None,
            p_value=p_value(strength, delta=state.design.delta),
            comparison=measured.compare(arm, by),
        )
        dropped = replace(self.allocation.arms[arm], state="eliminated", elimination=elimination)
        self._take_out(arm, dropped)

    def _take_out(self, arm: int, out: ArmStatus) -> None:
        arms = self.allocation.arms
        self._change(replace(self.allocation, arms=(*arms[:arm], out, *arms[arm + 1 :])))
        self._state.reward.evidence.forget(arm)

    def _change(self, allocation: AllocationState) -> None:
        self._state.set_allocation(allocation)
        self._checkpoint.due = "change"

    def _conclude(self, winner: int, basis: Basis, now: Millis) -> None:
        state, checkpoint, allocation = self._state, self._checkpoint, self.allocation
        if allocation.conclusion is None:
            checkpoint.leader = ranking.leader(state.reward.evidence, allocation.active)
            checkpoint.within_tolerance = basis == "tolerance" or (
                checkpoint.leader is not None
                and len(allocation.active) > 1
                and not state.before_min_seconds
                and within_tolerance(
                    state.reward, state.design.stop, checkpoint.leader, allocation.active
                )
            )

        def ending_state(position: int, arm: ArmStatus) -> ArmState:
            if position == winner:
                return "active"
            if arm.state != "active":
                return arm.state
            return "eliminated" if arm.elimination else "retired"

        arms = tuple(replace(a, state=ending_state(i, a)) for i, a in enumerate(allocation.arms))
        # Naming another winner does not make the experiment have run for longer.
        ended = allocation.conclusion.at if allocation.conclusion else now
        conclusion = Conclusion(basis=basis, at=ended, decisions=state.reward.folded)
        self._change(replace(allocation, arms=arms, winner=winner, conclusion=conclusion))

    def _next_probabilities(self) -> tuple[float, ...]:
        active = self._state.active
        weights: Sequence[float] = [1.0] * len(active)
        # Favouring one arm would starve the comparisons that a guardrail is waiting for.
        if len(active) > 1 and not (self._policy.adaptive and self._state.uncleared(active)):
            weights = self._policy.weigh(self._state.context())
        most = max(weights)
        weights = [max(weight / most, LEAST_WEIGHT) for weight in weights]
        total = sum(weights)
        probabilities = [0.0] * len(self.allocation.arms)
        for arm, weight in zip(active, weights, strict=True):
            probabilities[arm] = weight / total
        return tuple(probabilities)
