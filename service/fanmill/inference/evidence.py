"""The evidence on one metric: bets on which of two arms each outcome came from.

With q = p_j/(p_i + p_j) from the logged probabilities and any centre c fixed beforehand,
Z = (y − c)·(1{arm = j} − q) has conditional mean q·(1 − q)·(μ_j − μ_i), whatever the base rate
is at the time. So Π(1 + λZ)·exp(−λ·q·(1 − q)·d) is a nonnegative supermartingale at the true
difference d, and by Ville's inequality it ever reaches 1/α with probability α at most.

Everything here is on the metric's `Scale`.
"""

import numpy as np
from msgspec import Struct

from fanmill.inference.arrays import Floats, Indices, Packed, pack, padded, ratio, unpack
from fanmill.inference.betting import STAKES, log_evidence, lower_bound, winnings, worst_case
from fanmill.inference.estimates import Estimates, StoredEstimates
from fanmill.inference.sides import Served, served, sides

Arms = Indices | int

_GAUSSIAN_COST = -(STAKES**2) / 8


class StoredEvidence(Struct, frozen=True, kw_only=True):
    bounded: bool
    all_pairs: bool
    totals: Packed
    wealth: Packed
    weights: Packed
    estimates: StoredEstimates


class Evidence:
    """Log-wealth for each side, of the bets that its outcomes lie above and below their centre.

    With `groups`, every array has one more axis, the second, for separate groups of units.
    """

    def __init__(
        self, arms: int, *, bounded: bool, all_pairs: bool, groups: int | None = None
    ) -> None:
        self.bounded = bounded
        self.all_pairs = all_pairs
        self.sides = sides(arms, all_pairs)
        shape = () if groups is None else (groups,)
        slots = len(self.sides.own)
        # By arm: decisions, and the count, sum and sum of squares of their outcomes.
        self.totals: Floats = np.zeros((4, *shape, arms))
        self.wealth: Floats = np.zeros((2, *shape, slots, len(STAKES)))
        # By side: the weight, and the weighted sum of the centres.
        self.weights: Floats = np.zeros((2, *shape, slots))
        self.estimates = Estimates(np.zeros((4, *shape, slots)), {})
        self._sums: Floats | None = None

    @classmethod
    def restore(cls, stored: StoredEvidence) -> "Evidence":
        evidence = cls(stored.totals.shape[-1], bounded=stored.bounded, all_pairs=stored.all_pairs)
        evidence.totals = unpack(stored.totals)
        evidence.wealth = unpack(stored.wealth)
        evidence.weights = unpack(stored.weights)
        evidence.estimates = Estimates.restore(stored.estimates)
        return evidence

    def store(self) -> StoredEvidence:
        return StoredEvidence(
            bounded=self.bounded,
            all_pairs=self.all_pairs,
            totals=pack(self.totals),
            wealth=pack(self.wealth),
            weights=pack(self.weights),
            estimates=self.estimates.store(),
        )

    @property
    def arms(self) -> int:
        return len(self.sides.slot)

    @property
    def count(self) -> Floats:
        count: Floats = self.totals[1]
        return count

    @property
    def total(self) -> Floats:
        total: Floats = self.totals[2]
        return total

    def grow(self, arms: int) -> None:
        if arms <= self.arms:
            return
        self.sides = sides(arms, self.all_pairs)
        self.totals = padded(self.totals, arms, axis=-1)
        self.wealth = padded(self.wealth, len(self.sides.own), axis=-2)
        self.weights = padded(self.weights, len(self.sides.own), axis=-1)
        self.estimates.grow(self.sides)
        self._sums = None

    def regroup(self, targets: Indices, *, groups: int) -> None:
        """Move each group to its target. Only group 0 may be the target of several.

        Those are added up: bets on different units multiply, so their logarithms add.
        """
        merged = targets == 0

        def moved(array: Floats) -> Floats:
            result = np.zeros((len(array), groups, *array.shape[2:]))
            result[:, targets] = array
            result[:, 0] = array[:, merged].sum(axis=1)
            return result

        self.totals, self.wealth = moved(self.totals), moved(self.wealth)
        self.weights = moved(self.weights)
        latest = {key: moved(sums) for key, sums in self.estimates.latest.items()}
        self.estimates = Estimates(moved(self.estimates.closed), latest)
        self._sums = None

    def forget(self, arm: int) -> None:
        """Drop the bets between an arm that is out and the others, except for the control's."""
        own, other = self.sides.own, self.sides.other
        rivals = (own != other) & (own > 0) & (other > 0)
        self.wealth[..., rivals & ((own == arm) | (other == arm)), :] = 0

    def add(self, epoch: int, probability: tuple[float, ...], step: Floats) -> None:
        """Fold one step, laid out like `totals`. An arm with probability 0 must have no part."""
        live = served(probability, self.all_pairs)
        wealth, weight, centre = (self._bet if self.bounded else self._bet_gaussian)(live, step)
        weights = np.array((weight, weight * centre))
        if live.slots is None:
            self.wealth += wealth
            self.weights += weights
        else:
            self.wealth[..., live.slots, :] += wealth
            self.weights[..., live.slots] += weights
        self.totals += step
        self.estimates.add((epoch, probability.count(0) - len(probability)), step[1:3], self.sides)
        self._sums = None

    def _bet(self, live: Served, step: Floats) -> tuple[Floats, Floats, Floats]:
        earlier = self.totals.take(live.own, -1) + self.totals.take(live.other, -1)
        centre = ratio(earlier[2], earlier[1])
        own = step.take(live.own, -1)
        count, total = own[1], own[2]
        # Four cases: hits of the bet on y and of the one on 1 − y, and then the misses of each.
        if step[2].tobytes() == step[3].tobytes():
            # Outcomes that are all 0 or 1, the commonest kind, are their own worst case.
            rest, below = count - total, centre - 1
            times = np.array((total, rest, rest, total))
            moves = np.array((-below, centre, -centre, below))
        else:
            totals = np.array((total, count - total))
            hits, size = worst_case(count, totals, np.array((own[3], count - 2 * total + own[3])))
            centres = np.array((centre, 1 - centre))
            times = np.concatenate((hits, count - hits))
            moves = np.concatenate((size - centres, -centres))
        moves *= live.share
        wealth = winnings(times, moves.reshape(2, 2, *count.shape))
        return wealth, live.weight * (count + step[1].take(live.other, -1)), centre

    def _bet_gaussian(self, live: Served, step: Floats) -> tuple[Floats, Floats, Floats]:
        count, other = step[1].take(live.own, -1), step[1].take(live.other, -1)
        weight = np.where(live.own == live.other, count, ratio(count * other, count + other))
        wealth = ratio(weight * weight, count)[..., None] * _GAUSSIAN_COST
        return wealth, weight, ratio(step[2].take(live.own, -1), count)

    def log_evidence(self, better: Arms, worse: Arms, margin: Floats | float = 0.0) -> Floats:
        """ln E against the claim that `better` less `worse` is `margin` at most."""
        wealth, centre, weight = self._pair(better, worse)
        return log_evidence(wealth + (centre - weight * margin)[..., None] * STAKES)

    def log_evidence_of_all(self) -> Floats:
        """ln E that the own arm beats the other, by side: what every look needs, in few steps."""
        mirror = self.sides.mirror
        wealth = self.wealth[1].take(mirror, -2)
        wealth += self.wealth[0]
        if not self.bounded:
            wealth += (self.weights[1] - self.weights[1].take(mirror, -1))[..., None] * STAKES
        return log_evidence(wealth)

    def lower_bound(self, better: Arms, worse: Arms, log_budget: Floats) -> Floats:
        """What `better` less `worse` is shown to be at least."""
        bound = lower_bound(*self._pair(better, worse), log_budget)
        return np.clip(bound, -1, 1) if self.bounded else bound

    def level(self, own: Arms, other: Arms, log_budget: Floats) -> Floats:
        """An interval for `own`'s mean while served beside `other`, at this budget a side."""
        slot = self.sides.slot[own, other]
        weight, centre = self.weights[..., slot]
        low, high = lower_bound(
            self.wealth[..., slot, :], np.array((centre, -centre)), weight, log_budget
        )
        interval = np.stack((low, -high), axis=-1)
        return np.clip(interval, 0, 1) if self.bounded else interval

    def pair_weight(self, own: Arms, other: Arms) -> Floats:
        """How much a pair's bets rest on; 0 if the two were never served together."""
        weight: Floats = self.weights[0][..., self.sides.slot[own, other]]
        return weight

    def estimate(self, better: Arms, worse: Arms) -> tuple[Floats, Floats, Floats]:
        """The estimated difference, `worse`'s mean under the same weights, and their sum.

        Where that sum is 0 there is no estimate.
        """
        slot = self.sides.slot
        sums = self.sums()
        weight, baseline = sums[:2][..., slot[worse, better]]
        difference = sums[1][..., slot[better, worse]] - baseline
        return ratio(difference, weight), ratio(baseline, weight), weight

    def sums(self) -> Floats:
        if self._sums is None:
            self._sums = self.estimates.sums(self.sides)
        return self._sums

    def _pair(self, better: Arms, worse: Arms) -> tuple[Floats, Floats, Floats]:
        up, down = self.sides.slot[better, worse], self.sides.slot[worse, better]
        wealth = self.wealth[0].take(up, -2) + self.wealth[1].take(down, -2)
        weight, centre = self.weights.take(up, -1)
        return wealth, centre - self.weights[1].take(down, -1), weight
