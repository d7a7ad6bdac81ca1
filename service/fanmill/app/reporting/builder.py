"""From what is known of an experiment to the API's answers. It reads nothing itself."""

from math import inf
from typing import Any

from msgspec import Struct, structs

from fanmill.app.reporting import answers, claims, warnings
from fanmill.app.reporting.forecast import forecast
from fanmill.app.reporting.observation import Observation, Timing
from fanmill.app.reporting.summary import summarise
from fanmill.app.wording import counted
from fanmill.domain.allocation import CONTROL, Conclusion, Elimination
from fanmill.domain.findings import Figures, Findings, SegmentValue
from fanmill.domain.metrics import REWARD
from fanmill.domain.values import to_datetime
from fanmill.engine.experiment import Definition, Experiment
from fanmill.inference.segments import SegmentEvidence

# Differences and gains below this share of the reward's σ are the arithmetic's own rounding.
_NOISE = 1e-9


def describe(found: Experiment) -> answers.ExperimentView:
    return answers.ExperimentView(
        **structs.asdict(found.definition),
        state=found.state,
        winner=found.arm_key(found.allocation.winner),
        created_at=to_datetime(found.created_at),
    )


def elimination_report(
    found: Experiment, elimination: Elimination | None
) -> answers.EliminationReport | None:
    if elimination is None:
        return None
    return answers.EliminationReport(**_named(elimination, by=found.arm_key(elimination.by)))


def conclusion_report(conclusion: Conclusion | None) -> answers.ConclusionReport | None:
    if conclusion is None:
        return None
    return answers.ConclusionReport(**_named(conclusion))


def build_report(
    observed: Observation, timing: Timing, segment: answers.SegmentReport | None = None
) -> answers.Report:
    found, findings = observed.experiment, observed.findings
    allocation, definition = found.allocation, found.definition
    arms = [_arm(observed, arm) for arm in range(len(allocation.arms))]
    dropped = [(a.elimination.decisions, a) for a in arms if a.elimination and a.state != "active"]
    oldest, reached = timing.oldest_pending, allocation.target_reached
    ends = 0 if oldest is None else oldest + definition.reward.window_millis
    settles = to_datetime(ends) if ends > observed.now else None
    confidence = claims.confidence_of(findings, allocation)
    front = findings.leader if allocation.winner is None else allocation.winner
    unsure = confidence.status == "collecting" and any(
        arm.too_few_settled for arm in (arms[front or 0], *_closest(findings, arms))
    )
    margin = None if unsure else claims.margin(found, findings, findings.leader)
    tied = margin is not None and abs(margin.difference) < _NOISE * definition.reward.spread
    proven = front is not None and bool(allocation.conclusion or allocation.proposal or reached)
    gain = findings.gain
    report = answers.Report(
        experiment=found.key,
        state=found.state,
        epoch=allocation.epoch,
        decisions=observed.decisions,
        summary="",
        leader=found.arm_key(findings.leader),
        early_leader=found.arm_key(findings.early_leader),
        ahead=None if unsure or tied else found.arm_key(findings.leader),
        winner=found.arm_key(allocation.winner),
        proposal=_proposal(found),
        conclusion=conclusion_report(allocation.conclusion),
        eliminated=[arm.key for _, arm in sorted(dropped, key=lambda pair: pair[0])],
        confidence=confidence,
        target_reached=answers.MilestoneReport(**_named(reached)) if reached else None,
        margin=margin,
        shrunk_effect=(
            claims.shrunk_effect(arms[front or 0], arms[CONTROL], definition.reward.goal)
            if proven
            else None
        ),
        pending=answers.Pending(decisions=observed.pending, next_settles_at=settles),
        progress=findings.progress,
        forecast=forecast(observed, timing),
        estimated_gain=0.0 if gain and abs(gain) < _NOISE * definition.reward.spread else gain,
        arms=arms,
        metrics=[_metric(observed, number + 1) for number in range(len(definition.metrics))],
        segment=segment,
        warnings=warnings.find(observed),
    )
    return structs.replace(report, summary=summarise(report, observed, timing))


def _closest(findings: Findings, arms: list[answers.ArmReport]) -> list[answers.ArmReport]:
    return [arms[findings.margin.over]] if findings.margin else []


def _named(stored: Struct, **arms: str | None) -> dict[str, Any]:
    """A struct's fields, with its time as a date and its arms by key."""
    fields = structs.asdict(stored)
    return fields | arms | {"at": to_datetime(fields["at"])}


def _proposal(found: Experiment) -> answers.ProposalReport | None:
    proposal = found.allocation.proposal
    if proposal is None or found.ended:
        return None
    return answers.ProposalReport(**_named(proposal, winner=found.arm_key(proposal.winner)))


def _hold(found: Experiment, arm: int) -> answers.HoldReport | None:
    hold = found.allocation.arms[arm].held_back
    if hold is None or found.ended:
        return None
    return answers.HoldReport(**_named(hold, by=found.arm_key(hold.by)))


def settled_fields(key: str, figures: Figures) -> dict[str, Any]:
    fields = structs.asdict(figures)
    del fields["folded"]
    # Twelve digits undo the rounding of the division that made the mean.
    total = None if figures.mean is None else float(f"{figures.mean * figures.settled:.12g}")
    return {"key": key, "total": total, **fields}


def _measured(observed: Observation, number: int, arm: int) -> dict[str, Any]:
    found = observed.findings.metrics[number]
    figures, mean = found.arms[arm], observed.mean_so_far(number, arm)
    outcomes, total = observed.so_far(number, arm)
    early, needed = None, min(claims.FEW_OUTCOMES, outcomes / 2)
    if mean is not None and outcomes > figures.settled:
        versus = found.early[arm] if found.early else None
        early = answers.EarlyFigures(
            outcomes=outcomes, total=total, mean=mean, versus_control=versus
        )
    return {
        **settled_fields(observed.experiment.definition.arms[arm].key, figures),
        "too_few_settled": claims.too_few_settled(found.arms, arm, needed=needed),
        "decisions": observed.live[REWARD, arm].decisions,
        "rewards": observed.live[number, arm].rewards,
        "observed_mean": mean,
        "early": early,
    }


def _share(found: Experiment, arm: int) -> float:
    if found.state == "running" or found.allocation.winner is not None:
        return found.allocation.probabilities[arm]
    return float(arm == found.allocation.control)


def _span(found: Experiment, arm: int) -> str | None:
    """A comparison covers only the time when both arms were served."""
    arms = found.allocation.arms
    if arm == CONTROL:
        return None
    conclusion = found.allocation.conclusion
    exits = [
        (why.decisions if (why := one.elimination) else inf, who)
        for one, who in ((arms[arm], "it"), (arms[CONTROL], "the control"))
        if one.state == "removed" or one.elimination
        if not (conclusion and one.elimination and one.elimination.at == conclusion.at)
        or one.elimination.decisions < conclusion.decisions
    ]
    parts = ["since it was added"] if arms[arm].first_epoch > 1 else []
    if exits:
        decisions, who = min(exits)
        after = f", after {counted(int(decisions), 'decision')}" if decisions < inf else ""
        parts.append(f"until {who} went out{after}")
    return " and ".join(parts) or None


def _arm(observed: Observation, arm: int) -> answers.ArmReport:
    allocation = observed.experiment.allocation
    guardrails = [metric.guardrail[arm] for metric in observed.findings.metrics if metric.guardrail]
    return answers.ArmReport(
        **_measured(observed, REWARD, arm),
        state=allocation.arms[arm].state,
        probability=allocation.probabilities[arm],
        share=_share(observed.experiment, arm),
        span=_span(observed.experiment, arm),
        p_value_best=observed.findings.p_values[arm],
        cleared=set(guardrails) == {"cleared"} if guardrails else None,
        elimination=elimination_report(observed.experiment, allocation.arms[arm].elimination),
        held_back=_hold(observed.experiment, arm),
    )


def _metric(observed: Observation, number: int) -> answers.MetricReport:
    metric, findings = (
        observed.experiment.definition.metrics[number - 1],
        observed.findings.metrics[number],
    )
    states = findings.guardrail or [None] * len(findings.arms)
    return answers.MetricReport(
        key=metric.key,
        event=metric.event,
        goal=metric.goal,
        margin=metric.guardrail.margin if metric.guardrail else None,
        arms=[
            answers.MetricArm(**_measured(observed, number, arm), guardrail=state)
            for arm, state in enumerate(states)
        ],
    )


def segment_report(
    definition: Definition, name: str, evidence: SegmentEvidence
) -> answers.SegmentReport:
    shown = evidence.findings(definition.reward, arms=len(definition.arms), delta=definition.delta)

    def row(one: SegmentValue) -> answers.SegmentRow:
        pairs = zip(definition.arms, one.arms, strict=True)
        return answers.SegmentRow(
            value="other" if one.value is None else one.value,
            decisions=one.decisions,
            arms=[
                answers.ShownArm(
                    **settled_fields(arm.key, figures),
                    too_few_settled=claims.too_few_settled(one.arms, n),
                )
                for n, (arm, figures) in enumerate(pairs)
            ],
        )

    return answers.SegmentReport(
        attribute=name,
        values=[row(one) for one in shown.values],
        other=row(shown.other) if shown.other else None,
    )
