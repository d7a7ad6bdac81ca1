"""An estimate to quote for a winner. The plain one runs high: a test ends when it looks best."""

from fanmill.domain.findings import Comparison

# Chosen by simulation, to cancel the bias at the moment that the interval leaves 0.
SHRINKAGE = 0.3


def shrunk_share(comparison: Comparison) -> float | None:
    """What to keep of the difference d and its lift: d²/(d² + 0.3·r²), r being the half-width.

    That is the posterior mean under a normal prior about 0 whose scale is taken from d itself.
    It keeps about 77% as the interval leaves 0, and more as further data narrows the interval.
    """
    if not comparison.difference or comparison.interval is None:
        return None
    low, high = comparison.interval
    return 1 / (1 + SHRINKAGE * ((high - low) / 2 / comparison.difference) ** 2)
