"""How often a variant wins and how long a test takes: with no end, a duration, and the defaults.

It fails if the defaults miss a goal. The goal for +10% is near the true figure, so that row gets
15 times the runs.
"""

import sys
from collections.abc import Callable
from functools import partial
from math import inf
from typing import NamedTuple

import numpy as np
from four_weeks import COARSE, DAYS, PER_DAY, STEADY, USERS, design_of, finish, lifted, start
from harness import DELTA, flags, head, mean, rate, repeat, row

from fanmill.domain.values import DAY_MILLIS
from fanmill.lab.traffic import Traffic

DEFAULTS = "The defaults"
RULES = {
    "No duration": design_of(stop={"duration_seconds": None, "whole_weeks": False}),
    "Judged after every batch": design_of(stop={"whole_weeks": False}),
    DEFAULTS: design_of(),
}
GBSTATS = ("`gbstats`, sequential", "The same, tuned to the test's size", "`gbstats`, fixed length")
LOOK_MILLIS = DAY_MILLIS // 4


def novelty(day):
    return lifted(0.5 if day < 2 else -0.2, day)


def weekends(day):
    """The test starts on a Monday."""
    return lifted(0.1 if day % 7 < 5 else -0.25, day)


def shaped(shares) -> Traffic:
    """The usual number of users, spread over the days in proportion to `shares`."""
    return Traffic(*(USERS * shares / shares.sum()).tolist())


class Case(NamedTuple):
    rates: Callable[[float], list[float]]
    traffic: Traffic = STEADY
    waits: bool = False
    # Whether a win would be wrong. The defaults then run in coarse batches, four times as often.
    is_no_better: bool = False
    defaults_only: bool = False
    # How many times `--runs` the defaults get otherwise, and their goals.
    effort: int = 1
    wins: tuple[float, float] = (0, 1)
    most_days: float = inf


DAY = np.arange(DAYS)
# The pace halves every two weeks, and is 40% lower at weekends. Or it grows fourfold.
FALLING = shaped(0.5 ** (DAY / 14) * np.where(DAY % 7 < 5, 1, 0.6))
RISING = shaped(np.linspace(1, 4, DAYS))
TENTH = partial(lifted, 0.1)
NOVELTY = Case(novelty, is_no_better=True, wins=(0, 0.025))
WEEKENDS = NOVELTY._replace(rates=weekends, traffic=Traffic(10 * PER_DAY))
CASES = {
    "−5%": Case(partial(lifted, -0.05), is_no_better=True),
    "0": Case(partial(lifted, 0), is_no_better=True, most_days=18),
    "+5%": Case(partial(lifted, 0.05)),
    "+10%": Case(TENTH, effort=15, wins=(0.58, 1)),
    "+10%, falling traffic": Case(TENTH, FALLING, defaults_only=True, effort=4),
    "+10%, rising traffic": Case(TENTH, RISING, defaults_only=True, effort=4),
    "+15%": Case(partial(lifted, 0.15)),
    "+30%": Case(partial(lifted, 0.3)),
    "Novelty": NOVELTY,
    "Novelty, with holds": NOVELTY._replace(waits=True, defaults_only=True),
    "Weekends": WEEKENDS,
    "Weekends, with holds": WEEKENDS._replace(waits=True, defaults_only=True),
}


def one_run(case, rule, seed):
    """Whether the variant won, and after how many days the test ended or was cut off."""
    smallest = COARSE if case.is_no_better and rule == DEFAULTS else 1
    served = {"traffic": case.traffic, "waits": case.waits, "smallest_batch": smallest}
    run = finish(start(RULES[rule], case.rates, seed, **served))
    return run.analysis.allocation.winner == 1, run.now / DAY_MILLIS


def gbstats_run(case, seed):
    """Whether the variant wins each of GrowthBook's tests, on totals taken every six hours."""
    from growthbook import variant_wins

    random, times = np.random.default_rng(seed), range(0, DAYS * DAY_MILLIS + 1, LOOK_MILLIS)
    new = np.diff([case.traffic.made_before(at) for at in times])
    users = random.multinomial(new, (0.5, 0.5))
    hits = random.binomial(users, [case.rates(at / DAY_MILLIS) for at in times[:-1]])
    return variant_wins(users.cumsum(axis=0), hits.cumsum(axis=0), alpha=DELTA)


def gbstats_cells(options, case):
    runs = repeat(options, gbstats_run, case, runs=options.runs * 10)
    return [rate(won) for won in zip(*runs, strict=True)]


def main():
    parser = flags(__doc__, runs=100, gbstats=True)
    parser.add_argument("--only", action="append", choices=CASES, help="a row; may be repeated")
    options, missed = parser.parse_args(), []
    others = GBSTATS if options.gbstats else ()
    head("True lift", *(f"{rule}: wins; mean days" for rule in RULES), *others)
    for name in options.only or CASES:
        case, cells = CASES[name], dict.fromkeys(RULES, "")
        for rule in [DEFAULTS] if case.defaults_only else RULES:
            effort = 1 if rule != DEFAULTS else 4 if case.is_no_better else case.effort
            runs = repeat(options, one_run, case, rule, runs=options.runs * effort)
            won, days = zip(*runs, strict=True)
            cells[rule] = f"{rate(won)}; {mean(days)}"
        row(name, *cells.values(), *(gbstats_cells(options, case) if others else ()))
        if not case.wins[0] <= np.mean(won) <= case.wins[1] or np.mean(days) > case.most_days:
            missed.append(name)
    if missed:
        sys.exit(f"The defaults missed their goal for: {'; '.join(missed)}")


if __name__ == "__main__":
    main()
