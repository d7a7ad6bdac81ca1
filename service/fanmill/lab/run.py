"""One simulated experiment, steered by the same `Course` as a live one."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from fanmill.domain.batches import full_batch
from fanmill.domain.metrics import REWARD
from fanmill.inference.arrays import Floats, Indices, padded
from fanmill.inference.scale import Scale
from fanmill.inference.totals import Batch, Step
from fanmill.lab.sources import Source
from fanmill.policies.course import Course
from fanmill.policies.design import Design

# By epoch: its allocation, and its totals by metric, row and arm.
_Parts = dict[int, tuple[tuple[float, ...], Floats]]


class Run:
    """A decision is made every millisecond, so batches close by their size.

    `sources` has one entry for each metric, the reward first. A batch is folded once `delay`
    further decisions have been made after its last.
    """

    def __init__(
        self,
        design: Design,
        arm_keys: Sequence[str],
        sources: Sequence[Source],
        random: np.random.Generator,
        *,
        delay: int = 0,
    ) -> None:
        self.course = Course.start(design, arm_keys)
        # Decisions made so far, folded or not.
        self.decisions = 0
        # Whether a source has run out.
        self.exhausted = False
        self._design = design
        self._sources = sources
        self._random = random
        self._delay = delay
        self._made: Floats = np.zeros((4, len(arm_keys)))
        self._open: _Parts = {}
        self._opened = self._closes = 0
        self._waiting: deque[tuple[int, int, _Parts]] = deque()

    @property
    def pulls(self) -> Indices:
        """Each arm's decisions so far."""
        return np.array(self._made[0], dtype=np.int64)

    @property
    def reward(self) -> float:
        """The sum of the outcomes of all decisions so far, in the reward's units."""
        scale = Scale.of(self._design.reward)
        return float(scale.origin * self._made[1].sum() + scale.unit * self._made[2].sum())

    @property
    def over(self) -> bool:
        return self.exhausted or self.course.standing.conclusion is not None

    def add_arm(self, key: str) -> None:
        self.course.add_arm(key, now=self.decisions)
        self.course.publish(decisions=self.decisions)
        self._made = padded(self._made, len(self.course.standing.arms), axis=1)

    def advance(self, until: int) -> None:
        """Make decisions until there are this many in all, or the run is over."""
        while self.decisions < until and not self.over:
            self.step(until)

    def step(self, until: int) -> None:
        """Make decisions up to the next point at which a batch closes or is folded."""
        if not self._open:
            active = len(self.course.standing.active)
            self._opened = self.decisions
            size = full_batch(self._design.reward, folded=self.decisions, active_arms=active)
            self._closes = self.decisions + size
        due = self._waiting[0][1] + self._delay if self._waiting else until
        self._decide(min(until, self._closes, due) - self.decisions)
        if self.decisions == self._closes:
            self._waiting.append((self._opened, self._closes, self._open))
            self._open = {}
        while self._waiting and self._waiting[0][1] + self._delay <= self.decisions:
            self._fold(*self._waiting.popleft())

    def _decide(self, decisions: int) -> None:
        standing = self.course.standing
        pulls = self._random.multinomial(decisions, standing.allocation)
        totals = np.empty((len(self._sources), 4, len(pulls)))
        totals[:, 0] = pulls
        for metric, source in enumerate(self._sources):
            outcomes = source.draw(pulls, position=self.decisions + decisions / 2)
            if outcomes is None:
                self.exhausted = True
                return
            totals[metric, 1:] = outcomes
        self.decisions += decisions
        self._made += totals[REWARD]
        if standing.epoch in self._open:
            totals += self._open[standing.epoch][1]
        self._open[standing.epoch] = standing.allocation, totals

    def _fold(self, opened: int, closed: int, parts: _Parts) -> None:
        for metric in range(len(self._sources)):
            steps = [_step(epoch, split, sums[metric]) for epoch, (split, sums) in parts.items()]
            batch = Batch(
                decisions=closed - opened, first_at=opened, last_at=closed - 1, steps=steps
            )
            self.course.fold(metric, batch, now=self.decisions)
        seconds = self._design.stop.max_seconds
        if seconds is not None and self.decisions >= seconds * 1000:
            self.course.expire(now=self.decisions)
        self.course.publish(decisions=self.decisions)


def _step(epoch: int, allocation: tuple[float, ...], totals: Floats) -> Step:
    decisions, count, total, squares = totals.tolist()
    return Step(
        epoch=epoch,
        probability=list(allocation),
        decisions=list(map(int, decisions)),
        count=list(map(int, count)),
        total=total,
        squares=squares,
    )
