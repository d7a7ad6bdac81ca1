"""What a conclusion does to the arms and to the record of the leader."""

from msgspec.structs import replace

from fanmill.domain.allocation import AllocationState, ArmState, ArmStatus, Conclusion
from fanmill.engine.state import AnalysisState
from fanmill.engine.tolerance import within_tolerance
from fanmill.inference import ranking


def freeze_leader(state: AnalysisState, conclusion: Conclusion) -> None:
    """Record which arm leads now, before the conclusion leaves only the winner active."""
    checkpoint, active = state.checkpoint, state.active
    # The end is a verdict, even where a person brings it about in the middle of a week.
    state.at_verdict = True
    state.record_peaks()
    checkpoint.leader = leader = ranking.leader(state.reward.evidence, active)
    checkpoint.within_tolerance = conclusion.basis == "tolerance" or (
        leader is not None
        and len(active) > 1
        and not state.before_min_seconds
        and within_tolerance(state.reward, state.design.stop, leader, active)
    )


def concluded(allocation: AllocationState, winner: int, conclusion: Conclusion) -> AllocationState:
    """The allocation with `winner` as its only active arm."""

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
