"""Where one batch ends. Its bounds depend on counts and times alone, never on outcomes."""

import numpy as np
from numpy.typing import NDArray

from fanmill.domain.metrics import Metric
from fanmill.domain.values import Millis

LARGEST_BATCH = 5000
LONGEST_BATCH_MILLIS = 60_000
SUB_GAUSSIAN_DECISIONS_PER_ARM = 10


def smallest_batch(metric: Metric, active_arms: int) -> int:
    """A sub-Gaussian comparison needs both arms of a pair within the same batch."""
    return SUB_GAUSSIAN_DECISIONS_PER_ARM * active_arms if metric.type == "sub_gaussian" else 1


def full_batch(metric: Metric, *, folded: int, active_arms: int) -> int:
    """The size at which a batch closes: 2% of the decisions that came before it."""
    return max(smallest_batch(metric, active_arms), min(folded // 50, LARGEST_BATCH))


def closing_time(metric: Metric, first: Millis) -> Millis:
    """When a batch that is not full closes, given the time of its first decision."""
    return first + min(LONGEST_BATCH_MILLIS, metric.window_millis)


def cut_batch(
    metric: Metric, times: NDArray[np.int64], *, folded: int, active_arms: int, now: Millis
) -> int:
    """How many of the unfolded decisions made at `times` form the next batch; 0 while it is open.

    `times` is in the order made, and holds all of them or at least a full batch.
    """
    smallest = smallest_batch(metric, active_arms)
    if len(times) < smallest:
        return 0
    full = full_batch(metric, folded=folded, active_arms=active_arms)
    closes = closing_time(metric, int(times[0]))
    after = np.flatnonzero(times[:full] >= closes)
    if len(after):
        return max(int(after[0]), smallest)
    if len(times) >= full:
        return full
    return len(times) if now >= closes else 0
