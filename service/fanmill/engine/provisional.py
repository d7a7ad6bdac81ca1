"""Provisional evidence: the real evidence plus the open decisions, as if their windows ended now.

Provisional evidence proves nothing, since an arm that converts slowly looks worse than it is. So it
only sets probabilities. The real evidence stays valid, because it uses the logged probabilities,
whatever chose them.
"""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from fanmill.domain.allocation import Hold
from fanmill.domain.findings import EarlyComparison
from fanmill.domain.metrics import REWARD
from fanmill.domain.timeline import WEEK_MILLIS
from fanmill.domain.values import DAY_MILLIS, Millis
from fanmill.engine.doubts import doubts
from fanmill.engine.guardrails import reference
from fanmill.engine.state import AnalysisState
from fanmill.inference import ranking
from fanmill.inference.figures import early_comparisons
from fanmill.inference.metric_evidence import MetricEvidence
from fanmill.inference.totals import PendingEpoch


class OpenDecisions(Struct, frozen=True, kw_only=True):
    """An experiment's unfolded decisions."""

    # By metric, in the order of the epochs.
    epochs: Sequence[Sequence[PendingEpoch]]
    # How many decisions have been made in all, folded or not.
    decisions: int
    # The times of the earliest unfolded decision and of the latest. Only `min_seconds` needs them.
    span: tuple[Millis, Millis] | None = None


class Provisional:
    """One look's copy of the evidence. It is thrown away afterwards, and changes nothing."""

    def __init__(self, state: AnalysisState, pending: OpenDecisions) -> None:
        self._state = state
        self._pending = pending
        design, allocation = state.design, state.allocation
        # After a conclusion, include the arms that were active until then.
        arms = [n for n, arm in enumerate(allocation.arms) if arm.state in ("active", "retired")]
        self._arms = arms
        is_open = allocation.conclusion is None
        steers = is_open and design.steer_early
        self._judges_reward = steers and design.policy.eliminates and not design.stop.by_segment
        # A budget ends on the default arm unless this evidence shows another to be better.
        has_budget = bool(design.stop.max_seconds or design.stop.max_decisions)
        may_end = steers and has_budget and state.default_arm is not None
        self.metrics: dict[int, MetricEvidence] = {}
        for number, epochs in enumerate(pending.epochs):
            is_watched = is_open and number in state.guardrails
            bet = self._judges_reward or may_end if number == REWARD else is_watched
            if epochs and (found := state.metrics[number].with_pending(epochs, arms, bet=bet)):
                self.metrics[number] = found

    @property
    def reward(self) -> MetricEvidence:
        """The reward's provisional evidence, or its real evidence until the first reward comes.

        With no rewards at all, the arms would tie and the first arm would seem to lead.
        """
        real = self._state.reward
        rewarded = any(one.rewarded.count.any() for one in self._pending.epochs[REWARD])
        return self.metrics.get(REWARD, real) if rewarded or real.folded else real

    def leader(self, among: Sequence[int] | None = None) -> int | None:
        return ranking.leader(self.reward.evidence, self._arms if among is None else among)

    def lead(self) -> float | None:
        """The leader's least lead over a rival, in standard errors."""
        if (front := self.leader()) is None:
            return None
        rivals = (arm for arm in self._arms if arm != front)
        return min((self.reward.evidence.standard_score(front, a) for a in rivals), default=None)

    def comparisons(self, number: int) -> tuple[EarlyComparison | None, ...] | None:
        """Each arm against the control. An arm that is out has None: its decisions are left out."""
        found = self.metrics.get(number)
        return early_comparisons(found.evidence, found.scale, self._arms) if found else None

    def holds(self, *, now: Millis) -> dict[int, Hold]:
        """The arms to hold back: those that the provisional evidence would eliminate.

        Provisional evidence clears no arm of a guardrail, so an uncleared arm still beats no other.
        A `numeric` reward has none, and goes by its settled evidence without the safeguards.
        """
        state = self._state
        holds: dict[int, Hold] = {}
        for guardrail in state.guardrails.values():
            # A sub-Gaussian guardrail holds no arm back. A hold ends the epoch, and that metric's
            # bets are valid only if its own outcomes did not choose when.
            for arm in (
                guardrail.at_risk if guardrail.measured.metric.type != "sub_gaussian" else ()
            ):
                by = reference(arm, state.active)
                holds.setdefault(arm, Hold(at=now, by=by, metric=guardrail.key))
        left = [arm for arm in state.active if arm not in holds]
        if self._judges_reward and len(left) > 1 and not self._before_min_seconds():
            if (log_e := state.unguarded_log_e_value()) is None:
                log_e = state.log_e_values_of(self.reward)
            elif state.default_arm is not None:
                log_e[:, state.default_arm] = -np.inf
            if not self._may_hold_control(now):
                log_e = state.sparing_control(log_e)
            context = replace(
                state.context(),
                reward=self.reward,
                active=left,
                strength=log_e + self.reward.log_alphas,
            )
            drops = state.design.policy.judge(context).drops
            if drops and not doubts(state, self.leader()):
                holds |= {arm: Hold(at=now, by=by) for arm, by in drops}
        return holds

    def _may_hold_control(self, now: Millis) -> bool:
        """Under `whole_weeks`, a hold on the control begins only in the day after a full week.

        Days count for less while an arm is held. A hold that began after a variant's good weekdays
        would discount its bad weekend, and let it win.
        """
        if self._state.awaits_last_step:
            return False
        if not self._state.design.stop.whole_weeks:
            return True
        checkpoint = self._state.checkpoint
        weeks, into_week = divmod(checkpoint.timeline.running_time(now), WEEK_MILLIS)
        is_held = checkpoint.allocation.arms[checkpoint.allocation.control].held_back is not None
        return weeks > 0 and (is_held or into_week < DAY_MILLIS)

    def _before_min_seconds(self) -> bool:
        least = self._state.design.stop.min_seconds
        times = [*(self._state.checkpoint.span or ()), *(self._pending.span or ())]
        return least is not None and (not times or max(times) - min(times) < least * 1000)


def heed(state: AnalysisState, pending: OpenDecisions, provisional: Provisional | None) -> None:
    """Take from the open decisions what must keep an arm from winning: harm, and an uneven split.

    Without a `provisional` at hand, only the guardrails' provisional evidence is worked out.
    """
    for number, epochs in enumerate(pending.epochs):
        measured, guardrail = state.metrics[number], state.guardrails.get(number)
        if number == REWARD or guardrail:
            measured.check_split(epochs, state.active)
        if guardrail:
            found = (
                provisional.metrics.get(number)
                if provisional
                else measured.with_pending(epochs, state.active, bet=True)
            )
            guardrail.look_ahead(found or measured, state.active)
