"""The shrunk lift, for the winner's curse: a test tends to end when its winner looks best."""

from fanmill.domain.findings import Comparison
from fanmill.domain.stop import StopRules

# Chosen by simulation, to cancel the bias at the moment that the interval leaves 0.
SHRINKAGE = 0.3
# Within a duration the bias is larger, since a small lift wins only where it was lucky.
SHRINKAGE_WITH_DURATION = 0.4


def shrunk_share(comparison: Comparison, stop: StopRules) -> float | None:
    """The share of the difference d to keep: d²/(d² + k·r²), r being the interval's half-width.

    The lift is shrunk by the same share. The result is the posterior mean under a normal prior
    about 0 whose scale is taken from d itself. About three quarters are kept as the interval leaves
    0, and more as further data narrows the interval.
    """
    if not comparison.difference or comparison.interval is None:
        return None
    low, high = comparison.interval
    shrinkage = SHRINKAGE_WITH_DURATION if stop.duration_seconds else SHRINKAGE
    return 1 / (1 + shrinkage * ((high - low) / 2 / comparison.difference) ** 2)
