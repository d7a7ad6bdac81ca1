"""The forecast of how much longer an experiment will take, by simulating plausible futures."""

from functools import lru_cache
from math import ceil, floor, sqrt

import numpy as np

from fanmill.domain.batches import full_batch
from fanmill.domain.findings import Forecast
from fanmill.engine.tolerance import tolerances
from fanmill.inference import ranking
from fanmill.inference.arrays import Floats
from fanmill.inference.deadline_gambler import LOG_HALF
from fanmill.inference.metric_evidence import MetricEvidence
from fanmill.inference.projection import deadline_radius, race, radius, rounded, walks
from fanmill.policies.policy import Policy, PolicyContext

FUTURES = 160
# The looks of each simulated future: further outcomes, as multiples of the outcomes so far.
LOOKS: Floats = np.geomspace(0.01, 3000, 64)
RANGE = (0.1, 0.9)
FEWEST_OUTCOMES = 30
# In standard errors. With a smaller lead, the runner-up has over a 10% chance of being better.
CLEAR_LEAD = 1.28
# Arms are called tied only once a tolerance of this share of their mean would end the test, or once
# each arm has this many outcomes.
SMALL_TOLERANCE, MANY_OUTCOMES = 0.2, 50_000


def forecast(
    policy: Policy, context: PolicyContext, leader: int | None, *, remaining: float | None
) -> Forecast:
    """Forecast the decisions left: the middle 80% of futures, under a flat prior on the means.

    `remaining` is the decisions that are expected before the duration ends, if there is one.
    """
    reward, active = context.reward, context.active
    evidence = reward.evidence
    count = evidence.count[active]
    variance, unit = evidence.variance(active), evidence.stake_unit
    if leader is None or count.min() < FEWEST_OUTCOMES or not variance:
        return Forecast(outlook="too_early")
    first = active.index(leader)
    means = ranking.effects(evidence)[0][active]
    chance = np.array(context.allocation.probabilities)[active]
    if not chance.all():
        return Forecast(outlook="too_early")
    rivals = np.delete(np.arange(len(active)), first)
    leads = (means[first] - means) / np.sqrt(variance * (1 / count + 1 / count[first]))
    runner_up = rivals[leads[rivals].argmin()]

    # Each arm is measured against today's leader, and the leader against the runner-up.
    partner = np.full(len(active), first)
    partner[first] = runner_up
    looks = LOOKS * count.sum()
    future = count[:, None] + chance[:, None] * looks
    met = evidence.pair_weight(np.array(active), np.array(active)[partner])
    growth = chance * chance[partner] / (chance + chance[partner])
    weight = met[:, None] + growth[:, None] * looks
    log_alphas = reward.log_alphas[np.array(active)[partner], active][:, None]
    log_alphas = log_alphas + (LOG_HALF if evidence.gambler else 0)
    radii = unit * radius(weight, variance / unit**2, log_alphas)
    if evidence.gambler and remaining is not None:
        final = met + growth * remaining * evidence.count.sum() / reward.folded
        radii = np.minimum(radii, deadline_radius(weight, final[:, None], variance, log_alphas))

    errors, noise = _draws(len(active))
    truths = means[:, None] + np.sqrt(variance / count)[:, None] * errors
    allowed = tolerances(reward, context.stop, leader, np.array([active[runner_up]]))[0]
    scheduled = policy.pulls_needed(context, truths.max(axis=0) - truths)
    if scheduled is not None:
        outcomes = np.minimum(scheduled, np.sort(scheduled, axis=0)[-2]).sum(axis=0)
    else:
        paths = truths[..., None] * (chance[:, None] * looks / future)[:, None]
        paths += noise * (np.sqrt(variance * chance * count.sum())[:, None] / future)[:, None]
        paths += ((means * count)[:, None] / future)[:, None]
        stops = looks[race(paths, radii, tolerance=allowed)]
        outcomes = chance @ stops if policy.eliminates else stops.max(axis=0)
    decisions = np.quantile(outcomes, RANGE) * reward.folded / evidence.count.sum()
    most = context.stop.max_decisions
    left = np.inf if most is None else max(most - reward.folded, 1)
    soonest, latest = np.maximum(decisions, 1).tolist()
    # The policy looks only between batches, so the end may come a batch late.
    latest += full_batch(reward.metric, folded=int(reward.folded + latest), active_arms=len(active))
    low, high = (int(min(end, left)) for end in (rounded(soonest, floor), rounded(latest, ceil)))

    if leads[runner_up] >= CLEAR_LEAD or (scheduled is not None and not policy.eliminates):
        return Forecast(outlook="separating", decisions=(low, high))
    # With no lead and no rule to end a tie, the far end of the range would be a wild guess.
    ends = (low, high) if allowed or high == left else None
    enough = float(radii[rivals, np.searchsorted(LOOKS, 1)].max())
    level = float(evidence.total[active].sum() / count.sum())
    yardstick = _yardstick(reward, level, variance)
    if enough > SMALL_TOLERANCE * yardstick and count.min() < MANY_OUTCOMES:
        return Forecast(outlook="too_early", decisions=ends)
    return Forecast(outlook="tied", decisions=ends)


def _yardstick(reward: MetricEvidence, level: float, variance: float) -> float:
    """The size against which a tolerance counts as small, given the outcomes' mean and variance."""
    metric, spread = reward.metric, sqrt(variance) / 2
    if metric.is_rate or metric.type == "bounded":
        return min(level, 1 - level)
    if metric.type == "numeric" and metric.default is not None:
        # Revenue's spread is many times its mean.
        return min(spread, abs(level - reward.scale.of_one(metric.default)))
    return spread


@lru_cache(maxsize=4)
def _draws(arms: int) -> tuple[Floats, Floats]:
    """Random draws with a fixed seed, so that a forecast moves only with the evidence."""
    random = np.random.default_rng(arms)
    errors = random.standard_normal((arms, FUTURES // 2))
    noise = walks(LOOKS, random.standard_normal((arms, FUTURES // 2, len(LOOKS))))
    return np.concatenate((errors, -errors), axis=1), np.concatenate((noise, -noise), axis=1)
