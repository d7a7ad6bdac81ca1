"""The next state of an experiment, worked out in memory and then stored in one step."""

from msgspec import Struct, structs

from fanmill.app.analysis.announcements import announcements
from fanmill.app.reports.builder import build_report
from fanmill.app.reports.observation import Timing, observe
from fanmill.domain.allocation import AllocationState, ArmState
from fanmill.domain.audit import Concluded, RampStep, Ready
from fanmill.domain.findings import Findings
from fanmill.domain.values import Millis
from fanmill.engine.analysis import Analysis
from fanmill.engine.experiment import Experiment
from fanmill.engine.history import Point, deserves_point, point
from fanmill.storage.state import evidence, experiments
from fanmill.storage.state.audit import AuditTrail


class Revision(Struct, frozen=True, kw_only=True):
    """The result of a fold, or of a person's change, ready to be stored."""

    before: Experiment
    after: Experiment
    # None where the stored analysis has not changed.
    analysis: bytes | None
    findings: Findings
    points: list[Point]
    decisions: int
    names_values: bool
    # Whether a ramp has raised the traffic.
    has_climbed: bool


def revise(
    before: Experiment, changed: Experiment, analysis: Analysis, *, decisions: int, now: Millis
) -> Revision:
    """Publish the analysis's allocation, given how many decisions have been made in all."""
    began = analysis.epoch_began
    analysis.publish(decisions=decisions)
    if not changed.ended:
        analysis.record_target(now=now)
    allocation = analysis.allocation
    state = "concluded" if allocation.conclusion and not changed.ended else changed.state
    findings = analysis.findings()
    traffic = analysis.step.traffic if analysis.step else changed.definition.traffic
    if has_climbed := traffic != changed.definition.traffic:
        raised = structs.replace(changed.definition, traffic=traffic)
        changed = structs.replace(changed, definition=raised)
    after = structs.replace(changed, state=state, allocation=allocation).with_result(findings)
    pinned = _roles(allocation) != _roles(before.allocation) or after.ended != before.ended
    # A policy that learns from open decisions moves traffic long before a fold would show it.
    learnt = findings.early_leader is not None and deserves_point(began, analysis.epoch_began)
    return Revision(
        before=before,
        after=after,
        analysis=analysis.dump(),
        findings=findings,
        decisions=decisions,
        names_values=bool(analysis.disagreements),
        has_climbed=has_climbed,
        points=[point(allocation, findings, at=now, pinned=pinned)] if pinned or learnt else [],
    )


def _roles(allocation: AllocationState) -> list[tuple[ArmState, bool]]:
    return [(arm.state, arm.held_back is not None) for arm in allocation.arms]


def store(audit_trail: AuditTrail, revision: Revision) -> None:
    """The caller has claimed the experiment's analysis, in the audit trail's transaction."""
    connection, before, after = audit_trail.connection, revision.before, revision.after
    evidence.save(
        connection,
        after.id,
        revision.analysis,
        revision.findings,
        names_values=revision.names_values,
    )
    evidence.add_points(connection, after.id, revision.points)
    redefined = after.definition is not before.definition
    if redefined or after != before:
        experiments.save(connection, after, now=audit_trail.now, redefined=redefined)
    if after.allocation.epoch != before.allocation.epoch:
        experiments.add_epoch(connection, after, now=audit_trail.now)
    for entry, notify in announcements(
        before.allocation, after, revision.findings, decisions=revision.decisions
    ):
        if isinstance(entry, Ready | Concluded):
            # Read back from what was just saved, so that the event says what the page will say.
            report = build_report(observe(connection, after, now=audit_trail.now), Timing())
            entry = structs.replace(entry, verdict=report.verdict)
        audit_trail.add(after, entry, notify=notify)
    ramp, traffic = after.definition.ramp, after.definition.traffic
    if ramp and revision.has_climbed:
        step = RampStep(
            step=ramp.number_of(traffic),
            steps=len(ramp.steps),
            traffic=traffic,
            variant=after.exposure,
        )
        audit_trail.add(after, step, notify=True)
