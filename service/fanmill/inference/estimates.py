"""Point estimates that compare arms within each epoch, so that a drifting base rate cancels."""

import numpy as np

from fanmill.domain.values import Strict
from fanmill.inference.aggregates import Aggregate, Sum
from fanmill.inference.arrays import Packed, pack, ratio, unpack
from fanmill.inference.sides import Sides

# Workers switch epochs up to a second apart, so the latest few strata may still gain decisions.
OPEN_STRATA = 4

# A stratum is (epoch, −number of arms served). An arm that goes out thus ends the stratum, so the
# other arms' later outcomes are not compared with its earlier ones.
Stratum = tuple[int, int]


class Outcomes(Aggregate):
    """Each arm's count and total of outcomes within one stratum."""

    __slots__ = ()
    count = Sum()
    total = Sum()


class WeightedMeans(Aggregate):
    """By side: sums over the strata of two weights, and of each times the own arm's mean.

    The pair's weight is n_own·n_other/(n_own + n_other). The joint one, for a fit of all the arms
    together, is n_own·n_other/(all the stratum's outcomes).
    """

    __slots__ = ()
    pair_weight = Sum()
    pair_total = Sum()
    joint_weight = Sum()
    joint_total = Sum()


class StoredEstimates(Strict, frozen=True):
    closed: Packed
    latest: list[tuple[Stratum, Packed]]


class Estimates:
    """The closed strata, summed, and the latest strata, kept apart because they may still grow."""

    def __init__(self, closed: WeightedMeans, latest: dict[Stratum, Outcomes]) -> None:
        self.closed = closed
        self.latest = latest

    @classmethod
    def restore(cls, stored: StoredEstimates) -> "Estimates":
        latest = {stratum: Outcomes(unpack(sums)) for stratum, sums in stored.latest}
        return cls(WeightedMeans(unpack(stored.closed)), latest)

    def store(self) -> StoredEstimates:
        latest = [(stratum, pack(sums.rows)) for stratum, sums in self.latest.items()]
        return StoredEstimates(pack(self.closed.rows), latest)

    def grow(self, sides: Sides) -> None:
        self.closed = self.closed.padded(len(sides.own))
        self.latest = {key: sums.padded(len(sides.slot)) for key, sums in self.latest.items()}

    def add(self, stratum: Stratum, outcomes: Outcomes, sides: Sides) -> None:
        if stratum in self.latest:
            self.latest[stratum] += outcomes
            return
        self.latest[stratum] = outcomes
        if len(self.latest) > OPEN_STRATA:
            self.closed += _weighted(self.latest.pop(min(self.latest)), sides)

    def sums(self, sides: Sides) -> WeightedMeans:
        total = self.closed
        if self.latest:
            strata = np.stack([self.latest[key].rows for key in sorted(self.latest)], axis=1)
            # Add the strata in the order in which they will close, so that rounding never changes a
            # frozen arm's figures.
            for sums in _weighted(Outcomes(strata), sides).rows.swapaxes(0, 1):
                total += WeightedMeans(sums)
        return total


def _weighted(outcomes: Outcomes, sides: Sides) -> WeightedMeans:
    count = outcomes.count
    own, other = count[..., sides.own], count[..., sides.other]
    mean = ratio(outcomes.total, count)[..., sides.own]
    pair = ratio(own * other, own + other)
    joint = ratio(own * other, count.sum(axis=-1, keepdims=True))
    return WeightedMeans.of(pair, pair * mean, joint, joint * mean)
