"""GrowthBook's sequential test, from its own `gbstats` package, on each arm's pooled totals."""

from gbstats.frequentist.tests import SequentialConfig, SequentialTwoSidedTTest
from gbstats.models.statistics import SampleMeanStatistic


def shown_worse(totals, arm: int, than: int, *, alpha: float) -> bool:
    """`totals` has three rows by arm: count, sum and sum of squares."""
    if totals[0, [arm, than]].min() < 2:
        return False
    one, other = (
        SampleMeanStatistic(n=int(count), sum=total, sum_squares=squares)
        for count, total, squares in totals[:, [arm, than]].T.tolist()
    )
    config = SequentialConfig(alpha=alpha, difference_type="absolute")
    return SequentialTwoSidedTTest(one, other, config).compute_result().ci[0] > 0
