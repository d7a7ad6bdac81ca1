"""Numbers with no range: how soon a real difference is proved, and how often a false one is."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from harness import DELTA, ENDLESS, climb, flags, head, rate, repeat, row
from msgspec.structs import replace

from fanmill.domain.batches import full_batch
from fanmill.domain.covariates import Covariate
from fanmill.domain.metrics import Metric
from fanmill.domain.stop import StopRules
from fanmill.engine.analysis import Analysis
from fanmill.engine.design import Design
from fanmill.inference.numeric_evidence import WARM_UP_OUTCOMES
from fanmill.lab.run import Run
from fanmill.lab.sources import arms_of, rows_of
from fanmill.lab.traffic import Traffic
from fanmill.policies import DEFAULT_POLICY, Fixed

HORIZON = 100_000
NUMERIC = Metric(type="numeric", aggregation="sum")
ADJUSTED = replace(NUMERIC, covariates=(Covariate(attribute="before"),))
# The API takes it only as a further metric. The evidence is the same.
PER_ORDER = replace(NUMERIC, aggregation="per_event")


def lognormal(random, size):
    return random.lognormal(np.log(55), 1, size)


def skewed(random, size):
    return random.lognormal(np.log(55), 1.5, size)


def one_price(random, size):
    return np.full(size, 55.0)


def pareto(random, size):
    return 30 * (1 + random.pareto(1.5, size))


def revenue(
    random, arms, position, *, buyers=1.0, amount=1.0, amounts=lognormal, rate=0.03, climbs=False
):
    """A `rate` of the control's units buy. `buyers` and `amount` multiply the second arm's."""
    rate = (climb(position, HORIZON) if climbs else rate) * buyers**arms
    return rows_of(
        arms, (random.random(len(arms)) < rate) * amounts(random, len(arms)) * amount**arms
    )


def sessions(random, arms, position, *, wild=False):
    """Poisson counts at each unit's own rate, and as a covariate its count of the last period."""
    rate = random.gamma(0.8, 3, len(arms))
    now, before = random.poisson(rate * 1.05**arms), random.poisson(rate)
    covariate = random.pareto(0.7, len(arms)) if wild else before
    return rows_of(arms, now * 1.0, covariates=covariate[:, None] * 1.0)


def orders(random, arms, position, *, more=1.0, value=1.0):
    """0.1 orders a unit. `more` multiplies the second arm's orders, and `value` their amounts."""
    count = random.poisson(0.1 * more**arms)
    units = np.repeat(np.arange(len(arms)), count)
    totals = np.bincount(units, lognormal(random, len(units)), len(arms)) * value**arms
    return rows_of(arms, totals, rewards=count)


class Case(NamedTuple):
    draw: Callable
    metric: Metric = NUMERIC
    # The second arm's share, and whether the split turns even halfway.
    split: float = 0.5
    evens: bool = False
    best: int = 1
    holds: bool = True
    # A value that takes the place of the control's next order after so many decisions.
    absurd: tuple[float, int] | None = None


def capped(most):
    return Metric(type="bounded", aggregation="sum", min=0, max=most)


MORE_BUYERS = partial(revenue, buyers=1.2)
TWICE = partial(revenue, buyers=2.0, amount=0.5)
TEN_TIMES = partial(revenue, buyers=10.0, amount=0.1)
THIRTY_TIMES = partial(revenue, buyers=30.0, amount=1 / 30)
DIFFERENT = {
    "Revenue, 20% more buyers: `bounded` at 500": Case(MORE_BUYERS, capped(500)),
    "The same, `bounded` at 5,000": Case(MORE_BUYERS, capped(5000)),
    "The same, `numeric`": Case(MORE_BUYERS),
    "Half the buyers": Case(partial(revenue, buyers=0.5), best=0),
    "The same, with no holds": Case(partial(revenue, buyers=0.5), best=0, holds=False),
    "No buyers": Case(partial(revenue, buyers=0.0), best=0),
    "No buyers, with no holds": Case(partial(revenue, buyers=0.0), best=0, holds=False),
    "Sessions, 5% more": Case(sessions),
    "The same, with the last period's count": Case(sessions, ADJUSTED),
    "The same, with a wild and useless covariate": Case(partial(sessions, wild=True), ADJUSTED),
    "Order value, 10% higher": Case(partial(orders, value=1.1), PER_ORDER),
}
EQUAL = {
    "Revenue A/A, 50/50": Case(revenue),
    "A/A, 90/10": Case(revenue, split=0.1),
    "A/A, 90/10, Pareto(1.5) amounts": Case(partial(revenue, amounts=pareto), split=0.1),
    "A/A, 90/10 then 50/50, on the climb": Case(
        partial(revenue, climbs=True), split=0.1, evens=True
    ),
    "Twice the buyers at half the amount": Case(TWICE),
    "The same, with the wilder arm at 10%": Case(TWICE, split=0.9),
    "Ten times the buyers at a tenth of the amount": Case(TEN_TIMES),
    "The same, with the wilder arm at 1/11": Case(TEN_TIMES, split=10 / 11),
    "The same at fixed prices, 1% against 10%": Case(
        partial(TEN_TIMES, amounts=one_price, rate=0.01), split=10 / 11
    ),
    "Thirty times the buyers": Case(THIRTY_TIMES),
    "Thirty times, with the wilder arm at 1/11": Case(THIRTY_TIMES, split=10 / 11),
    "Ten times, with a σ of 1.5 in the logarithm": Case(partial(TEN_TIMES, amounts=skewed)),
    "Equal order value, 50% more orders": Case(partial(orders, more=1.5), PER_ORDER),
}
ABSURD = {
    f"{name}: {value:g} after {after:,}" if value else name: Case(
        draw, absurd=value and (value, after)
    )
    for name, draw, late in (
        ("20% more buyers", MORE_BUYERS, 40_000),
        ("30% of units buy, against 45%", partial(revenue, rate=0.3, buyers=1.5), 500),
    )
    for value, after in ((None, 0), (1e15, 0), (1e6, 0), (1e6, late), (1e4, late), (3e3, late))
}


class Source:
    def __init__(self, case, random):
        self._case, self._random, self._absurd = case, random, case.absurd

    def draw(self, pulls, *, position):
        rows = self._case.draw(self._random, arms_of(pulls), position)
        orders = np.flatnonzero(rows.value * (rows.arm == 0))
        if self._absurd and position >= self._absurd[1] and len(orders):
            rows.value[orders[0]], self._absurd = self._absurd[0], None
        return rows


def ours(case, horizon, seed, *, timed=False):
    """The decisions until either arm is called better, and which; None if neither ever is.

    With `timed`, the horizon is a duration of 28 days, which is judged after every batch.
    """
    random = np.random.default_rng(seed)
    weights = {"a": 1 - case.split, "b": case.split}
    policy = DEFAULT_POLICY if case.split == 0.5 else Fixed(weights=weights)
    # With equal means there is no default arm, so either may be held back: the harder case.
    default_arm = "a" if horizon == ENDLESS else None
    stop = StopRules(duration_seconds=28 * 86400 if timed else None, default_arm=default_arm)
    design = Design(
        policy=policy, reward=case.metric, delta=DELTA, stop=stop, steer_early=case.holds
    )
    run = Run(
        design,
        "ab",
        [Source(case, random)],
        random,
        traffic=Traffic(HORIZON / 28),
        smallest_batch=20 if horizon == ENDLESS else 200,
    )
    if case.evens:
        run.advance(horizon // 2)
        run.analysis = Analysis.load(replace(design, policy=Fixed()), run.analysis.dump())
        run.analysis.look(now=run.decisions)
        run.analysis.publish(decisions=run.decisions)
    run.advance(horizon)
    # A p-value is the least at any look, so the last one tells whether it was ever below δ.
    p_values = run.analysis.findings(forecast=False).p_values
    return (run.decisions, int(np.argmax(p_values))) if min(p_values) <= DELTA else None


def theirs(case, horizon, seed):
    """The same outcomes in the same batches, pooled, after the same warm-up."""
    from growthbook import better_of_two

    random = np.random.default_rng(seed)
    source, decisions, informative = Source(case, random), 0, 0
    # By arm: the sums of products of 1, the outcome, and the covariate or the number of events.
    sums = np.zeros((2, 3, 3))
    kind = {ADJUSTED: "cuped", PER_ORDER: "ratio"}.get(case.metric, "mean")
    while decisions < horizon:
        size = min(full_batch(case.metric, folded=decisions, active_arms=2), horizon - decisions)
        split = 0.5 if case.evens and decisions >= horizon // 2 else case.split
        rows = source.draw(
            random.multinomial(size, (1 - split, split)), position=decisions + size / 2
        )
        other = rows.covariates[:, 0] if kind == "cuped" else rows.rewards
        columns = np.array([np.ones(size), rows.value.clip(*case.metric.bounds), other])
        for arm in (0, 1):
            sums[arm] += (own := columns[:, rows.arm == arm]) @ own.T
        decisions += size
        informative += np.count_nonzero(rows.value)
        if informative >= WARM_UP_OUTCOMES:
            winner = better_of_two(sums, kind=kind, alpha=DELTA)
            if winner is not None:
                return decisions, winner
    return None


def lengths(options, test, name, cases):
    head("Scenario", f"{name}: median decisions (95% interval)", "Wrong winners")
    for title, case in cases.items():
        lengths, winners = zip(*repeat(options, test, case, ENDLESS), strict=True)
        # The ranks that hold the median with 95% confidence.
        ranks = np.clip(0.5 + np.array([0, -0.98, 0.98]) / len(lengths) ** 0.5, 0, 1)
        median, low, high = np.quantile(lengths, ranks).round(-1)
        wrong = f"{winners.count(1 - case.best)}/{len(winners)}"
        row(title, f"{median:,.0f} ({low:,.0f} to {high:,.0f})", wrong)


def main():
    parser = flags(__doc__, runs=200, gbstats=True)
    parser.add_argument("--only", choices=["lengths", "absurd", "errors"])
    options = parser.parse_args()
    test, name = (theirs, "`gbstats`") if options.gbstats else (ours, "Fanmill")
    if options.only in (None, "lengths"):
        lengths(options, test, name, DIFFERENT)
    if options.only in (None, "absurd") and not options.gbstats:
        lengths(options, test, name, ABSURD)
    if options.only in (None, "errors"):
        tests = [test] if options.gbstats else [test, partial(test, timed=True)]
        titles = f"{name}: either arm is ever called better", "With a duration"
        head("Equal means", *titles[: len(tests)])
        for title, case in EQUAL.items():
            row(title, *(rate(map(bool, repeat(options, one, case, HORIZON))) for one in tests))


if __name__ == "__main__":
    main()
