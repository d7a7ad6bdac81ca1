"""From a policy's weights to the probabilities of the next epoch."""

from collections.abc import Sequence

from msgspec.structs import replace

from fanmill.engine.provisional import Provisional
from fanmill.engine.state import AnalysisState
from fanmill.policies.policy import PolicyContext

# The share of its weight that a held-back arm keeps.
HELD_SHARE = 0.1
# No active arm's probability rounds to 0, which would read as not being served.
LEAST_WEIGHT = 1e-12


def next_probabilities(state: AnalysisState, provisional: Provisional | None) -> tuple[float, ...]:
    allocation, active, policy = state.allocation, state.active, state.design.policy
    weights: Sequence[float] = [1.0] * len(active)
    kept = [HELD_SHARE if allocation.arms[arm].held_back else 1 for arm in active]
    # Favouring one arm would starve the comparisons that a guardrail or a warm-up is waiting for.
    waits = policy.adaptive and (
        state.uncleared(active) or state.reward.evidence.is_warming_up(active)
    )
    if len(active) > 1 and not waits:
        if policy.adaptive and allocation.proposal:
            # Freeze the split while a proposal waits. Only adaptive weights would move.
            weights, kept = [allocation.probabilities[arm] for arm in active], [1] * len(active)
        else:
            weights = policy.weigh(weighing_context(state, provisional))
    most, shares = max(weights), [0.0] * len(allocation.arms)
    for arm, weight, share in zip(active, weights, kept, strict=True):
        shares[arm] = max(weight / most, LEAST_WEIGHT) * share
    total = sum(shares)
    return tuple(share / total for share in shares)


def weighing_context(state: AnalysisState, provisional: Provisional | None) -> PolicyContext:
    """The context for `Policy.weigh`. Only an adaptive policy sees the provisional evidence."""
    design, context = state.design, state.context()
    if provisional and design.steer_early and design.policy.adaptive:
        return replace(context, reward=provisional.reward)
    return context
