"""What the simulated proofs share: the instances, the flags, and tables in Markdown."""

import argparse
from collections.abc import Iterable, Sequence
from functools import partial

from fanmill.lab.process_pool import in_parallel
from fanmill.lab.simulation.scenario import Scenario
from fanmill.lab.spread import spread

INSTANCES = {
    "A": Scenario(means=(0.05, 0.06)),
    "B": Scenario(means=(0.04, 0.045, 0.05, 0.06)),
    "C": Scenario(means=(0.5, 0.45, 0.43, 0.4)),
    "D": Scenario(means=(0.3, 0.21, 0.2, 0.19, 0.18)),
    "E": Scenario(means=tuple(0.01 + arm / 1000 for arm in range(10))),
    "G": Scenario(means=(0.5, 0.4, 0.3, 0.0), sigma=1.0),
}
DELTA = 0.05
ENDLESS = 10**10


def flags(about: str, *, runs: int, gbstats: bool = False) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("--runs", type=int, default=runs)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, help="processes (default: one a core)")
    if gbstats:
        parser.add_argument("--gbstats", action="store_true", help="run GrowthBook's engine too")
    return parser


def repeat(options: argparse.Namespace, work, *arguments, runs: int | None = None) -> list:
    """`work(*arguments, seed)` for each run's seed."""
    seeds = [(options.seed, run) for run in range(runs or options.runs)]
    return list(in_parallel(partial(work, *arguments), seeds, jobs=options.jobs))


def climb(position: float, horizon: int) -> float:
    """A base rate that rises from 2% to 8%."""
    return 0.02 + 0.06 * position / horizon


def mean(values: Sequence[float]) -> str:
    """The mean and its standard error."""
    found = spread(list(values))
    digits = 0 if found.mean >= 100 else 1 if found.mean >= 1 else 4
    return f"{found.mean:,.{digits}f} ± {found.standard_error or 0:,.{digits}f}"


def share(happened: Iterable[bool]) -> str:
    happened = list(happened)
    return f"{sum(happened) / len(happened):.1%}"


def rate(happened: Iterable[bool]) -> str:
    """The share and its standard error or, if it never or always happened, the count."""
    happened = list(happened)
    hits, runs = sum(happened), len(happened)
    if hits in (0, runs):
        return f"{hits:,} of {runs:,}"
    return f"{hits / runs:.1%} ± {100 * (hits * (runs - hits) / runs**3) ** 0.5:.1f}"


def head(*cells: str) -> None:
    print()
    row(*cells)
    print("|" + "---|" * len(cells))


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
