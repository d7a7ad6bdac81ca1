"""The results on four real experiments: `python benchmarks/real_data.py FOLDER`.

The folder holds other people's data, which is not part of this project:

- hillstrom.csv: Kevin Hillstrom's MineThatData e-mail test, 2008.
- cookie_cats.csv: Tactile Entertainment's test of the first gate in Cookie Cats.
- upworthy_400.csv (test_id, arm, impressions, clicks): 400 tests from the Upworthy Research
  Archive, by Matias, Munger, Aubin Le Quere and Ebersole, 2021. CC BY 4.0.
- caption_contest_508.csv (arm, unfunny, somewhat_funny, funny): NEXT and The New Yorker. CC BY 4.0.

It prints Markdown tables, and fails if Upworthy's clicks fall short of their goals.
"""

import csv
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
from msgspec.structs import replace

from fanmill.app.management.specs import resolve
from fanmill.cli.terminal import progress
from fanmill.domain.batches import Rows
from fanmill.domain.metrics import Metric
from fanmill.engine.design import Design
from fanmill.inference.aggregates import Totals
from fanmill.lab.policy_text import name_policy
from fanmill.lab.process_pool import in_parallel
from fanmill.lab.replay.deck import shuffle
from fanmill.lab.replay.past_test import Log, LoggedArm, read_rows
from fanmill.lab.replay.rows import Source
from fanmill.lab.replay.shuffles import means, replay, reward_of
from fanmill.lab.run import Run
from fanmill.lab.sources import Distribution, arms_of, rows_of
from fanmill.lab.spread import Z_95
from fanmill.lab.traffic import Traffic
from fanmill.policies import DEFAULT_POLICY, AnyPolicy, EpsilonGreedy, Fixed, Thompson

LOGS = (
    ("Hillstrom", "hillstrom.csv", "treatment", ("visit", "conversion", "spend")),
    ("Cookie Cats", "cookie_cats.csv", "version", ("retention_7", "retention_1")),
)
READERS = 100_000
# What Hillstrom knew of each customer before the e-mail.
COVARIATES = ("history", "recency", "newbie")
CLICK_GOALS: dict[AnyPolicy, float | None] = {
    DEFAULT_POLICY: 0.15,
    EpsilonGreedy(): None,
    Thompson(): 0.23,
}
RATINGS = {"unfunny": 1.0, "somewhat_funny": 2.0, "funny": 3.0}
# Enough copies of the contest's ratings for every run to reach its verdict.
COPIES = 1000
# Nearly all of Cookie Cats' players: an even draw of more could exhaust its smaller arm.
PLAYERS, DAYS = 88_000, 28


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--runs", default=100, show_default=True, help="Shuffles of each file.")
@click.option("--only", type=click.Choice(["logs", "duration", "numeric", "upworthy", "captions"]))
@click.option("--seed", default=0, show_default=True)
@click.option("--jobs", type=int, help="Processes. [default: one a core]")
def main(folder: Path, runs: int, only: str | None, seed: int, jobs: int | None) -> None:
    if only in (None, "logs"):
        logs = {
            f"{title}, `{reward}`": read_rows(Source(path=folder / file, arm=arm), reward=reward)
            for title, file, arm, rewards in LOGS
            for reward in rewards
        }
        verdicts(logs, runs=runs, seed=seed, jobs=jobs)
    if only in (None, "duration"):
        duration(folder / "cookie_cats.csv", runs=runs, seed=seed, jobs=jobs)
    if only in (None, "numeric"):
        numeric(folder, runs=runs, seed=seed, jobs=jobs)
    if only in (None, "captions"):
        captions(folder / "caption_contest_508.csv", runs=runs, seed=seed, jobs=jobs)
    if only in (None, "upworthy"):
        upworthy(folder / "upworthy_400.csv", seed=seed, jobs=jobs)


def verdicts(
    logs: dict[str, Log], *, runs: int, seed: int, jobs: int | None, **reward: Any
) -> None:
    """How the default policy ends, with every row used once at most."""
    rows = []
    for name, log in logs.items():
        design = Design(policy=DEFAULT_POLICY, reward=reward_of(log, **reward))
        with progress(name, runs) as advance:
            result = replay(log, design, runs=runs, seed=seed, jobs=jobs, advance=advance)
        best = max(log, key=lambda arm: arm.mean).name
        right = round(runs * result.winners.get(best, 0))
        ended = round(runs * result.concluded_rate)
        median = result.decisions.median
        after = "–" if median is None else f"{median:,.0f}"
        users = f"{sum(arm.rows for arm in log):,}"
        rows.append((name, users, best, right, ended - right, runs - ended, after))
    headers = ("Test", "Users", "Best arm", "Ends on it", "On another", "Stays open", "Median end")
    table(headers, rows)


def duration(path: Path, *, runs: int, seed: int, jobs: int | None) -> None:
    """Cookie Cats' `retention_7`, with the players spread over the default duration."""
    log = read_rows(Source(path=path, arm="version"), reward="retention_7")
    worse, better = sorted(log, key=lambda arm: arm.mean)
    cases: dict[str, tuple[Log, dict[str, Any]]] = {
        "A duration alone": ((better, worse), {"whole_weeks": False, "default_arm": None}),
        f"The defaults, with {worse.name} as the control": ((worse, better), {}),
        f"The defaults, with {better.name} as the control": ((better, worse), {}),
    }
    rows = []
    for name, (arms, stop) in cases.items():
        design = resolve({"key": "gates", "arms": [arm.name for arm in arms], "stop": stop})
        seeds = [(seed, number) for number in range(runs)]
        ends = list(in_parallel(partial(planned_run, arms, design), seeds, jobs=jobs))
        proved = Counter(arm for arm, is_proved, _ in ends if is_proved)
        kept = sum(arm == better.name for arm, _, _ in ends)
        median = f"{np.median([players for _, _, players in ends]):,.0f}"
        rows.append((name, proved[better.name], proved[worse.name], kept, median))
    best = better.name
    table(("Rules", f"Proves {best}", "Proves the other", f"Ends on {best}", "Median end"), rows)


class Dealt:
    """A log's 0/1 outcomes in a shuffled order, each once at most."""

    def __init__(self, log: Log, random: np.random.Generator) -> None:
        self._decks = shuffle(log, random)

    def draw(self, pulls: np.ndarray, *, position: float) -> Totals | None:
        dealt = [deck.deal(count) for deck, count in zip(self._decks, pulls.tolist(), strict=True)]
        hits = [outcomes.sum() for outcomes in dealt]
        return Totals.of(pulls, pulls, hits, hits) if sum(map(len, dealt)) == pulls.sum() else None


def planned_run(log: Log, design: Design, seed: tuple[int, int]) -> tuple[str | None, bool, int]:
    """The arm that the test ended on, whether that was proved, and after how many players."""
    random, keys = np.random.default_rng(seed), [arm.name for arm in log]
    run = Run(design, keys, [Dealt(log, random)], random, traffic=Traffic(PLAYERS / DAYS))
    run.advance(sum(arm.rows for arm in log))
    allocation = run.analysis.allocation
    ended_on = None if allocation.winner is None else keys[allocation.winner]
    return ended_on, any(arm.elimination for arm in allocation.arms), run.decisions


def numeric(folder: Path, *, runs: int, seed: int, jobs: int | None) -> None:
    """Amounts with no cap: verdicts, and A/A tests on the real outcomes under arms drawn afresh."""
    hillstrom = Source(path=folder / "hillstrom.csv", arm="treatment")
    spend = read_rows(hillstrom, reward="spend")
    adjusted = read_rows(hillstrom, reward="spend", covariates=COVARIATES)
    cats = Source(path=folder / "cookie_cats.csv", arm="version")
    rounds = read_rows(cats, reward="sum_gamerounds")

    def pair(log: Log) -> Log:
        return tuple(arm for arm in log if arm.name != "Womens E-Mail")

    two = "Hillstrom, `spend`, men's e-mail or none"
    whole = {"Hillstrom, `spend`": spend, "Cookie Cats, game rounds": rounds}
    run = partial(verdicts, runs=runs, seed=seed, jobs=jobs)
    run({**whole, two: pair(spend)}, numeric=True)
    # A `max` takes the place of the fence against absurd values.
    unfenced = {"Hillstrom, `spend`": spend, two: pair(spend)}
    run({f"{name}, no fence": log for name, log in unfenced.items()}, numeric=True, high=1e15)
    run({f"{two}, with covariates": pair(adjusted)}, covariates=COVARIATES)
    run({f"{two}, `bounded` at 499": pair(spend)})
    run({f"{two}, `bounded` at 5,000": pair(spend)}, high=5000)
    rows = []
    for name, log in whole.items():
        values = np.concatenate([arm.values.repeat(arm.counts) for arm in log])
        seeds = [(seed, number) for number in range(runs)]
        alarms = sum(in_parallel(partial(false_alarm, values), seeds, jobs=jobs))
        rows.append((name, f"{values.mean():.3g}", f"{values.max():,.0f}", f"{alarms}/{runs}"))
    table(("A/A at 90/10", "Mean", "Largest", "False alarms"), rows)


class Relabelled:
    """Real outcomes in a shuffled order, whatever the arm."""

    def __init__(self, values: np.ndarray, random: np.random.Generator) -> None:
        self._left = random.permutation(values)

    def draw(self, pulls: np.ndarray, *, position: float) -> Rows:
        values, self._left = np.split(self._left, [pulls.sum()])
        return rows_of(arms_of(pulls), values)


def false_alarm(values: np.ndarray, seed: tuple[int, int]) -> bool:
    random = np.random.default_rng(seed)
    design = Design(policy=Fixed(weights={"a": 9, "b": 1}), reward=Metric(type="numeric"))
    run = Run(design, "ab", [Relabelled(values, random)], random)
    run.advance(len(values))
    return min(run.analysis.findings(forecast=False).p_values) <= design.delta


def captions(path: Path, *, runs: int, seed: int, jobs: int | None) -> None:
    """Many arms and a bounded reward: first at the contest's size, then until a verdict."""
    log = tuple(
        LoggedArm.of(row["arm"], {score: int(row[column]) for column, score in RATINGS.items()})
        for row in records(path)
    )
    metric, runs = reward_of(log), max(1, runs // 5)
    ratings = sum(arm.rows for arm in log)
    as_run = sum(arm.rows * arm.mean for arm in log) / ratings
    rows = [("As it was run", f"{as_run:.3f}")]
    for policy in (DEFAULT_POLICY, EpsilonGreedy(), Thompson()):
        gained = replay(
            log, Design(policy=policy, reward=metric), runs=runs, seed=seed, jobs=jobs
        ).reward_gained
        mean, error = (gained.mean or 0) / ratings, Z_95 * (gained.standard_error or 0) / ratings
        rows.append((f"`{name_policy(policy)}`", f"{as_run + mean:.3f} ± {error:.3f}"))
    rows.append(("Always the best caption", f"{means(log, metric).max():.3f}"))
    table(("Policy", f"Mean of {ratings:,} ratings"), rows)
    copies = tuple(replace(arm, counts=arm.counts * COPIES) for arm in log)
    verdicts({f"Captions, {COPIES:,} copies": copies}, runs=runs, seed=seed, jobs=jobs)


def upworthy(path: Path, *, seed: int, jobs: int | None) -> None:
    """Each test's click rates are taken as true, and it is run once under each policy."""
    tests: defaultdict[str, list[float]] = defaultdict(list)
    for row in records(path):
        tests[row["test_id"]].append(int(row["clicks"]) / int(row["impressions"]))
    even = READERS * np.array([np.mean(rates) for rates in tests.values()])
    rows, short = [("Even split", f"{even.sum():,.0f}", "–")], []

    def add(name: str, won: Sequence[float]) -> float:
        gain = sum(won) / even.sum() - 1
        # The standard error of a ratio, with the tests as the sample.
        error = np.std(np.array(won) - (1 + gain) * even, ddof=1) * len(even) ** 0.5 / even.sum()
        rows.append((name, f"{sum(won):,.0f}", f"{gain:+.1%} ± {100 * Z_95 * error:.1f}"))
        return float(gain)

    for policy, goal in CLICK_GOALS.items():
        won = []
        with progress(name_policy(policy), len(tests)) as advance:
            work = partial(clicks, policy, seed)
            for one in in_parallel(work, list(enumerate(tests.values())), jobs=jobs):
                won.append(one)
                advance(1)
        gain = add(f"`{name_policy(policy)}`", won)
        if goal is not None and gain < goal:
            short.append(f"{name_policy(policy)} gained {gain:.1%}, short of {goal:.0%}")
    add("Always the best headline", [READERS * max(rates) for rates in tests.values()])
    table(("Policy", f"Clicks in {len(tests)} tests", "Over an even split"), rows)
    if short:
        raise click.ClickException("; ".join(short))


def clicks(policy: AnyPolicy, seed: int, test: tuple[int, list[float]]) -> float:
    """The expected clicks of the headlines served. Readers after a conclusion get the winner."""
    number, rates = test
    random, metric = np.random.default_rng((seed, number)), Metric()
    keys = [str(arm) for arm in range(len(rates))]
    source = Distribution(metric, rates, random)
    run = Run(Design(policy=policy, reward=metric), keys, [source], random)
    run.advance(READERS)
    rest = (READERS - run.decisions) * np.array(run.analysis.allocation.probabilities)
    return float((run.pulls + rest) @ rates)


def records(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in (headers, ["---"] * len(headers), *rows):
        click.echo(f"| {' | '.join(map(str, row))} |")
    click.echo()


if __name__ == "__main__":
    main()
