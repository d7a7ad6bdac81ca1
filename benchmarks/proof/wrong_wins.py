"""Identical arms under the defaults: how often is one given variant shown to beat the control?

It fails if that is over δ/2, or if a change of duration that counts at once does no harm, which
would mean that the peeking is too weak to test anything.
"""

import sys
from functools import partial

import numpy as np
from four_weeks import (
    COARSE,
    DAYS,
    PER_DAY,
    RATE,
    STEADY,
    design_of,
    finish,
    lifted,
    start,
)
from harness import DELTA, climb, flags, head, mean, rate, repeat, row
from msgspec.structs import replace

from fanmill.domain.values import DAY_MILLIS
from fanmill.engine.analysis import Analysis
from fanmill.lab.numeric import NumericShape
from fanmill.lab.run import Run
from fanmill.lab.sources import Amounts, Distribution

DAY_SECONDS, WINDOW_DAYS, LONGER_DAYS = 86400, 7, 90
DEFAULTS = design_of()
LONG_WINDOW = design_of(reward={"window_seconds": WINDOW_DAYS * DAY_SECONDS})
REVENUE = design_of(reward={"type": "numeric"})


def drift(seed):
    return finish(start(DEFAULTS, lambda day: [climb(day, DAYS)] * 2, seed, smallest_batch=COARSE))


def three_arms(seed):
    return finish(start(DEFAULTS, lambda day: [RATE] * 3, seed, smallest_batch=COARSE))


def holds(seed):
    return finish(start(LONG_WINDOW, partial(lifted, 0), seed, waits=True, smallest_batch=COARSE))


def revenue(seed):
    random = np.random.default_rng(seed)
    source = Amounts(NumericShape(buyers=RATE), (3.0, 3.0), random)
    return finish(Run(REVENUE, "ab", [source], random, traffic=STEADY, smallest_batch=COARSE))


class Watched(Distribution):
    """Also keeps each day's lead of the variant, in conversions beyond the base rate."""

    def __init__(self, random):
        super().__init__(LONG_WINDOW.reward, (RATE, RATE), random)
        self.leads = np.zeros(LONGER_DAYS + WINDOW_DAYS + 1)

    def draw(self, pulls, *, position):
        drawn = super().draw(pulls, position=position)
        control, variant = drawn.total - RATE * drawn.count
        self.leads[STEADY.time_of(position) // DAY_MILLIS] += variant - control
        return drawn


def peeking(seed, *, counts_at_once=False):
    """Each morning someone reads the day that is about to be folded, and sets the duration by it.

    A longer duration means a smaller stake, so a bad day gets 90 days and a good one 28.
    """
    random = np.random.default_rng(seed)
    source, delay = Watched(random), round(WINDOW_DAYS * PER_DAY)
    run = Run(
        LONG_WINDOW, "ab", [source], random, traffic=STEADY, delay=delay, smallest_batch=COARSE
    )
    for day in range(len(source.leads)):
        if run.over:
            break
        before = run.analysis.design.stop
        looks_bad = day >= WINDOW_DAYS and source.leads[day - WINDOW_DAYS] < 0
        stop = replace(before, duration_seconds=(LONGER_DAYS if looks_bad else DAYS) * DAY_SECONDS)
        if stop != before:
            run.analysis = Analysis.load(replace(LONG_WINDOW, stop=stop), run.analysis.dump())
            # A change that is dated at the start sizes the stakes on the open days too.
            run.analysis.reconsider(before, now=0 if counts_at_once else run.now)
        run.advance(STEADY.made_before((day + 1) * DAY_MILLIS))
    return run


UNSOUND = "The same, if the change counted at once"
CASES = {
    "The base rate climbs from 2% to 8%": drift,
    "Three arms": three_arms,
    "A 7-day window, with holds": holds,
    "Revenue, `numeric`": revenue,
    "90 days whenever the oldest open day looks bad": peeking,
    UNSOUND: partial(peeking, counts_at_once=True),
}


def one_run(case, seed):
    run = case(seed)
    allocation = run.analysis.allocation
    lost = allocation.arms[0].elimination
    is_called_better = allocation.winner == 1 or (lost is not None and lost.by == 1)
    return is_called_better, run.now / DAY_MILLIS


def main():
    options, missed = flags(__doc__, runs=600).parse_args(), []
    head("Identical arms", "The variant is called better", "Mean days")
    for name, case in CASES.items():
        called, days = zip(*repeat(options, one_run, case), strict=True)
        row(name, rate(called), mean(days))
        if (np.mean(called) > DELTA / 2) != (name == UNSOUND):
            missed.append(name)
    if missed:
        sys.exit(f"On the wrong side of δ/2: {'; '.join(missed)}")


if __name__ == "__main__":
    main()
