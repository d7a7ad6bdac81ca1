"""Storing a group of rewards: in the log, and in the outcome of the decision that each is for."""

import secrets
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import cache, partial
from operator import attrgetter
from typing import Literal

from msgspec import Struct, structs
from sqlalchemy import Connection

from fanmill.app.call import Call
from fanmill.app.catalog import View
from fanmill.app.decisions.placement import Case
from fanmill.app.service import Service
from fanmill.domain.access import covers, present_key
from fanmill.domain.errors import Refusal
from fanmill.domain.matching import Match, falls_within
from fanmill.domain.metrics import REWARD, Metric
from fanmill.domain.rewards import (
    EARLY_MILLIS,
    Decision,
    Outcome,
    Reward,
    RewardStatus,
    Sent,
    addressed_value,
    aggregate,
    event_value,
    judge,
    rewarded,
)
from fanmill.engine.experiment import Experiment
from fanmill.engine.participation import Unit, Visitor
from fanmill.inference.scale import Scale
from fanmill.storage.sql.dialect import Lock, take_lock, transaction
from fanmill.storage.sql.tables import MISSPELT, NO_ARM
from fanmill.storage.sql.writer import weigh
from fanmill.storage.state import erasures
from fanmill.storage.traffic import (
    counts,
    currencies,
    decisions,
    event_log,
    misses,
    rematches,
    rewards,
    units,
)
from fanmill.storage.traffic.event_log import BY_EVENT, Logged
from fanmill.storage.traffic.misses import Miss
from fanmill.storage.traffic.records import StoredReward
from fanmill.storage.traffic.rematches import Rematch

# At most this many of a group's unmatched rewards are checked for a misspelt unit.
MISSES_CHECKED = 10
# Locking a unit's first few decisions is enough to make its rewards take turns.
LOCKED_DECISIONS = 3


class RewardResult(Struct, omit_defaults=True, gc=False):
    """What became of a reward on one metric of one experiment."""

    experiment: str | None
    """The experiment's key. Null for an event that is `queued`, or is a `conflict` with no
    decision.
    """
    arm: str | None
    """The arm of the unit's decision. Null for `queued`, and if there is no decision."""
    status: RewardStatus
    """Only `recorded` is counted. A `queued` reward waits in Redis, and is judged later."""
    metric: str | None = None
    """The key of a further metric. Left out for the experiment's reward."""
    warning: Literal["unknown_currency"] | None = None
    """`unknown_currency` if the amount was `ignored` because its currency has no rate."""


class Receipt(Struct):
    """The answer to one reward."""

    results: list[RewardResult]
    """One result for a reward by `experiment`. By `event`, one for each metric that listens and has
    a decision for the unit, so there may be none.
    """


class Arrival(Struct):
    """One reward, and what has become of it. `event` is None for one that is not to be logged."""

    reward: Reward
    results: list[RewardResult]
    event: str | None = None
    experiment_id: int = BY_EVENT
    matched: bool = False
    # How many ids the unit had when its decisions were looked up.
    ids: int = 1
    # The ids of the experiments in which the unit had no decision.
    awaited: set[int] = set()
    # Whether the reward fell outside a decision's window. An alias may bring a decision that fits.
    outside: bool = False

    @property
    def key(self) -> misses.LogKey:
        one = self.reward
        return one.unit, self.event or one.event or "", self.experiment_id, one.token, one.scope

    def logged(self) -> Logged:
        one, value = self.reward, self.reward.value
        sent = None if value is None else float(value), isinstance(value, bool)
        times = one.at, one.arrived_at
        return Logged(*self.key, one.keyed, *sent, *times, self.matched, one.currency)


class Claim(Struct):
    """One reward's claim on one metric of one experiment."""

    arrival: Arrival
    experiment: Experiment
    metric: int
    value: float | None
    has_rate: bool = True
    # The decision of a reward that is being matched again, from the log.
    match: Match | None = None
    # The earlier send of the reward's idempotency key, counted or not.
    first: Logged | None = None

    @property
    def reward(self) -> Reward:
        return self.arrival.reward

    @property
    def event(self) -> str:
        return self.experiment.definition.metric(self.metric).event

    @property
    def sent(self) -> Sent:
        one = self.reward
        return Sent(None if one.value is None else float(one.value), one.currency)

    @property
    def conflicts(self) -> bool:
        first = self.first
        return bool(first and self.value is not None and self.sent.contradicts(first.amount))


def record(
    service: Service, connection: Connection, arrived: list[Reward]
) -> list[Receipt | Refusal]:
    """Match, judge, store and log one group of rewards. The writer calls this."""
    receipts: list[Receipt | Refusal] = []
    claims: list[Claim] = []
    view = service.catalog.sync(connection)
    weigh(connection, [len(view.listeners.get(one.event or "", ())) or 1 for one in arrived])
    accepted: list[Arrival] = []
    for one in arrived:
        arrival = Arrival(one, [])
        try:
            claims += claims_on(Call(service, None), view, arrival)
        except Refusal as refusal:
            receipts.append(refusal)
        else:
            receipts.append(Receipt(arrival.results))
            accepted.append(arrival)
    wanted = [(claim.experiment.id, claim.reward.unit) for claim in claims]
    weighing = partial(_weigh, connection, arrived, claims)
    found = decisions.find(connection, wanted, weighing) if claims else []
    changes: counts.Deltas = defaultdict(counts.Delta)
    looked_up = list(zip(claims, found, strict=True))
    _find_repeats(connection, view, looked_up)
    matched, missed = _match(connection, view, looked_up)
    unrated = convert(service, connection, view, accepted, [claim for claim, _ in matched], changes)
    logs = bool(service.settings.event_days and accepted)
    if matched or missed or logs:
        with transaction(connection):
            _skip_erased(connection, view, [one for one in accepted if one.reward.queued])
            apply(connection, matched, changes)
            if logs:
                _log(connection, accepted)
            misses.count(connection, missed, changes, logged=logs)
            counts.add(connection, changes, now=service.clock.now())
            currencies.note_missed(connection, unrated)
    for arrival in accepted:
        if arrival.reward.scope and arrival.reward.event:
            # The event may have reached a holdout, of which a scoped key must learn nothing.
            scope, results = view.scopes.get(arrival.reward.scope, ()), arrival.results
            results[:] = [r for r in results if not r.experiment or covers(scope, r.experiment)]
    return receipts


def _skip_erased(connection: Connection, view: View, queued: list[Arrival]) -> None:
    """Do not log a reward whose unit has been erased since the reward was read from Redis."""
    if not queued:
        return
    take_lock(connection, Lock.ALIASES, shared=True)
    erased = erasures.tombstones_of(connection, view.ticket_secret, {q.reward.unit for q in queued})
    for one in queued:
        if one.reward.unit in erased and one.reward.arrived_at <= erased[one.reward.unit].at:
            one.event = None


def _log(connection: Connection, accepted: list[Arrival]) -> None:
    """Log the rewards, and have the analyser watch the units of those that may yet count."""
    rows = [(one, one.logged()) for one in accepted if one.event]
    event_log.append(connection, [row for _, row in rows])
    waiting = [(one, row) for one, row in rows if one.awaited or one.outside]
    rematches.add(connection, [Rematch.of_reward(row, w.ids, w.awaited) for w, row in waiting])


def _find_repeats(connection: Connection, view: View, claims: list[tuple[Claim, Unit]]) -> None:
    """Set `first` on the claims whose idempotency key was sent before, and date the undated.

    An earlier send may still wait for its decision or its alias, so only the log shows them all.
    """
    keyed: defaultdict[int, list[tuple[Claim, Unit]]] = defaultdict(list)
    for claim, unit in claims:
        if claim.reward.keyed:
            keyed[id(claim.arrival)].append((claim, unit))
    if not keyed:
        return
    groups = list(keyed.values())
    runs_of = cache(lambda key: [e.id for e in view.entries.values() if present_key(e.key) == key])
    wanted = [send for n, own in enumerate(groups) for send in _sends(n, own, runs_of)]
    logged: defaultdict[int, list[Logged]] = defaultdict(list)
    for n, row in event_log.earlier_sends(connection, wanted):
        logged[n].append(row)
    in_group: dict[misses.LogKey, Arrival] = {}
    for n, own in enumerate(groups):
        arrival, rows = own[0][0].arrival, sorted(logged[n], key=attrgetter("arrived_at"))
        if (before := in_group.setdefault(arrival.key, arrival)) is not arrival:
            rows.append(before.logged())
        if rows and arrival.reward.undated:
            arrival.reward = structs.replace(arrival.reward, happened_at=min(r.at for r in rows))
        for claim, _ in own if rows else ():
            claim.first = next((row for row in rows if _is_for(view, claim, row)), None)


def _sends(
    position: int, own: list[tuple[Claim, Unit]], runs_of: Callable[[str], list[int]]
) -> list[event_log.Send]:
    """Where the log may have an earlier send of the reward that makes these claims."""
    arrival = own[0][0].arrival
    unit, event, addressed, token, _ = arrival.key
    ids = {BY_EVENT, addressed, *(claim.experiment.id for claim, its in own if its.decisions)}
    if arrival.reward.undated and (key := arrival.reward.experiment):
        ids.update(runs_of(key))
    return [(position, unit, event, experiment_id, token) for experiment_id in ids]


def _is_for(view: View, claim: Claim, row: Logged) -> bool:
    """Whether a logged reward gives the claim's metric a value, if it finds a decision."""
    experiment = claim.experiment
    is_addressed = row.experiment_id == experiment.id and claim.metric == REWARD
    return (
        (row.experiment_id == BY_EVENT or is_addressed)
        and row.arrived_at >= experiment.started_at
        and (not row.scope or view.reaches(row.scope, experiment.key))
        and event_value(experiment.definition.metric(claim.metric), row.sent) is not None
    )


def convert(
    service: Service,
    connection: Connection,
    view: View,
    accepted: list[Arrival],
    claims: list[Claim],
    changes: counts.Deltas,
) -> set[tuple[int, str, str]]:
    """Put each claim's amount in its experiment's currency. A conversion needs no rate.

    Returns the experiment's id, the event and the currency of each amount that has no rate.
    """
    sent = [
        (one.event or one.reward.event or "", one.reward.currency)
        for one in accepted
        if one.reward.currency and one.reward.value is not None
    ]
    if not sent:
        return set()
    amounts = [
        (claim, (claim.experiment.id, claim.event), claim.value, claim.reward.currency)
        for claim in claims
        if claim.reward.currency and claim.value is not None
        if claim.experiment.definition.metric(claim.metric).type != "binary"
    ]
    claimed = [(account, currency) for _, account, _, currency in amounts]
    exchanges = service.exchanges.settle(connection, view.rates, sent=sent, claimed=claimed)
    for claim, account, value, currency in amounts:
        claim.value = exchanges[account].amount(claim.event, value, currency)
        claim.has_rate = claim.value is not None
        if not claim.has_rate:
            # An empty change wakes the analyser, which announces the warning.
            changes.setdefault((claim.experiment.id, REWARD, NO_ARM, 0), counts.Delta())
    return {(*account, currency) for claim, account, _, currency in amounts if not claim.has_rate}


def _weigh(
    connection: Connection, arrived: list[Reward], claims: list[Claim], work: list[int]
) -> None:
    totals: Counter[int] = Counter()
    for claim, weight in zip(claims, work, strict=True):
        totals[id(claim.reward)] += weight
    weigh(connection, [totals[id(one)] or 1 for one in arrived])


def claims_on(call: Call, view: View, arrival: Arrival) -> list[Claim]:
    """The metrics that a reward is for.

    A reward with both an event and an experiment is a copy that `pass_on` made for that experiment
    alone.
    """
    one = arrival.reward
    if one.event is not None:
        listeners = view.listeners.get(one.event, [])
        if one.scope:
            listeners = [(e, n) for e, n in listeners if view.reaches(one.scope, e.key)]
        if one.experiment is None:
            arrival.event = one.event
        else:
            named = call.cached(view, one.experiment)
            listeners = [(e, n) for e, n in listeners if e.id == named.id]
        return [
            Claim(arrival, e, n, event_value(e.definition.metric(n), one.value))
            for e, n in listeners
        ]
    experiment = call.cached(view, one.experiment or "")
    value = addressed_value(experiment.definition.reward, one.value)
    arrival.event, arrival.experiment_id = experiment.definition.reward.event, experiment.id
    return [Claim(arrival, experiment, REWARD, value)]


def _match(
    connection: Connection, view: View, claims: list[tuple[Claim, Unit]]
) -> tuple[list[tuple[Claim, list[Decision]]], list[Miss]]:
    """The claims that have decisions, and those of the others that count as unmatched."""
    matched: list[tuple[Claim, list[Decision]]] = []
    missed: list[Miss] = []
    strangers: list[Claim] = []
    for claim, unit in claims:
        arrival, experiment = claim.arrival, claim.experiment
        # Ignore decisions made long after a queued reward arrived, and those in arms newer than our
        # view.
        arms, latest = len(experiment.allocation.arms), claim.reward.arrived_at + EARLY_MILLIS
        arrival.ids = unit.ids
        if made := [d for d in unit.decisions if d.arm < arms and d.at <= latest]:
            matched.append((claim, made))
            continue
        if claim.conflicts:
            result = RewardResult(claim.reward.experiment, None, "conflict")
            arrival.results += [] if result in arrival.results else [result]
            continue
        arrival.awaited.add(experiment.id)
        if claim.reward.experiment is not None:
            arrival.results.append(RewardResult(experiment.key, None, "not_enrolled"))
        if claim.metric == REWARD:
            if _expected(view, claim, unit):
                missed.append(Miss(*arrival.key, experiment.id, NO_ARM))
            strangers += [] if unit.decisions else [claim]
    return matched, missed + _misspelt(connection, strangers[:MISSES_CHECKED])


def _expected(view: View, claim: Claim, unit: Unit) -> bool:
    """Whether the unit should have a decision, so that its ids may have been mixed up."""
    experiment, one = claim.experiment, claim.reward
    if experiment.key not in (one.experiment, one.event):
        return False
    case = Case.of(view, experiment, Visitor(one.unit))
    case.unit = case.in_holdout = Unit(unit.root)
    # A reward has no attributes, so its unit may lie outside any audience.
    aimed = any(e and e.definition.audience for e in (experiment, case.holdout))
    return not aimed and case.place(one.arrived_at).enrols


def _misspelt(connection: Connection, strangers: list[Claim]) -> list[Miss]:
    """The claims whose units have a decision in another letter case, or without spaces."""
    spellings = [
        (claim, spelling)
        for claim in strangers
        for unit in [claim.reward.unit]
        for spelling in {unit.strip(), unit.lower(), unit.upper()} - {unit}
    ]
    wanted = [(claim.experiment.id, spelling) for claim, spelling in spellings]
    found = decisions.find(connection, wanted) if wanted else []
    return [
        Miss(*claim.arrival.key, claim.experiment.id, MISSPELT)
        for (claim, _), other in zip(spellings, found, strict=True)
        if other.decisions
    ]


def apply(
    connection: Connection, matched: list[tuple[Claim, list[Decision]]], changes: counts.Deltas
) -> None:
    """Judge the claims, and store what they change. The caller has begun a transaction."""
    chosen = [
        c.match.decision if c.match else rewarded(c.experiment.definition.reward, made, c.reward.at)
        for c, made in matched
    ]
    slots: set[rewards.Slot] = set()
    tokens: dict[rewards.Token, list[int]] = {}
    for (claim, made), decision in zip(matched, chosen, strict=True):
        slots.update((claim.metric, d.id) for d in (decision, *made[:LOCKED_DECISIONS]))
        tokens.setdefault((claim.metric, claim.reward.token), []).extend([d.id for d in made])
    outcomes = rewards.lock_outcomes(connection, slots)
    seen = rewards.seen(connection, tokens)
    erased = units.erased(connection, {decision.id for decision in chosen})
    new: list[StoredReward] = []
    changed: dict[rewards.Slot, Outcome] = {}
    late: dict[rewards.Slot, tuple[int, int, int, int]] = {}
    for (claim, made), decision in zip(matched, chosen, strict=True):
        experiment, one, number = claim.experiment, claim.reward, claim.metric
        metric = experiment.definition.metric(number)
        slot = (number, decision.id)
        status: RewardStatus = "ignored"
        token = one.token, one.keyed
        if decision.id in erased:
            if claim.match:
                # The erasure drops the tokens that show whether this reward was counted before.
                continue
            # The unit was just erased. Do not log its id, or keep an idempotency key that may name
            # it.
            claim.arrival.event, token = None, (new_token(), False)
        if (outcome := outcomes.get(slot)) is None:
            # Retention has just dropped the decision.
            status = "closed"
        elif claim.value is not None:
            stored = seen[number, one.token]
            earlier = next((stored[d.id] for d in made if d.id in stored), None) if stored else None
            if earlier is None and claim.first and _goes_before(claim.first, claim, decision):
                # This repeat is not `matched`, or it would take the first send's place in the log.
                earlier = claim.first.amount
            else:
                claim.arrival.matched |= one.at >= decision.at - EARLY_MILLIS
            sent = claim.sent
            status = judge(
                metric,
                decision,
                outcome,
                at=one.at,
                arrived_at=claim.match.reached_at if claim.match else one.arrived_at,
                seen=earlier is not None,
                closed=experiment.ended
                or experiment.allocation.arms[decision.arm].state != "active",
            )
            if status != "recorded" and not falls_within(metric, decision, one.at):
                claim.arrival.outside = True
            if status not in ("duplicate", "ignored"):
                stored[decision.id] = sent
                row = (decision.id, number, *token, one.at, metric.event, sent.value, status)
                new.append(StoredReward(*row, sent.currency))
            elif status == "duplicate" and earlier and sent.contradicts(earlier):
                status = "conflict"
            if status == "late":
                late[slot] = (experiment.id, number, decision.arm, decision.epoch)
            elif status == "recorded":
                change = changes[experiment.id, number, decision.arm, decision.epoch]
                _tally(metric, outcome, change, -1)
                aggregate(metric, outcome, claim.value, at=one.at)
                _tally(metric, outcome, change, +1)
                changed[slot] = outcome
        arm, name = experiment.arm_key(decision.arm), experiment.definition.metric_key(number)
        result = RewardResult(experiment.key, arm, status, name)
        if not claim.has_rate:
            result.warning = "unknown_currency"
        claim.arrival.results.append(result)
    for slot in late.keys() - rewards.with_a_late_one(connection, late):
        changes[late[slot]].late += 1
    rewards.add(connection, new, changed)


def _goes_before(first: Logged, claim: Claim, decision: Decision) -> bool:
    """Whether an earlier send must stand, though the analyser has not counted it yet."""
    is_inside = partial(falls_within, claim.experiment.definition.metric(claim.metric), decision)
    return claim.conflicts or (is_inside(first.at) and not is_inside(claim.reward.at))


def _tally(metric: Metric, outcome: Outcome, change: counts.Delta, sign: int) -> None:
    """Put an outcome into the live counts, or take it out before it changes."""
    if outcome.value is not None:
        counted = metric.outcome(outcome.value, outcome.rewards) or 0.0
        change.rewards += sign * outcome.rewards
        change.answered += sign
        change.clipped += sign * metric.clips(outcome.value, outcome.rewards)
        change.total += sign * counted
        scaled = Scale.of(metric).of_one(counted)
        change.pending_answered += sign
        change.pending_total += sign * scaled
        change.pending_squares += sign * scaled * scaled


def new_token() -> str:
    return secrets.token_urlsafe(12)
