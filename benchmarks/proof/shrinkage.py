"""How high a winner's lift runs when the test stops, as measured and as shrunk for quoting."""

from harness import ENDLESS, flags, head, repeat, row, share

from fanmill.inference.shrinkage import shrunk_share
from fanmill.lab.simulation.scenario import Scenario, start
from fanmill.lab.spread import spread
from fanmill.policies import DEFAULT_POLICY

# The control's rate, the true lift, and the budget that the win must come within.
CASES = [
    (0.05, 0.2, ENDLESS),
    (0.05, 0.1, ENDLESS),
    (0.05, 0.1, 30_000),
    (0.3, 0.2, ENDLESS),
    (0.01, 0.4, ENDLESS),
    (0.05, 1.0, ENDLESS),
]


def one_run(rate, lift, budget, seed):
    """Nothing unless the better arm won, with a lift to show."""
    run = start(Scenario(means=(rate, rate * (1 + lift))), DEFAULT_POLICY, budget, seed)
    run.advance(budget)
    found = run.analysis.findings(forecast=False).metrics[0].arms[1].versus_control
    if run.analysis.allocation.winner != 1 or found.lift is None:
        return None
    return found.lift, found.lift * shrunk_share(found, run.analysis.design.stop)


def percent(lifts):
    found = spread(list(lifts))
    return f"{found.mean:+.1%} ± {100 * found.standard_error:.1f}"


def main():
    options = flags(__doc__, runs=400).parse_args()
    head("Control's rate", "True lift", "Budget", "Won, with a lift", "Measured", "Shrunk")
    for rate, lift, budget in CASES:
        runs = repeat(options, one_run, rate, lift, budget)
        measured, shrunk = zip(*filter(None, runs), strict=True)
        limit = "none" if budget == ENDLESS else f"{budget:,}"
        won = share(map(bool, runs))
        row(f"{rate:.0%}", f"{lift:+.0%}", limit, won, percent(measured), percent(shrunk))


if __name__ == "__main__":
    main()
