"""How long an experiment will take and what it can find, before it starts."""

from collections.abc import Iterator
from functools import cached_property
from math import ceil, inf, log, sqrt
from statistics import NormalDist

import numpy as np
from msgspec import Struct

from fanmill.domain.checks import wrong
from fanmill.domain.errors import Invalid
from fanmill.domain.timeline import LAUNCH_DECISIONS
from fanmill.domain.values import MAX_MAGNITUDE
from fanmill.inference.arrays import Floats
from fanmill.inference.betting import STAKES
from fanmill.inference.large_values import LARGE_OUTCOMES, unseen_values
from fanmill.inference.numeric_evidence import STAKE_SIGMAS, WARM_UP_OUTCOMES
from fanmill.inference.projection import outcomes_needed, radius
from fanmill.lab.futures import MOST_OUTCOMES, TOO_SMALL, Futures
from fanmill.lab.plan_request import PlanRequest
from fanmill.lab.timed_futures import Runs, Schedule, run_to_the_end
from fanmill.policies import ExploreThenCommit, Fixed

POWER = 0.8
DAY = 86400
# Few changes move a mean by more than this share of it.
PLAUSIBLE_LIFT = 0.3
# The search for the smallest lift ends this close to `POWER`, or after this many tries.
CLOSE_ENOUGH, MOST_TRIES = 0.01, 8
# The notes mention a budget only if it ends this share of runs, and a window only if it is this
# share of the median length.
WORTH_SAYING = 0.05


class Length(Struct, frozen=True, kw_only=True):
    """How long a run takes."""

    decisions: int
    """The decisions that the result rests on."""
    days: float | None
    """The days until the result is known, with one window if given. Null without `per_day`."""


class Duration(Struct, frozen=True, kw_only=True):
    """How long the simulated runs take."""

    median: Length
    """Half of the runs end by then."""
    p90: Length
    """Nine runs in ten end by then."""
    cut_short: float
    """The share of runs that `max_seconds` or `max_decisions` ends first."""


class Tolerance(Struct, frozen=True, kw_only=True):
    """The lift used as a tolerance: the winner is provably no further than that below the best."""

    absolute: float
    """The value for `stop.tolerance`, in the reward's units."""
    relative: float
    """The value for `stop.relative_tolerance`."""
    with_lift: Duration
    """The duration with the tolerance, if one arm has the lift."""
    if_tied: Duration
    """The duration with the tolerance, if all arms are tied."""


class InTime(Struct, frozen=True, kw_only=True):
    """What the test would find within its duration."""

    duration_seconds: float
    """The duration that was planned for, as written or by default."""
    whole_weeks: bool
    """Whether verdicts were taken to wait for the end of a week."""
    smallest_lift: float | None
    """The smallest lift that would be found four times in five. Null if none would."""
    lift: float
    """The lift planned for: the request's, or else the smallest, or else the largest possible."""
    chance: float
    """The chance that an arm with that lift is shown to beat the control in time."""
    days_with_lift: float
    """The mean days until the test ends, if one arm has that lift."""
    days_if_tied: float
    """The mean days until the test ends, if all arms are tied."""

    @property
    def lacks_traffic(self) -> bool:
        return abs(self.smallest_lift or inf) > PLAUSIBLE_LIFT

    @property
    def rough_chance(self) -> str:
        """A plan is an approximation, so it promises no certainty."""
        chance = self.chance
        return "over 99%" if chance > 0.99 else "under 1%" if chance < 0.01 else f"{chance:.0%}"


class Plan(Struct, frozen=True, kw_only=True):
    in_time: InTime | None
    """Null unless the request has `per_day` and a duration."""
    duration: Duration
    """How long a run with the lift takes under the stop rules, or until one arm is left."""
    tolerance: Tolerance
    """A suggested tolerance, which ends a tie too."""
    fixed_horizon: Length
    """For comparison, the length of a test that may be read only once.

    That is a two-sided z-test of each arm against the control, with Bonferroni's correction.
    """
    power: float
    """The power of the fixed-horizon test."""
    notes: list[str]
    """What sets the duration besides the evidence, and what the plan does not cover."""


def plan(request: PlanRequest) -> Plan:
    """The stop rules are taken as they are: see `PlanRequest.with_defaults`."""
    calendar, stop = _Calendar(request), request.stop
    smallest = _smallest_lift(request) if request.is_timed else None
    if not (request.lift or request.is_timed):
        raise wrong("lift", "give this, or else the units a day (`per_day`) and a duration.")
    lift = request.lift or smallest or request.largest_lift
    model = _Model(request, lift)
    if request.lift and model.fixed_horizon > MOST_OUTCOMES * request.arms:
        raise Invalid(TOO_SMALL)
    difference, in_time = abs(request.baseline * lift), None
    decisions, chance = model.runs()
    if stop.duration_seconds and request.is_timed:
        in_time = InTime(
            duration_seconds=stop.duration_seconds,
            whole_weeks=bool(stop.whole_weeks),
            smallest_lift=smallest,
            lift=lift,
            chance=round(chance, 3),
            days_with_lift=calendar.mean_days(decisions),
            days_if_tied=calendar.mean_days(model.runs(tied=True).decisions),
        )
    return Plan(
        in_time=in_time,
        duration=calendar.duration(decisions),
        tolerance=Tolerance(
            absolute=float(f"{difference:.6g}"),
            relative=abs(lift),
            with_lift=calendar.duration(model.runs(tolerance=difference).decisions),
            if_tied=calendar.duration(model.runs(tolerance=difference, tied=True).decisions),
        ),
        fixed_horizon=calendar.length(model.fixed_horizon),
        power=POWER,
        notes=[*calendar.notes(decisions), *_limits(request, _shares(request))],
    )


def _smallest_lift(request: PlanRequest) -> float | None:
    """The chance of finding a lift is about Φ(z·lift/smallest − c), which guides the search."""
    normal, largest = NormalDist(), request.largest_lift
    if not largest:
        return None
    schedule = _Calendar(request).schedule
    decisions = min(schedule.duration, schedule.budget)
    c = -normal.inv_cdf(request.delta / 2 / request.arms)
    # Start from what a test of fixed length would find.
    small = largest * 1e-6
    factor = sqrt(_Model(request, small).fixed_horizon / max(decisions, 1))
    lift = small
    for _ in range(MOST_TRIES):
        lift = largest * min(lift * factor / largest, 1)
        chance = _Model(request, lift).runs().found
        if lift == largest and chance < POWER:
            return None
        z = normal.inv_cdf(min(max(chance, 0.001), 0.999))
        factor = (c + normal.inv_cdf(POWER)) / max(c + z, c / 2)
        if abs(chance - POWER) <= CLOSE_ENOUGH:
            break
    return largest if abs(lift * factor) >= abs(largest) else float(f"{lift * factor:.3g}")


class _Model:
    """The request's arms on the evidence's scale, when the last of them has this lift."""

    def __init__(self, request: PlanRequest, lift: float) -> None:
        self._request, self._calendar = request, _Calendar(request)
        self._shares = shares = _shares(request)
        # The lifted arm's share of its pair with the control. The smaller arm's noise matters more.
        own = shares[-1] / (shares[0] + shares[-1])
        self._span, variance = _spread(request, request.baseline * (1 + lift * (1 - own)))
        self._gap = gap = min(max(abs(request.baseline * lift) / self._span, 1e-100), MAX_MAGNITUDE)
        self._variance = _with_safeguards(request, gap, _after_warm_up(request, gap, variance))
        normal = NormalDist()
        z = normal.inv_cdf(POWER) - normal.inv_cdf(request.delta / 2 / (request.arms - 1))
        self.fixed_horizon = float(variance * (z / gap) * (z / gap) / (own * shares[0]))

    def runs(self, *, tolerance: float | None = None, tied: bool = False) -> Runs:
        """`tolerance` replaces the request's tolerances. With no duration, no run is given up."""
        request, relative = self._request, 0.0
        if tolerance is None:
            # The real rule applies the share to the mean's lower bound, which by the end is about
            # one tolerance below the mean.
            tolerance, share = request.stop.tolerance or 0, request.stop.relative_tolerance or 0
            relative = share * abs(request.baseline) / (1 + share)
        if not request.is_timed:
            decisions = self._endless.decisions(tolerance=tolerance, relative=relative, tied=tied)
            return Runs(self._calendar.at_verdicts(decisions), found=1)
        most_stake = STAKES[0]
        if request.numeric:
            # The cap is 1/(2b), and a large residual b is about sd/√(the share that are large).
            most_stake = STAKE_SIGMAS * sqrt(request.large_share(request.baseline)) / 2
        return run_to_the_end(
            self._calendar.schedule,
            self._shares,
            eliminates=request.policy.eliminates,
            gap=0 if tied else self._gap,
            variance=self._variance,
            tolerance=min(max(tolerance, relative) / self._span, MAX_MAGNITUDE),
            delta=request.delta,
            most_stake=most_stake,
        )

    @cached_property
    def _endless(self) -> Futures:
        return Futures(
            self._request.policy,
            self._shares,
            gap=self._gap,
            variance=self._variance,
            span=self._span,
            delta=self._request.delta,
            earliest=self._calendar.schedule.earliest,
            delay=self._calendar.delay,
            warm_up=self._request.warm_up,
        )


def _spread(request: PlanRequest, mean: float) -> tuple[float, float]:
    """The unit that the stakes are sized for, and in it the variance of outcomes with this mean.

    A bounded reward is planned as a rate, which has the most variance that its mean allows.
    """
    if request.numeric:
        span = STAKE_SIGMAS * request.deviation(request.baseline, mean)
        return span, (1 - request.variance_reduction) / STAKE_SIGMAS**2
    if request.sigma:
        return 2 * request.sigma, 0.25
    low, high = request.bounds
    rate = (mean - low) / (high - low)
    return high - low, rate * (1 - rate)


def _after_warm_up(request: PlanRequest, gap: float, variance: float) -> float:
    """The mean variance over a typical run, since covariates remove none during the warm-up."""
    if not (removed := request.variance_reduction):
        return variance
    length = request.arms * outcomes_needed(gap, variance, log(request.delta / request.arms))
    return variance * (1 + removed / (1 - removed) * request.warm_up / (request.warm_up + length))


def _with_safeguards(request: PlanRequest, gap: float, variance: float) -> float:
    """The variance that lengthens a run by as much as a `numeric` reward's safeguards do."""
    if not request.numeric:
        return variance
    sizes, share = np.geomspace(1e13, 1, 200), request.large_share(request.baseline)
    plain = radius(sizes / 2, variance, np.array(log(request.delta / request.arms)))
    allowance = unseen_values(share * sizes) * sqrt(variance / share) / (sizes / 2)
    needed = [np.interp(log(gap), np.log(r), np.log(sizes)) for r in (plain + allowance, plain)]
    return variance * float(np.exp(max(needed[0], log(LARGE_OUTCOMES / share)) - needed[1]))


def _shares(request: PlanRequest) -> Floats:
    """The arms' shares, the control first. The last is the smallest variant, and has the lift."""
    given = request.policy.weights if isinstance(request.policy, Fixed) else None
    control, *variants = given.values() if given else [1.0] * request.arms
    weights = np.array([control, *sorted(variants, reverse=True)])
    weights = np.maximum(weights / weights.max(), 1e-12)
    shares: Floats = weights / weights.sum()
    return shares


def _limits(request: PlanRequest, shares: Floats) -> Iterator[str]:
    policy = request.policy
    if policy.adaptive:
        yield (
            "Not covered: this policy moves traffic to the leader, so it can take several times as "
            "long. The figures are for an even split."
        )
    if isinstance(policy, ExploreThenCommit):
        yield "This policy commits on schedule, however thin the evidence is."
    elif request.ending == "until it is confident":
        yield "This policy does not conclude by itself once it is confident."
    if request.buyers and not request.sd:
        sd = request.deviation(request.baseline, request.baseline)
        yield (
            f"Amounts are taken to be lognormal, for a standard deviation of {sd:.3g} over all "
            "units. The length goes with its square, so give your own if you know it."
        )
    if shares[1] > shares[-1]:
        yield "The lift is taken to be on the variant with the least weight."


class _Calendar:
    """Turns decisions into days, within the stop rules. Its attributes count decisions."""

    def __init__(self, request: PlanRequest) -> None:
        self._request, stop = request, request.stop
        self._per_day = (request.per_day or 0) * request.traffic
        self._window_days = (request.window_seconds or 0) / DAY
        self.delay = self._per_day * self._window_days
        # When `max_seconds` is up, the decisions of the last window have not settled.
        self._in_time = inf
        if stop.max_seconds and self._per_day:
            self._in_time = max(self._per_day * stop.max_seconds / DAY - self.delay, 0)
        self._most = min(self._in_time, stop.max_decisions or inf)
        # With fewer decisions on the first day, the clock waits for that many.
        self._launch = LAUNCH_DECISIONS if self._per_day < LAUNCH_DECISIONS else 0
        self.schedule = Schedule(
            duration=self._launch + self._per_day * (stop.duration_seconds or 0) / DAY,
            launch=self._launch,
            week=7 * self._per_day if stop.whole_weeks else None,
            earliest=self._per_day * (stop.min_seconds or 0) / DAY,
            budget=self._most,
            warm_up=request.warm_up,
            has_default_arm=stop.default_arm is not None,
        )

    def at_verdicts(self, decisions: Floats) -> Floats:
        """Under `whole_weeks`, a run that could end waits for the end of its week."""
        if not (week := self.schedule.week):
            return decisions
        weeks = np.maximum(np.ceil((decisions - self._launch) / week), 1)
        later: Floats = self._launch + weeks * week
        return later

    def mean_days(self, decisions: Floats) -> float:
        days = float(np.minimum(decisions, self._most).mean()) / self._per_day + self._window_days
        return float(f"{min(days, (self._request.stop.max_seconds or inf) / DAY):.3g}")

    def length(self, decisions: float) -> Length:
        # A sub-Gaussian reward's first batch waits for ten decisions an arm.
        fewest = self._request.arms * (1 if self._request.sigma is None else 10)
        return self._exact(max(ceil(float(f"{decisions:.3g}")), fewest))

    def duration(self, decisions: Floats) -> Duration:
        median, p90 = map(self._within_budget, np.quantile(decisions, (0.5, 0.9)).tolist())
        return Duration(median=median, p90=p90, cut_short=self._cut_short(decisions))

    def notes(self, decisions: Floats) -> Iterator[str]:
        request, stop, median = self._request, self._request.stop, float(np.median(decisions))
        if (cut_short := self._cut_short(decisions)) >= WORTH_SAYING:
            rule = "longest run" if self._most == self._in_time else "limit on decisions"
            uncut = self.length(median)
            days = "" if uncut.days is None else f" ({uncut.days:,.1f} days)"
            yield (
                f"The {rule} will cut the test short in {cut_short:.0%} of runs, whatever the "
                f"evidence. Without it, the median is {uncut.decisions:,} decisions{days}."
            )
        if not self._most:
            yield "The longest run is over before the first window closes."
        elif median <= min(self.schedule.earliest * 1.001, self._most):
            yield "The shortest run sets this length: the evidence would be there sooner."
        elif median <= min(request.warm_up * 1.001, self._most):
            yield (
                f"A numeric reward has no evidence until {WARM_UP_OUTCOMES} outcomes differ from "
                "its default, so no verdict by the evidence comes sooner."
            )
        if self._most and self.delay >= WORTH_SAYING * median:
            yield "The time includes one window, for the last outcomes to settle."
        if self._launch and self._per_day and stop.has_clock:
            yield f"With so few units a day, the clock starts at the {self._launch}th."
        times = (request.window_seconds, stop.min_seconds, stop.max_seconds, stop.has_clock)
        if not self._per_day and any(times):
            yield "Not covered without the units a day: the window, and every rule about time."

    def _cut_short(self, decisions: Floats) -> float:
        return round(float(np.mean(decisions > self._most)), 3)

    def _within_budget(self, decisions: float) -> Length:
        longest = self._request.stop.max_seconds
        # Rounding would move a length off the end of its week, or past the duration.
        is_exact = self._request.is_timed or self.schedule.week
        length = self._exact(max(round(decisions), 1)) if is_exact else self.length(decisions)
        if max(decisions, length.decisions) <= self._most:
            return length
        if longest and self._most == self._in_time:
            return Length(decisions=round(self._most), days=longest / DAY)
        return self._exact(round(self._most))

    def _exact(self, decisions: int) -> Length:
        days = decisions / self._per_day + self._window_days if self._per_day else None
        return Length(decisions=decisions, days=days)
