"""The shrunk lift, for the winner's curse: a test tends to end when its winner looks best."""

from fanmill.domain.findings import Comparison

# Chosen by simulation, to cancel the bias at the moment that the interval leaves 0.
SHRINKAGE = 0.3


def shrunk_share(comparison: Comparison) -> float | None:
    """The share of the difference d to keep: d²/(d² + 0.3·r²), r being the interval's half-width.

    The lift is shrunk by the same share. The result is the posterior mean under a normal prior
    about 0 whose scale is taken from d itself. About 77% is kept as the interval leaves 0, and more
    as further data narrows the interval.
    """
    if not comparison.difference or comparison.interval is None:
        return None
    low, high = comparison.interval
    return 1 / (1 + SHRINKAGE * ((high - low) / 2 / comparison.difference) ** 2)
