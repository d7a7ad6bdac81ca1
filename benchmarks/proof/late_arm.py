"""The base rate climbs from 2% to 8%, and an arm 20% worse than the best joins halfway."""

import numpy as np
from harness import climb, flags, head, repeat, row, share

from fanmill.domain.metrics import Metric
from fanmill.engine.design import Design
from fanmill.lab.run import Run
from fanmill.lab.sources import Distribution
from fanmill.policies import EpsilonGreedy, Fixed, Thompson

HORIZON = 400_000
BEST, LATE = 1, 2
MERITS = np.array([0.9, 1.0, 0.8])


def one_run(policy, seed):
    """The leader, the last allocation, and the arm with the highest mean over all time."""
    random = np.random.default_rng(seed)
    source = Distribution(Metric(), lambda at: MERITS * climb(at, HORIZON), random)
    run = Run(Design(policy=policy, reward=Metric()), ["control", "best"], [source], random)
    run.advance(HORIZON // 2)
    run.add_arm("late")
    run.advance(HORIZON)
    findings = run.analysis.findings(forecast=False)
    pooled = np.argmax([arm.mean for arm in findings.metrics[0].arms])
    return findings.leader, run.analysis.allocation.probabilities, pooled


def main():
    options = flags(__doc__, runs=60).parse_args()
    head(
        "Policy",
        "The best arm leads",
        "It has the most traffic",
        "Its mean share",
        "The late arm leads",
        "Pooled means pick the late arm",
    )
    for name, policy in {
        "ε-greedy": EpsilonGreedy(),
        "Thompson": Thompson(),
        "Even": Fixed(),
    }.items():
        leaders, allocations, pooled = map(
            np.array, zip(*repeat(options, one_run, policy), strict=True)
        )
        row(
            name,
            share(leaders == BEST),
            share(allocations.argmax(axis=1) == BEST) if policy.adaptive else "–",
            f"{allocations[:, BEST].mean():.0%}",
            share(leaders == LATE),
            share(pooled == LATE),
        )


if __name__ == "__main__":
    main()
