"""Doubts: signs that a result cannot be trusted, or does not hold for everyone.

While there is one, the reward eliminates no arm, and a test that would conclude proposes instead.
"""

from fanmill.domain.findings import Disagreement, Doubt
from fanmill.domain.metrics import REWARD
from fanmill.engine.state import AnalysisState
from fanmill.inference import ranking


def doubts(state: AnalysisState, winner: int | None) -> tuple[Doubt, ...]:
    """A further metric that is no guardrail decides nothing, and so puts nothing in doubt."""
    deciding = [state.metrics[number] for number in (REWARD, *state.guardrails)]
    found: dict[Doubt, bool] = {
        "sample_ratio_mismatch": any(one.check_split() for one in deciding),
        "sigma_too_small": any(one.excess_sigma for one in deciding),
        "segments_disagree": bool(disagreements(state, winner)),
    }
    return tuple(code for code, shows in found.items() if shows)


def disagreements(state: AnalysisState, winner: int | None) -> tuple[Disagreement, ...]:
    return tuple(one for one in state.checkpoint.disagreements if one.arm == winner)


def likely_winner(state: AnalysisState) -> int | None:
    """The arm that has won or is proposed, or else the leader."""
    allocation = state.allocation
    if allocation.proposal:
        return allocation.proposal.winner
    return ranking.leader(state.reward.evidence, state.active)
