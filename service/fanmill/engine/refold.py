"""Folding an experiment's decisions again under any metrics, for a re-analysis.

The policy never looks, so no arm is eliminated and no traffic moves.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from fanmill.domain.allocation import AllocationState, ArmStatus
from fanmill.domain.batches import Rows
from fanmill.domain.findings import Findings
from fanmill.domain.metrics import REWARD
from fanmill.domain.timeline import Timeline
from fanmill.engine.analysis import Analysis
from fanmill.engine.experiment import Definition
from fanmill.engine.findings import report
from fanmill.engine.folding import Folding
from fanmill.engine.provisional import OpenDecisions, Provisional, heed
from fanmill.engine.state import AnalysisState
from fanmill.inference.segments import SegmentEvidence


class Refold:
    """`live` is the experiment's latest allocation, and `shares` each epoch's probabilities.

    The live `timeline` gives the second gambler the stakes that it had.
    """

    def __init__(
        self,
        definition: Definition,
        live: AllocationState,
        shares: Mapping[int, Sequence[float]],
        timeline: Timeline,
    ) -> None:
        first = [arm.key for arm in live.arms if arm.first_epoch == 1]
        self._live, self._shares = live, shares
        self._state = AnalysisState.start(
            definition, first, replace(timeline, weeks_judged=0, is_over=False)
        )
        self._timeline = timeline
        self._state.grow(len(live.arms))
        self._only(range(len(live.arms)))
        self._folding = Folding(Analysis(self._state), now=0, steer=False)
        self.segments = self._folding.segments
        self.segments |= {name: SegmentEvidence.start() for name in definition.segments}

    def fold(
        self,
        number: int,
        rows: Rows,
        *,
        active: Sequence[int],
        attributes: Mapping[int, Mapping[str, Any]],
    ) -> None:
        """Fold one batch. Arms outside `active` have no rows in it, and get probability 0."""
        if list(active) != self._state.active:
            self._only(active)
        if number == REWARD:
            self._folding.analysis.reach(int(rows.at[0]), now=0, steer=False)
        batch = self._folding.total(number, rows, allocations=self._shares, attributes=attributes)
        self._folding.analysis.fold(number, batch, now=0, steer=False)

    @property
    def unheard(self) -> list[int]:
        return self._folding.analysis.unheard

    def findings(self, pending: OpenDecisions, *, heard: Iterable[int]) -> Findings:
        """The findings. An eliminated arm may lead, unless a guardrail still shows it harmful.

        `heard` is the guardrails whose events have reached the installation.
        """
        state, arms = self._state, self._live.arms
        # The live test's latest verdict may have come after its last batch.
        is_behind = state.checkpoint.timeline != self._timeline
        state.at_verdict = is_behind or self._live.conclusion is not None
        state.record_peaks()
        state.set_allocation(self._live)
        self._folding.analysis.hear(heard)
        provisional = Provisional(state, pending)
        if self._live.conclusion is None:
            heed(state, pending, provisional)
        kept = [n for n, arm in enumerate(arms) if arm.state != "removed"]
        harmful = {arm for one in state.guardrails.values() for arm in one.harmful(kept)}
        banned = {n for n in harmful if (why := arms[n].elimination) and why.metric}
        self._only([arm for arm in kept if arm not in banned] or kept)
        return report(state, provisional, with_forecast=False)

    def _only(self, active: Sequence[int]) -> None:
        def status(position: int, arm: ArmStatus) -> ArmStatus:
            if position in active:
                return ArmStatus(key=arm.key, first_epoch=arm.first_epoch)
            return arm if arm.state in ("eliminated", "removed") else replace(arm, state="retired")

        arms = tuple(status(position, arm) for position, arm in enumerate(self._live.arms))
        self._state.set_allocation(
            AllocationState(arms=arms, epoch=1, probabilities=self._live.probabilities)
        )
