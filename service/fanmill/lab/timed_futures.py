"""Many runs of an experiment that has a duration, on a normal approximation of its evidence.

The stakes, the thresholds and the early end are the service's own. Only the outcomes are
approximated: a step's bet at the stake λ wins λ·S − λ²·V/2, for a normal score S of variance V.
"""

from math import inf
from typing import NamedTuple

import numpy as np

from fanmill.domain.allocation import CONTROL
from fanmill.engine.futility import EARLIEST_END, FEWEST_INFORMATIVE, least_within_reach
from fanmill.inference.arrays import Flags, Floats
from fanmill.inference.betting import STAKES, log_e_value
from fanmill.inference.deadline_gambler import FEWEST_OUTCOMES, LOG_HALF, stake
from fanmill.inference.sides import log_alphas

# The work is bounded by these, whatever the experiment's size.
SIMULATED_ARMS, FEWEST_RUNS = 2400, 80
EVEN_LOOKS, EARLY_LOOKS, EXACT_WEEKS = 48, 24, 26
LIFTED = -1
ROUNDING = 1e-9


class Schedule(NamedTuple):
    """The stop rules, with each time as the decisions that are made by then."""

    duration: float
    # When the clock starts.
    launch: float
    # The length of a week. None without `whole_weeks`.
    week: float | None
    earliest: float
    budget: float
    warm_up: float
    has_default_arm: bool

    def weeks(self, decisions: float) -> int:
        return int(max(decisions - self.launch, 0) / (self.week or inf) + ROUNDING)

    def may_end_early(self, decisions: float) -> bool:
        return decisions - self.launch >= (EARLIEST_END - ROUNDING) * (self.duration - self.launch)


class Runs(NamedTuple):
    # By run: the decisions until it ends, were there no budget.
    decisions: Floats
    # The share of runs in which the lifted arm is shown to beat the control, within any budget.
    found: float


class _Pairs:
    """Both gamblers' bets that the lifted arm, and the control, beat each arm.

    Every array is by those two arms, by the arm that is to be beaten, and by run.
    """

    def __init__(self, arms: int, runs: int, *, variance: float, log_alpha: float) -> None:
        self.score, self.weight, self.log_wealth, self._exposure = np.zeros((4, 2, arms, runs))
        self._variance, self._log_alpha = variance, log_alpha

    def add(self, score: Floats, weight: Floats, stakes: Floats) -> None:
        self.score += score
        self.weight += weight
        exposure = stakes * weight
        self.log_wealth += stakes * (score - exposure * (self._variance / 2))
        self._exposure += exposure

    def shown(self, among: Flags, *, margin: float = 0) -> Flags:
        """Whether each arm of a pair is shown to be less than `margin` behind the other."""
        score, spread = self.score + margin * self.weight, self._variance * self.weight
        second = self.log_wealth + margin * self._exposure
        needed = -LOG_HALF - self._log_alpha
        # No stake wins over S²/(2V), so the first gambler's wealth is seldom worth working out.
        most = np.maximum(np.maximum(score, 0) ** 2 / (2 * spread), second)
        shown: Flags = among & (most >= needed + LOG_HALF)
        first = log_e_value(score[shown, None] * STAKES - spread[shown, None] * (STAKES**2 / 2))
        shown[shown] = np.logaddexp(first, second[shown]) >= needed
        return shown


def run_to_the_end(
    schedule: Schedule,
    shares: Floats,
    *,
    eliminates: bool,
    gap: float,
    variance: float,
    tolerance: float,
    delta: float,
    most_stake: float,
) -> Runs:
    """Runs in which the last arm leads all others by `gap`, on the evidence's scale.

    Every call draws the same noise, so the results change smoothly with the gap.
    """
    arms, random = len(shares), np.random.default_rng(0)
    runs = max(SIMULATED_ARMS // arms, FEWEST_RUNS) // 2 * 2
    log_alpha = float(log_alphas(arms, arms, delta)[LIFTED, CONTROL])
    pairs = _Pairs(arms, runs, variance=variance, log_alpha=log_alpha)
    own, share = [LIFTED, CONTROL], shares[:, None]
    both = share[own, None] + share
    rate = share[own, None] * share / both
    truth = np.append(np.zeros(arms - 1), gap)[:, None]
    is_rival = ~np.eye(arms, dtype=bool)[own, :, None]
    active = np.ones((arms, runs), bool)
    ended, found = np.full(runs, inf), np.zeros(runs, bool)
    made = 0.0
    soonest = 20 * variance / max(gap, tolerance, 1e-100) ** 2
    for look in _looks(schedule, soonest=soonest, first_bet=FEWEST_OUTCOMES / both.min()):
        # The arms that are left share the traffic of those that are out.
        served = 1 / (shares @ active)
        counts = (look - made) * served * share
        noise = random.standard_normal((arms, runs // 2))
        means = truth + np.hstack((noise, -noise)) * np.sqrt(variance / counts)
        weight = (look - made) * served * rate
        stakes = stake(
            pairs.log_wealth,
            log_alpha,
            remaining=schedule.duration - made,
            whole=schedule.duration,
            per_decision=variance * served * rate,
            outcomes=np.round(both * made) * (made >= schedule.warm_up),
            most=most_stake,
        )
        pairs.add(weight * (means[own, None] - means), weight, stakes)
        is_new_week = schedule.weeks(look) > schedule.weeks(made)
        made = look
        is_last = look in (schedule.duration, schedule.budget)
        if look < schedule.warm_up or (look < schedule.earliest and not is_last):
            continue
        is_verdict = is_last or is_new_week or not schedule.week
        running = ended == inf
        compared = is_rival & active & active[own, None] & running
        compared[0, CONTROL] &= is_verdict
        beaten = pairs.shown(compared)
        wins = active[LIFTED] & (beaten[0, CONTROL] | ~active[CONTROL])
        if eliminates:
            active &= ~beaten.any(axis=0)
        ends = active.sum(axis=0) == 1
        rivals = is_rival & active
        if tolerance:
            close = pairs.shown(rivals & running, margin=tolerance)
            lifted, control = (close | ~rivals).all(axis=1) & active[own]
            may_lead = wins | (is_verdict and not schedule.has_default_arm)
            ends |= (lifted & may_lead) | (control & ~wins & is_verdict)
        elif is_verdict and schedule.has_default_arm and schedule.may_end_early(look):
            weight = pairs.weight[1]
            to_come = (schedule.duration - look) * rate[1] / (shares @ active)
            least = least_within_reach(weight / (weight + to_come), log_alpha)
            is_far = -pairs.score[1] < least * np.sqrt(variance * weight)
            is_far &= both[1] * look * variance >= FEWEST_INFORMATIVE
            ends |= (is_far | ~rivals[1]).all(axis=0) & active[CONTROL]
        if look <= schedule.budget:
            found[running] = wins[running]
        ended[running & ends] = look
        if not (ended == inf).any():
            break
    return Runs(np.minimum(ended, schedule.duration), float(found.mean()))


def _looks(schedule: Schedule, *, soonest: float, first_bet: float) -> list[float]:
    """Evenly spaced looks, and more where a large gap may be shown after `soonest` decisions."""
    duration, week = schedule.duration, schedule.week or inf
    looks = [*(duration * (np.arange(1, EVEN_LOOKS + 1) / EVEN_LOOKS))]
    if soonest < looks[3] and not schedule.week:
        looks += [*np.geomspace(max(soonest, 1), looks[7], EARLY_LOOKS)]
    looks += [*(schedule.launch + week * np.arange(1, EXACT_WEEKS + 1))]
    looks += [schedule.earliest, schedule.budget, schedule.warm_up, first_bet]
    return sorted({float(look) for look in looks if 0 < look <= duration})
