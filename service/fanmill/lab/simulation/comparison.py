"""Many runs of each policy on one scenario, beside what theory says."""

from collections.abc import Callable, Sequence
from functools import partial
from math import isfinite, log
from typing import Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from fanmill.domain.stop import StopRules
from fanmill.domain.values import Interval
from fanmill.domain.verdict import Result
from fanmill.engine.analysis import Analysis
from fanmill.lab.endings import result_shares, step
from fanmill.lab.policy_text import name_policy
from fanmill.lab.process_pool import in_parallel
from fanmill.lab.simulation import theory
from fanmill.lab.simulation.scenario import Scenario, Trial, checkpoints, start, trial
from fanmill.lab.spread import Spread, rate_interval, spread
from fanmill.policies import (
    AnyPolicy,
    EpsilonGreedy,
    ExploreThenCommit,
    Fixed,
    SuccessiveElimination,
)

# The even split is only a yardstick, so it gets no more runs than this.
EVEN_SPLIT_RUNS = 100


class Bound(Struct, frozen=True, kw_only=True):
    """Theory's regret: a bound on its mean, one that holds with probability 1 − δ, or its trend."""

    kind: Literal["at_most", "probably_at_most", "tends_to"]
    regret: float
    curve: list[float]


class Curves(Struct, frozen=True, kw_only=True):
    """Means over the runs, at each of the simulation's `checkpoints`."""

    regret: list[float]
    regret_standard_error: list[float]
    worse_arm_chance: list[float]


class PolicyResult(Struct, frozen=True, kw_only=True):
    """Rates are shares of all runs. Lengths are of the runs that got there within the horizon."""

    policy: str
    # The stop rules that the runs followed, with their defaults.
    stop: StopRules
    concluded_rate: float
    results: dict[Result, float]
    decisions: Spread
    # Empty without a calendar.
    days: Spread
    confident_rate: float
    decisions_until_confident: Spread
    held_back_rate: float
    decisions_until_first_hold: Spread
    # A run that ends with no winner has no wrong one.
    wrong_winner_rate: float
    wrong_winner_interval: Interval
    wrong_winner_bound: float | None
    # The winner or, in a run that has not ended, the leader at the horizon.
    wrong_leader_rate: float
    regret: Spread
    regret_bound: Bound | None
    curves: Curves


class EvenSplit(Struct, frozen=True, kw_only=True):
    """The yardstick: an even split, run until it is confident or within the tolerance."""

    runs: int
    finished_rate: float
    decisions: Spread
    regret: Spread
    regret_at_horizon: float


class Simulation(Struct, frozen=True, kw_only=True):
    scenario: Scenario
    runs: int
    horizon: int
    seed: int
    policies: list[PolicyResult]
    even_split: EvenSplit
    # Garivier and Kaufmann's bound on the mean decisions, and Lai and Robbins' on regret per ln T.
    # Both are for binary and normal rewards.
    decisions_lower_bound: float | None
    regret_lower_bound_rate: float | None
    regret_lower_bound: float | None
    checkpoints: list[int]


def total_runs(policies: int, runs: int) -> int:
    return policies * runs + min(runs, EVEN_SPLIT_RUNS)


def simulate(
    scenario: Scenario,
    policies: Sequence[AnyPolicy],
    *,
    runs: int,
    horizon: int | None = None,
    seed: int = 0,
    jobs: int | None = None,
    advance: Callable[[int], None] = lambda runs: None,
) -> Simulation:
    """The result depends on the seed, and not on `jobs`."""
    for policy in policies:
        # So that a policy that does not fit the arms is refused before any work is done.
        Analysis.start(scenario.design(policy), scenario.arm_keys)
    horizon = horizon or max(scenario.horizon_for(policy) for policy in policies)
    seeds = [(seed, run) for run in range(runs)]
    results = []
    for policy in policies:
        trials = []
        for one in in_parallel(partial(trial, scenario, policy, horizon), seeds, jobs=jobs):
            trials.append(one)
            advance(1)
        results.append(summarise(scenario, policy, horizon, trials))
    even = seeds[:EVEN_SPLIT_RUNS]
    lengths = []
    for length in in_parallel(partial(_even_split, scenario, horizon), even, jobs=jobs):
        lengths += [length] if length else []
        advance(1)
    loss = float(scenario.gaps.mean())
    merits, sigma, rate, fewest = scenario.merits, scenario.sigma, None, None
    if not scenario.numeric:
        rate = theory.lai_robbins_rate(merits, sigma=sigma)
        fewest = theory.fewest_decisions(merits, sigma=sigma, delta=scenario.delta)
    return Simulation(
        scenario=scenario,
        runs=runs,
        horizon=horizon,
        seed=seed,
        policies=results,
        even_split=EvenSplit(
            runs=len(even),
            finished_rate=len(lengths) / len(even),
            decisions=spread(lengths),
            regret=spread([length * loss for length in lengths]),
            regret_at_horizon=horizon * loss,
        ),
        decisions_lower_bound=None if scenario.tolerance else fewest,
        regret_lower_bound_rate=rate,
        regret_lower_bound=rate and rate * log(horizon),
        checkpoints=checkpoints(horizon),
    )


def summarise(
    scenario: Scenario, policy: AnyPolicy, horizon: int, trials: Sequence[Trial]
) -> PolicyResult:
    runs = len(trials)
    wrong = set(np.flatnonzero(scenario.gaps > scenario.tolerance * (1 + 1e-9)).tolist())
    concluded = [one.ended for one in trials if one.ended]
    wrong_winners = sum(one.winner in wrong for one in concluded)
    confident = [one.confident_after for one in trials if one.confident_after]
    held = [one.first_hold for one in trials if one.first_hold]
    regrets = np.array([one.regret for one in trials])
    return PolicyResult(
        policy=name_policy(policy),
        concluded_rate=len(concluded) / runs,
        stop=scenario.design(policy).stop,
        results=result_shares(concluded, runs=runs),
        decisions=spread([one.decisions for one in concluded]),
        days=spread([one.days for one in concluded if scenario.per_day]),
        confident_rate=len(confident) / runs,
        decisions_until_confident=spread(confident),
        held_back_rate=len(held) / runs,
        decisions_until_first_hold=spread(held),
        wrong_winner_rate=wrong_winners / runs,
        wrong_winner_interval=rate_interval(wrong_winners, runs),
        wrong_winner_bound=_error_bound(scenario, policy),
        wrong_leader_rate=sum(one.favourite in wrong for one in trials) / runs,
        regret=spread(regrets[:, -1].tolist()),
        regret_bound=_regret_bound(scenario, policy, checkpoints(horizon)),
        curves=Curves(
            regret=regrets.mean(axis=0).tolist(),
            regret_standard_error=(regrets.std(axis=0) / np.sqrt(max(runs - 1, 1))).tolist(),
            worse_arm_chance=np.mean([one.worse for one in trials], axis=0).tolist(),
        ),
    )


def _even_split(scenario: Scenario, horizon: int, seed: tuple[int, int]) -> int | None:
    endless = replace(scenario.stop, duration_seconds=None, whole_weeks=False)
    run = start(replace(scenario, stop=endless), Fixed(), horizon, seed)
    while run.decisions < horizon:
        step(run, horizon)
        if run.over or run.analysis.confident:
            return run.decisions
    return None


def _error_bound(scenario: Scenario, policy: AnyPolicy) -> float | None:
    stop = scenario.design(policy).stop
    if isinstance(policy, ExploreThenCommit) or stop.max_decisions or stop.max_seconds:
        return None
    if stop.duration_seconds and (stop.default_arm is None or len(scenario.means) > 2):
        # When the time is up, the leader among several wins without proof that it is the best.
        return None
    if scenario.numeric and scenario.gaps.any():
        # Where arms differ, a numeric reward's guarantee is only approximate.
        return None
    if not stop.relative_tolerance:
        return scenario.delta
    return scenario.delta * (2.1 if policy.own_tolerance else 1.1)


def _regret_bound(scenario: Scenario, policy: AnyPolicy, times: list[int]) -> Bound | None:
    """The textbooks assume steady means, outcomes known at once, and no other rule to stop by."""
    if scenario.drift or scenario.window or scenario.tolerance or scenario.numeric:
        return None
    if scenario.design(policy).stop.has_clock:
        return None
    gaps, sigma = scenario.gaps, scenario.metric.spread
    kind: Literal["at_most", "probably_at_most", "tends_to"]
    match policy:
        case ExploreThenCommit():
            kind, pulls = "at_most", policy.pulls(arms=len(gaps), sigma=sigma)
            curve = [
                theory.etc_regret_bound(gaps, pulls=pulls, horizon=time, sigma=sigma)
                for time in times
            ]
        case SuccessiveElimination(rule="phased"):
            kind = "probably_at_most"
            most = theory.phased_pulls_bound(gaps, sigma=sigma, delta=scenario.delta)
            total = theory.regret(gaps, np.where(gaps > 0, most, 0))
            curve = [min(total, time * float(gaps.max())) for time in times]
        case EpsilonGreedy(epsilon=float(epsilon)):
            kind = "tends_to"
            curve = [time * theory.epsilon_greedy_rate(gaps, epsilon=epsilon) for time in times]
        case _:
            return None
    return Bound(kind=kind, regret=curve[-1], curve=curve) if isfinite(curve[-1]) else None
