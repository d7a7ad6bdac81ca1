"""A made-up experiment whose true means are known, and one run of a policy on it."""

from math import ceil, log, log10
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from fanmill.domain.covariates import Covariate
from fanmill.domain.errors import Invalid
from fanmill.domain.metrics import SMALLEST_SCALE, Goal, Metric, MetricType
from fanmill.domain.stop import StopRules
from fanmill.domain.timeline import LAUNCH_DECISIONS, WEEK_MILLIS
from fanmill.domain.values import MAX_ARMS, MAX_MAGNITUDE, Number
from fanmill.engine.design import Design
from fanmill.inference.arrays import Floats
from fanmill.inference.numeric_evidence import STAKE_SIGMAS
from fanmill.inference.projection import outcomes_needed
from fanmill.lab.arrivals import Arrivals, RewardDelays
from fanmill.lab.endings import Ended, as_new, ending_of, step
from fanmill.lab.numeric import NumericShape
from fanmill.lab.run import Run
from fanmill.lab.simulation import theory
from fanmill.lab.sources import Amounts, Distribution, Source
from fanmill.lab.traffic import EVERY_MILLISECOND, Traffic
from fanmill.policies import AnyPolicy, ExploreThenCommit, SuccessiveElimination

CHECKPOINTS = 50
TIED_HORIZON_PER_ARM = 50_000
LONGEST_DEFAULT_HORIZON = 10**9
# A numeric reward is drawn unit by unit. This bounds its default horizon, and its delay.
MOST_ROWS = 10**7


class Scenario(NumericShape, frozen=True, kw_only=True):
    """Binary rewards with these rates, normal ones with `sigma`, or numeric ones.

    The arms' keys are 1, 2, and so on.
    """

    means: Annotated[tuple[Number, ...], Meta(min_length=2, max_length=MAX_ARMS)]
    sigma: Annotated[float, Meta(ge=SMALLEST_SCALE, le=MAX_MAGNITUDE)] | None = None
    goal: Goal = "maximize"
    delta: Annotated[float, Meta(ge=1e-12, le=0.5)] = 0.05
    # What is added to every mean by the horizon, at a steady pace.
    drift: Number = 0.0
    # How many further decisions are made before an outcome is known.
    delay: Annotated[int, Meta(ge=0, le=10**12)] = 0
    stop: StopRules = StopRules()
    # The rules that were written. The others get a new experiment's defaults, unless this is None.
    written: tuple[str, ...] | None = None
    # The decisions a day. Without them, the run has no calendar.
    per_day: Annotated[float, Meta(ge=1, le=1e9)] | None = None
    # In place of `delay`: a window within which conversions come one by one.
    rewards: RewardDelays | None = None

    def __post_init__(self) -> None:
        if self.rewards and (self.delay or self.sigma or self.numeric):
            raise Invalid("`window_days` is for binary rewards, and in place of `delay`")
        if self.rewards and len(self.rewards.quick) not in (1, len(self.means)):
            raise Invalid("`quick` must be one share, or one for each of `means`")
        if self.stop.default_arm not in (None, *self.arm_keys):
            raise Invalid(f"`default_arm` must be an arm's number, from 1 to {len(self.means)}")
        self.check_shape(*self.means, *(mean + self.drift for mean in self.means))
        if self.numeric and self.sigma:
            raise Invalid(
                "`sigma` is for a sub_gaussian reward: leave it out, or `sd` and `buyers`"
            )
        if self.numeric and self.delay > MOST_ROWS:
            raise Invalid(f"a numeric reward's `delay` must be {MOST_ROWS:,} at most")
        if self.sigma or self.numeric:
            return
        if min(self.means) < 0 or max(self.means) > 1:
            raise Invalid(
                "`means` must be rates from 0 to 1 (write 0.05 for 5%), or else come with `sigma`, "
                "`sd` or `buyers`"
            )
        if min(self.means) + self.drift < 0 or max(self.means) + self.drift > 1:
            raise Invalid("`drift` must keep every rate between 0 and 1")

    @property
    def arm_keys(self) -> list[str]:
        return [str(arm) for arm in range(1, len(self.means) + 1)]

    @property
    def metric(self) -> Metric:
        if self.numeric:
            known = (Covariate(attribute="earlier"),) if self.variance_reduction else ()
            return Metric(type="numeric", goal=self.goal, aggregation="sum", covariates=known)
        kind: MetricType = "binary" if self.sigma is None else "sub_gaussian"
        return Metric(type=kind, goal=self.goal, sigma=self.sigma)

    @property
    def merits(self) -> list[float]:
        """The means, mirrored if need be so that more is better."""
        return [mean if self.goal == "maximize" else 1 - mean for mean in self.means]

    @property
    def gaps(self) -> Floats:
        return theory.gaps_of(self.merits)

    @property
    def tolerance(self) -> float:
        """How far below the best a winner may be, without being wrong."""
        best = abs(self.means[int(self.gaps.argmin())])
        return max(self.stop.tolerance or 0, (self.stop.relative_tolerance or 0) * best)

    @property
    def window(self) -> int:
        """How many further decisions are made before an outcome has settled."""
        return self.rewards.window if self.rewards else self.delay

    @property
    def traffic(self) -> Traffic:
        return Traffic(self.per_day) if self.per_day else EVERY_MILLISECOND

    def design(self, policy: AnyPolicy) -> Design:
        early = bool(self.rewards and self.rewards.steer_early and not policy.waits_because)
        stop = self.stop
        if self.written is not None:
            stop = as_new(
                stop,
                self.written,
                policy=policy,
                control=self.arm_keys[0],
                has_calendar=bool(self.per_day),
                window_seconds=self.rewards.window_days * 86400 if self.rewards else None,
            )
        return Design(
            policy=policy, reward=self.metric, delta=self.delta, stop=stop, steer_early=early
        )

    def horizon_for(self, policy: AnyPolicy) -> int:
        """The decisions by which the duration is over, or nearly every run can tell."""
        arms, sigma = len(self.means), self.metric.spread
        if isinstance(policy, ExploreThenCommit) and policy.horizon:
            return policy.horizon
        stop, longest = (
            self.design(policy).stop,
            MOST_ROWS if self.numeric else LONGEST_DEFAULT_HORIZON,
        )
        if stop.duration_millis:
            # The clock may wait for the launch.
            last = self.traffic.made_before(stop.duration_millis) + LAUNCH_DECISIONS
            return min(last + self.window, longest)
        gaps = np.maximum(self.gaps, max(np.sort(self.gaps)[1], self.tolerance))
        rate = self.means[int(self.gaps.argmin())]
        variance = 0.25 if self.sigma else max(rate * (1 - rate), gaps.min() / 2)
        budget = log(self.delta / arms)
        if not gaps.all():
            needed = arms * float(TIED_HORIZON_PER_ARM)
        elif self.numeric:
            unit = STAKE_SIGMAS * self.deviation(self.means[0], max(self.means))
            left = (1 - self.variance_reduction) / STAKE_SIGMAS**2
            needed = 4 * arms * outcomes_needed(gaps.min() / unit, left, budget)
        elif policy == SuccessiveElimination(rule="phased"):
            needed = 1.2 * theory.phased_pulls_bound(gaps, sigma=sigma, delta=self.delta).sum()
        else:
            needed = 4 * arms * outcomes_needed(gaps.min() / (2 * sigma), variance, budget)
        if isinstance(policy, ExploreThenCommit):
            needed = max(needed, 2 * arms * policy.pulls(arms=arms, sigma=sigma))
        needed = max(needed + 2 * (self.window + self.warm_up), 1000)
        week = self.traffic.made_before(WEEK_MILLIS) if stop.whole_weeks else 0
        needed = min(needed + week, longest)
        unit = 10 ** int(log10(needed))
        return int(ceil(needed / unit) * unit)


class Trial(Struct, frozen=True, kw_only=True):
    """One run. After a conclusion, the winner is served up to the horizon."""

    ended: Ended | None
    # The arm that would be picked at the horizon: the winner or, while the run goes on, the leader.
    favourite: int | None
    confident_after: int | None
    first_hold: int | None
    # At each checkpoint: the regret so far, and the chance of serving a worse arm than the best.
    regret: list[float]
    worse: list[float]


def checkpoints(horizon: int) -> list[int]:
    return sorted(
        {*np.geomspace(min(10, horizon), horizon, CHECKPOINTS).round().astype(int).tolist()}
    )


def start(scenario: Scenario, policy: AnyPolicy, horizon: int, seed: tuple[int, int]) -> Run:
    random = np.random.default_rng(seed)
    means: Floats = np.array(scenario.means)

    def drifting(position: float) -> Floats:
        return np.add(means, scenario.drift * position / horizon)

    truth = drifting if scenario.drift else scenario.means
    source: Source = (
        Amounts(scenario, truth, random)
        if scenario.numeric
        else Distribution(scenario.metric, truth, random)
    )
    design, arrivals = scenario.design(policy), None
    if scenario.rewards and design.steer_early:
        arrivals = Arrivals(scenario.rewards, scenario.metric, len(means), random)
    return Run(
        design,
        scenario.arm_keys,
        [source],
        random,
        delay=scenario.window,
        arrivals=arrivals,
        traffic=scenario.traffic,
    )


def trial(scenario: Scenario, policy: AnyPolicy, horizon: int, seed: tuple[int, int]) -> Trial:
    run, gaps = start(scenario, policy, horizon, seed), scenario.gaps
    analysis = run.analysis
    confident_after = None
    regret, worse = [], []
    for checkpoint in checkpoints(horizon):
        while not run.over and run.decisions < checkpoint:
            step(run, checkpoint)
            # A policy that eliminates concludes once it is confident, so it need not be watched.
            if not (policy.eliminates or confident_after) and analysis.confident:
                confident_after = run.decisions
        probabilities = np.array(analysis.allocation.probabilities)
        regret.append(theory.regret(gaps, run.pulls + probabilities * (checkpoint - run.decisions)))
        worse.append(float(probabilities @ (gaps > 0)))
    ended = ending_of(run)
    return Trial(
        ended=ended,
        favourite=ended.winner if ended else analysis.findings(forecast=False).leader,
        confident_after=confident_after or (run.decisions if analysis.confident else None),
        first_hold=run.first_hold,
        regret=regret,
        worse=worse,
    )
