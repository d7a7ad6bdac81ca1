"""What the audit trail and the webhook are told of a change in an experiment's allocation."""

from collections.abc import Iterator

from msgspec import structs

from fanmill.app.reports.builder import conclusion_report, elimination_report
from fanmill.app.reports.claims import confidence_of
from fanmill.domain import audit
from fanmill.domain.allocation import AllocationState
from fanmill.domain.findings import Findings
from fanmill.engine.experiment import Experiment

# Each entry, and whether to send it to the webhook.
Entries = Iterator[tuple[audit.Entry, bool]]


def announcements(
    before: AllocationState, after: Experiment, findings: Findings, *, decisions: int
) -> Entries:
    yield from _eliminations(before, after)
    allocation = after.allocation
    conclusion = conclusion_report(after)
    if conclusion is None:
        yield from _holds(before, after)
        yield from _readiness(before, after, findings)
    elif allocation.winner is not None and _served(allocation) != _served(before):
        concluded = audit.Concluded(
            winner=allocation.arms[allocation.winner].key,
            leader=after.arm_key(findings.leader),
            confidence=confidence_of(findings, allocation),
            decisions_made=decisions,
            result=after.result,
            **structs.asdict(conclusion),
        )
        yield concluded, True


def _served(allocation: AllocationState) -> tuple[int | None, dict[str, int]]:
    return allocation.winner, allocation.conclusion.exceptions if allocation.conclusion else {}


def _eliminations(before: AllocationState, after: Experiment) -> Entries:
    entries = [
        audit.Eliminated(arm=arm.key, **structs.asdict(report))
        for arm, was in zip(after.allocation.arms, before.arms, strict=False)
        if was.elimination is None and (report := elimination_report(after, arm.elimination))
    ]
    return ((entry, True) for entry in sorted(entries, key=lambda entry: entry.decisions))


def _holds(before: AllocationState, after: Experiment) -> Entries:
    arms = after.allocation.arms
    for arm, was in zip(arms, before.arms, strict=False):
        if (hold := arm.held_back) and not was.held_back:
            entry = audit.HeldBack(arm=arm.key, by=arms[hold.by].key, metric=hold.metric)
            yield entry, was.hold_changed is None
        elif was.held_back and not hold and arm.state == "active":
            yield audit.Released(arm.key), False


def _readiness(before: AllocationState, after: Experiment, findings: Findings) -> Entries:
    allocation, was = after.allocation, before.proposal
    proposal = allocation.proposal
    if was and was != proposal:
        yield audit.ProposalWithdrawn(allocation.arms[was.winner].key), False
    if proposal:
        winner = proposal.winner if proposal != was else None
    else:
        winner = findings.leader if allocation.target_reached != before.target_reached else None
    if winner is None:
        return
    metrics = zip(after.definition.metrics, findings.metrics[1:], strict=True)
    ready = audit.Ready(
        winner=allocation.arms[winner].key,
        basis=proposal.basis if proposal else None,
        decisions=proposal.decisions if proposal else findings.folded,
        confidence=findings.confidence,
        doubts=findings.doubts,
        waiting_for=tuple(
            metric.key
            for metric, found in metrics
            if found.guardrail and found.guardrail[winner] != "cleared"
        ),
    )
    yield ready, True
