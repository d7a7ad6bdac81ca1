"""How a test ended, in one word. It is worked out from what was stored, by any release."""

from fanmill.domain.allocation import CONTROL, AllocationState, Conclusion
from fanmill.domain.findings import Findings
from fanmill.domain.metrics import REWARD, Metric
from fanmill.domain.verdict import Result


def result_of(allocation: AllocationState, findings: Findings, reward: Metric) -> Result:
    """For a test that has concluded or been archived."""
    winner, conclusion = allocation.winner, allocation.conclusion
    if winner is None or conclusion is None:
        return "stopped"
    entered = [n for n, arm in enumerate(allocation.arms) if arm.state != "removed"]
    # If a person removed the first arm, the next one has been the control since.
    control = entered[0] if allocation.stand_in is None else allocation.control
    variants = [arm for arm in entered if arm != control]
    sign = 1 if reward.goal == "maximize" else -1

    def beats(better: int, worse: int) -> bool:
        found = findings.metrics[REWARD].arms[max(better, worse)].versus_control
        if CONTROL in (better, worse) and found and found.interval:
            ends = [end if worse == CONTROL else -end for end in found.interval]
        elif (margin := findings.margin) and (findings.leader, margin.over) == (better, worse):
            ends = list(margin.interval)
        else:
            return False
        return min(sign * end for end in ends) > 0

    def is_worse(arm: int) -> bool:
        """Losing to another variant counts only if that variant is worse than the control too."""
        why = allocation.arms[arm].elimination
        if beats(control, arm) or _outlasted(allocation, conclusion, arm):
            return True
        return why is not None and not why.metric and (why.by == control or is_worse(why.by))

    def is_harmful(arm: int) -> bool:
        return (why := allocation.arms[arm].elimination) is not None and why.metric is not None

    if winner != CONTROL and beats(winner, CONTROL):
        return "won"
    if winner != control:
        # Earlier releases let a proposal stand after its winner was shown to be worse.
        is_ahead = beats(winner, control) or _outlasted(allocation, conclusion, control)
        if is_ahead and not beats(control, winner):
            return "won"
    elif variants and all(is_harmful(arm) or is_worse(arm) for arm in variants):
        return "lost"
    if conclusion.basis == "manual":
        return "stopped" if winner == control and (variants or winner == CONTROL) else "chosen"
    if conclusion.basis == "no_winner" or (conclusion.basis == "last_arm" and winner == control):
        return "flat"
    is_blank = conclusion.basis == "budget" and _saw_nothing(findings, reward)
    return "too_little_data" if conclusion.too_little_data or is_blank else "chosen"


def _outlasted(allocation: AllocationState, conclusion: Conclusion, arm: int) -> bool:
    """Whether a chain of eliminations on the reward leads from this arm to the winner."""
    while arm != allocation.winner:
        why = allocation.arms[arm].elimination
        if why is None:
            # Under sign-off, the last elimination is only proposed.
            return conclusion.basis == "last_arm" and allocation.arms[arm].state == "retired"
        if why.metric:
            return False
        arm = why.by
    return allocation.arms[arm].elimination is None


def _saw_nothing(findings: Findings, reward: Metric) -> bool:
    """Whether no outcome, settled or early, differed from the default."""
    found = findings.metrics[REWARD]
    early = any(one and one.difference for one in found.early or ())
    return not early and all(arm.mean in (None, reward.default) for arm in found.arms)
