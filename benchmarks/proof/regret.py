"""Each policy's regret after a million decisions."""

import numpy as np
from harness import INSTANCES, flags, head, mean, repeat, row

from fanmill.lab.simulation import theory
from fanmill.lab.simulation.scenario import start
from fanmill.policies import EpsilonGreedy, ExploreThenCommit, SuccessiveElimination, Thompson

HORIZON = 10**6
SCENARIOS = [INSTANCES[name] for name in "ABC"]
POLICIES = {
    "ε-greedy, 0.1": lambda gap: EpsilonGreedy(),
    "ε-greedy, `decay_scale` 1,000": lambda gap: EpsilonGreedy(decay_scale=1000),
    "Explore then commit, told the true gap": lambda gap: ExploreThenCommit(
        horizon=HORIZON, gap=gap
    ),
    "Elimination, `anytime`": lambda gap: SuccessiveElimination(),
    "Thompson, `floor` 0.05": lambda gap: Thompson(),
    "Thompson, `floor` 0": lambda gap: Thompson(floor=0),
}


def one_run(scenario, policy, seed):
    run = start(scenario, policy, HORIZON, seed)
    run.advance(HORIZON)
    rest = np.array(run.analysis.allocation.probabilities) * (HORIZON - run.decisions)
    return theory.regret(scenario.gaps, run.pulls + rest)


def main():
    options = flags(__doc__, runs=40).parse_args()
    head("Policy", "A", "B", "C")
    row("Even split", *(f"{HORIZON * scenario.gaps.mean():,.0f}" for scenario in SCENARIOS))
    for name, policy in POLICIES.items():
        cells = (
            mean(repeat(options, one_run, scenario, policy(float(np.sort(scenario.gaps)[1]))))
            for scenario in SCENARIOS
        )
        row(name, *cells)


if __name__ == "__main__":
    main()
