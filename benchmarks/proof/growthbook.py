"""GrowthBook's tests, from its own `gbstats` package, on each arm's pooled totals."""

from math import log

import numpy as np
from gbstats.frequentist.tests import (
    FrequentistConfig,
    SequentialConfig,
    SequentialTwoSidedTTest,
    TwoSidedTTest,
)
from gbstats.models.statistics import (
    RatioStatistic,
    RegressionAdjustedStatistic,
    SampleMeanStatistic,
)


def shown_worse(totals, arm: int, than: int, *, alpha: float) -> bool:
    pair = [(totals.count[a], totals.total[a], totals.squares[a]) for a in (arm, than)]
    if min(count for count, _, _ in pair) < 2:
        return False
    # gbstats' interval is never narrower than √(2·ln(1/α)) standard errors, so most calls to it can
    # be skipped.
    lead = pair[1][1] / pair[1][0] - pair[0][1] / pair[0][0]
    variance = sum((squares - total**2 / count) / count**2 for count, total, squares in pair)
    if lead <= 0 or lead**2 < -2 * log(alpha) * variance:
        return False
    one, other = (
        SampleMeanStatistic(n=int(count), sum=total, sum_squares=squares)
        for count, total, squares in pair
    )
    config = SequentialConfig(alpha=alpha, difference_type="absolute")
    return SequentialTwoSidedTTest(one, other, config).compute_result().ci[0] > 0


def variant_wins(users, hits, *, alpha: float) -> list[bool]:
    """From the running totals of a 0/1 outcome, by look and arm: whether the second arm wins.

    The tests are the sequential one with its default tuning, the same tuned to the last look's
    users, and the test of fixed length at that look. A sequential test stops at its first verdict.
    """

    def interval(look, test, config):
        arms = zip(users[look].tolist(), hits[look].tolist(), strict=True)
        return test(*(SampleMeanStatistic(n, k, k) for n, k in arms), config).compute_result().ci

    rates = hits / users
    variance = (rates * (1 - rates) / users).sum(axis=1)
    # As in `shown_worse`, the other looks can have no verdict.
    looks = np.flatnonzero(np.diff(rates).ravel() ** 2 > -2 * log(alpha) * variance)
    shared, wins = {"alpha": alpha, "difference_type": "absolute"}, []
    for tuning in ({}, {"sequential_tuning_parameter": int(users[-1].sum())}):
        config = SequentialConfig(**shared, **tuning)
        intervals = (interval(look, SequentialTwoSidedTTest, config) for look in looks)
        wins.append(next((low > 0 for low, high in intervals if low > 0 or high < 0), False))
    return [*wins, interval(-1, TwoSidedTTest, FrequentistConfig(**shared))[0] > 0]


def better_of_two(sums, *, kind: str, alpha: float) -> int | None:
    """From each arm's sums of products of 1, the outcome, and a covariate or a denominator."""
    config = SequentialConfig(alpha=alpha, difference_type="absolute")
    test = SequentialTwoSidedTTest(*(_statistic(arm.tolist(), kind) for arm in sums), config)
    low, high = test.compute_result().ci
    return 1 if low > 0 else 0 if high < 0 else None


def _statistic(sums, kind: str):
    n = int(sums[0][0])
    outcome, other = (SampleMeanStatistic(n, sums[0][k], sums[k][k]) for k in (1, 2))
    if kind == "cuped":
        # The test works out theta itself.
        return RegressionAdjustedStatistic(n, outcome, other, sums[1][2], theta=0)
    return RatioStatistic(n, outcome, other, sums[1][2]) if kind == "ratio" else outcome
