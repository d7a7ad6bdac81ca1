"""The record of a period: how its tests ended, and what the winners add up to."""

from collections import Counter, defaultdict
from math import prod
from statistics import median
from typing import get_args

from msgspec import Struct

from fanmill.app.call import Call
from fanmill.app.reports.effects import MeasuredEffect, effects
from fanmill.app.reports.listing import Filter, Text
from fanmill.app.reports.period import Period, Time
from fanmill.domain.access import present_key
from fanmill.domain.metrics import REWARD, Goal, MetricType
from fanmill.domain.values import Input
from fanmill.domain.verdict import Result
from fanmill.engine.experiment import Experiment
from fanmill.engine.holdouts import is_holdout
from fanmill.engine.marks import shared_reward

ESTIMATE = (
    "The totals are an estimate: they take each win to last, to apply to every unit, and to"
    " multiply with the others. A holdout measures the real total."
)


class SummaryQuery(Input, frozen=True, kw_only=True):
    since: Time | None = None
    """A date, or a time with its offset. Keeps the tests that ended then or later."""
    until: Time | None = None
    """Keeps the tests that ended before this time, or by the end of this date in UTC."""
    team: Text | None = None
    """Keeps the tests of the team with this key."""
    tag: Text | None = None
    """Keeps the tests that have this tag."""


class RewardTotal(Struct, frozen=True, kw_only=True):
    """What the winners on one shared reward add up to.

    A metric whose `type` or `goal` was edited between tests has a total for each.
    """

    metric: str
    """The shared metric's key."""
    type: MetricType
    """The metric's type in these tests."""
    goal: Goal
    """Whether higher or lower outcomes are better."""
    tests: int
    """The tests that had this reward."""
    winners: int
    """The wins in `lift`. A win is left out if it is in doubt, has no lift, or was restarted."""
    lift: float
    """The winners' shrunk lifts, compounded: two of 0.1 make 0.21."""


class Summary(Struct, frozen=True, kw_only=True):
    """The tests that ended in a period. A holdout is no test, and would count the others twice."""

    ended: int
    """The number of tests."""
    results: dict[str, int]
    """How many tests ended with each `result`."""
    median_seconds: float | None
    """The median time from a test's start to its end. Null if there is no test."""
    rewards: list[RewardTotal]
    """The totals, for each shared metric that was a test's reward."""
    note: str
    """Why the totals are only an estimate."""
    effects: list[MeasuredEffect]
    """Each test's effect on its reward, the latest to end first."""


def summary(call: Call, query: SummaryQuery) -> Summary:
    tests = _tests(call, query)
    measured = call.service.database.read(lambda connection: effects(connection, tests, _reward))
    counts = Counter(one.result for one in tests)
    lengths = [((one.ended_at or 0) - one.started_at) / 1000 for one in tests]
    by_reward: defaultdict[tuple[str, MetricType, Goal], list[MeasuredEffect]] = defaultdict(list)
    for test, effect in zip(tests, measured, strict=True):
        if name := shared_reward(test.spec):
            by_reward[name, effect.type, effect.goal].append(effect)
    return Summary(
        ended=len(tests),
        results={result: counts[result] for result in get_args(Result)},
        median_seconds=median(lengths) if lengths else None,
        rewards=[_total(*reward, by_reward[reward]) for reward in sorted(by_reward)],
        note=ESTIMATE,
        effects=measured,
    )


def _tests(call: Call, query: SummaryQuery) -> list[Experiment]:
    period, view = Period.of(query.since, query.until), call.service.catalog.refresh()
    holdouts = {one.definition.holdout for one in call.readable(view)}
    found = [
        one
        for one in Filter(team=query.team or None, tag=query.tag or None).found(call, view)
        # A test that was called off before its `start_at` never ran.
        if one.ended and period.holds(one.ended_at) and one.started_at <= (one.ended_at or 0)
        if not is_holdout(one.definition, is_named=present_key(one.key) in holdouts)
    ]
    return sorted(found, key=lambda one: (one.ended_at, one.id), reverse=True)


def _reward(test: Experiment) -> tuple[int, str]:
    return REWARD, shared_reward(test.spec) or test.definition.reward.event


def _total(
    metric: str, kind: MetricType, goal: Goal, measured: list[MeasuredEffect]
) -> RewardTotal:
    # A past run's winner is no longer served, and the next run may find the same win again.
    served = (one for one in measured if present_key(one.experiment) == one.experiment)
    lifts = [one.shrunk_lift for one in served if one.shrunk_lift]
    total = prod(max(1 + lift, 0.0) for lift in lifts) - 1.0
    return RewardTotal(
        metric=metric, type=kind, goal=goal, tests=len(measured), winners=len(lifts), lift=total
    )
