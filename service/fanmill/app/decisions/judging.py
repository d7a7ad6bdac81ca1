"""Judging claims against their decisions' outcomes, and storing what they change."""

import secrets
from functools import partial

from sqlalchemy import Connection

from fanmill.app.decisions.claims import Claim, RewardResult
from fanmill.domain.matching import falls_within
from fanmill.domain.metrics import Metric
from fanmill.domain.rewards import (
    EARLY_MILLIS,
    Decision,
    Outcome,
    RewardStatus,
    aggregate,
    judge,
    rewarded,
)
from fanmill.inference.scale import Scale
from fanmill.storage.traffic import (
    counts,
    rewards,
    units,
)
from fanmill.storage.traffic.event_log import Logged
from fanmill.storage.traffic.records import StoredReward

# Locking a unit's first few decisions is enough to make its rewards take turns.
LOCKED_DECISIONS = 3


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
