"""What is safe to say of a report's figures. The summary, the page and the terminal ask here."""

from collections.abc import Sequence

from msgspec import structs

from fanmill.app.reporting.answers import ArmReport, Effect, MarginReport, Report, ShownArm
from fanmill.domain.allocation import CONTROL, AllocationState
from fanmill.domain.findings import Comparison, Confidence, Figures, Findings
from fanmill.domain.metrics import Goal
from fanmill.domain.values import Interval
from fanmill.engine.experiment import Experiment
from fanmill.inference.shrinkage import shrunk_share

# A reward settles sooner than none, so the first few settled outcomes are no sample of the rest.
FEW_OUTCOMES = 20
# Early figures are worth a line of their own from this share of unsettled outcomes up.
MANY_UNSETTLED = 0.1


def is_unopposed(allocation: AllocationState) -> bool:
    """Whether people and guardrails have left the reward nothing to compare."""
    return len(allocation.candidates) < 2


def confidence_of(findings: Findings, allocation: AllocationState) -> Confidence:
    if is_unopposed(allocation):
        return structs.replace(findings.confidence, status="collecting", reached=0.0)
    return findings.confidence


def too_few_settled(arms: Sequence[Figures], arm: int, *, needed: float = FEW_OUTCOMES) -> bool:
    """However few they are, outcomes that prove a difference from the control are enough."""
    compared = (one.versus_control for one in (arms if arm == CONTROL else [arms[arm]]))
    intervals = (one.interval for one in compared if one and one.interval)
    return arms[arm].settled < needed and all(low <= 0 <= high for low, high in intervals)


def early_leader(report: Report) -> str | None:
    """Where nothing settled names a leader, the arm that the early figures put ahead."""
    early = (arm.early for arm in report.arms if arm.early and arm.early.outcomes >= FEW_OUTCOMES)
    differ = any(one.versus_control and one.versus_control.difference for one in early)
    return report.early_leader if differ and not (report.ahead or report.margin) else None


def favours(interval: Interval | None, goal: Goal) -> bool:
    """Whether a difference is shown to be for the better."""
    return interval is not None and (interval[0] > 0 if goal == "maximize" else interval[1] < 0)


def comparison(arm: ShownArm, control: ShownArm) -> Comparison | None:
    """Its settled comparison with the control, unless either has too few outcomes for one."""
    return None if arm.too_few_settled or control.too_few_settled else arm.versus_control


def margin(experiment: Experiment, findings: Findings, front: int | None) -> MarginReport | None:
    """Over the closest rival that is still in or, failing that, the last one that it beat."""
    arms = experiment.allocation.arms
    if front is None:
        return None
    if found := findings.margin:
        over, difference, interval = arms[found.over].key, found.difference, found.interval
        return MarginReport(
            arm=arms[front].key, over=over, difference=difference, interval=interval
        )
    beaten = [
        (why.decisions, arm.key, why.comparison.difference, why.comparison.interval)
        for arm in arms
        if arm.state == "eliminated" and (why := arm.elimination) and why.by == front
        if not why.metric and why.comparison.difference and why.comparison.interval
    ]
    if not beaten or len(experiment.allocation.active) > 1:
        return None
    _, over, behind, (low, high) = max(beaten)
    return MarginReport(arm=arms[front].key, over=over, difference=-behind, interval=(-high, -low))


def shrunk_effect(arm: ArmReport, control: ArmReport, goal: Goal) -> Effect | None:
    """Only for an arm that is shown to beat the control."""
    found = comparison(arm, control)
    kept = shrunk_share(found) if found and favours(found.interval, goal) else None
    if found is None or kept is None or found.difference is None:
        return None
    return Effect(
        arm=arm.key, difference=kept * found.difference, lift=found.lift and kept * found.lift
    )


def has_narrowed(report: Report, goal: Goal) -> bool:
    """Whether the target was reached at an earlier look, and today's interval holds 0."""
    found = report.margin
    confident = report.confidence.status == "confident"
    return (
        confident
        and found is not None
        and found.arm == report.leader
        and not favours(found.interval, goal)
    )


def is_tie(report: Report) -> bool:
    """Whether it ended, or would, by tolerance with no arm shown to be the better."""
    ending = report.conclusion or report.proposal
    return bool(ending and ending.basis == "tolerance" and report.confidence.status != "confident")


def rates_mislead(*tables: Sequence[ShownArm]) -> bool:
    """Whether in any table the gap between two arms' own means is far from their difference."""
    return any(_gap_misleads(arm, arms[0]) for arms in tables for arm in arms[1:])


def _gap_misleads(arm: ShownArm, control: ShownArm) -> bool:
    found = comparison(arm, control)
    if found is None or found.interval is None or found.difference is None:
        return False
    gap = (arm.mean or 0) - (control.mean or 0)
    return abs(gap - found.difference) > (found.interval[1] - found.interval[0]) / 4


WHY_RATES_MISLEAD = (
    "The arms had different shares of the traffic at different times, so their overall figures mix"
    " good and bad times unequally. The differences compare them at the same times: go by those."
)
