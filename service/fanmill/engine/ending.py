"""How an experiment ends: its conclusion, and a proposal that waits for one."""

from msgspec.structs import replace

from fanmill.domain.allocation import AllocationState, ArmState, ArmStatus, Conclusion, Proposal
from fanmill.domain.stop import StopRules
from fanmill.engine.state import AnalysisState
from fanmill.engine.tolerance import within_tolerance
from fanmill.inference import ranking

# By a proposal's basis: the stop rules that it rests on.
_RESTS_ON = {
    "tolerance": ("tolerance", "relative_tolerance"),
    "budget": ("max_seconds", "max_decisions"),
}


def is_outdated(state: AnalysisState, proposal: Proposal, before: StopRules) -> bool:
    """Whether a change of the stop rules has taken away what it rested on."""
    stop, rules = state.design.stop, _RESTS_ON.get(proposal.basis, ())
    changed = any(getattr(before, rule) != getattr(stop, rule) for rule in rules)
    too_soon = proposal.basis != "budget" and state.before_min_seconds
    return changed or too_soon or not stop.sign_off


def freeze_leader(state: AnalysisState, conclusion: Conclusion) -> None:
    """Keep the leader as it stood, since one arm will soon be the only active one."""
    checkpoint, active = state.checkpoint, state.active
    checkpoint.leader = leader = ranking.leader(state.reward.evidence, active)
    checkpoint.within_tolerance = conclusion.basis == "tolerance" or (
        leader is not None
        and len(active) > 1
        and not state.before_min_seconds
        and within_tolerance(state.reward, state.design.stop, leader, active)
    )


def concluded(allocation: AllocationState, winner: int, conclusion: Conclusion) -> AllocationState:
    def final_state(position: int, arm: ArmStatus) -> ArmState:
        if position == winner:
            return "active"
        if arm.state != "active":
            return arm.state
        return "eliminated" if arm.elimination else "retired"

    arms = tuple(
        replace(arm, state=final_state(position, arm), held_back=None)
        for position, arm in enumerate(allocation.arms)
    )
    if allocation.conclusion:
        # Naming another winner does not make the experiment have run for longer.
        conclusion = replace(conclusion, at=allocation.conclusion.at)
    return replace(allocation, arms=arms, winner=winner, conclusion=conclusion, proposal=None)
