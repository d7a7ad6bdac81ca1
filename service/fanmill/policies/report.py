"""From an experiment's record to the findings of its status report."""

import numpy as np
from msgspec.structs import replace

from fanmill.domain.findings import Confidence, Findings, Progress
from fanmill.inference import ranking
from fanmill.policies.forecast import forecast
from fanmill.policies.guardrails import p_value
from fanmill.policies.policy import Policy, Situation
from fanmill.policies.record import Record
from fanmill.policies.tolerance import within_tolerance


def report(record: Record, *, with_forecast: bool) -> Findings:
    marks, standing, design = record.marks, record.marks.standing, record.design
    leader, close = marks.leader, marks.within_tolerance
    progress: Progress = {}
    waiting_for: tuple[str, ...] = ()
    situation = None
    if standing.conclusion is None:
        situation = record.situation()
        leader = situation.leader()
        close = (
            leader is not None
            and not record.held
            and within_tolerance(record.reward, design.stop, leader, situation.active)
        )
        progress = design.policy.progress(situation)
        waiting_for = _waiting_for(record, situation, leader, close=close or confident(record))
    candidates = _candidates(record)
    p_values = _p_values(record, candidates)
    rivals = (p_values[arm] for arm in candidates if arm != leader)
    doubt = 1.0 if leader is None else max(rivals, default=0.0)
    confidence = Confidence(
        status="confident"
        if doubt <= design.delta
        else "within_tolerance"
        if close
        else "collecting",
        reached=1 - doubt,
        target=1 - design.delta,
    )
    outlook = None
    # Once the reward's evidence is enough, what is left to wait for is not the forecast's to tell.
    if with_forecast and situation and not _proven(design.policy, situation, confidence):
        outlook = forecast(design.policy, situation, leader)
    return Findings(
        folded=record.reward.folded,
        leader=leader,
        confidence=confidence,
        p_values=tuple(p_values),
        metrics=tuple(
            ledger.findings(guard.states(standing) if (guard := record.guards.get(n)) else None)
            for n, ledger in enumerate(record.ledgers)
        ),
        progress=progress,
        waiting_for=waiting_for,
        held=record.held and standing.conclusion is None,
        forecast=outlook,
        gain=_gain(record),
    )


def confident(record: Record) -> bool:
    """Whether the report's status would be `confident`, for a fraction of its cost."""
    candidates = _candidates(record)
    p_values = _p_values(record, candidates)
    standing = [arm for arm in candidates if p_values[arm] > record.design.delta]
    if len(standing) > 1:
        return False
    leader = record.marks.leader
    if record.marks.standing.conclusion is None:
        leader = ranking.leader(record.reward.evidence, record.active)
    return leader is not None and standing in ([], [leader])


def _candidates(record: Record) -> list[int]:
    """An arm that a person or a guardrail took out cannot be the best, so it tells against none."""
    return [
        position
        for position, arm in enumerate(record.marks.standing.arms)
        if arm.state != "removed" and not (arm.elimination and arm.elimination.metric)
    ]


def _p_values(record: Record, candidates: list[int]) -> list[float]:
    # An arm's peak against itself stays at E = 1, which gives a p-value of 1.
    proofs = (record.peak + record.reward.budgets).take(candidates, axis=0).max(axis=0)
    return [p_value(proof, delta=record.design.delta) for proof in proofs.tolist()]


def _proven(policy: Policy, situation: Situation, confidence: Confidence) -> bool:
    scheduled = policy.pulls_needed(situation, np.zeros(1))
    return confidence.status != "collecting" if scheduled is None else not scheduled.any()


def _waiting_for(
    record: Record, situation: Situation, leader: int | None, *, close: bool
) -> tuple[str, ...]:
    """The guardrails that are still open, if more would have happened with every arm cleared."""
    if not situation.uncleared:
        return ()
    policy = record.design.policy
    blocked = leader is not None and (policy.adaptive or (close and leader in situation.uncleared))
    if not blocked and not record.held:
        blocked = policy.judge(replace(situation, uncleared=frozenset())) != policy.judge(situation)
    guards = record.guards.values() if blocked else ()
    return tuple(guard.key for guard in guards if guard.pending(situation.active))


def _gain(record: Record) -> float | None:
    if not record.reward.evidence.count.any():
        return None
    if not record.surplus.any():
        return 0.0
    effects, _ = ranking.effects(record.reward.evidence)
    return float(record.surplus @ effects) * record.reward.scale.span
