"""The second gambler, who knows the end date, and stakes so as to reach the threshold by then.

The first gambler must keep money for a test that might run for ever. A test that starts with a
duration gives half of its capital to this one, so that

    E(d) = ½·(the first gambler's E(d)) + ½·exp(D − Λ·d)

where D is the second gambler's log-wealth, and Λ the sum of each stake times its step's weight.
The stake is that of Voráček and Orabona's STaR-Bets (arXiv 2505.22422), with a floor:

    λ = max(√(2·max(0, h − D)/(R·v)), ½·√(2h/(N·v))),    h = ln(2/α)

R is the decisions still expected, N those of the pair's whole test, and v the variance that one
decision adds to the pair's score. Without the floor, the gambler would stop at the threshold, and
later outcomes could not undo an early lead. Each stake is fixed before its outcomes are known, so a
wrong R costs power and never validity.
"""

from math import log
from typing import NamedTuple, Self

import numpy as np

from fanmill.domain.values import Strict
from fanmill.inference.aggregates import Aggregate, Sum
from fanmill.inference.arrays import Floats, Packed, pack, unpack
from fanmill.inference.sides import Served

LOG_HALF = log(0.5)
# Nothing is staked on a pair until its earlier outcomes give a variance to size the stake by.
FEWEST_OUTCOMES = 100


class Horizon(NamedTuple):
    """How much of the test lay ahead when a batch's first decision was made."""

    # The decisions still expected before the duration ends, this batch included.
    remaining: float
    # The decisions folded before this batch.
    folded: int
    # Whether the duration had passed, or there was none. The stake is then the floor.
    is_over: bool
    # ln α that arm j beats arm i, at [j, i].
    log_alphas: Floats


def stake(
    log_wealth: Floats,
    log_alpha: Floats | float,
    *,
    remaining: float | None,
    whole: Floats | float,
    per_decision: Floats,
    outcomes: Floats,
    most: Floats | float,
) -> Floats:
    """λ, from D, ln α, R (None once the duration is over), N, v and the pair's earlier outcomes."""
    target = -LOG_HALF - log_alpha
    # Half of v·λ², first for the floor and then for the stake that aims at the target.
    growth = target / (4 * whole)
    if remaining is not None:
        growth = np.maximum(growth, (target - log_wealth) / remaining)
    ready = (outcomes >= FEWEST_OUTCOMES) & (per_decision > 0)
    stakes: Floats = np.minimum(np.sqrt(2 * growth / np.where(ready, per_decision, np.inf)), most)
    return stakes


class DeadlineBets(Aggregate):
    """By side (a, b): the sums of the bets that a beats b."""

    __slots__ = ()
    # The log-wealth D or, for a `numeric` reward, Σθ·S.
    score = Sum()
    # Λ.
    exposure = Sum()
    # Σθ²·A and Σθ²·P, for a `numeric` reward.
    observed = Sum()
    predictable = Sum()


class StoredGambler(Strict, frozen=True):
    bets: Packed
    joined: list[int]


class DeadlineGambler:
    def __init__(self, bets: DeadlineBets, joined: list[int]) -> None:
        self.bets = bets
        # By arm, up to the last that has been served: the decisions folded before it first was.
        self.joined = joined
        # D, by side.
        self.log_wealth = self._log_wealth()

    @classmethod
    def start(cls, *, sides: int) -> Self:
        return cls(DeadlineBets.zeros(sides), [])

    @classmethod
    def restore(cls, stored: StoredGambler) -> Self:
        return cls(DeadlineBets(unpack(stored.bets)), stored.joined)

    def store(self) -> StoredGambler:
        return StoredGambler(pack(self.bets.rows), self.joined)

    def grow(self, *, sides: int) -> None:
        self.bets = self.bets.padded(sides)
        self.log_wealth = self._log_wealth()

    def note_served(self, arms: int, *, folded: int) -> None:
        """A step has this many arms. Arms are only ever added at the end."""
        self.joined += [folded] * (arms - len(self.joined))

    def stakes(
        self,
        live: Served,
        horizon: Horizon,
        *,
        outcomes: Floats,
        variance: Floats,
        most: Floats | float,
    ) -> Floats:
        """By served side, given the number and the variance of the pair's earlier outcomes."""
        whole: Floats | float = horizon.remaining + horizon.folded
        if self.joined[-1]:
            joined = np.array(self.joined)
            whole -= np.maximum(joined[live.own], joined[live.other])
        return stake(
            self.log_wealth if live.slots is None else self.log_wealth[live.slots],
            horizon.log_alphas[live.own, live.other],
            remaining=None if horizon.is_over else horizon.remaining,
            whole=whole,
            per_decision=variance * live.rate,
            outcomes=outcomes,
            most=most,
        )

    def add(self, live: Served, *sums: Floats) -> None:
        """Add one step's bets, as the first sums of `DeadlineBets`."""
        self.bets.rows[: len(sums), slice(None) if live.slots is None else live.slots] += sums
        self.log_wealth = self._log_wealth() if len(sums) > 2 else self.bets.score

    def _log_wealth(self) -> Floats:
        bets = self.bets
        variance = np.maximum(bets.observed, (bets.observed + 2 * bets.predictable) / 3)
        return bets.score - variance / 2
