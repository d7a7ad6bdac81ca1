"""Do the lifts that a team would quote for its winners add up to their true lifts?

Each run is a test under the defaults, with a true lift drawn from a prior. A winner's lift is read
at the end of a week, so the coarse batches do not bear on it. It fails if a sum is off by over 15%.
"""

import sys
from functools import partial

import numpy as np
from four_weeks import COARSE, design_of, finish, lifted, start
from harness import flags, head, repeat, row

from fanmill.inference.shrinkage import shrunk_share

DEFAULTS = design_of()
MOST_ERROR = 0.15


def mixture(random):
    return random.normal(0, 0.15 if random.random() < 0.2 else 0.02)


def heavy_tails(random):
    return 0.04 * random.standard_t(3)


PRIORS = {
    "Normal: σ is 2% in four tests of five, and 15% in the fifth": mixture,
    "Student's t with 3 degrees of freedom, times 4%": heavy_tails,
}


def one_run(prior, seed):
    """A winner's true, measured and shrunk lift. Nothing if there is no lift to quote."""
    random = np.random.default_rng(seed)
    true = float(np.clip(prior(random), -1, 1))
    run = finish(start(DEFAULTS, partial(lifted, true), random, smallest_batch=COARSE))
    if run.analysis.allocation.winner != 1:
        return None
    found = run.analysis.findings(forecast=False).metrics[0].arms[1].versus_control
    return found.lift and (true, found.lift, found.lift * shrunk_share(found, DEFAULTS.stop))


def excess(lifts, true):
    """How far the sum is above the true sum, with the standard error of a ratio."""
    ratio = lifts.sum() / true.sum()
    error = np.std(lifts - ratio * true, ddof=1) * len(true) ** 0.5 / true.sum()
    return f"{ratio - 1:+.1%} ± {100 * error:.1f}"


def main():
    options, missed = flags(__doc__, runs=2000).parse_args(), []
    head("True lifts", "Winners", "Their mean true lift", "Measured sum", "Shrunk sum")
    for name, prior in PRIORS.items():
        true, measured, shrunk = np.array(list(filter(None, repeat(options, one_run, prior)))).T
        row(name, len(true), f"{true.mean():+.1%}", excess(measured, true), excess(shrunk, true))
        if abs(shrunk.sum() / true.sum() - 1) > MOST_ERROR:
            missed.append(name)
    if missed:
        sys.exit(f"The shrunk lifts are off by over {MOST_ERROR:.0%} for: {'; '.join(missed)}")


if __name__ == "__main__":
    main()
