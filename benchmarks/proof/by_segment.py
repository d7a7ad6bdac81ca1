"""How often each value of a segment gets its true winner, and how often one gets a false one."""

import numpy as np
from harness import flags, head, rate, repeat, row

from fanmill.app.management.specs import resolve
from fanmill.domain.batches import Rows
from fanmill.domain.metrics import REWARD
from fanmill.domain.timeline import Timeline
from fanmill.domain.values import DAY_MILLIS
from fanmill.engine.analysis import Analysis
from fanmill.engine.folding import Folding

DAYS, BATCHES = 28, 112
# The conversion rates, by value and arm, and the decisions in all.
OPPOSITE = {
    "5% and 6%, and the reverse": ([[0.05, 0.06], [0.06, 0.05]], 120_000),
    "The same, at half the traffic": ([[0.05, 0.06], [0.06, 0.05]], 60_000),
    "Three arms: 5%, 6.5% and 5%, and 5%, 5% and 6.5%": (
        [[0.05, 0.065, 0.05], [0.05, 0.05, 0.065]],
        120_000,
    ),
}
ALIKE = {
    "Two equal arms": ([[0.05, 0.05]] * 5, 60_000),
    "Four equal arms": ([[0.05] * 4] * 5, 60_000),
    "Two equal arms, with rates from 2% to 40% by value": (
        [[level] * 2 for level in (0.02, 0.05, 0.1, 0.2, 0.4)],
        60_000,
    ),
    "One arm is 10% better for every value": ([[0.05, 0.055]] * 5, 60_000),
}


def one_run(rates, decisions, seed):
    """The arm that each value ends on, and whether any exception was made."""
    random, rates = np.random.default_rng(seed), np.array(rates)
    values, arms = [f"v{n}" for n in range(len(rates))], [f"a{n}" for n in range(rates.shape[1])]
    design = resolve({"key": "test", "arms": arms, "stop": {"by_segment": {"device": values}}})
    analysis = Analysis.start(design, arms)
    analysis.set_clock(Timeline(first=0, launch=0, planned=design.stop.duration_seconds))
    size, span = decisions // BATCHES, DAYS * DAY_MILLIS // BATCHES
    of_value = [{"device": value} for value in values]
    for batch in range(BATCHES):
        allocation, now = analysis.allocation, (batch + 1) * span
        value = random.integers(len(values), size=size)
        arm = random.choice(len(arms), size=size, p=allocation.probabilities)
        ones, at = np.ones(size, int), np.linspace(now - span, now - 1, size).astype(int)
        outcomes = (random.random(size) < rates[value, arm]).astype(float)
        rows = Rows(id=np.arange(size), arm=arm, epoch=ones, at=at, rewards=ones, value=outcomes)
        folding = Folding(analysis, now=now)
        attributes = {n: of_value[one] for n, one in enumerate(value.tolist())}
        totals = folding.total(
            REWARD, rows, allocations={1: allocation.probabilities}, attributes=attributes
        )
        analysis.fold(REWARD, totals, now=now)
        folding.may_pass(REWARD, now)
    if analysis.doubted:
        analysis.conclude(analysis.doubted.winner, now=now)
    winner, exceptions = analysis.allocation.winner, analysis.allocation.conclusion.exceptions
    return [exceptions.get(value, winner) for value in values], bool(exceptions)


def main():
    options = flags(__doc__, runs=400).parse_args()
    head("Two values, with opposite winners", "Decisions", "Each gets its own")
    for name, (rates, decisions) in OPPOSITE.items():
        best = np.argmax(rates, axis=1).tolist()
        found = repeat(options, one_run, rates, decisions, runs=options.runs // 2)
        row(name, f"{decisions:,}", rate(served == best for served, _ in found))
    head("Five values, with no difference between them", "Decisions", "Any exception is made")
    for name, (rates, decisions) in ALIKE.items():
        found = repeat(options, one_run, rates, decisions)
        row(name, f"{decisions:,}", rate(made for _, made in found))


if __name__ == "__main__":
    main()
