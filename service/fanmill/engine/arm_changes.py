"""Whether a person may add or remove an arm without voiding the guarantee."""

from fanmill.domain.allocation import CONTROL, AllocationState
from fanmill.domain.errors import Conflict
from fanmill.domain.values import MAX_ARMS, Millis
from fanmill.engine.state import AnalysisState


def check_addition(state: AnalysisState, key: str, *, now: Millis) -> None:
    allocation = state.checkpoint.allocation
    _require_open(allocation, "added")
    if any(arm.key == key for arm in allocation.arms):
        raise Conflict(
            f"this experiment has had an arm {key!r}, and a key is never reused: pick another",
            code="arm_exists",
        )
    if reason := state.design.policy.closed_because:
        raise Conflict(
            f"no arm can be added, because {reason}: start a new experiment",
            code="policy_takes_no_arms",
        )
    timeline, duration = state.checkpoint.timeline, state.design.stop.duration_millis
    if duration is not None and timeline.running_time(now) >= duration:
        raise Conflict(
            "the duration is over, so a new arm would get no time: extend `stop.duration_seconds`",
            code="duration_over",
        )
    if len(allocation.arms) >= MAX_ARMS:
        raise Conflict(
            f"an experiment has {MAX_ARMS} arms at most, counting those that are out",
            code="too_many_arms",
        )
    if state.guardrails and CONTROL not in allocation.active:
        raise Conflict(
            "the control is out, so no guardrail could clear a new arm: start a new experiment",
            code="guardrail_needs_control",
        )


def check_removal(state: AnalysisState, arm: int) -> None:
    allocation = state.checkpoint.allocation
    _require_open(allocation, "removed")
    if arm == CONTROL and (uncleared := state.uncleared(state.active)):
        keys = ", ".join(repr(allocation.arms[other].key) for other in sorted(uncleared))
        raise Conflict(
            f"the guardrails still compare {keys} with the control: wait until they are "
            "cleared, remove them first, or conclude the experiment",
            code="guardrail_needs_control",
        )


def _require_open(allocation: AllocationState, change: str) -> None:
    if allocation.conclusion:
        raise Conflict(
            f"the experiment has concluded, so no arm can be {change}",
            code="experiment_concluded",
        )
