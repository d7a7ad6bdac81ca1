"""A look at the evidence: which arms go out, and whether the experiment concludes or proposes."""

from msgspec.structs import replace

from fanmill.domain.allocation import Basis, Conclusion
from fanmill.domain.ramp import Step
from fanmill.domain.values import Millis
from fanmill.engine import endings
from fanmill.engine.arm_changes import change, eliminate, eliminate_harmful, withdraw_proposal
from fanmill.engine.conclusion import concluded, freeze_leader
from fanmill.engine.doubts import doubts, likely_winner
from fanmill.engine.endings import Ending
from fanmill.engine.sign_off import is_refuted, propose
from fanmill.engine.state import AnalysisState
from fanmill.inference.metric_evidence import MetricEvidence
from fanmill.policies.policy import Phase


class Judge:
    def __init__(self, state: AnalysisState) -> None:
        self._state = state
        self._checkpoint = state.checkpoint
        # A proposal that is withdrawn and then made again at once is reused.
        self._loaded_proposal = state.allocation.proposal
        self._at_last_look = state.cleared, state.allocation.proposal

    @property
    def has_news(self) -> bool:
        """Whether the cleared arms or the proposal have changed since the last look."""
        return self._at_last_look != (self._state.cleared, self._state.allocation.proposal)

    def look(self, *, now: Millis, until: Millis | None) -> None:
        """Apply the guardrails, then the policy, then the stop rules."""
        state, checkpoint = self._state, self._checkpoint
        most = state.design.stop.max_decisions
        is_spent = most is not None and state.reward.folded >= most
        state.at_verdict |= is_spent
        state.record_peaks()
        eliminate_harmful(state, now=now)
        self.review_proposal()
        state.at_verdict |= checkpoint.is_verdict_owed
        if len(state.active) > 1 and not (self._policy_waits or state.allocation.proposal):
            ending = self._apply_policy(now)
            may_end = not (state.control_is_spared or state.awaits_last_step)
            if may_end and not ending and len(state.active) > 1:
                until = until or (checkpoint.span or (0, 0))[1]
                ending = endings.by_tolerance(state) or endings.early(state, until=until)
            if len(state.active) > 1:
                self._end(ending, now)
        if len(state.active) == 1 and not state.allocation.conclusion:
            self.conclude(Ending(state.active[0], "last_arm"), now)
        elif is_spent or checkpoint.timeline.is_over:
            self.end_at_limit("budget" if is_spent else "duration", state.reward, now)
        state.at_verdict = checkpoint.is_verdict_owed = False
        self._at_last_look = state.cleared, state.allocation.proposal

    @property
    def _policy_waits(self) -> bool:
        state, design = self._state, self._state.design
        # Under `by_segment`, an arm that loses overall may yet be the best for one value.
        if state.before_min_seconds or design.stop.by_segment:
            return True
        # A policy with a schedule of its own cannot spare the control.
        return design.policy.own_schedule and state.awaits_last_step

    def _apply_policy(self, now: Millis) -> Ending | None:
        state = self._state
        context = state.context()
        verdict = state.design.policy.judge(context)
        is_doubted = bool(verdict.drops and doubts(state, likely_winner(state)))
        for dropped, (arm, by) in enumerate(verdict.drops, 1):
            # A policy may drop an arm on a guarantee of its own. Record that as an e-value that has
            # just reached its threshold.
            state.peak_log_e[by, arm] = max(
                state.peak_log_e[by, arm], -state.reward.log_alphas[by, arm]
            )
            is_last = dropped == len(context.active) - 1
            if is_last and (state.design.stop.sign_off or doubts(state, by) or is_doubted):
                return Ending(by, "last_arm")
            if not is_doubted:
                strength = max(float(context.strength[by, arm]), 0)
                eliminate(state, arm, by=by, strength=strength, now=now)
        if verdict.next_phase:
            totals = state.reward.evidence.totals
            count, total = totals.count.tolist(), totals.total.tolist()
            self._checkpoint.phase = Phase(context.phase.number + 1, tuple(count), tuple(total))
        return endings.by_policy(state, *verdict.winner) if verdict.winner else None

    def review_proposal(self) -> None:
        """Withdraw a proposal that the evidence has refuted, or that doubts no longer call for."""
        state, proposal = self._state, self._state.allocation.proposal
        if proposal is None:
            return
        if is_refuted(state, proposal):
            withdraw_proposal(state)
        elif self._checkpoint.is_doubted and not doubts(state, proposal.winner):
            withdraw_proposal(state)
            self._checkpoint.is_verdict_owed = True

    def end_at_limit(self, basis: Basis, reward: MetricEvidence, now: Millis) -> None:
        allocation = self._state.allocation
        if not (allocation.conclusion or allocation.proposal):
            self._end(endings.at_limit(self._state, basis, reward), now)

    def _end(self, ending: Ending | None, now: Millis) -> None:
        """Conclude or, where a person must accept the ending, propose it."""
        state = self._state
        if ending is None or ending.winner not in state.cleared:
            return
        ending = endings.with_exceptions(state, ending)
        needs_person = state.design.stop.sign_off or ending.needs_person
        self._checkpoint.is_doubted = not needs_person and bool(doubts(state, ending.winner))
        if needs_person or self._checkpoint.is_doubted:
            proposal = propose(state, ending, now=now, earlier=self._loaded_proposal)
            change(state, replace(state.allocation, proposal=proposal))
        else:
            self.conclude(ending, now)

    def conclude(
        self,
        ending: Ending,
        now: Millis,
        *,
        note: str | None = None,
        signed_off: bool = False,
        set_by_hand: tuple[str, ...] = (),
    ) -> None:
        conclusion = Conclusion(
            basis=ending.basis,
            at=now,
            decisions=self._state.reward.folded,
            note=note,
            signed_off=signed_off,
            too_little_data=ending.too_little_data,
            exceptions=ending.exceptions,
            set_by_hand=set_by_hand,
        )
        if self._state.allocation.conclusion is None:
            freeze_leader(self._state, conclusion)
            self._finish_ramp(ending, now)
        change(self._state, concluded(self._state.allocation, ending.winner, conclusion))

    def _finish_ramp(self, ending: Ending, now: Millis) -> None:
        """A variant ships to the ramp's last step. On the control, the ramp stops for good."""
        state, ramp = self._state, self._state.design.ramp
        if ramp and {ending.winner, *ending.exceptions.values()} != {state.allocation.control}:
            state.set_step(Step(traffic=ramp.steps[-1], began=now), now=now)
