"""Many runs of an experiment with no duration, on a normal approximation of its evidence."""

from math import ceil, log, log2

import numpy as np

from fanmill.domain.errors import Invalid
from fanmill.inference.arrays import Floats
from fanmill.inference.projection import outcomes_needed, race, radius, walks
from fanmill.policies import AnyPolicy, ExploreThenCommit
from fanmill.policies.successive_elimination import phase_length

# The work is bounded by the number of simulated arms, whatever the experiment's size.
SIMULATED_ARMS, FEWEST_RUNS = 4000, 80
# The looks, about 2% apart, as multiples of the length at which the true lead is just proven.
LOOKS: Floats = np.geomspace(0.02, 12, 320)
MOST_OUTCOMES = 1e12
TOO_SMALL = "`lift` is too small to be found with 10^12 decisions an arm: raise it"


class Futures:
    """Simulated runs in which the last arm leads by `gap`.

    `gap` and `variance` are on the evidence's scale, whose unit is `span` in the reward's units.

    Nothing is judged before `earliest` decisions, and an outcome is known `delay` decisions later.
    There is no evidence before `warm_up` decisions, though a schedule does not wait for that.
    Progress is counted in rounds: a round is as many decisions as there are arms being served.
    """

    def __init__(
        self,
        policy: AnyPolicy,
        shares: Floats,
        *,
        gap: float,
        variance: float,
        span: float,
        delta: float,
        earliest: float,
        delay: float,
        warm_up: float,
    ) -> None:
        arms = len(shares)
        self._policy, self._gap, self._span, self._delta = policy, gap, span, delta
        self._variance, self._first, self._delay = variance, earliest / arms, delay
        # Each arm is measured against the last, and the last against the control.
        sizes = shares * arms
        partners = np.append(np.full(arms - 1, sizes[-1]), sizes[0])
        pair_weights = sizes * partners / (sizes + partners)
        log_alpha = log(delta / arms)
        enough = outcomes_needed(gap, variance, log_alpha) / (2 * pair_weights.min())
        if enough > MOST_OUTCOMES:
            raise Invalid(TOO_SMALL)
        self._looks = looks = np.maximum(LOOKS * enough, max(self._first, warm_up / arms))
        runs = max(SIMULATED_ARMS // arms, FEWEST_RUNS)
        self._normals = np.random.default_rng(0).standard_normal((arms, runs, len(looks)))
        self._noise = walks(looks, self._normals) * (
            np.sqrt(variance / sizes)[:, None, None] / looks
        )
        distinct, own = np.unique(pair_weights, return_inverse=True)
        self._radii = radius(distinct[:, None] * looks, variance, np.array(log_alpha))[own]

    def decisions(self, *, tolerance: float, relative: float = 0, tied: bool = False) -> Floats:
        """Each run's decisions until it concludes or is confident.

        Both tolerances are in the reward's units.
        """
        policy, arms = self._policy, len(self._noise)
        truths = np.zeros((arms, 1, 1))
        truths[-1] = 0 if tied else self._gap
        common = max(0 if policy.own_tolerance else tolerance, relative) / self._span
        rounds = self._looks[race(self._noise + truths, self._radii, tolerance=common)]
        scheduled = None
        if isinstance(policy, ExploreThenCommit):
            scheduled = np.full_like(rounds, policy.pulls(arms=arms, sigma=self._span / 2))
        elif policy.own_tolerance:
            scheduled = self._phased(truths, tolerance / self._span)
        if scheduled is not None:
            scheduled = np.maximum(scheduled, self._first)
            rounds = np.minimum(scheduled, rounds.max(axis=0)) if common else scheduled
        return _served(rounds, self._delay) if policy.eliminates else arms * rounds.max(axis=0)

    def _phased(self, truths: Floats, tolerance: float) -> Floats:
        """The round at which each arm stops being served, by arm and run."""
        arms = len(truths)
        phases = np.arange(1, max(ceil(-log2(self._gap)), 1) + 3)
        lengths = np.array(
            [phase_length(phase, arms=arms, delta=self._delta) for phase in phases.tolist()], float
        )
        # Each phase starts afresh.
        spread = np.sqrt(self._variance / lengths)
        means = truths + self._normals[..., : len(phases)] * spread
        thresholds = np.tile(2.0**-phases, (arms, 1))
        last = np.searchsorted(-thresholds[0], -tolerance)
        rounds: Floats = lengths.cumsum()[np.minimum(race(means, thresholds), last)]
        return rounds


def _served(rounds: Floats, delay: float) -> Floats:
    """The decisions up to the last round. An arm is served until its last outcome is known."""
    rounds = np.sort(rounds, axis=0)
    arms, exits = len(rounds), np.full_like(rounds, np.inf)
    for arm in range(arms - 2):
        made = np.minimum(rounds[arm], exits).sum(axis=0)
        exits[arm] = (made + delay - exits[:arm].sum(axis=0)) / (arms - arm)
    decisions: Floats = np.minimum(rounds[-1], exits).sum(axis=0)
    return decisions
