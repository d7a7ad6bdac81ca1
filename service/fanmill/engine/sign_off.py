"""Sign-off: under `stop.sign_off` or in doubt, an ending is proposed until a person concludes."""

from fanmill.domain.allocation import Proposal
from fanmill.domain.stop import StopRules
from fanmill.domain.values import Millis
from fanmill.engine.endings import Ending
from fanmill.engine.state import AnalysisState

# The stop rules that a proposal rests on, by the proposal's basis.
_TOLERANCES, _BUDGETS = ("tolerance", "relative_tolerance"), ("max_seconds", "max_decisions")
_RESTS_ON = {
    "tolerance": (*_TOLERANCES, "default_arm"),
    "budget": (*_BUDGETS, "default_arm"),
    "duration": ("default_arm",),
    "committed": ("default_arm",),
    "no_winner": (*_TOLERANCES, *_BUDGETS, "default_arm"),
}


def propose(
    state: AnalysisState, ending: Ending, *, now: Millis, earlier: Proposal | None
) -> Proposal:
    """Reuse the `earlier` proposal if it is identical, so that its webhook is not sent twice."""
    wanted = ending.winner, ending.basis, ending.exceptions
    if earlier and (earlier.winner, earlier.basis, earlier.exceptions) == wanted:
        return earlier
    return Proposal(
        winner=ending.winner,
        basis=ending.basis,
        at=now,
        decisions=state.reward.folded,
        too_little_data=ending.too_little_data,
        exceptions=ending.exceptions,
    )


def is_outdated(state: AnalysisState, proposal: Proposal, before: StopRules) -> bool:
    """Whether the change of stop rules from `before` has taken away the proposal's grounds."""
    stop, rules = state.design.stop, _RESTS_ON.get(proposal.basis, ())
    changed = any(getattr(before, rule) != getattr(stop, rule) for rule in rules)
    extended = proposal.basis in ("duration", "no_winner") and stop.is_longer_than(before)
    too_soon = proposal.basis != "budget" and state.before_min_seconds
    return changed or extended or too_soon or bool(before.sign_off and not stop.sign_off)


def is_refuted(state: AnalysisState, proposal: Proposal) -> bool:
    """Whether a proposed arm is at risk on a guardrail, or the winner is shown to be worse."""
    cleared = state.cleared
    strength = (state.log_e_value() + state.reward.log_alphas)[cleared, proposal.winner]
    served = {proposal.winner, *proposal.exceptions.values()}
    return not served.issubset(cleared) or bool((strength >= 0).any())
