"""How long an experiment will take under the default policy, before it starts."""

from math import ceil, isinf, log, sqrt
from statistics import NormalDist
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from fanmill.domain.errors import Invalid
from fanmill.domain.values import MAX_ARMS, MAX_MAGNITUDE, Input, Number, Positive
from fanmill.inference.arrays import Floats
from fanmill.inference.projection import outcomes_needed, race, radius, walks

POWER = 0.8
# The work is bounded by the number of simulated arms, whatever the experiment's size.
SIMULATED_ARMS, FEWEST_RUNS = 4000, 80
# Outcomes per arm, as multiples of the number at which the true lead would just be proof.
LOOKS: Floats = np.geomspace(0.02, 12, 320)


class PlanRequest(Input, frozen=True, kw_only=True):
    """One arm is better than the others by `lift`, a share of the `baseline`.

    The baseline is a rate between 0 and 1 or, with `sigma`, the mean of a sub-Gaussian reward.
    A negative lift is a fall, for a reward that is minimised.
    """

    baseline: Number
    lift: Annotated[float, Meta(ge=-1000, le=1000)]
    arms: Annotated[int, Meta(ge=2, le=MAX_ARMS)] = 2
    per_day: Annotated[float, Meta(ge=0.001, le=1e15)] | None = None
    delta: Annotated[float, Meta(ge=1e-12, le=0.5)] = 0.05
    sigma: Positive | None = None

    def __post_init__(self) -> None:
        if self.sigma is None and not 0 < self.baseline < 1:
            raise Invalid(
                "`baseline` must be a rate between 0 and 1 (write 0.05 for 5%), "
                "or else come with `sigma`"
            )
        if self.baseline * self.lift == 0:
            raise Invalid("`lift` is a share of `baseline`, so neither may be 0: write 0.1 for 10%")
        if self.sigma is None and not 0 <= self.baseline * (1 + self.lift) <= 1:
            raise Invalid(
                f"`lift` takes the rate to {self.baseline * (1 + self.lift):g}, outside 0 to 1: "
                "write 0.1 for 10%"
            )


class Length(Struct, frozen=True, kw_only=True):
    decisions: int
    # None without `per_day`. The last outcomes take up to one reward window more.
    days: float | None


class Duration(Struct, frozen=True, kw_only=True):
    median: Length
    p90: Length


class Tolerance(Struct, frozen=True, kw_only=True):
    """The lift as a stop rule: the winner is then provably no further than that below the best."""

    absolute: float
    relative: float
    with_lift: Duration
    if_tied: Duration


class Plan(Struct, frozen=True, kw_only=True):
    # Until one arm is left, with no tolerance.
    duration: Duration
    tolerance: Tolerance
    # A z-test of each arm against the control, two-sided, Bonferroni-corrected, looked at once.
    fixed_horizon: Length
    power: float


def plan(request: PlanRequest) -> Plan:
    """Simulate the normal approximation of the evidence, with a look after every 2% or so."""
    difference = abs(request.baseline * request.lift)
    if request.sigma is None:
        middle = request.baseline * (1 + request.lift / 2)
        gap, variance = difference, middle * (1 - middle)
    else:
        gap, variance = min(difference / (2 * request.sigma), MAX_MAGNITUDE), 0.25
    budget = log(request.delta / request.arms)
    enough = outcomes_needed(gap, variance, budget)
    if isinf(enough):
        raise Invalid("`lift` is too small to be found with 10^12 decisions an arm: raise it")
    looks = LOOKS * enough
    runs = max(SIMULATED_ARMS // request.arms, FEWEST_RUNS)
    normals = np.random.default_rng(0).standard_normal((request.arms, runs, len(looks)))
    tied = walks(looks, normals) * (sqrt(variance) / looks)
    lifted = tied.copy()
    lifted[-1] += gap
    radii = radius(looks[None] / 2, variance, np.array(budget))
    # A sub-Gaussian reward's first batch waits for ten decisions an arm.
    fewest = request.arms * (1 if request.sigma is None else 10)

    def length(decisions: float) -> Length:
        rounded = max(ceil(float(f"{decisions:.3g}")), fewest)
        return Length(decisions=rounded, days=request.per_day and rounded / request.per_day)

    def duration(means: Floats, tolerance: float) -> Duration:
        decisions = looks[race(means, radii, tolerance=tolerance)].sum(axis=0)
        median, p90 = np.quantile(decisions, (0.5, 0.9)).tolist()
        return Duration(median=length(median), p90=length(p90))

    normal = NormalDist()
    z = normal.inv_cdf(POWER) - normal.inv_cdf(request.delta / 2 / (request.arms - 1))
    return Plan(
        duration=duration(lifted, 0),
        tolerance=Tolerance(
            absolute=float(f"{difference:.6g}"),
            relative=abs(request.lift),
            with_lift=duration(lifted, gap),
            if_tied=duration(tied, gap),
        ),
        fixed_horizon=length(request.arms * 2 * variance * (z / gap) * (z / gap)),
        power=POWER,
    )
