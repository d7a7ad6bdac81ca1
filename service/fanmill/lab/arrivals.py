"""Simulated conversions that take their time, so that windows stay open as they do in a shop."""

from collections import defaultdict
from typing import Annotated

import numpy as np
from msgspec import Meta

from fanmill.domain.errors import Invalid
from fanmill.domain.metrics import Metric
from fanmill.domain.values import MAX_ARMS, Input, Share
from fanmill.engine.provisional import OpenDecisions
from fanmill.inference.aggregates import Totals
from fanmill.inference.arrays import Floats
from fanmill.inference.scale import Scale
from fanmill.inference.totals import PendingEpoch

MOST_PENDING = 10**8


class RewardDelays(Input, frozen=True, kw_only=True):
    """A share `quick` of conversions comes within the hour, and the rest at exponential delays.

    `quick` has one share for all arms, or one for each. Every conversion comes within the window.
    """

    per_day: Annotated[float, Meta(ge=1, le=1e9)]
    window_days: Annotated[float, Meta(gt=0, le=90)]
    quick: Annotated[tuple[Share, ...], Meta(min_length=1, max_length=MAX_ARMS)] = (0.6,)
    mean_delay_hours: Annotated[float, Meta(gt=0, le=1e6)] = 36.0
    steer_early: bool = True

    def __post_init__(self) -> None:
        if self.window > MOST_PENDING:
            raise Invalid(f"`per_day` times `window_days` must be {MOST_PENDING:,} at most")

    @property
    def window(self) -> int:
        """The window's length in decisions, which are the lab's clock."""
        return round(self.per_day * self.window_days)


class Arrivals:
    """The pending totals of a binary reward, as the service would hold them at each moment."""

    def __init__(
        self, delays: RewardDelays, metric: Metric, arms: int, random: np.random.Generator
    ) -> None:
        self._delays = delays
        self._scale = Scale.of(metric)
        self._random = random
        self._arms = arms
        self._quick = np.broadcast_to(delays.quick, arms)
        self._probabilities: dict[int, tuple[float, ...]] = {}
        # By epoch and arm: the unfolded decisions, and those of their conversions that have come.
        self._decisions: defaultdict[int, Floats] = defaultdict(lambda: np.zeros(arms))
        self._converted: defaultdict[int, Floats] = defaultdict(lambda: np.zeros(arms))
        # The conversions still to come: when, and in which cell, epoch·arms + arm.
        self._due: Floats = np.empty(0)
        self._cells = np.empty(0, np.int64)

    def add(
        self, epoch: int, probabilities: tuple[float, ...], totals: Totals, *, span: tuple[int, int]
    ) -> None:
        """Add the decisions made in `span`, given the outcomes that they will have in the end."""
        self._probabilities[epoch] = probabilities
        self._decisions[epoch] += totals.decisions
        arms = np.repeat(np.arange(self._arms), self._conversions(totals).astype(int))
        made = self._random.uniform(*span, len(arms))
        self._due = np.concatenate((self._due, made + self._waits(self._quick[arms])))
        self._cells = np.concatenate((self._cells, epoch * self._arms + arms))

    def remove(self, epoch: int, totals: Totals) -> None:
        """Remove decisions that have been folded."""
        self._decisions[epoch] -= totals.decisions
        self._converted[epoch] -= self._conversions(totals)

    def pending(self, *, now: int) -> OpenDecisions:
        come = self._due <= now
        for cell, count in zip(*np.unique(self._cells[come], return_counts=True), strict=True):
            self._converted[int(cell) // self._arms][cell % self._arms] += count
        self._due, self._cells = self._due[~come], self._cells[~come]
        epochs, hit = [], self._scale.of_one(1)
        for epoch, decisions in list(self._decisions.items()):
            count = self._converted[epoch]
            if decisions.any():
                rewarded = Totals.of(decisions, count, count * hit, count * hit)
                epochs.append(PendingEpoch(epoch, self._probabilities[epoch], rewarded))
            else:
                del self._decisions[epoch], self._converted[epoch]
        return OpenDecisions(epochs=[epochs], decisions=now)

    def _conversions(self, totals: Totals) -> Floats:
        return self._scale.origin * totals.count + self._scale.unit * totals.total

    def _waits(self, quick: Floats) -> Floats:
        delays, chance = self._delays, self._random.random(len(quick))
        hour = delays.per_day / 24
        mean = delays.mean_delay_hours * hour
        slow = -mean * np.log1p(chance * np.expm1(-delays.window / mean))
        is_quick = self._random.random(len(quick)) < quick
        return np.where(is_quick, chance * min(hour, delays.window), slow)
