"""The next state of an experiment, worked out in memory and then stored in one step."""

from msgspec import Struct, structs

from fanmill.app.history import point
from fanmill.app.report import conclusion_report, elimination_report
from fanmill.domain.findings import Findings
from fanmill.domain.values import Millis
from fanmill.policies.course import Course
from fanmill.policies.experiment import Experiment
from fanmill.storage import analyses, experiments
from fanmill.storage.analyses import Point
from fanmill.storage.events import Journal


class Revision(Struct, frozen=True, kw_only=True):
    """What both the analyser and a person's change arrive at."""

    before: Experiment
    after: Experiment
    course: bytes
    findings: Findings
    points: list[Point]


def revise(
    before: Experiment, changed: Experiment, course: Course, *, decisions: int, now: Millis
) -> Revision:
    """Publish the course's allocation, given how many decisions have been made in all."""
    course.publish(decisions=decisions)
    standing = course.standing
    state = "concluded" if standing.conclusion and not changed.ended else changed.state
    findings = course.findings()
    moved = [arm.state for arm in standing.arms] != [arm.state for arm in before.standing.arms]
    after = structs.replace(changed, state=state, standing=standing)
    pinned = moved or after.ended != before.ended
    return Revision(
        before=before,
        after=after,
        course=course.dump(),
        findings=findings,
        points=[point(standing, findings, at=now, pinned=True)] if pinned else [],
    )


def store(journal: Journal, revision: Revision) -> None:
    """The caller has claimed the experiment's analysis, in the journal's transaction."""
    connection, before, after = journal.connection, revision.before, revision.after
    analyses.save(connection, after.id, revision.course, revision.findings)
    analyses.add_points(connection, after.id, revision.points)
    if after.definition is not before.definition or after != before:
        experiments.save(connection, after, now=journal.now)
    if after.standing.epoch != before.standing.epoch:
        experiments.add_epoch(connection, after, now=journal.now)
    _log_verdicts(journal, revision)


def _log_verdicts(journal: Journal, revision: Revision) -> None:
    before, after = revision.before.standing, revision.after
    eliminations = [
        (arm.key, report)
        for arm, was in zip(after.standing.arms, before.arms, strict=False)
        if was.elimination is None and (report := elimination_report(after, arm.elimination))
    ]
    for key, report in sorted(eliminations, key=lambda pair: pair[1].decisions):
        journal.add(after, "eliminated", arm=key, **structs.asdict(report))
    conclusion = conclusion_report(after.standing.conclusion)
    if conclusion and after.standing.winner != before.winner:
        journal.add(
            after,
            "concluded",
            winner=after.arm_key(after.standing.winner),
            leader=after.arm_key(revision.findings.leader),
            confidence=revision.findings.confidence,
            **structs.asdict(conclusion),
        )
