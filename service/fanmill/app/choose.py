"""Choosing an arm for a unit."""

import secrets
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct
from sqlalchemy import Connection

from fanmill.app import telemetry
from fanmill.app.requests import ChooseRequest
from fanmill.app.service import Service
from fanmill.domain.assignment import draw, redraw, within_traffic
from fanmill.domain.errors import Invalid, Refusal, Unavailable
from fanmill.domain.metrics import REWARD
from fanmill.domain.rewards import deciding
from fanmill.domain.values import Millis
from fanmill.policies.experiment import Experiment
from fanmill.storage import counts, decisions, experiments
from fanmill.storage.decisions import NewDecision, Unit
from fanmill.storage.dialect import Lock, hold, transaction
from fanmill.storage.documents import dump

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


class Choice(Struct):
    """`probability` and `epoch` are the decision's for `assigned` and `sticky`, else null."""

    experiment: str
    unit: str
    arm: str
    payload: Any
    reason: Reason
    probability: float | None = None
    epoch: int | None = None


class _Ask(Struct):
    """A request on its way to an answer."""

    experiment: Experiment
    unit: str
    request: ChooseRequest
    arm: int = 0
    reason: Reason = "degraded"
    epoch: int | None = None
    probability: float | None = None


def choose(service: Service, request: ChooseRequest) -> Choice:
    (result,) = choose_many(service, [request])
    if isinstance(result, Refusal):
        raise result
    return result


def choose_many(service: Service, requests: Sequence[ChooseRequest]) -> list[Choice | Refusal]:
    """An answer for each request, in order. New decisions are committed before it returns."""
    known = service.catalog.view.experiments
    outage: Refusal | None = None
    if any(request.experiment not in known for request in requests):
        try:
            known = service.catalog.refresh().experiments
        except Refusal as error:
            outage = error
    results: list[Choice | Refusal | None] = []
    waiting: list[_Ask] = []
    for request in requests:
        if (experiment := known.get(request.experiment)) is None:
            results.append(outage or experiments.unknown(request.experiment))
            continue
        unit = secrets.token_hex(16) if request.unit is None else str(request.unit)
        ask = _Ask(experiment, unit, request)
        if request.force is not None:
            results.append(_forced(ask, request.force))
        elif experiment.ended and not _is_canary(experiment):
            results.append(_unaided(ask))
        else:
            results.append(None)
            waiting.append(ask)
    decided = iter(_consult(service, waiting))
    answers = [next(decided) if result is None else result for result in results]
    for reason, count in Counter(a.reason for a in answers if isinstance(a, Choice)).items():
        telemetry.decisions(reason).inc(count)
    return answers


def _consult(service: Service, asks: list[_Ask]) -> Sequence[Choice]:
    try:
        return service.writer.submit(_decide, asks) if asks else ()
    except Unavailable:
        # A copy, since the writer may still be at work on the original.
        return [_unaided(_Ask(ask.experiment, ask.unit, ask.request)) for ask in asks]


def _is_canary(experiment: Experiment) -> bool:
    """Whether the winner goes to only some units, so that a unit's other ids matter."""
    return experiment.standing.winner is not None and 0 < experiment.definition.traffic < 1


def _forced(ask: _Ask, arm_key: str) -> Choice | Refusal:
    arms = ask.experiment.definition.arms
    arm = ask.experiment.definition.position(arm_key)
    if arm is None:
        listed = ", ".join(f"`{one.key}`" for one in arms)
        return Invalid(f"`force` must be one of this experiment's arms: {listed}.")
    return Choice(ask.experiment.key, ask.unit, arm_key, arms[arm].payload, "forced")


def _unaided(ask: _Ask) -> Choice:
    """The answer without the database."""
    _place(ask, Unit(ask.unit, 1, []), now=0)
    if not ask.experiment.ended:
        ask.reason, ask.epoch, ask.probability = "degraded", None, None
    return _choice(ask)


def _place(ask: _Ask, unit: Unit, *, now: Millis) -> None:
    """Find the arm and the reason. `assigned` is a decision that has yet to be stored."""
    experiment = ask.experiment
    standing, salt = experiment.standing, experiment.salt
    ask.epoch = ask.probability = None
    if unit.decisions and not experiment.ended:
        made = deciding(experiment.definition.reward, unit.decisions, now)
        if standing.arms[made.arm].state == "active":
            ask.arm, ask.reason, ask.epoch = made.arm, "sticky", made.epoch
        else:
            ask.arm, ask.reason = redraw(salt, made.unit, standing, epoch=made.epoch), "reassigned"
    elif experiment.state == "paused":
        ask.arm, ask.reason = standing.control, "paused"
    elif not within_traffic(salt, unit.root, experiment.definition.traffic):
        ask.arm, ask.reason = standing.control, "not_enrolled"
    elif standing.winner is not None:
        ask.arm, ask.reason = standing.winner, "winner"
    elif experiment.ended:
        ask.arm, ask.reason = standing.control, "not_enrolled"
    else:
        ask.arm, ask.reason, ask.epoch = draw(salt, unit.root, standing), "assigned", standing.epoch
    if ask.epoch == standing.epoch:
        ask.probability = standing.allocation[ask.arm]


def _choice(ask: _Ask) -> Choice:
    definition = ask.experiment.definition
    arm = definition.arms[ask.arm]
    if ask.request.preview:
        return Choice(definition.key, ask.unit, arm.key, arm.payload, "preview")
    return Choice(
        definition.key, ask.unit, arm.key, arm.payload, ask.reason, ask.probability, ask.epoch
    )


def _decide(service: Service, connection: Connection, asks: list[_Ask]) -> list[Choice]:
    """The writer's work for one group. Returning units cost one read and no lock."""
    new = _look_up(service, connection, asks)
    while new:
        with transaction(connection):
            hold(connection, Lock.ALIASES, shared=True)
            lost = _enrol(connection, new)
        # Whoever lost a race, to another request or to an alias, is looked up again.
        new = _look_up(service, connection, lost) if lost else []
    _recall_probabilities(connection, asks)
    return [_choice(ask) for ask in asks]


def _look_up(
    service: Service, connection: Connection, asks: list[_Ask]
) -> list[tuple[_Ask, NewDecision]]:
    """Place each ask, and give the decisions that are to be stored."""
    units = decisions.find(connection, [(ask.experiment.id, ask.unit) for ask in asks])
    now = service.clock.now()
    new = []
    for ask, unit in zip(asks, units, strict=True):
        if unit.decisions and max(d.epoch for d in unit.decisions) > ask.experiment.standing.epoch:
            # Another worker is ahead of us, and may have served an arm that we have not heard of.
            latest = service.catalog.sync(connection).experiments.get(ask.experiment.key)
            ask.experiment = latest if latest and latest.id == ask.experiment.id else ask.experiment
        _place(ask, unit, now=now)
        if ask.reason == "assigned" and not ask.request.preview:
            experiment, attributes = ask.experiment, ask.request.attributes
            stored = dump(attributes) if attributes else None
            epoch = experiment.standing.epoch
            decision = NewDecision(experiment.id, unit.root, unit.ids, ask.arm, epoch, now, stored)
            new.append((ask, decision))
    return new


def _enrol(connection: Connection, new: list[tuple[_Ask, NewDecision]]) -> list[_Ask]:
    """Store the first decision for each unit, and give the asks whose own was not stored."""
    added: counts.Deltas = defaultdict(counts.Counts)
    first = {decision[:2]: decision for _, decision in reversed(new)}
    stored = decisions.add(connection, list(first.values()))
    lost, opened = [], []
    for ask, decision in new:
        if (row_id := stored.pop(decision[:2], None)) is None:
            lost.append(ask)
            continue
        added[decision.experiment_id, REWARD, decision.arm].decisions += 1
        for number in range(len(ask.experiment.definition.metrics)):
            opened.append((row_id, number + 1, decision))
    decisions.add_outcomes(connection, opened)
    counts.add(connection, added, now=new[0][1].at)
    return lost


def _recall_probabilities(connection: Connection, asks: list[_Ask]) -> None:
    """Fill in the probabilities of decisions made in earlier epochs."""
    old = [
        (ask, (ask.experiment.id, ask.epoch))
        for ask in asks
        if ask.epoch is not None and ask.probability is None
    ]
    if old:
        allocations = experiments.allocations(connection, {epoch for _, epoch in old})
        for ask, epoch in old:
            ask.probability = allocations[epoch][ask.arm]
