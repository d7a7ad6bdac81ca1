"""What a policy would have done on a past, evenly randomised test.

Each user whom the policy sends to an arm takes that arm's next unused row, so a verdict never rests
on more evidence than the test produced. Once the policy concludes, or an arm runs out, the test's
remaining users follow the last allocation. An adaptive policy soon empties its favourite arm, so it
goes on learning from rows drawn again. Those rows count for its rewards, and never for a verdict.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from math import sqrt

import numpy as np
from msgspec import Struct

from fanmill.domain.batches import Rows
from fanmill.domain.covariates import Covariate
from fanmill.domain.errors import Invalid
from fanmill.domain.metrics import SMALLEST_SCALE, Goal, Metric
from fanmill.domain.stop import StopRules
from fanmill.domain.timeline import LAUNCH_DECISIONS
from fanmill.domain.verdict import Result
from fanmill.engine.design import Design
from fanmill.inference.aggregates import Totals
from fanmill.inference.arrays import Floats, Indices
from fanmill.inference.checks import LOG_MISMATCH, TILTS, SampleRatioTest
from fanmill.inference.scale import Scale
from fanmill.lab.endings import Ended, accept, ending_of, result_shares, step
from fanmill.lab.policy_text import name_policy
from fanmill.lab.process_pool import in_parallel
from fanmill.lab.replay.deck import Deck, shuffle
from fanmill.lab.replay.past_test import Log
from fanmill.lab.run import Run
from fanmill.lab.sources import arms_of, rows_of
from fanmill.lab.spread import Spread, spread
from fanmill.lab.traffic import EVERY_MILLISECOND, Traffic

CURVE_POINTS = 50


class Curve(Struct, frozen=True, kw_only=True):
    """Means over the shuffles, as the test's users arrive."""

    users: list[int]
    reward_gained: list[float]
    share_on_best: list[float]


class Replay(Struct, frozen=True, kw_only=True):
    """One policy's results. Gains are over the test as it was run, valued at the file's means.

    `results` and `winners` are shares of all shuffles, and a shuffle that ends flat has no winner.
    `decisions` and, given a calendar, `days` cover the shuffles that concluded. `users_saved`
    counts the users who came after the conclusion, and `users_spared` those who no longer got an
    arm below the best.
    """

    policy: str
    stop: StopRules
    concluded_rate: float
    results: dict[Result, float]
    winners: dict[str, float]
    decisions: Spread
    days: Spread
    users_saved: Spread
    users_spared: Spread
    reward_gained: Spread
    curve: Curve


def reward_of(
    log: Log,
    *,
    goal: Goal = "maximize",
    low: float | None = None,
    high: float | None = None,
    sigma: float | None = None,
    numeric: bool = False,
    covariates: Sequence[str] = (),
) -> Metric:
    """A file's metric: by default binary if it has only 0 and 1, or else bounded by its range."""
    values = np.concatenate([arm.values for arm in log])
    if numeric or covariates:
        if sigma is not None:
            raise Invalid("A numeric reward needs no --sigma. Leave it out.")
        if low is not None and high is not None and high - low < SMALLEST_SCALE:
            raise Invalid("Give --min below --max.")
        # The file's zeros stand for users with no reward, whom the warm-up does not count.
        default = 0.0 if (values == 0).any() else None
        known = tuple(Covariate(attribute=name) for name in covariates)
        return Metric(
            type="numeric", goal=goal, min=low, max=high, default=default, covariates=known
        )
    if sigma is not None:
        if low is not None or high is not None:
            raise Invalid("Give either --sigma, or --min and --max.")
        return Metric(type="sub_gaussian", goal=goal, sigma=sigma, default=None)
    if low is None and high is None and np.isin(values, (0, 1)).all():
        return Metric(goal=goal, default=None)
    low = float(values.min()) if low is None else low
    high = float(values.max()) if high is None else high
    if high - low < SMALLEST_SCALE:
        raise Invalid(
            f"Rewards would count from {low:g} to {high:g}, which cannot tell arms apart. "
            "Check the column, or give --min below --max."
        )
    return Metric(type="bounded", goal=goal, min=low, max=high, default=None)


def means(log: Log, metric: Metric) -> Floats:
    """Each arm's mean over the whole file, as the metric counts it."""
    return np.array([metric.outcomes(arm.values) @ arm.counts / arm.rows for arm in log])


def split_is_uneven(log: Log) -> bool:
    """Whether the arms' sizes fail the sample ratio check that watches live experiments."""
    nothing = np.zeros(len(log))
    split = SampleRatioTest(np.zeros((len(log), len(TILTS))), nothing)
    split.expect((1.0,) * len(log), nothing)
    rows = np.array([arm.rows for arm in log], np.float64)
    return split.log_e_value(rows, first_arms=len(log)) >= LOG_MISMATCH


def covering_pace(log: Log, duration_seconds: float) -> float:
    """The users a day at which an even split just uses the file up within the duration.

    The split is random, so the smallest arm keeps three standard deviations of rows in hand.
    """
    fewest, days = min(arm.rows for arm in log), duration_seconds / 86400
    users = len(log) * max(fewest - 3 * sqrt(fewest * (1 - 1 / len(log))), 1)
    # With under a day's worth of these, the clock waits for the launch.
    is_slow = users / days < LAUNCH_DECISIONS < users and days > 1
    return (users - LAUNCH_DECISIONS * is_slow) / days


def replay(
    log: Log,
    design: Design,
    *,
    runs: int,
    seed: int,
    per_day: float | None = None,
    jobs: int | None = None,
    advance: Callable[[int], None] = lambda runs: None,
) -> Replay:
    """Replay `runs` shuffles. Under one seed, every policy meets the same shuffles.

    A duration without `per_day` covers the file: it is over, at the latest, when an arm runs out.
    """
    duration = design.stop.duration_seconds
    covers = bool(duration and not per_day)
    per_day = per_day or (duration and covering_pace(log, duration))
    traffic = Traffic(per_day) if per_day else EVERY_MILLISECOND
    rows = np.array([arm.rows for arm in log])
    users = int(rows.sum())
    marks = np.unique(np.linspace(0, users, CURVE_POINTS + 1).round())
    shuffles = []
    work = partial(_run, log, design, marks, seed, traffic=traffic, covers=covers)
    for one in in_parallel(work, range(runs), jobs=jobs):
        shuffles.append(one)
        advance(1)
    ended = [one.ended for one in shuffles if one.ended]
    winners = Counter(log[one.winner].name for one in ended if one.winner is not None)
    worth = means(log, design.reward) * (-1 if design.reward.goal == "minimize" else 1)
    best = worth == worth.max()
    # By shuffle, mark and arm: the users beyond those that the arm had in the test as it was run.
    surplus = np.array([one.pulls for one in shuffles]) - np.outer(marks, rows / users)
    gained, spared = surplus @ worth, surplus @ best
    on_best = rows @ best / users + np.diff(spared.mean(axis=0)) / np.diff(marks)
    return Replay(
        policy=name_policy(design.policy),
        stop=design.stop,
        concluded_rate=len(ended) / runs,
        results=result_shares(ended, runs=runs),
        winners={arm: wins / runs for arm, wins in winners.most_common()},
        decisions=spread([one.decisions for one in ended]),
        days=spread([one.days for one in ended if per_day]),
        users_saved=spread([users - one.ended.decisions if one.ended else 0 for one in shuffles]),
        users_spared=spread(spared[:, -1].tolist()),
        reward_gained=spread(gained[:, -1].tolist()),
        curve=Curve(
            users=marks[1:].astype(int).tolist(),
            reward_gained=gained.mean(axis=0)[1:].tolist(),
            share_on_best=on_best.clip(0, 1).tolist(),
        ),
    )


class _Shuffle(Struct, frozen=True):
    ended: Ended | None
    # By mark and arm.
    pulls: Floats


def _run(
    log: Log,
    design: Design,
    marks: Floats,
    seed: int,
    number: int,
    *,
    traffic: Traffic,
    covers: bool,
) -> _Shuffle:
    random = np.random.default_rng((seed, number))
    source = _Dealer(log, design, random)
    run = Run(design, [arm.name for arm in log], [source], random, traffic=traffic)
    pulls = []
    for mark in marks:
        while not run.over and run.decisions < mark:
            step(run, int(mark))
        if covers and run.exhausted and run.analysis.allocation.conclusion is None:
            run.analysis.expire(now=run.now)
            accept(run)
        pulls.append(
            run.pulls + (mark - run.decisions) * np.array(run.analysis.allocation.probabilities)
        )
    reused_rows = source.ran_out and design.policy.adaptive
    return _Shuffle(None if reused_rows else ending_of(run), np.array(pulls))


class _Dealer:
    """The log as a source of outcomes."""

    def __init__(self, log: Log, design: Design, random: np.random.Generator) -> None:
        self.ran_out = False
        self._log = log
        self._design = design
        self._scale = Scale.of(design.reward)
        self._decks = shuffle(log, random)

    def draw(self, pulls: Indices, *, position: float) -> Totals | Rows | None:
        wanted = list(zip(self._decks, pulls.tolist(), strict=True))
        self.ran_out = self.ran_out or any(count > deck.left for deck, count in wanted)
        if self.ran_out and not self._design.policy.adaptive:
            return None
        dealt = [(arm, _deal(*one)) for arm, one in zip(self._log, wanted, strict=True)]
        values = [arm.values[places] for arm, places in dealt]
        if self._design.reward.type == "numeric":
            known = [arm.covariates[places] for arm, places in dealt if arm.covariates is not None]
            covariates = np.concatenate(known) if known else None
            return rows_of(arms_of(pulls), np.concatenate(values), covariates=covariates)
        total, squares = np.zeros((2, len(wanted)))
        for arm in np.flatnonzero(pulls).tolist():
            outcomes = self._scale.scaled(values[arm].clip(*self._design.reward.bounds))
            total[arm], squares[arm] = outcomes.sum(), outcomes @ outcomes
        return Totals.of(pulls, pulls, total, squares)


def _deal(deck: Deck, count: int) -> Indices:
    """Deal `count` indices, shuffling the deck afresh whenever it runs out."""
    places = deck.deal_places(count)
    while len(places) < count:
        deck.gather()
        places = np.concatenate((places, deck.deal_places(count - len(places))))
    return places
