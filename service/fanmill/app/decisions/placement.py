"""Looking up units' earlier decisions, and placing the units in arms. Nothing is stored."""

from collections.abc import Callable, Mapping, Sequence

from msgspec import Struct
from sqlalchemy import Connection

from fanmill.app.call import Call
from fanmill.app.catalog import View
from fanmill.domain.values import Millis
from fanmill.engine.audience import Attributes
from fanmill.engine.experiment import Experiment
from fanmill.engine.participation import Placement, Unit, Visitor, place
from fanmill.storage.traffic import aliases, decisions
from fanmill.storage.traffic.decisions import NewDecision


class Case(Struct):
    """A visitor in one experiment and in its holdout, with what is known of it in each."""

    experiment: Experiment
    holdout: Experiment | None
    visitor: Visitor
    unit: Unit
    in_holdout: Unit

    @classmethod
    def of(cls, view: View, experiment: Experiment, visitor: Visitor) -> "Case":
        unknown = Unit(visitor.id, looked_up=False)
        return cls(experiment, view.holdout_of(experiment), visitor, unknown, unknown)

    def catch_up(self, view: View) -> bool:
        """Switch to the view's experiment and holdout. True if a new run needs a new look-up."""
        before = self.experiment.id, self.holdout and self.holdout.id
        if isinstance(latest := view.entries.get(self.experiment.key), Experiment):
            self.experiment = latest
        self.holdout = view.holdout_of(self.experiment)
        return before != (self.experiment.id, self.holdout and self.holdout.id)

    def place(self, now: Millis) -> Placement:
        holdout = (self.holdout, self.in_holdout) if self.holdout else None
        return place(self.experiment, self.unit, now=now, visitor=self.visitor, holdout=holdout)

    def enrolments(self, placement: Placement) -> list[tuple[Experiment, Unit, Placement]]:
        """The new decisions that the placement calls for, with the holdout's first."""
        own = [(self.experiment, self.unit, placement)] if placement.enrols else []
        if self.holdout and (held := placement.in_holdout) and held.enrols:
            return [(self.holdout, self.in_holdout, held), *own]
        return own


def look_up(
    connection: Connection,
    view: View,
    cases: Sequence[Case],
    weigh: Callable[[list[int]], None] | None = None,
) -> None:
    """Fill in the cases' units, with one statement. `weigh` is as for `decisions.find`."""
    wanted = [(case.experiment.id, case.visitor.id) for case in cases]
    wanted += [(case.holdout.id, case.visitor.id) for case in cases if case.holdout]
    units = decisions.find(connection, wanted, weigh)
    held = iter(units[len(cases) :])
    joined: list[tuple[Experiment, Unit]] = []
    for case, unit in zip(cases, units, strict=False):
        case.unit = unit
        if case.holdout:
            case.in_holdout = next(held)
        if unit.ids > 1:
            joined += [(case.experiment, unit)]
            joined += [(case.holdout, case.in_holdout)] if case.holdout else []
    _check_layers(connection, view, joined)


def _check_layers(
    connection: Connection, view: View, joined: Sequence[tuple[Experiment, Unit]]
) -> None:
    """Mark the aliased units that already have a decision elsewhere in the layer.

    Joining ids may change a unit's hash, and so move the unit to another part of the layer.
    """
    rivals = [
        (unit, other)
        for experiment, unit in joined
        if (layer := experiment.definition.layer) and not unit.decisions
        for other in view.layers.get(layer.key, ())
        if other.id != experiment.id
    ]
    if rivals:
        found = decisions.find(connection, [(other.id, unit.root) for unit, other in rivals])
        for (unit, _), there in zip(rivals, found, strict=True):
            unit.elsewhere_in_layer |= bool(there.decisions)


def outrun_in_layers(
    connection: Connection, view: View, new: Mapping[int, Sequence[tuple[Experiment, NewDecision]]]
) -> list[int]:
    """The numbers of the requests whose unit has just entered another experiment of a layer.

    The ids of one unit may hold tickets for different experiments. Their requests take turns, until
    the end of the transaction in which this is called.
    """
    joined = [
        (number, experiment, layer.key, Unit(decision.unit))
        for number, made in new.items()
        for experiment, decision in made
        if decision.ids > 1 and (layer := experiment.definition.layer)
    ]
    if not joined:
        return []
    aliases.lock(connection, {unit.root for *_, unit in joined})
    _check_layers(connection, view, [(experiment, unit) for _, experiment, _, unit in joined])
    entered: dict[tuple[str, str], int] = {}
    outrun = {
        number
        for number, experiment, layer, unit in joined
        if unit.elsewhere_in_layer
        or entered.setdefault((layer, unit.root), experiment.id) != experiment.id
    }
    return sorted(outrun)


def try_unit(
    call: Call, key: str, unit: str, attributes: Attributes, *, is_crawler: bool = False
) -> tuple[Case, Placement]:
    """Where /choose would put a unit now. `unit` is empty for a visitor who has no id."""
    service, visitor = call.service, Visitor(unit, attributes, is_crawler=is_crawler)

    def read(connection: Connection) -> tuple[Case, Placement]:
        view = service.catalog.sync(connection)
        case = Case.of(view, call.cached(view, key), visitor)
        if visitor.id:
            look_up(connection, view, [case])
        return case, case.place(service.clock.now())

    return service.database.run(read)
