"""How many decisions it takes until one arm is left."""

import numpy as np
from harness import DELTA, ENDLESS, INSTANCES, flags, head, mean, repeat, row
from msgspec.structs import replace

from fanmill.domain.batches import full_batch
from fanmill.inference.aggregates import Totals
from fanmill.lab.simulation import theory
from fanmill.lab.simulation.scenario import start
from fanmill.lab.sources import Distribution
from fanmill.policies import SuccessiveElimination

DELAY = 2000


def ours(scenario, rule, seed):
    run = start(scenario, SuccessiveElimination(rule=rule), ENDLESS, seed)
    run.advance(ENDLESS)
    return run.decisions, scenario.gaps[run.analysis.allocation.winner] > 0


def theirs(scenario, seed):
    """The same batches, dropping each arm that gbstats shows to be below the leader."""
    from growthbook import shown_worse

    random = np.random.default_rng(seed)
    source = Distribution(scenario.metric, scenario.means, random)
    arms = len(scenario.means)
    active, totals, decisions = np.ones(arms, bool), Totals.zeros(arms), 0
    while active.sum() > 1:
        size = full_batch(scenario.metric, folded=decisions, active_arms=active.sum())
        totals += source.draw(random.multinomial(size, active / active.sum()), position=0)
        decisions += size
        leader = np.where(active, totals.total / np.maximum(totals.count, 1), -np.inf).argmax()
        for arm in np.flatnonzero(active):
            if arm != leader and shown_worse(totals, arm, leader, alpha=DELTA / (arms - 1)):
                active[arm] = False
    return decisions, scenario.gaps[active.argmax()] > 0


def cell(results):
    decisions, wrong = zip(*results, strict=True)
    return f"{mean(decisions)} ({sum(wrong)}/{len(wrong)})"


def main():
    parser = flags(__doc__, runs=600, gbstats=True)
    parser.add_argument("--instances", nargs="+", choices=INSTANCES, default=list(INSTANCES))
    options = parser.parse_args()
    print("Mean ± standard error (wrong winners/runs)")
    ours_columns = ["`anytime`", f"The same, {DELAY:,} late", "`phased`", "Lower bound"]
    head("Instance", *(["`gbstats`"] if options.gbstats else ours_columns))
    for name in options.instances:
        scenario = INSTANCES[name]
        # Instance E takes a million decisions a run, and over a hundred million when phased.
        runs = options.runs // (4 if name == "E" else 1)
        phased_runs = runs // (40 if name == "E" else 4)
        if options.gbstats:
            row(name, cell(repeat(options, theirs, scenario, runs=max(runs // 4, 2))))
            continue
        late = replace(scenario, delay=DELAY)
        row(
            name,
            cell(repeat(options, ours, scenario, "anytime", runs=max(runs, 2))),
            cell(repeat(options, ours, late, "anytime", runs=max(runs // 3, 2))),
            cell(repeat(options, ours, scenario, "phased", runs=max(phased_runs, 2))),
            f"{theory.fewest_decisions(scenario.means, sigma=scenario.sigma, delta=DELTA):,.0f}",
        )


if __name__ == "__main__":
    main()
