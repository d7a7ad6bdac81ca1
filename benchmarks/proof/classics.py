"""The textbook results: the phased rule's guarantees, and the regret of ETC and ε-greedy."""

from math import log, log2

import numpy as np
from harness import ENDLESS, INSTANCES, flags, head, mean, repeat, row, share

from fanmill.engine.analysis import Analysis
from fanmill.inference.totals import Batch, EpochTotals
from fanmill.lab.simulation import theory
from fanmill.lab.simulation.scenario import Scenario, start
from fanmill.lab.sources import Distribution
from fanmill.policies import EpsilonGreedy, ExploreThenCommit, SuccessiveElimination

DECADES = (10**4, 10**5, 10**6)
DECAY_SCALE = 1000


def phased_run(scenario, seed):
    """Whether each of the three guarantees held."""
    run = start(scenario, SuccessiveElimination(rule="phased"), ENDLESS, seed)
    gaps, sigma = scenario.gaps, scenario.metric.spread
    close, phase = True, 1
    while not run.over:
        # Phases differ fourfold in length, so a look at each doubling sees every one.
        phase = run.analysis.findings(forecast=False).progress["phase"]
        close &= gaps[run.analysis.allocation.active].max() <= 8 * 2.0**-phase * sigma
        run.advance(max(2 * run.decisions, 50))
    in_time = phase <= log2(8 * sigma / np.sort(gaps)[1])
    return gaps[run.analysis.allocation.winner] == 0, close, in_time


def etc_run(gap, horizon, seed):
    """One batch of exactly m pulls an arm, as the bounds assume."""
    scenario = Scenario(means=(0.0, gap), sigma=1.0)
    policy = ExploreThenCommit(horizon=horizon, gap=gap)
    pulls = [policy.pulls(arms=2, sigma=1)] * 2
    source = Distribution(scenario.metric, scenario.means, np.random.default_rng(seed))
    step = EpochTotals.of(1, [0.5, 0.5], source.draw(np.array(pulls), position=0))
    analysis = Analysis.start(scenario.design(policy), scenario.arm_keys)
    analysis.fold(0, Batch(decisions=sum(pulls), first_at=0, last_at=0, steps=[step]), now=0)
    return gap * pulls[0] + scenario.gaps[analysis.allocation.winner] * (horizon - sum(pulls))


def greedy_run(policy, seed):
    scenario = INSTANCES["G"]
    run = start(scenario, policy, DECADES[-1], seed)
    regrets = []
    for decisions in DECADES:
        run.advance(decisions)
        regrets.append(theory.regret(scenario.gaps, run.pulls))
    return np.diff(regrets)


def main():
    options = flags(__doc__, runs=60).parse_args()
    head("Instance", "The best arm wins", "Active arms have Δ ≤ 8εσ", "Ends by phase log₂(8σ/Δ)")
    for name in "CDG":
        held = zip(*repeat(options, phased_run, INSTANCES[name]), strict=True)
        row(name, *map(share, held))

    head("n, Δ", "m", "Regret", "mΔ + (n − 2m)Δ·exp(−mΔ²/4)", "min{nΔ, Δ + (4/Δ)(1 + ln⁺(nΔ²/4))}")
    for horizon, gap in ((1000, 0.5), (1000, 0.1), (10_000, 0.1), (100, 0.1)):
        pulls = ExploreThenCommit(horizon=horizon, gap=gap).pulls(arms=2, sigma=1)
        first = theory.etc_regret_bound(np.array([0, gap]), pulls=pulls, horizon=horizon, sigma=1)
        second = min(horizon * gap, gap + 4 / gap * (1 + max(0, log(horizon * gap**2 / 4))))
        regrets = repeat(options, etc_run, gap, horizon, runs=20 * options.runs)
        row(f"{horizon:,}, {gap}", pulls, mean(regrets), f"{first:.1f}", f"{second:.1f}")

    gaps, runs = INSTANCES["G"].gaps, max(options.runs // 4, 2)
    head("ε-greedy on G", "From 10⁴ to 10⁵ decisions", "From 10⁵ to 10⁶", "Theory")
    steady = np.array(repeat(options, greedy_run, EpsilonGreedy(), runs=runs)) / np.diff(DECADES)
    limit = theory.epsilon_greedy_rate(gaps, epsilon=0.1)
    row("ε = 0.1: regret per decision", *map(mean, steady.T), f"{limit:.4f}")
    decay = EpsilonGreedy(decay_scale=DECAY_SCALE)
    decaying = np.array(repeat(options, greedy_run, decay, runs=runs))
    decade = DECAY_SCALE * gaps.sum() * log(10)
    row(f"`decay_scale` {DECAY_SCALE:,}: regret added", *map(mean, decaying.T), f"{decade:,.0f}")


if __name__ == "__main__":
    main()
