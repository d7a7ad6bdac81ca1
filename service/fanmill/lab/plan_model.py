"""A plan's arms as the evidence would see them, and runs simulated from that."""

from functools import cached_property
from math import log, sqrt
from statistics import NormalDist

import numpy as np

from fanmill.domain.values import MAX_MAGNITUDE
from fanmill.inference.arrays import Floats
from fanmill.inference.betting import STAKES
from fanmill.inference.large_values import LARGE_OUTCOMES, unseen_values
from fanmill.inference.numeric_evidence import STAKE_SIGMAS
from fanmill.inference.projection import outcomes_needed, radius
from fanmill.lab.futures import Futures
from fanmill.lab.plan_calendar import Calendar
from fanmill.lab.plan_request import PlanRequest
from fanmill.lab.timed_futures import Runs, run_to_the_end
from fanmill.policies import Fixed

POWER = 0.8


class Model:
    """The request's arms on the evidence's scale, when the last of them has this lift."""

    def __init__(self, request: PlanRequest, lift: float) -> None:
        self._request, self._calendar = request, Calendar(request)
        self._shares = shares = arm_shares(request)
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


def arm_shares(request: PlanRequest) -> Floats:
    """The arms' shares, the control first. The last is the smallest variant, and has the lift."""
    given = request.policy.weights if isinstance(request.policy, Fixed) else None
    control, *variants = given.values() if given else [1.0] * request.arms
    weights = np.array([control, *sorted(variants, reverse=True)])
    weights = np.maximum(weights / weights.max(), 1e-12)
    shares: Floats = weights / weights.sum()
    return shares
