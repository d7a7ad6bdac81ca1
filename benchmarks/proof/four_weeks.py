"""The test that the proofs of the planned end share: 5% at the control, 60,000 users in 28 days."""

from collections.abc import Callable

import numpy as np

from fanmill.app.management.specs import resolve
from fanmill.domain.values import DAY_MILLIS
from fanmill.engine.design import Design
from fanmill.lab.arrivals import Arrivals, RewardDelays
from fanmill.lab.run import Run
from fanmill.lab.sources import Distribution
from fanmill.lab.traffic import Traffic

RATE, USERS, DAYS = 0.05, 60_000, 28
PER_DAY = USERS / DAYS
STEADY = Traffic(PER_DAY)
# A run spends most of its time on its tiny first batches. Under `whole_weeks` their looks can only
# take a variant out or hold it back, so leaving them out cannot hide a wrong win.
COARSE = 500


def design_of(**written) -> Design:
    """What the service makes of a spec with only these fields, with its real defaults."""
    return resolve({"key": "proof", "arms": ["a", "b"], **written})


def start(
    design: Design,
    rates: Callable[[float], list[float]],
    seed,
    *,
    traffic: Traffic = STEADY,
    waits: bool = False,
    smallest_batch: int = 1,
) -> Run:
    """`rates` gives each arm's rate from the time in days.

    With `waits`, outcomes settle when the reward's window ends, and until then arms may be held.
    """
    random, arms = np.random.default_rng(seed), len(rates(0))
    source = Distribution(
        design.reward, lambda at: np.array(rates(traffic.time_of(at) / DAY_MILLIS)), random
    )
    delays = RewardDelays(
        per_day=traffic.made_before(DAY_MILLIS),
        window_days=design.reward.window_millis / DAY_MILLIS,
    )
    return Run(
        design,
        "abc"[:arms],
        [source],
        random,
        traffic=traffic,
        smallest_batch=smallest_batch,
        delay=delays.window if waits else 0,
        arrivals=Arrivals(delays, design.reward, arms, random) if waits else None,
    )


def finish(run: Run) -> Run:
    """Run to the end or, with no duration, for 28 days."""
    has_end = run.analysis.design.stop.duration_seconds
    run.advance(10**10 if has_end else run.traffic.made_before(DAYS * DAY_MILLIS))
    return run


def lifted(lift: float, day: float) -> list[float]:
    return [RATE, RATE * (1 + lift)]
