"""Point estimates that compare arms within each epoch, so that a drifting base rate cancels."""

import numpy as np
from msgspec import Struct

from fanmill.inference.arrays import Floats, Packed, pack, padded, ratio, unpack
from fanmill.inference.sides import Sides

# Workers switch epochs within a second of each other, so a few may still gain decisions.
OPEN_STRETCHES = 4

# An epoch, and minus the number of arms in it. An arm that goes out thus ends a stretch, and the
# others' later outcomes are not set against its earlier ones.
Stretch = tuple[int, int]


class StoredEstimates(Struct, frozen=True):
    closed: Packed
    latest: list[tuple[Stretch, Packed]]


class Estimates:
    """Sums by side over the closed stretches, and each arm's count and total in the latest ones.

    The four sums are of w, w·ȳ, v and v·ȳ, where ȳ is the own arm's mean in a stretch,
    w = n_own·n_other/(n_own + n_other), and v = n_own·n_other/(all the stretch's outcomes).
    """

    def __init__(self, closed: Floats, latest: dict[Stretch, Floats]) -> None:
        self.closed = closed
        self.latest = latest

    @classmethod
    def restore(cls, stored: StoredEstimates) -> "Estimates":
        return cls(unpack(stored.closed), {key: unpack(sums) for key, sums in stored.latest})

    def store(self) -> StoredEstimates:
        latest = [(key, pack(sums)) for key, sums in self.latest.items()]
        return StoredEstimates(pack(self.closed), latest)

    def grow(self, sides: Sides) -> None:
        arms = len(sides.slot)
        self.closed = padded(self.closed, len(sides.own), axis=-1)
        self.latest = {key: padded(sums, arms, axis=-1) for key, sums in self.latest.items()}

    def add(self, stretch: Stretch, count_and_total: Floats, sides: Sides) -> None:
        if stretch in self.latest:
            self.latest[stretch] += count_and_total
            return
        self.latest[stretch] = count_and_total.copy()
        if len(self.latest) > OPEN_STRETCHES:
            self.closed += _sums(self.latest.pop(min(self.latest))[:, None], sides)[:, 0]

    def sums(self, sides: Sides) -> Floats:
        total = self.closed.copy()
        if self.latest:
            stretches = np.stack([self.latest[key] for key in sorted(self.latest)], axis=1)
            # In the order in which they will close, so that frozen figures keep every last bit.
            for sums in _sums(stretches, sides).swapaxes(0, 1):
                total += sums
        return total


def _sums(stretches: Floats, sides: Sides) -> Floats:
    count, total = stretches
    own, other = count[..., sides.own], count[..., sides.other]
    mean = ratio(total, count)[..., sides.own]
    pair = ratio(own * other, own + other)
    joint = ratio(own * other, count.sum(axis=-1, keepdims=True))
    return np.array([pair, pair * mean, joint, joint * mean])
