"""When a ramp takes its next step. The analyser and the status report both ask here."""

from collections.abc import Sequence

from msgspec import Struct

from fanmill.domain.allocation import AllocationState
from fanmill.domain.findings import Findings
from fanmill.domain.ramp import STEP_DECISIONS, Ramp, Step, Wait
from fanmill.domain.timeline import Timeline
from fanmill.domain.values import Millis


class StepProgress(Struct, frozen=True, kw_only=True):
    # When the step's time is up. None before the first decision, and during a pause.
    ends_at: Millis | None
    # The step's decisions for the active arm that has fewest.
    decisions: int
    waiting_for: tuple[Wait, ...]


def step_ends_at(ramp: Ramp, step: Step, timeline: Timeline, *, now: Millis) -> Millis | None:
    began = timeline.began(now)
    if began is None:
        return None
    return timeline.after(max(began, step.began or began), ramp.step_millis)


def progress_of(
    ramp: Ramp, allocation: AllocationState, findings: Findings, *, made: Sequence[int], now: Millis
) -> StepProgress:
    """How far a step that is not the last has come. `made` is all decisions so far, by arm."""
    step, active = findings.step, allocation.active
    assert step is not None
    before = dict(enumerate(step.decisions_before))
    decisions = min(made[arm] - before.get(arm, 0) for arm in active)
    ends_at = step_ends_at(ramp, step, findings.timeline, now=now)
    holds = (allocation.arms[arm].held_back for arm in active)
    is_at_risk = any(metric.at_risk for metric in findings.metrics)
    proposal = allocation.proposal
    waits: dict[Wait, bool] = {
        "time": ends_at is None or now < ends_at,
        "decisions": decisions < STEP_DECISIONS,
        "guardrail": is_at_risk or any(hold and hold.metric for hold in holds),
        "doubt": bool(findings.doubts),
        # More users must not get a variant while the evidence says to end on the control.
        "sign_off": proposal is not None and proposal.winner == allocation.control,
    }
    waiting_for = tuple(wait for wait, is_on in waits.items() if is_on)
    return StepProgress(ends_at=ends_at, decisions=decisions, waiting_for=waiting_for)
