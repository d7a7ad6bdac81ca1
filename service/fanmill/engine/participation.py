"""Who takes part in an experiment, and which arm they get. Every way of choosing asks here."""

from typing import Literal

from msgspec import Struct, structs

from fanmill.domain.allocation import CONTROL
from fanmill.domain.assignment import draw, redraw, within_traffic
from fanmill.domain.errors import Invalid
from fanmill.domain.layers import within_part
from fanmill.domain.rewards import Decision, deciding
from fanmill.domain.values import Millis
from fanmill.engine.audience import Attributes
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
# The reasons for leaving a unit out, in the order in which they are checked. A `not_enrolled`
# answer gives the reason as `why`.
Why = Literal["no_id", "not_started", "holdout", "audience", "layer", "traffic", "ended", "crawler"]
Step = Literal["force", "override", "decision", "paused", "winner", "ticket", "draw"] | Why


class Unit(Struct):
    """A unit in one experiment: the id that stands for all its ids, and their decisions in order.

    A unit has several decisions only if its ids were joined after each had got a decision.
    """

    root: str
    ids: int = 1
    decisions: list[Decision] = []
    # False where the database was not asked, so that other ids and decisions may exist.
    looked_up: bool = True
    # Whether one of the unit's ids has a decision in another experiment of the layer.
    elsewhere_in_layer: bool = False


class Previewed(Struct, frozen=True, array_like=True):
    """A decision that a preview would have made."""

    experiment_id: int
    arm: int
    epoch: int


class Visitor(Struct, frozen=True):
    """What a request says about its unit. `previewed` holds the decisions of its ticket, if any.

    `id` is empty for a visitor who has none.
    """

    id: str
    attributes: Attributes = {}
    force: str | None = None
    previewed: tuple[Previewed, ...] | None = None
    is_crawler: bool = False


class Placement(Struct, frozen=True):
    """The arm that a unit gets, and why. `assigned` and `sticky` carry their decision's `epoch`."""

    arm: int
    reason: Reason
    step: Step
    epoch: int | None = None
    # The unit's placement in the experiment's holdout, if the holdout had to be consulted.
    in_holdout: "Placement | None" = None

    @property
    def enrols(self) -> bool:
        """Whether this is a new decision, which must be stored before it is given out."""
        return self.reason == "assigned"


Holdout = tuple[Experiment, Unit]


def needs_look_up(
    experiment: Experiment, holdout: Experiment | None, visitor: Visitor, *, now: Millis
) -> bool:
    """Whether a unit's decisions or other ids can change its placement."""
    if not visitor.id or visitor.force is not None or visitor.id in experiment.pins:
        return False
    if not experiment.ended:
        return experiment.has_begun(now)
    shipped = experiment.allocation.winner is not None
    return holdout is not None or (shipped and 0 < experiment.definition.traffic < 1)


def place(
    experiment: Experiment,
    unit: Unit,
    *,
    now: Millis,
    visitor: Visitor | None = None,
    holdout: Holdout | None = None,
) -> Placement:
    """Decide whether a unit takes part, and its arm. Raises Invalid if `force` names no arm."""
    visitor = visitor or Visitor(unit.root)
    if visitor.force is not None:
        return Placement(_forced(experiment, visitor.force), "forced", "force")
    if (pinned := experiment.pins.get(visitor.id)) is not None:
        return Placement(_forced(experiment, pinned), "forced", "override")
    if not visitor.id:
        return _without_id(experiment, unit, visitor)
    if not experiment.has_begun(now):
        return _outside(experiment, "not_started")
    if holdout is None:
        return _not_held_out(experiment, unit, visitor, now)
    # The holdout goes before an earlier decision, because a unit may be held out after it has
    # enrolled: by the holdout's next run, when the holdout resumes or widens, or through an alias.
    held = place(*holdout, now=now, visitor=visitor)
    if held.epoch is not None and held.arm == CONTROL:
        return structs.replace(_outside(experiment, "holdout"), in_holdout=held)
    return structs.replace(_not_held_out(experiment, unit, visitor, now), in_holdout=held)


def _without_id(experiment: Experiment, unit: Unit, visitor: Visitor) -> Placement:
    """Nothing can be drawn without an id, so a winner is given only once it has all the traffic."""
    own = _by_definition(experiment, unit, visitor.attributes)
    has_shipped = own.reason == "winner" and experiment.definition.traffic == 1
    return own if has_shipped else _outside(experiment, "no_id")


def _not_held_out(experiment: Experiment, unit: Unit, visitor: Visitor, now: Millis) -> Placement:
    if not unit.decisions or experiment.ended:
        return _newcomer(experiment, unit, visitor)
    made = deciding(experiment.definition.reward, unit.decisions, now)
    if experiment.allocation.arms[made.arm].state == "active":
        return Placement(made.arm, "sticky", "decision", made.epoch)
    return Placement(_moved(experiment, made), "reassigned", "decision")


def _forced(experiment: Experiment, arm_key: str) -> int:
    arm = experiment.definition.position(arm_key)
    if arm is None:
        listed = ", ".join(f"`{one.key}`" for one in experiment.definition.arms)
        raise Invalid(f"`force` must be one of this experiment's arms: {listed}.", path="force")
    return arm


def _outside(experiment: Experiment, why: Why) -> Placement:
    return Placement(experiment.allocation.control, "not_enrolled", why)


def _newcomer(experiment: Experiment, unit: Unit, visitor: Visitor) -> Placement:
    own = _by_ticket_or_definition(experiment, unit, visitor)
    # A crawler is kept only from being counted. It gets a winner, as everyone else does.
    return _outside(experiment, "crawler") if visitor.is_crawler and own.enrols else own


def _by_ticket_or_definition(experiment: Experiment, unit: Unit, visitor: Visitor) -> Placement:
    if visitor.previewed is None:
        return _by_definition(experiment, unit, visitor.attributes)
    shown = next((one for one in visitor.previewed if one.experiment_id == experiment.id), None)
    if shown and experiment.state == "running" and not unit.elsewhere_in_layer:
        if experiment.allocation.arms[shown.arm].state == "active":
            return Placement(shown.arm, "assigned", "ticket", shown.epoch)
        made = Decision(0, unit.root, shown.arm, shown.epoch, 0)
        return Placement(_moved(experiment, made), "reassigned", "ticket")
    # The visitor was shown the ticket's arm and not a fresh draw, so store no new decision.
    own = _by_definition(experiment, unit, visitor.attributes)
    return Placement(own.arm, "preview", "ticket") if own.enrols else own


def _by_definition(experiment: Experiment, unit: Unit, attributes: Attributes) -> Placement:
    definition, allocation, salt = experiment.definition, experiment.allocation, experiment.salt
    if (audience := definition.audience_tests) and not audience.admits(attributes):
        return _outside(experiment, "audience")
    if (layer := definition.layer) and not experiment.ended:  # noqa: SIM102
        if unit.elsewhere_in_layer or not within_part(layer.key, experiment.layer_part, unit.root):
            return _outside(experiment, "layer")
    if experiment.state == "paused":
        return Placement(allocation.control, "paused", "paused")
    if experiment.ended and allocation.winner is None:
        return _outside(experiment, "ended")
    if not within_traffic(salt, unit.root, definition.traffic):
        return _outside(experiment, "traffic")
    if (winner := experiment.winner_for(attributes)) is not None:
        return Placement(winner, "winner", "winner")
    return Placement(draw(salt, unit.root, allocation), "assigned", "draw", allocation.epoch)


def _moved(experiment: Experiment, made: Decision) -> int:
    """The new arm of a unit whose arm is out.

    The redraw follows only fixed weights. Weights that a policy changes would keep moving the unit.
    """
    allocation, policy = experiment.allocation, experiment.definition.policy
    keys = (arm.key for arm in allocation.arms)
    weights = policy.weights_of(keys) if isinstance(policy, Fixed) else None
    return redraw(experiment.salt, made.unit, allocation, epoch=made.epoch, weights=weights)
