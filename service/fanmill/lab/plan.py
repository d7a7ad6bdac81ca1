"""How long an experiment will take, before it starts."""

from collections.abc import Iterator
from math import ceil, inf, log
from statistics import NormalDist
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from fanmill.domain.checks import check_all, wrong
from fanmill.domain.errors import Invalid
from fanmill.domain.metrics import SMALLEST_SCALE, Window
from fanmill.domain.stop import StopRules
from fanmill.domain.values import MAX_ARMS, MAX_MAGNITUDE, Number, Positive
from fanmill.engine.design import check_numeric_policy
from fanmill.inference.arrays import Floats
from fanmill.inference.numeric_evidence import STAKE_SIGMAS, WARM_UP_OUTCOMES
from fanmill.inference.projection import outcomes_needed
from fanmill.lab.futures import Futures
from fanmill.lab.numeric import NumericShape
from fanmill.policies import DEFAULT_POLICY, AnyPolicy, ExploreThenCommit, Fixed

POWER = 0.8
DAY = 86400
# The notes mention a budget only if it ends this share of runs, and a window only if it is this
# share of the median length.
WORTH_SAYING = 0.05


class PlanRequest(NumericShape, frozen=True, kw_only=True):
    """An experiment to plan, in which one arm is better than all the others by `lift`."""

    baseline: Number
    """The control's rate between 0 and 1 or, for any other reward, its mean.

    A mean comes with `sigma`, with `min` and `max`, or with `sd`, `buyers` or both.
    """
    lift: Annotated[float, Meta(ge=-1000, le=1000)]
    """The smallest change worth finding, as a share of `baseline`. Negative for a fall."""
    arms: Annotated[int, Meta(ge=2, le=MAX_ARMS)] = 2
    """How many arms there are, with the control."""
    per_day: Annotated[float, Meta(ge=0.001, le=1e15)] | None = None
    """New units a day. Without it, lengths are in decisions only, and times play no part."""
    delta: Annotated[float, Meta(ge=1e-12, le=0.5)] = 0.05
    """The chance of error allowed."""
    sigma: Positive | None = None
    """Plans for a `sub_gaussian` reward with this σ."""
    min: Number | None = None
    """With `max`, plans for a `bounded` reward, at the most variance that its mean allows."""
    max: Number | None = None
    """The upper end of a `bounded` reward's range."""
    traffic: Annotated[float, Meta(ge=1e-9, le=1)] = 1.0
    """The share of new units that takes part."""
    window_seconds: Window | None = None
    """The reward's window, or a guardrail's if that is longer. The days then include it."""
    policy: AnyPolicy = DEFAULT_POLICY
    """As in an experiment. The first of a `fixed` policy's weights is the control's.

    The lift is taken to be on the variant with the least weight.
    """
    stop: StopRules = StopRules()
    """The stop rules, as in an experiment."""

    def __post_init__(self) -> None:
        check_all(self._check_means, self._check_policy)

    def _check_policy(self) -> None:
        if self.numeric:
            check_numeric_policy(self.policy)
        keys = list(self.policy.weights or ()) if isinstance(self.policy, Fixed) else []
        if keys and len(keys) != self.arms:
            raise wrong("policy", "expected a weight for each arm, and `arms` is {}.", self.arms)
        self.policy.check(keys, first_arms=self.arms)

    def _check_means(self) -> None:
        bounded = (self.min, self.max) != (None, None)
        if self.numeric and (bounded or self.sigma):
            raise Invalid("`sd` and `buyers` do not go with `sigma`, `min` or `max`")
        if bounded and (self.min is None or self.max is None or self.sigma):
            words = "a range needs both ends (give both `min` and `max`, or else `sigma`)."
            raise wrong("min" if self.min is None else "max", words)
        low, high = self.bounds
        if high - low < SMALLEST_SCALE:
            raise wrong("max", "expected more than the lowest (`min`), {}.", low)
        if self.baseline * self.lift == 0:
            words = "it is a share of the present mean, so neither may be 0 (write 0.1 for 10%)."
            raise wrong("lift", words)
        if not low < self.baseline < high:
            words = (
                "expected a mean between the reward's lowest and highest, {} and {}."
                if bounded
                else "expected a rate above {} and below {}"
                " (write 0.05 for 5%, or give `sigma`, `sd` or `buyers` for a mean)."
            )
            raise wrong("baseline", words, low, high)
        if not low <= (lifted := self.baseline * (1 + self.lift)) <= high:
            beyond = f"mean to {lifted:g}, outside {low:g} to {high:g}"
            beyond = beyond if bounded else f"rate to {lifted * 100:g}%, outside 0% to 100%"
            raise wrong("lift", "it takes the {} (write 0.1 for 10%).", beyond)
        self.check_shape(self.baseline, lifted)

    @property
    def bounds(self) -> tuple[float, float]:
        if self.min is not None and self.max is not None:
            return self.min, self.max
        return (-inf, inf) if self.sigma or self.numeric else (0.0, 1.0)

    @property
    def ending(self) -> str:
        """What the planned length leads up to."""
        if self.stop.tolerance or self.stop.relative_tolerance:
            return "until it concludes"
        if isinstance(self.policy, ExploreThenCommit):
            return "until it commits"
        return "until one arm is left" if self.policy.eliminates else "until it is confident"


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


class Plan(Struct, frozen=True, kw_only=True):
    duration: Duration
    """The duration under the request's own stop rules or, with none, until one arm is left."""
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
    difference = abs(request.baseline * request.lift)
    shares, calendar = _shares(request), _Calendar(request)
    # The lifted arm's share of its pair with the control. The smaller arm's noise matters more.
    own = shares[-1] / (shares[0] + shares[-1])
    span, variance = _spread(request, request.baseline * (1 + request.lift * (1 - own)))
    gap = min(difference / span, MAX_MAGNITUDE)
    futures = Futures(
        request.policy,
        shares,
        gap=gap,
        variance=_after_warm_up(request, gap, variance),
        span=span,
        delta=request.delta,
        earliest=calendar.earliest,
        delay=calendar.delay,
        warm_up=request.warm_up,
    )
    # The real rule applies the share to the mean's lower bound, which by the end is about one
    # tolerance below the mean.
    relative = request.stop.relative_tolerance or 0
    decisions = futures.decisions(
        tolerance=request.stop.tolerance or 0,
        relative=relative * abs(request.baseline) / (1 + relative),
    )
    normal = NormalDist()
    z = normal.inv_cdf(POWER) - normal.inv_cdf(request.delta / 2 / (request.arms - 1))
    return Plan(
        duration=calendar.duration(decisions),
        tolerance=Tolerance(
            absolute=float(f"{difference:.6g}"),
            relative=abs(request.lift),
            with_lift=calendar.duration(futures.decisions(tolerance=difference)),
            if_tied=calendar.duration(futures.decisions(tolerance=difference, tied=True)),
        ),
        fixed_horizon=calendar.length(variance * (z / gap) * (z / gap) / (own * shares[0])),
        power=POWER,
        notes=[*calendar.notes(decisions), *_limits(request, shares)],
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
    elif not (policy.eliminates or request.stop.tolerance or request.stop.relative_tolerance):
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
        self.earliest = self._per_day * (stop.min_seconds or 0) / DAY
        # When `max_seconds` is up, the decisions of the last window have not settled.
        self._in_time = inf
        if stop.max_seconds and self._per_day:
            self._in_time = max(self._per_day * stop.max_seconds / DAY - self.delay, 0)
        self._most = min(self._in_time, stop.max_decisions or inf)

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
                f"The {rule} will cut the test short in {cut_short:.0%} of runs, on a leader that "
                f"is not proven. Without it, the median is {uncut.decisions:,} decisions{days}."
            )
        if not self._most:
            yield "The longest run is over before the first window closes."
        elif median <= min(self.earliest * 1.001, self._most):
            yield "The shortest run sets this length: the evidence would be there sooner."
        elif median <= min(request.warm_up * 1.001, self._most):
            yield (
                f"A numeric reward has no evidence until {WARM_UP_OUTCOMES} outcomes differ from "
                "its default, so no verdict by the evidence comes sooner."
            )
        if self._most and self.delay >= WORTH_SAYING * median:
            yield "The time includes one window, for the last outcomes to settle."
        if not self._per_day and (request.window_seconds or stop.min_seconds or stop.max_seconds):
            yield "Not covered without the units a day: the window, and a shortest or longest run."

    def _cut_short(self, decisions: Floats) -> float:
        return round(float(np.mean(decisions > self._most)), 3)

    def _within_budget(self, decisions: float) -> Length:
        length, longest = self.length(decisions), self._request.stop.max_seconds
        if max(decisions, length.decisions) <= self._most:
            return length
        if longest and self._most == self._in_time:
            return Length(decisions=round(self._most), days=longest / DAY)
        return self._exact(round(self._most))

    def _exact(self, decisions: int) -> Length:
        days = decisions / self._per_day + self._window_days if self._per_day else None
        return Length(decisions=decisions, days=days)
