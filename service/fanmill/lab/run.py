"""One simulated experiment, steered by the same `Analysis` as a live one."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from fanmill.domain.batches import LONGEST_BATCH_MILLIS, Rows, full_batch
from fanmill.domain.metrics import REWARD
from fanmill.domain.timeline import LAUNCH_DECISIONS, WEEK_MILLIS
from fanmill.domain.values import Millis
from fanmill.engine.analysis import Analysis
from fanmill.engine.design import Design
from fanmill.engine.folding import Folding
from fanmill.engine.provisional import OpenDecisions
from fanmill.inference.aggregates import Totals
from fanmill.inference.arrays import Indices
from fanmill.inference.scale import Scale
from fanmill.inference.totals import Batch, EpochTotals, sum_by
from fanmill.lab.arrivals import Arrivals
from fanmill.lab.sources import Source
from fanmill.lab.traffic import EVERY_MILLISECOND, Traffic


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

    def batch(self, folding: Folding, metric: int, traffic: Traffic) -> Batch:
        first, last = traffic.time_of(self.opened), traffic.time_of(self.closes - 1)
        size = self.closes - self.opened
        if metric in self.rows:
            rows = replace(self.rows[metric], at=np.linspace(first, last, size).astype(np.int64))
            return folding.total(metric, rows, allocations=self.allocations, attributes={})
        steps = [
            EpochTotals.of(epoch, self.allocations[epoch], totals)
            for epoch, totals in self.totals[metric].items()
        ]
        return Batch(decisions=size, first_at=first, last_at=last, steps=steps)


class Run:
    """A simulated run. Batches close by their size, or where a week or the duration ends.

    `sources` has one entry for each metric, the reward first. A batch is folded once `delay`
    further decisions have been made after its last. With `arrivals`, the reward's conversions
    show meanwhile, and each step ends with a look at the provisional evidence. A
    `smallest_batch` saves the time that the tiny first batches take, at the cost of their looks.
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
        traffic: Traffic = EVERY_MILLISECOND,
        smallest_batch: int = 1,
    ) -> None:
        self.analysis = Analysis.start(design, arm_keys)
        self.traffic = traffic
        launch = traffic.time_of(LAUNCH_DECISIONS - 1)
        self.analysis.set_clock(replace(self.analysis.timeline, first=0, launch=launch))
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
        self._smallest_batch = smallest_batch
        self._made = Totals.zeros(len(arm_keys))
        self._scale = Scale.of(design.reward)
        self._open: _Unfolded | None = None
        self._waiting: deque[_Unfolded] = deque()

    @property
    def now(self) -> Millis:
        return self.traffic.time_of(self.decisions)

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
        self.analysis.add_arm(key, now=self.now)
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
            metrics = self._design.all_metrics
            size = min(full_batch(m, folded=self.decisions, active_arms=active) for m in metrics)
            closes = self._cut(self.decisions + max(size, self._smallest_batch))
            self._open = _Unfolded(self.decisions, closes)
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

    def _cut(self, closes: int) -> int:
        """The service's batches last a minute at most, so none spans a verdict by much.

        Such short batches also let the second gambler correct its stake as the duration runs out,
        which adds two points of power. So the last batches here shrink towards a minute.
        """
        stop, timeline = self.analysis.design.stop, self.analysis.timeline
        if not stop.has_clock:
            return closes
        elapsed = timeline.running_time(self.now)
        ends = (max(elapsed, 0) // WEEK_MILLIS + 1) * WEEK_MILLIS
        if stop.duration_millis and elapsed < stop.duration_millis:
            longest = max((stop.duration_millis - elapsed) // 5, LONGEST_BATCH_MILLIS)
            ends = min(ends, stop.duration_millis, elapsed + longest)
        return min(closes, self.traffic.made_before(self.now + ends - elapsed))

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
        traffic, now = self.traffic, self.now
        folding = Folding(self.analysis, now=now)

        def batches(metric: int) -> Iterator[Batch]:
            for one in ready:
                yield one.batch(folding, metric, traffic)
                if not folding.may_pass(metric, traffic.time_of(one.closes)):
                    return

        folding.fold(batches)
        if self._arrivals:
            for one in ready:
                for epoch, totals in one.totals[REWARD].items():
                    self._arrivals.remove(epoch, totals)
            folding.look_ahead(replace(self._arrivals.pending(now=self.decisions), span=(0, now)))
        elif self._design.steer_early and self._design.reward.type == "numeric":
            # Its holds rest on the settled outcomes alone.
            folding.look_ahead(OpenDecisions(epochs=[[]], decisions=self.decisions))
        folding.check_time(began=0, watermark=now)
        if doubted := self.analysis.doubted:
            # One sound run in a thousand shows a sample ratio mismatch, and would wait for ever.
            self.analysis.conclude(doubted.winner, now=now)
        self.analysis.publish(decisions=self.decisions)
        arms = self.analysis.allocation.arms
        if self._arrivals and not self.first_hold and any(arm.held_back for arm in arms):
            self.first_hold = self.decisions
