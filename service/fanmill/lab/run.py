"""One simulated experiment, steered by the same `Analysis` as a live one."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from fanmill.domain.batches import full_batch
from fanmill.domain.metrics import REWARD
from fanmill.engine.analysis import Analysis
from fanmill.engine.design import Design
from fanmill.engine.folding import Folding
from fanmill.inference.aggregates import Totals
from fanmill.inference.arrays import Indices
from fanmill.inference.scale import Scale
from fanmill.inference.totals import Batch, EpochTotals
from fanmill.lab.arrivals import Arrivals
from fanmill.lab.sources import Source

# By epoch: its allocation, and its totals by metric.
_Parts = dict[int, tuple[tuple[float, ...], list[Totals]]]


class Run:
    """A decision is made every millisecond, so batches close by their size.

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
        self._open: _Parts = {}
        self._opened = self._closes = 0
        self._waiting: deque[tuple[int, int, _Parts]] = deque()

    @property
    def pulls(self) -> Indices:
        """Each arm's decisions so far."""
        return np.array(self._made.decisions, dtype=np.int64)

    @property
    def reward(self) -> float:
        """The sum of the outcomes of all decisions so far, in the reward's units."""
        scale = Scale.of(self._design.reward)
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
        if not self._open:
            active = len(self.analysis.allocation.active)
            self._opened = self.decisions
            size = full_batch(self._design.reward, folded=self.decisions, active_arms=active)
            self._closes = self.decisions + size
        due = self._waiting[0][1] + self._delay if self._waiting else until
        self._decide(min(until, self._closes, due) - self.decisions)
        if self.decisions == self._closes:
            self._waiting.append((self._opened, self._closes, self._open))
            self._open = {}
        ready = []
        while self._waiting and self._waiting[0][1] + self._delay <= self.decisions:
            ready.append(self._waiting.popleft())
        if ready or self._arrivals:
            self._look(ready)

    def _decide(self, decisions: int) -> None:
        allocation = self.analysis.allocation
        pulls = self._random.multinomial(decisions, allocation.probabilities)
        totals = []
        for source in self._sources:
            drawn = source.draw(pulls, position=self.decisions + decisions / 2)
            if drawn is None:
                self.exhausted = True
                return
            totals.append(drawn)
        if self._arrivals:
            span = (self.decisions, self.decisions + decisions)
            self._arrivals.add(
                allocation.epoch, allocation.probabilities, totals[REWARD], span=span
            )
        self.decisions += decisions
        self._made += totals[REWARD]
        if allocation.epoch in self._open:
            earlier = self._open[allocation.epoch][1]
            totals = [one + other for one, other in zip(totals, earlier, strict=True)]
        self._open[allocation.epoch] = allocation.probabilities, totals

    def _look(self, ready: list[tuple[int, int, _Parts]]) -> None:
        folding = Folding(self.analysis, now=self.decisions)
        folding.fold(lambda metric: (_batch(metric, *one) for one in ready))
        if self._arrivals:
            for _, _, parts in ready:
                for epoch, (_, totals) in parts.items():
                    self._arrivals.remove(epoch, totals[REWARD])
            folding.look_ahead(self._arrivals.pending(now=self.decisions))
        folding.check_time(began=0, watermark=self.decisions)
        self.analysis.publish(decisions=self.decisions)
        arms = self.analysis.allocation.arms
        if self._arrivals and not self.first_hold and any(arm.held_back for arm in arms):
            self.first_hold = self.decisions


def _batch(metric: int, opened: int, closed: int, parts: _Parts) -> Batch:
    steps = [EpochTotals.of(epoch, split, sums[metric]) for epoch, (split, sums) in parts.items()]
    return Batch(decisions=closed - opened, first_at=opened, last_at=closed - 1, steps=steps)
