"""One simulated experiment, steered by the same `Analysis` as a live one."""

from collections import defaultdict, deque
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from fanmill.domain.batches import Rows, full_batch
from fanmill.domain.metrics import REWARD
from fanmill.engine.analysis import Analysis
from fanmill.engine.design import Design
from fanmill.engine.folding import Folding
from fanmill.inference.aggregates import Totals
from fanmill.inference.arrays import Indices
from fanmill.inference.scale import Scale
from fanmill.inference.totals import Batch, EpochTotals, sum_by
from fanmill.lab.arrivals import Arrivals
from fanmill.lab.sources import Source


class _Unfolded:
    """One batch's decisions. Rows are totalled only at the fold, to use the latest CUPED fit."""

    def __init__(self, opened: int, closes: int) -> None:
        self.opened, self.closes = opened, closes
        # The arms' probabilities, by epoch.
        self.allocations: dict[int, tuple[float, ...]] = {}
        # By metric, and then by epoch.
        self.totals: defaultdict[int, dict[int, Totals]] = defaultdict(dict)
        self.rows: dict[int, Rows] = {}

    def add(self, metric: int, epoch: int, drawn: Totals | Rows) -> None:
        if isinstance(drawn, Rows):
            rows = replace(drawn, epoch=np.full(len(drawn), epoch))
            self.rows[metric] = self.rows[metric] + rows if metric in self.rows else rows
        else:
            totals = self.totals[metric]
            totals[epoch] = drawn + totals[epoch] if epoch in totals else drawn

    def batch(self, folding: Folding, metric: int) -> Batch:
        if metric in self.rows:
            rows = replace(self.rows[metric], at=np.arange(self.opened, self.closes))
            return folding.total(metric, rows, allocations=self.allocations, attributes={})
        steps = [
            EpochTotals.of(epoch, self.allocations[epoch], totals)
            for epoch, totals in self.totals[metric].items()
        ]
        size = self.closes - self.opened
        return Batch(decisions=size, first_at=self.opened, last_at=self.closes - 1, steps=steps)


class Run:
    """A simulated run. A decision is made every millisecond, so batches close by their size.

    `sources` has one entry for each metric, the reward first. A batch is folded once `delay`
    further decisions have been made after its last. With `arrivals`, the reward's conversions
    show meanwhile, and each step ends with a look at the provisional evidence.
    """

    def __init__(
        self,
        design: Design,
        arm_keys: Sequence[str],
        sources: Sequence[Source],
        random: np.random.Generator,
        *,
        delay: int = 0,
        arrivals: Arrivals | None = None,
    ) -> None:
        self.analysis = Analysis.start(design, arm_keys)
        # Decisions made so far, folded or not.
        self.decisions = 0
        # Whether a source has run out.
        self.exhausted = False
        # How many decisions had been made when an arm was first held back.
        self.first_hold: int | None = None
        self._arrivals = arrivals
        self._design = design
        self._sources = sources
        self._random = random
        self._delay = delay
        self._made = Totals.zeros(len(arm_keys))
        self._scale = Scale.of(design.reward)
        self._open: _Unfolded | None = None
        self._waiting: deque[_Unfolded] = deque()

    @property
    def pulls(self) -> Indices:
        """Each arm's decisions so far."""
        return np.array(self._made.decisions, dtype=np.int64)

    @property
    def reward(self) -> float:
        """The sum of the outcomes of all decisions so far, in the reward's units."""
        scale = self._scale
        return float(scale.origin * self._made.count.sum() + scale.unit * self._made.total.sum())

    @property
    def over(self) -> bool:
        return self.exhausted or self.analysis.allocation.conclusion is not None

    def add_arm(self, key: str) -> None:
        self.analysis.add_arm(key, now=self.decisions)
        self.analysis.publish(decisions=self.decisions)
        self._made = self._made.padded(len(self.analysis.allocation.arms))

    def advance(self, until: int) -> None:
        """Make decisions until there are this many in all, or the run is over."""
        while self.decisions < until and not self.over:
            self.step(until)

    def step(self, until: int) -> None:
        """Make decisions up to the next point at which a batch closes or is folded."""
        if self._open is None:
            active = len(self.analysis.allocation.active)
            size = full_batch(self._design.reward, folded=self.decisions, active_arms=active)
            self._open = _Unfolded(self.decisions, self.decisions + size)
        due = self._waiting[0].closes + self._delay if self._waiting else until
        self._decide(self._open, min(until, self._open.closes, due) - self.decisions)
        if self.decisions == self._open.closes:
            self._waiting.append(self._open)
            self._open = None
        ready = []
        while self._waiting and self._waiting[0].closes + self._delay <= self.decisions:
            ready.append(self._waiting.popleft())
        if ready or self._arrivals:
            self._look(ready)

    def _decide(self, batch: _Unfolded, decisions: int) -> None:
        epoch, split = self.analysis.allocation.epoch, self.analysis.allocation.probabilities
        pulls = self._random.multinomial(decisions, split)
        draws = []
        for source in self._sources:
            drawn = source.draw(pulls, position=self.decisions + decisions / 2)
            if drawn is None:
                self.exhausted = True
                return
            draws.append(drawn)
        batch.allocations[epoch] = split
        for metric, drawn in enumerate(draws):
            batch.add(metric, epoch, drawn)
        made = draws[REWARD]
        if isinstance(made, Rows):
            outcomes = self._design.reward.outcomes(made.value, made.rewards)
            made = sum_by(made.arm, self._scale.scaled(outcomes), size=len(pulls))
        if self._arrivals:
            self._arrivals.add(
                epoch, split, made, span=(self.decisions, self.decisions + decisions)
            )
        self.decisions += decisions
        self._made += made

    def _look(self, ready: list[_Unfolded]) -> None:
        folding = Folding(self.analysis, now=self.decisions)
        folding.fold(lambda metric: (one.batch(folding, metric) for one in ready))
        if self._arrivals:
            for one in ready:
                for epoch, totals in one.totals[REWARD].items():
                    self._arrivals.remove(epoch, totals)
            folding.look_ahead(self._arrivals.pending(now=self.decisions))
        folding.check_time(began=0, watermark=self.decisions)
        self.analysis.publish(decisions=self.decisions)
        arms = self.analysis.allocation.arms
        if self._arrivals and not self.first_hold and any(arm.held_back for arm in arms):
            self.first_hold = self.decisions
