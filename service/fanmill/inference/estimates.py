"""Point estimates that compare arms within each epoch, so that a drifting base rate cancels."""

import numpy as np
from msgspec import Struct

from fanmill.inference.arrays import Floats, Packed, pack, padded, ratio, unpack
from fanmill.inference.sides import Sides

# Workers switch epochs within a second of each other, so a few epochs may still gain decisions.
OPEN_EPOCHS = 3


class StoredEstimates(Struct, frozen=True):
    closed: Packed
    open: dict[int, Packed]


class Estimates:
    """Sums by side over the closed epochs, and each arm's count and total in the latest ones.

    The four sums are of w, w·ȳ, v and v·ȳ, where ȳ is the own arm's mean in an epoch,
    w = n_own·n_other/(n_own + n_other), and v = n_own·n_other/(all the epoch's outcomes).
    """

    def __init__(self, closed: Floats, open_epochs: dict[int, Floats]) -> None:
        self.closed = closed
        self.open = open_epochs

    @classmethod
    def restore(cls, stored: StoredEstimates) -> "Estimates":
        return cls(unpack(stored.closed), {e: unpack(sums) for e, sums in stored.open.items()})

    def store(self) -> StoredEstimates:
        return StoredEstimates(pack(self.closed), {e: pack(sums) for e, sums in self.open.items()})

    def grow(self, sides: Sides) -> None:
        self.closed = padded(self.closed, len(sides.own), axis=-1)
        self.open = {e: padded(sums, len(sides.slot), axis=-1) for e, sums in self.open.items()}

    def add(self, epoch: int, count_and_total: Floats, sides: Sides) -> None:
        if epoch in self.open:
            self.open[epoch] += count_and_total
            return
        self.open[epoch] = count_and_total.copy()
        if len(self.open) > OPEN_EPOCHS:
            self.closed += _sums(self.open.pop(min(self.open))[:, None], sides)

    def sums(self, sides: Sides) -> Floats:
        if not self.open:
            return self.closed
        return self.closed + _sums(np.stack([self.open[e] for e in sorted(self.open)], 1), sides)


def _sums(epochs: Floats, sides: Sides) -> Floats:
    count, total = epochs
    own, other = count[..., sides.own], count[..., sides.other]
    mean = ratio(total, count)[..., sides.own]
    pair = ratio(own * other, own + other)
    joint = ratio(own * other, count.sum(axis=-1, keepdims=True))
    sums: Floats = np.array([pair, pair * mean, joint, joint * mean]).sum(axis=1)
    return sums
