"""What holding arms back saves and costs under a 7-day window, and that the guarantee stands."""

import numpy as np
from harness import ENDLESS, flags, head, mean, repeat, row, share

from fanmill.lab.arrivals import RewardDelays
from fanmill.lab.simulation import theory
from fanmill.lab.simulation.scenario import Scenario, start
from fanmill.policies import DEFAULT_POLICY

PER_DAY = 20_000
# The true rates, and the shares of their conversions that come within the hour.
CASES = {
    "5%, 6%, and a broken arm at 1%": ((0.05, 0.06, 0.01), (0.6,)),
    "4%, 4.5%, 5%, 6%": ((0.04, 0.045, 0.05, 0.06), (0.6,)),
    "5% that is 90% quick; 6% that is 10% quick": ((0.05, 0.06), (0.9, 0.1)),
}
# The hardest cases for the guarantee: the second arm is the best, by nothing or next to nothing.
TIES = {
    "A/A": ((0.05, 0.05), (0.6,)),
    "5% that is all quick; 5.01% that is never quick": ((0.05, 0.0501), (1, 0)),
}
TIE_DAYS = 14


def run_of(means, quick, steer_early, seed, *, until=ENDLESS):
    delays = RewardDelays(per_day=PER_DAY, window_days=7, quick=quick, steer_early=steer_early)
    scenario = Scenario(means=means, rewards=delays)
    run = start(scenario, DEFAULT_POLICY, ENDLESS, seed)
    run.advance(until)
    return scenario, run


def to_the_verdict(means, quick, steer_early, seed):
    scenario, run = run_of(means, quick, steer_early, seed)
    wrong = scenario.gaps[run.analysis.allocation.winner] > 0
    return theory.regret(scenario.gaps, run.pulls), run.decisions / PER_DAY, wrong, run.first_hold


def tied(means, quick, seed):
    _, run = run_of(means, quick, True, seed, until=TIE_DAYS * PER_DAY)
    return run.analysis.allocation.arms[1].state == "eliminated", run.first_hold is not None


def main():
    options = flags(__doc__, runs=150).parse_args()
    lost, days = "Conversions lost: waiting; holding back", "Days to the verdict"
    head("Rates", lost, days, "First hold, median", "Best arm eliminated")
    for name, case in CASES.items():
        waiting, holding = (
            list(zip(*repeat(options, to_the_verdict, *case, early), strict=True))
            for early in (False, True)
        )
        hours = np.median([24 * first / PER_DAY for first in holding[3] if first])
        row(
            name,
            f"{mean(waiting[0])}; {mean(holding[0])}",
            f"{np.mean(waiting[1]):.1f}; {np.mean(holding[1]):.1f}",
            f"{hours:.1f} h",
            f"{share(waiting[2])}; {share(holding[2])}",
        )
    head(f"Rates, for {TIE_DAYS} days", "Some arm is held back", "The second arm is eliminated")
    for name, case in TIES.items():
        eliminated, held = zip(*repeat(options, tied, *case), strict=True)
        row(name, share(held), share(eliminated))


if __name__ == "__main__":
    main()
