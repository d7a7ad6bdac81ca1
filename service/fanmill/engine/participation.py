"""Who takes part in an experiment, and which arm they get. Every way of choosing asks here."""

from typing import Literal

from msgspec import Struct

from fanmill.domain.assignment import draw, redraw, within_traffic
from fanmill.domain.errors import Invalid
from fanmill.domain.rewards import Decision, deciding
from fanmill.domain.values import Millis
from fanmill.engine.experiment import Experiment
from fanmill.policies import Fixed

Reason = Literal[
    "forced",
    "preview",
    "winner",
    "not_enrolled",
    "degraded",
    "sticky",
    "reassigned",
    "paused",
    "assigned",
]


class Unit(Struct):
    """A unit in one experiment: the id that stands for all its ids, and their decisions in order.

    It has several decisions only where ids were joined after each had got one.
    """

    root: str
    ids: int = 1
    decisions: list[Decision] = []
    # False where the database was not asked, so that other ids and decisions may exist.
    looked_up: bool = True


class Placement(Struct, frozen=True):
    """`epoch` is the decision's, for `assigned` and `sticky`."""

    arm: int
    reason: Reason
    epoch: int | None = None

    @property
    def enrols(self) -> bool:
        """Whether this is a new decision, which must be stored before it is given out."""
        return self.reason == "assigned"


def needs_look_up(experiment: Experiment, *, force: str | None) -> bool:
    """Whether a unit's decisions or other ids can change its placement."""
    partly_shipped = (
        experiment.allocation.winner is not None and 0 < experiment.definition.traffic < 1
    )
    return force is None and (not experiment.ended or partly_shipped)


def place(
    experiment: Experiment,
    unit: Unit,
    *,
    now: Millis,
    force: str | None = None,
    preview: bool = False,
) -> Placement:
    """Raises Invalid if `force` names no arm."""
    if force is not None:
        return Placement(_forced(experiment, force), "forced")
    placement = _unforced(experiment, unit, now)
    if preview:
        return Placement(placement.arm, "preview")
    if not (unit.looked_up or experiment.ended):
        return Placement(placement.arm, "degraded")
    return placement


def _forced(experiment: Experiment, arm_key: str) -> int:
    arm = experiment.definition.position(arm_key)
    if arm is None:
        listed = ", ".join(f"`{one.key}`" for one in experiment.definition.arms)
        raise Invalid(f"`force` must be one of this experiment's arms: {listed}.")
    return arm


def _unforced(experiment: Experiment, unit: Unit, now: Millis) -> Placement:
    allocation, salt = experiment.allocation, experiment.salt
    if unit.decisions and not experiment.ended:
        made = deciding(experiment.definition.reward, unit.decisions, now)
        if allocation.arms[made.arm].state == "active":
            return Placement(made.arm, "sticky", made.epoch)
        return Placement(_moved(experiment, made), "reassigned")
    if experiment.state == "paused":
        return Placement(allocation.control, "paused")
    if not within_traffic(salt, unit.root, experiment.definition.traffic):
        return Placement(allocation.control, "not_enrolled")
    if allocation.winner is not None:
        return Placement(allocation.winner, "winner")
    if experiment.ended:
        return Placement(allocation.control, "not_enrolled")
    return Placement(draw(salt, unit.root, allocation), "assigned", allocation.epoch)


def _moved(experiment: Experiment, made: Decision) -> int:
    """Only weights that a person set are followed: any others would keep moving the unit."""
    allocation, policy = experiment.allocation, experiment.definition.policy
    keys = (arm.key for arm in allocation.arms)
    weights = policy.weights_of(keys) if isinstance(policy, Fixed) else None
    return redraw(experiment.salt, made.unit, allocation, epoch=made.epoch, weights=weights)
