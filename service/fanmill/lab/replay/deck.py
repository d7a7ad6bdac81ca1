"""One arm's logged outcomes, dealt in a shuffled order and each only once."""

import numpy as np
from numpy.typing import NDArray

from fanmill.lab.replay.past_test import Log, LoggedArm

SMALLEST_PACKET = 8192


class Deck:
    """Shuffles a packet at a time, so that counts of millions never become rows in memory."""

    def __init__(self, arm: LoggedArm, rng: np.random.Generator) -> None:
        self._arm = arm
        self._rng = rng
        self.gather()

    def gather(self) -> None:
        """Take every row back, to be dealt in a new order."""
        self.left = self._arm.rows
        self._unshuffled = self._arm.counts.copy()
        self._ready: NDArray[np.int64] = np.empty(0, np.int64)

    def deal(self, count: int) -> NDArray[np.float64]:
        """The next `count` outcomes, or all that are left if those are fewer."""
        return self._arm.values[self.deal_places(count)]

    def deal_places(self, count: int) -> NDArray[np.int64]:
        """Like `deal`, but gives indices into the arm's `values` and `covariates`."""
        count, values = min(count, self.left), self._arm.values
        while len(self._ready) < count:
            # A packet costs a pass over the distinct values, so it is at least as long.
            size = min(max(SMALLEST_PACKET, len(values)), self.left - len(self._ready))
            drawn = self._rng.multivariate_hypergeometric(self._unshuffled, size)
            self._unshuffled -= drawn
            packet = self._rng.permutation(np.repeat(np.arange(len(values)), drawn))
            self._ready = np.concatenate((self._ready, packet))
        dealt, self._ready = self._ready[:count], self._ready[count:]
        self.left -= count
        return dealt


def shuffle(log: Log, rng: np.random.Generator) -> list[Deck]:
    """A deck for each arm. One deck's order does not depend on how the others are dealt."""
    return [Deck(arm, own) for arm, own in zip(log, rng.spawn(len(log)), strict=True)]
