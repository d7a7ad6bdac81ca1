"""Identical arms, looked at all the time: how often is the worst-off arm ever called worse?"""

from itertools import permutations
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from harness import DELTA, climb, flags, head, repeat, row
from msgspec.structs import replace

from fanmill.domain.metrics import Metric
from fanmill.engine.analysis import Analysis
from fanmill.engine.design import Design
from fanmill.inference.aggregates import Totals
from fanmill.lab.run import Run
from fanmill.lab.sources import Distribution
from fanmill.policies import AnyPolicy, EpsilonGreedy, Fixed, Thompson

LOOKS, HORIZON = 300, 60_000


class Case(NamedTuple):
    policy: AnyPolicy
    climbs: bool = True
    # What happens halfway.
    change: str | None = None
    delay: int = 0


CASES = {
    "2 arms, steady at 5%": Case(Fixed(), climbs=False),
    "A third arm joins halfway up the climb": Case(Fixed(), change="add"),
    "90/10, then 50/50, on the climb": Case(Fixed(weights={"a": 9, "b": 1}), change="even"),
    "ε-greedy on the climb": Case(EpsilonGreedy()),
    "Thompson on the climb": Case(Thompson()),
    "ε-greedy on the climb, outcomes 5,000 late": Case(EpsilonGreedy(), delay=5000),
}


class Pooled(Distribution):
    """Also keeps the totals over all time, which is what the other tests are given."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.totals = Totals.zeros(3)

    def draw(self, pulls, *, position):
        drawn = super().draw(pulls, position=position)
        self.totals += drawn.padded(3)
        return drawn


def z_test(totals, arm, than, *, alpha):
    pair = totals.at([arm, than])
    (count, other_count), (hits, other_hits) = pair.count.tolist(), pair.total.tolist()
    if not (count and other_count):
        return False
    rate = (hits + other_hits) / (count + other_count)
    error = (rate * (1 - rate) * (1 / count + 1 / other_count)) ** 0.5
    return other_hits / other_count - hits / count > NormalDist().inv_cdf(1 - alpha) * error


def one_run(case, with_gbstats, seed):
    """By test and arm: whether the arm was ever called worse than another."""
    tests = [z_test]
    if with_gbstats:
        from growthbook import shown_worse

        tests.insert(0, shown_worse)
    random = np.random.default_rng(seed)
    design = Design(policy=case.policy, reward=Metric(), delta=DELTA)
    source = Pooled(
        design.reward, lambda at: np.full(3, climb(at, HORIZON) if case.climbs else 0.05), random
    )
    run = Run(design, ["a", "b"], [source], random, delay=case.delay)
    called = np.zeros((1 + len(tests), 3), bool)
    for look in range(1, LOOKS + 1):
        run.advance(look * HORIZON // LOOKS)
        arms = len(run.pulls)
        for number, test in enumerate(tests, start=1):
            for arm, than in permutations(range(arms), 2):
                if not called[number, arm]:
                    called[number, arm] = test(source.totals, arm, than, alpha=DELTA / (arms - 1))
        if look == LOOKS // 2 and case.change == "add":
            run.add_arm("c")
        if look == LOOKS // 2 and case.change == "even":
            run.analysis = Analysis.load(replace(design, policy=Fixed()), run.analysis.dump())
            run.analysis.look(now=run.decisions)
            run.analysis.publish(decisions=run.decisions)
    # A p-value is the least at any look, so the last one tells whether it was ever below δ.
    p_values = run.analysis.findings(forecast=False).p_values
    called[0, : len(p_values)] = np.array(p_values) <= DELTA
    return called


def main():
    options = flags(__doc__, runs=300, gbstats=True).parse_args()
    head("Scenario", "Fanmill", *["`gbstats`"][: options.gbstats], "A z-test at each look")
    for name, case in CASES.items():
        rates = np.mean(repeat(options, one_run, case, options.gbstats), axis=0).max(axis=1)
        row(name, *(f"{rate:.1%}" for rate in rates))


if __name__ == "__main__":
    main()
