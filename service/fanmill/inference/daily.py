"""Each arm's difference from the control within each day, in which a fading effect shows."""

from typing import Self

import numpy as np

from fanmill.domain.allocation import CONTROL
from fanmill.domain.values import DAY_MILLIS, Millis, Strict
from fanmill.inference.evidence import Evidence

KEPT_DAYS = 120
# A day with less, about 20 outcomes of each arm, shows nothing.
FEWEST_WEIGHT = 10


class DayStart(Strict, frozen=True, array_like=True):
    """The estimates as they stood when a day's first batch was folded.

    By arm, against the control: the estimate's weight, and that times the difference. Both are sums
    over the folded outcomes, so a day's own part is their growth until the next day's start.
    """

    # In days since 1970, UTC.
    day: int
    weights: list[float]
    scores: list[float]

    @classmethod
    def of(cls, day: int, evidence: Evidence) -> Self:
        difference, _, weight = evidence.estimate(np.arange(evidence.arms), CONTROL)
        return cls(day, weight.tolist(), (weight * difference).tolist())


def note_day(days: list[DayStart], at: Millis, evidence: Evidence) -> None:
    """Call this before folding a batch that begins at this time."""
    if not days or at // DAY_MILLIS > days[-1].day:
        days.append(DayStart.of(at // DAY_MILLIS, evidence))
        del days[:-KEPT_DAYS]


def by_day(
    days: list[DayStart], evidence: Evidence
) -> list[tuple[int, list[tuple[float, float] | None]]]:
    """Each day, with each arm's scaled difference from the control and its standard error."""
    variances = [evidence.variance([arm, CONTROL]) for arm in range(evidence.arms)]

    def of_arm(start: DayStart, end: DayStart, arm: int) -> tuple[float, float] | None:
        is_new = arm >= len(start.weights)
        weight = end.weights[arm] - (0 if is_new else start.weights[arm])
        score = end.scores[arm] - (0 if is_new else start.scores[arm])
        if arm == CONTROL or weight < FEWEST_WEIGHT or not variances[arm]:
            return None
        return score / weight, (variances[arm] / weight) ** 0.5

    return [
        (start.day, [of_arm(start, end, arm) for arm in range(len(end.weights))])
        for start, end in zip(days, [*days[1:], DayStart.of(0, evidence)], strict=False)
    ]
