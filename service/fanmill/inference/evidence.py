"""E-values and confidence sequences for one metric, from bets on which arm each outcome came from.

With q = p_j/(p_i + p_j) from the logged probabilities and any centre c fixed beforehand,
Z = (y − c)·(1{arm = j} − q) has conditional mean q·(1 − q)·(μ_j − μ_i), whatever the base rate
is at the time. So Π(1 + λZ)·exp(−λ·q·(1 − q)·d) is a nonnegative supermartingale at the true
difference d. Its value is the e-value against d: by Ville's inequality it ever reaches 1/α with
probability α at most. The differences that it has not refuted form the confidence sequence.

Everything here is on the metric's `Scale`.
"""

from copy import copy

import numpy as np

from fanmill.domain.values import Strict
from fanmill.inference.aggregates import Aggregate, Sum, Totals
from fanmill.inference.arrays import Floats, Indices, Packed, pack, ratio, unpack
from fanmill.inference.betting import STAKES, log_e_value, log_wealth, lower_bound, worst_case
from fanmill.inference.estimates import Estimates, Outcomes, StoredEstimates, WeightedMeans
from fanmill.inference.sides import Served, served, sides

Arms = Indices | int

_GAUSSIAN_COST = -(STAKES**2) / 8


class Wealth(Aggregate):
    """By side and stake: the log-wealth of betting that outcomes lie above or below the centre."""

    __slots__ = ()
    axis = -2
    above = Sum()
    below = Sum()


class Weights(Aggregate):
    """By side: how much the bets rest on, and the sum of their centres under that weight."""

    __slots__ = ()
    weight = Sum()
    centres = Sum()


class StoredEvidence(Strict, frozen=True, kw_only=True):
    bounded: bool
    all_pairs: bool
    totals: Packed
    wealth: Packed
    weights: Packed
    estimates: StoredEstimates


class Evidence:
    """With `groups`, every sum has one more axis, its first, for separate groups of units."""

    def __init__(
        self, arms: int, *, bounded: bool, all_pairs: bool, groups: int | None = None
    ) -> None:
        self.bounded = bounded
        self.all_pairs = all_pairs
        self.sides = sides(arms, all_pairs)
        shape = () if groups is None else (groups,)
        slots = len(self.sides.own)
        self.totals = Totals.zeros(*shape, arms)
        self.wealth = Wealth.zeros(*shape, slots, len(STAKES))
        self.weights = Weights.zeros(*shape, slots)
        self.estimates = Estimates(WeightedMeans.zeros(*shape, slots), {})
        self._means: WeightedMeans | None = None

    @classmethod
    def restore(cls, stored: StoredEvidence) -> "Evidence":
        evidence = cls(stored.totals.shape[-1], bounded=stored.bounded, all_pairs=stored.all_pairs)
        evidence.totals = Totals(unpack(stored.totals))
        evidence.wealth = Wealth(unpack(stored.wealth))
        evidence.weights = Weights(unpack(stored.weights))
        evidence.estimates = Estimates.restore(stored.estimates)
        return evidence

    def store(self) -> StoredEvidence:
        return StoredEvidence(
            bounded=self.bounded,
            all_pairs=self.all_pairs,
            totals=pack(self.totals.rows),
            wealth=pack(self.wealth.rows),
            weights=pack(self.weights.rows),
            estimates=self.estimates.store(),
        )

    def copy(self) -> "Evidence":
        other = copy(self)
        other.wealth = Wealth(self.wealth.rows.copy())
        other.weights = Weights(self.weights.rows.copy())
        other.estimates = Estimates(self.estimates.closed, dict(self.estimates.latest))
        return other

    @property
    def arms(self) -> int:
        return len(self.sides.slot)

    @property
    def count(self) -> Floats:
        return self.totals.count

    @property
    def total(self) -> Floats:
        return self.totals.total

    def grow(self, arms: int) -> None:
        if arms <= self.arms:
            return
        self.sides = sides(arms, self.all_pairs)
        self.totals = self.totals.padded(arms)
        self.wealth = self.wealth.padded(len(self.sides.own))
        self.weights = self.weights.padded(len(self.sides.own))
        self.estimates.grow(self.sides)
        self._means = None

    def regroup(self, targets: Indices, *, groups: int) -> None:
        """Move each group to its target. Only group 0 may be the target of several.

        Those are added up: bets on different units multiply, so their logarithms add.
        """
        self.totals = self.totals.regrouped(targets, groups=groups)
        self.wealth = self.wealth.regrouped(targets, groups=groups)
        self.weights = self.weights.regrouped(targets, groups=groups)
        self.estimates = Estimates(
            self.estimates.closed.regrouped(targets, groups=groups),
            {k: one.regrouped(targets, groups=groups) for k, one in self.estimates.latest.items()},
        )
        self._means = None

    def forget(self, arm: int) -> None:
        """Drop the bets between an arm that is out and the others, except for the control's."""
        own, other = self.sides.own, self.sides.other
        rivals = (own != other) & (own > 0) & (other > 0)
        self.wealth.rows[..., rivals & ((own == arm) | (other == arm)), :] = 0

    def add(self, epoch: int, probability: tuple[float, ...], step: Totals) -> None:
        """Fold one epoch's totals. An arm with probability 0 must have no part in them."""
        self.bet(probability, step, centred_on=self.totals)
        self.tally(epoch, probability, step)

    def bet(self, probability: tuple[float, ...], step: Totals, *, centred_on: Totals) -> None:
        """The e-values are valid only where `centred_on` was known before the step."""
        live = served(probability, self.all_pairs)
        if self.bounded:
            wealth, weight, centre = self._bet(live, step, centred_on)
        else:
            wealth, weight, centre = self._bet_gaussian(live, step)
        self.wealth.add_at(live.slots, wealth)
        self.weights.add_at(live.slots, Weights.of(weight, weight * centre))

    def tally(self, epoch: int, probability: tuple[float, ...], step: Totals) -> None:
        """Add a step to the totals and the estimates."""
        self.totals += step
        stratum = (epoch, probability.count(0) - len(probability))
        self.estimates.add(stratum, Outcomes.of(step.count, step.total), self.sides)
        self._means = None

    def _bet(self, live: Served, step: Totals, known: Totals) -> tuple[Wealth, Floats, Floats]:
        earlier = known.at(live.own) + known.at(live.other)
        centre = ratio(earlier.total, earlier.count)
        own = step.at(live.own)
        count, total = own.count, own.total
        # Four cases: hits of the bet on y and of the one on 1 − y, and then the misses of each.
        if step.total.tobytes() == step.squares.tobytes():
            # Outcomes that are all 0 or 1, the commonest kind, are their own worst case.
            rest, below = count - total, centre - 1
            times = np.array((total, rest, rest, total))
            moves = np.array((-below, centre, -centre, below))
        else:
            totals = np.array((total, count - total))
            squares = np.array((own.squares, count - 2 * total + own.squares))
            hits, size = worst_case(count, totals, squares)
            centres = np.array((centre, 1 - centre))
            times = np.concatenate((hits, count - hits))
            moves = np.concatenate((size - centres, -centres))
        moves *= live.share
        wealth = Wealth(log_wealth(times, moves.reshape(2, 2, *count.shape)))
        return wealth, live.weight * (count + step.count.take(live.other, -1)), centre

    def _bet_gaussian(self, live: Served, step: Totals) -> tuple[Wealth, Floats, Floats]:
        own, other = step.at(live.own), step.at(live.other)
        pair_weight = ratio(own.count * other.count, own.count + other.count)
        weight = np.where(live.own == live.other, own.count, pair_weight)
        cost = ratio(weight * weight, own.count)[..., None] * _GAUSSIAN_COST
        return Wealth.of(cost, cost), weight, ratio(own.total, own.count)

    def log_e_value(self, better: Arms, worse: Arms, margin: Floats | float = 0.0) -> Floats:
        """ln E against the claim that `better` less `worse` is `margin` at most."""
        wealth, centre, weight = self._pair(better, worse)
        return log_e_value(wealth + (centre - weight * margin)[..., None] * STAKES)

    def all_log_e_values(self) -> Floats:
        """ln E that the own arm beats the other, by side: what every look needs, in few steps."""
        mirror = self.sides.mirror
        wealth = self.wealth.below.take(mirror, -2)
        wealth += self.wealth.above
        if not self.bounded:
            centres = self.weights.centres
            wealth += (centres - centres.take(mirror, -1))[..., None] * STAKES
        return log_e_value(wealth)

    def lower_bound(self, better: Arms, worse: Arms, log_alpha: Floats) -> Floats:
        """What `better` less `worse` is shown to be at least."""
        bound = lower_bound(*self._pair(better, worse), log_alpha)
        return np.clip(bound, -1, 1) if self.bounded else bound

    def mean_interval(self, own: Arms, other: Arms, log_alpha: Floats) -> Floats:
        """An interval for `own`'s mean while served beside `other`, at this α for each end."""
        slot = self.sides.slot[own, other]
        weights = self.weights.at(slot)
        centres = np.array((weights.centres, -weights.centres))
        low, high = lower_bound(self.wealth.at(slot).rows, centres, weights.weight, log_alpha)
        interval = np.stack((low, -high), axis=-1)
        return np.clip(interval, 0, 1) if self.bounded else interval

    def pair_weight(self, own: Arms, other: Arms) -> Floats:
        """How much a pair's bets rest on; 0 if the two were never served together."""
        return self.weights.at(self.sides.slot[own, other]).weight

    def estimate(self, better: Arms, worse: Arms) -> tuple[Floats, Floats, Floats]:
        """The estimated difference, `worse`'s mean under the same weights, and their sum.

        Where that sum is 0 there is no estimate.
        """
        slot, means = self.sides.slot, self.weighted_means()
        baseline = means.at(slot[worse, better])
        difference = means.at(slot[better, worse]).pair_total - baseline.pair_total
        weight = baseline.pair_weight
        return ratio(difference, weight), ratio(baseline.pair_total, weight), weight

    def weighted_means(self) -> WeightedMeans:
        if self._means is None:
            self._means = self.estimates.sums(self.sides)
        return self._means

    def _pair(self, better: Arms, worse: Arms) -> tuple[Floats, Floats, Floats]:
        up, down = self.sides.slot[better, worse], self.sides.slot[worse, better]
        wealth = self.wealth.above.take(up, -2) + self.wealth.below.take(down, -2)
        own, other = self.weights.at(up), self.weights.at(down)
        return wealth, own.centres - other.centres, own.weight
