"""Sign-off: under `stop.sign_off`, a winner is only proposed, until a person concludes on it."""

from fanmill.domain.allocation import Basis, Proposal
from fanmill.domain.stop import StopRules
from fanmill.domain.values import Millis
from fanmill.engine.state import AnalysisState

# The stop rules that a proposal rests on, by the proposal's basis.
_RESTS_ON = {
    "tolerance": ("tolerance", "relative_tolerance"),
    "budget": ("max_seconds", "max_decisions"),
}


def propose(
    state: AnalysisState, winner: int, basis: Basis, *, now: Millis, earlier: Proposal | None
) -> Proposal:
    """Reuse the `earlier` proposal if it is identical, so that its webhook is not sent twice."""
    if earlier and (earlier.winner, earlier.basis) == (winner, basis):
        return earlier
    return Proposal(winner=winner, basis=basis, at=now, decisions=state.reward.folded)


def is_outdated(state: AnalysisState, proposal: Proposal, before: StopRules) -> bool:
    """Whether the change of stop rules from `before` has taken away the proposal's grounds."""
    stop, rules = state.design.stop, _RESTS_ON.get(proposal.basis, ())
    changed = any(getattr(before, rule) != getattr(stop, rule) for rule in rules)
    too_soon = proposal.basis != "budget" and state.before_min_seconds
    return changed or too_soon or not stop.sign_off
