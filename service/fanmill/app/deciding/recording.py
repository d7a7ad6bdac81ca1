"""Storing a group of rewards: whose decision each is, and what it does to the outcome."""

import secrets
from collections import Counter, defaultdict
from functools import partial

from msgspec import Struct
from sqlalchemy import Connection

from fanmill.app.call import Call
from fanmill.app.catalog import View
from fanmill.app.service import Service
from fanmill.domain.errors import Refusal
from fanmill.domain.metrics import REWARD, Metric
from fanmill.domain.rewards import (
    Decision,
    Outcome,
    Reward,
    RewardStatus,
    addressed_value,
    aggregate,
    deciding,
    event_value,
    judge,
    window_is_open,
)
from fanmill.domain.values import Millis
from fanmill.engine.experiment import Experiment
from fanmill.engine.participation import Unit, place
from fanmill.inference.scale import Scale
from fanmill.storage import counts, decisions, rewards, units
from fanmill.storage.dialect import transaction
from fanmill.storage.tables import MISSPELT, NO_ARM
from fanmill.storage.writer import weigh

# So many of a group's rewards that found no decision are checked for a misspelt unit.
MISSES_CHECKED = 10
# How far apart two nodes' readings of the database's clock may be.
CLOCK_SLACK_MILLIS = 1000
# Locking a unit's first few decisions is enough to make its rewards take turns.
LOCKED_DECISIONS = 3


class RewardResult(Struct, omit_defaults=True, gc=False):
    """`metric` is there only for a further metric. A queued event has no `experiment` yet."""

    experiment: str | None
    arm: str | None
    status: RewardStatus
    metric: str | None = None


class Receipt(Struct):
    results: list[RewardResult]


class _Claim(Struct):
    """One reward's claim on one metric of one experiment."""

    reward: Reward
    experiment: Experiment
    metric: int
    value: float | None
    results: list[RewardResult]


def record(
    service: Service, connection: Connection, arrived: list[Reward]
) -> list[Receipt | Refusal]:
    """The writer's work for one group."""
    receipts: list[Receipt | Refusal] = []
    claims: list[_Claim] = []
    view = service.catalog.sync(connection)
    weigh(connection, [len(view.listeners.get(one.event or "", ())) or 1 for one in arrived])
    for one in arrived:
        receipt = Receipt([])
        try:
            claims += _claims(Call(service, None), view, one, receipt)
            receipts.append(receipt)
        except Refusal as refusal:
            receipts.append(refusal)
    if claims:
        wanted = [(claim.experiment.id, claim.reward.unit) for claim in claims]
        found = decisions.find(connection, wanted, partial(_weigh, connection, arrived, claims))
        _settle(connection, list(zip(claims, found, strict=True)), now=service.clock.now())
    return receipts


def _weigh(
    connection: Connection, arrived: list[Reward], claims: list[_Claim], work: list[int]
) -> None:
    totals: Counter[int] = Counter()
    for claim, weight in zip(claims, work, strict=True):
        totals[id(claim.reward)] += weight
    weigh(connection, [totals[id(one)] or 1 for one in arrived])


def _claims(call: Call, view: View, one: Reward, receipt: Receipt) -> list[_Claim]:
    """An event that names an experiment too is a copy that `pass_on` made for it alone."""
    if one.event is not None:
        listeners = view.listeners.get(one.event, [])
        if one.experiment is not None:
            named = call.cached(view, one.experiment)
            listeners = [(e, n) for e, n in listeners if e.id == named.id]
        return [
            _Claim(one, e, n, event_value(e.definition.metric(n), one.value), receipt.results)
            for e, n in listeners
        ]
    experiment = call.cached(view, one.experiment or "")
    value = addressed_value(experiment.definition.reward, one.value)
    return [_Claim(one, experiment, REWARD, value, receipt.results)]


def _settle(connection: Connection, claims: list[tuple[_Claim, Unit]], *, now: Millis) -> None:
    changes: counts.Deltas = defaultdict(counts.Delta)
    matched: list[tuple[_Claim, list[Decision]]] = []
    missed: list[_Claim] = []
    for claim, unit in claims:
        # A decision made after the reward arrived is not its decision, nor one for an arm so new.
        arms = len(claim.experiment.allocation.arms)
        latest = claim.reward.at + CLOCK_SLACK_MILLIS if claim.reward.queued else None
        made = [d for d in unit.decisions if d.arm < arms and (latest is None or d.at <= latest)]
        if made:
            matched.append((claim, made))
        else:
            _miss(claim, unit, changes)
            missed += [claim] if claim.metric == REWARD and not unit.decisions else []
    _count_misspelt(connection, missed[:MISSES_CHECKED], changes)
    if not matched and not changes:
        return
    with transaction(connection):
        _apply(connection, matched, changes)
        counts.add(connection, changes, now=now)


def _miss(claim: _Claim, unit: Unit, changes: counts.Deltas) -> None:
    """Count a reward with no decision where one was to be expected: ids may be mixed up."""
    experiment, one = claim.experiment, claim.reward
    if one.experiment is not None:
        claim.results.append(RewardResult(experiment.key, None, "not_enrolled"))
    if (
        claim.metric == REWARD
        and experiment.key in (one.experiment, one.event)
        and place(experiment, Unit(unit.root), now=one.at).enrols
    ):
        changes[experiment.id, REWARD, NO_ARM, 0].unmatched += 1


def _count_misspelt(connection: Connection, missed: list[_Claim], changes: counts.Deltas) -> None:
    """Look for their units in another case and without spaces, as two systems may write one id."""
    wanted = [
        (claim.experiment.id, spelling)
        for claim in missed
        for unit in [claim.reward.unit]
        for spelling in {unit.strip(), unit.lower(), unit.upper()} - {unit}
    ]
    found = decisions.find(connection, wanted) if wanted else []
    for (experiment_id, _), other in zip(wanted, found, strict=True):
        if other.decisions:
            changes[experiment_id, REWARD, MISSPELT, 0].unmatched += 1


def _apply(
    connection: Connection, matched: list[tuple[_Claim, list[Decision]]], changes: counts.Deltas
) -> None:
    # By the reward's window, as /choose goes, so that it counts for the arm being served.
    chosen = [deciding(c.experiment.definition.reward, made, c.reward.at) for c, made in matched]
    slots: set[rewards.Slot] = set()
    tokens: dict[rewards.Token, list[int]] = {}
    for (claim, made), decision in zip(matched, chosen, strict=True):
        slots.update((claim.metric, d.id) for d in (decision, *made[:LOCKED_DECISIONS]))
        tokens.setdefault((claim.metric, claim.reward.token), []).extend([d.id for d in made])
    outcomes = rewards.lock_outcomes(connection, slots)
    seen = rewards.seen(connection, tokens)
    keyed = {d.id for (claim, _), d in zip(matched, chosen, strict=True) if claim.reward.keyed}
    erased = units.erased(connection, keyed)
    new: list[rewards.NewReward] = []
    changed: dict[rewards.Slot, Outcome] = {}
    late: dict[rewards.Slot, tuple[int, int, int, int]] = {}
    for (claim, made), decision in zip(matched, chosen, strict=True):
        experiment, one, number = claim.experiment, claim.reward, claim.metric
        metric = experiment.definition.metric(number)
        slot = (number, decision.id)
        status: RewardStatus = "ignored"
        if (outcome := outcomes.get(slot)) is None:
            # Retention has just dropped it.
            status = "closed"
        elif claim.value is not None:
            stored = seen[number, one.token]
            status = judge(
                metric,
                outcome,
                seen=bool(stored) and any(d.id in stored for d in made),
                closed=experiment.ended
                or experiment.allocation.arms[decision.arm].state != "active",
                in_window=window_is_open(metric, decided_at=decision.at, at=one.at),
            )
            if status != "duplicate":
                stored.add(decision.id)
                # An idempotency key may name its unit, which may have been erased a moment ago.
                token = (new_token(), False) if decision.id in erased else (one.token, one.keyed)
                sent = None if one.value is None else float(one.value)
                row = (*slot, *token, one.at, metric.event, sent, status)
                new.append(rewards.NewReward(*row))
            if status == "late":
                late[slot] = (experiment.id, number, decision.arm, decision.epoch)
            elif status == "recorded":
                change = changes[experiment.id, number, decision.arm, decision.epoch]
                _tally(metric, outcome, change, -1)
                aggregate(metric, outcome, claim.value, one)
                _tally(metric, outcome, change, +1)
                changed[slot] = outcome
        arm, name = experiment.arm_key(decision.arm), experiment.definition.metric_key(number)
        claim.results.append(RewardResult(experiment.key, arm, status, name))
    for slot in late.keys() - rewards.with_a_late_one(connection, late):
        changes[late[slot]].late += 1
    rewards.add(connection, new, changed)


def _tally(metric: Metric, outcome: Outcome, change: counts.Delta, sign: int) -> None:
    """Put an outcome into the live counts, or take it out before it changes."""
    if outcome.value is not None:
        counted = metric.clip(outcome.value)
        change.rewards += sign * outcome.rewards
        change.tallied += sign * outcome.rewards
        change.answered += sign
        change.clipped += sign * (counted != outcome.value)
        change.total += sign * counted
        scaled = Scale.of(metric).of_one(counted)
        change.pending_answered += sign
        change.pending_total += sign * scaled
        change.pending_squares += sign * scaled * scaled


def new_token() -> str:
    return secrets.token_urlsafe(12)
