"""From what is known of an experiment to the API's answers. It reads nothing itself."""

from typing import Any

from msgspec import Struct, structs

from fanmill.app.reporting import answers, warnings
from fanmill.app.reporting.forecast import forecast
from fanmill.app.reporting.observation import Observation, Timing
from fanmill.app.reporting.summary import summarise
from fanmill.domain.allocation import Conclusion, Elimination
from fanmill.domain.findings import Figures, SegmentValue
from fanmill.domain.metrics import REWARD
from fanmill.domain.values import to_datetime
from fanmill.engine.experiment import Definition, Experiment
from fanmill.inference.segments import SegmentEvidence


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
    oldest = timing.oldest_pending
    ends = 0 if oldest is None else oldest + definition.reward.window_millis
    settles = to_datetime(ends) if ends > observed.now else None
    alerts = warnings.find(observed)
    return answers.Report(
        experiment=found.key,
        state=found.state,
        epoch=allocation.epoch,
        decisions=observed.decisions,
        summary=summarise(observed, alerts),
        leader=found.arm_key(findings.leader),
        early_leader=found.arm_key(findings.early_leader),
        winner=found.arm_key(allocation.winner),
        proposal=_proposal(found),
        conclusion=conclusion_report(allocation.conclusion),
        eliminated=[arm.key for _, arm in sorted(dropped, key=lambda pair: pair[0])],
        confidence=findings.confidence,
        pending=answers.Pending(decisions=observed.pending, next_settles_at=settles),
        progress=findings.progress,
        forecast=forecast(observed, timing),
        estimated_gain=findings.gain,
        arms=arms,
        metrics=[_metric(observed, number + 1) for number in range(len(definition.metrics))],
        segment=segment,
        warnings=alerts,
    )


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


def _settled(key: str, figures: Figures) -> dict[str, Any]:
    fields = structs.asdict(figures)
    del fields["folded"]
    return {"key": key, **fields}


def _measured(observed: Observation, number: int, arm: int) -> dict[str, Any]:
    definition = observed.experiment.definition
    live, early = observed.live[number, arm], observed.findings.metrics[number].early
    decisions = observed.live[REWARD, arm].decisions
    return {
        **_settled(definition.arms[arm].key, observed.findings.metrics[number].arms[arm]),
        "decisions": decisions,
        "rewards": live.rewards,
        "observed_mean": observed.mean_so_far(number, arm),
        "early_versus_control": early[arm] if early else None,
    }


def _arm(observed: Observation, arm: int) -> answers.ArmReport:
    allocation = observed.experiment.allocation
    guardrails = [metric.guardrail[arm] for metric in observed.findings.metrics if metric.guardrail]
    return answers.ArmReport(
        **_measured(observed, REWARD, arm),
        state=allocation.arms[arm].state,
        probability=allocation.probabilities[arm],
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
            arms=[answers.SettledArm(**_settled(arm.key, figures)) for arm, figures in pairs],
        )

    return answers.SegmentReport(
        attribute=name,
        values=[row(one) for one in shown.values],
        other=row(shown.other) if shown.other else None,
    )
