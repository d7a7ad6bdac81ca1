"""How long an experiment will take and what it can find, before it starts."""

from collections.abc import Iterator
from math import inf, sqrt
from statistics import NormalDist

from msgspec import Struct

from fanmill.domain.checks import wrong
from fanmill.domain.errors import Invalid
from fanmill.inference.arrays import Floats
from fanmill.lab.futures import MOST_OUTCOMES, TOO_SMALL
from fanmill.lab.plan_calendar import Calendar, Duration, Length
from fanmill.lab.plan_model import POWER, Model, arm_shares
from fanmill.lab.plan_request import PlanRequest
from fanmill.policies import ExploreThenCommit

# Few changes move a mean by more than this share of it.
PLAUSIBLE_LIFT = 0.3
# The search for the smallest lift ends this close to `POWER`, or after this many tries.
CLOSE_ENOUGH, MOST_TRIES = 0.01, 8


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
    calendar, stop = Calendar(request), request.stop
    smallest = _smallest_lift(request) if request.is_timed else None
    if not (request.lift or request.is_timed):
        raise wrong("lift", "give this, or else the units a day (`per_day`) and a duration.")
    lift = request.lift or smallest or request.largest_lift
    model = Model(request, lift)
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
        notes=[*calendar.notes(decisions), *_limits(request, arm_shares(request))],
    )


def _smallest_lift(request: PlanRequest) -> float | None:
    """The chance of finding a lift is about Φ(z·lift/smallest − c), which guides the search."""
    normal, largest = NormalDist(), request.largest_lift
    if not largest:
        return None
    schedule = Calendar(request).schedule
    decisions = min(schedule.duration, schedule.budget)
    c = -normal.inv_cdf(request.delta / 2 / request.arms)
    # Start from what a test of fixed length would find.
    small = largest * 1e-6
    factor = sqrt(Model(request, small).fixed_horizon / max(decisions, 1))
    lift = small
    for _ in range(MOST_TRIES):
        lift = largest * min(lift * factor / largest, 1)
        chance = Model(request, lift).runs().found
        if lift == largest and chance < POWER:
            return None
        z = normal.inv_cdf(min(max(chance, 0.001), 0.999))
        factor = (c + normal.inv_cdf(POWER)) / max(c + z, c / 2)
        if abs(chance - POWER) <= CLOSE_ENOUGH:
            break
    return largest if abs(lift * factor) >= abs(largest) else float(f"{lift * factor:.3g}")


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
