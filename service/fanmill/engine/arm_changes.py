"""Changes to the arms' states, and whether a person may make one without voiding the guarantee."""

from msgspec.structs import replace

from fanmill.domain.allocation import CONTROL, AllocationState, ArmStatus, Elimination
from fanmill.domain.errors import Conflict
from fanmill.domain.values import MAX_ARMS, Millis
from fanmill.engine.guardrails import GuardrailTest, p_value, reference
from fanmill.engine.state import AnalysisState


def check_addition(state: AnalysisState, key: str, *, now: Millis) -> None:
    allocation = state.allocation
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
    allocation = state.allocation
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


def change(state: AnalysisState, allocation: AllocationState) -> None:
    state.set_allocation(allocation)
    state.checkpoint.due = "change"


def set_arm(state: AnalysisState, position: int, arm: ArmStatus) -> None:
    allocation = state.allocation
    arms = (*allocation.arms[:position], arm, *allocation.arms[position + 1 :])
    change(state, replace(allocation, arms=arms))


def withdraw_proposal(state: AnalysisState) -> None:
    if state.allocation.proposal:
        change(state, replace(state.allocation, proposal=None))


def take_out(state: AnalysisState, arm: int, out: ArmStatus) -> None:
    # Before, for a stand-in that an earlier release did not record. After, for a new one.
    _record_stand_in(state)
    set_arm(state, arm, replace(out, held_back=None))
    _record_stand_in(state)
    state.reward.evidence.forget(arm)
    if (proposal := state.allocation.proposal) and proposal.winner == arm:
        withdraw_proposal(state)
    # A hold must not outlast the arm that caused it.
    for position, other in enumerate(state.allocation.arms):
        if other.held_back and other.held_back.by == arm:
            set_arm(state, position, replace(other, held_back=None, hold_changed=0))


def _record_stand_in(state: AnalysisState) -> None:
    """An arm that is left alone by a removal has won by default, and is nobody's control."""
    allocation = state.allocation
    if allocation.control != CONTROL and len(state.active) > 1:
        state.set_allocation(replace(allocation, stand_in=allocation.control))


def eliminate(
    state: AnalysisState,
    arm: int,
    *,
    by: int,
    strength: float,
    now: Millis,
    guardrail: GuardrailTest | None = None,
) -> None:
    measured = guardrail.measured if guardrail else state.reward
    elimination = Elimination(
        at=now,
        by=by,
        decisions=measured.folded,
        metric=guardrail.key if guardrail else None,
        p_value=p_value(strength, delta=state.design.delta),
        comparison=measured.compare(arm, by),
    )
    status = state.allocation.arms[arm]
    take_out(state, arm, replace(status, state="eliminated", elimination=elimination))


def eliminate_harmful(state: AnalysisState, *, now: Millis) -> None:
    """The most harmful arm goes first, and the last arm has nothing left to be worse than."""
    for guardrail in state.guardrails.values():
        harmful = guardrail.harmful(state.active)
        for arm, strength in sorted(harmful.items(), key=lambda pair: -pair[1]):
            if len(state.active) > 1:
                by = reference(arm, state.active)
                eliminate(state, arm, by=by, strength=strength, guardrail=guardrail, now=now)
