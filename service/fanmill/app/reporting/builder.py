"""From what is known of an experiment to the API's answers. It reads nothing itself."""

from typing import Any

from msgspec import structs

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
    fields = structs.asdict(elimination)
    fields.update(at=to_datetime(elimination.at), by=found.arm_key(elimination.by))
    return answers.EliminationReport(**fields)


def conclusion_report(conclusion: Conclusion | None) -> answers.ConclusionReport | None:
    if conclusion is None:
        return None
    at = to_datetime(conclusion.at)
    return answers.ConclusionReport(basis=conclusion.basis, at=at, decisions=conclusion.decisions)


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
        winner=found.arm_key(allocation.winner),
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


def _settled(key: str, figures: Figures) -> dict[str, Any]:
    fields = structs.asdict(figures)
    del fields["folded"]
    return {"key": key, **fields}


def _measured(observed: Observation, number: int, arm: int) -> dict[str, Any]:
    definition = observed.experiment.definition
    metric, live = definition.metric(number), observed.live[number, arm]
    decisions = observed.live[REWARD, arm].decisions
    count = live.answered if metric.default is None else decisions
    total = live.total + (metric.default or 0) * (decisions - live.answered)
    return {
        **_settled(definition.arms[arm].key, observed.findings.metrics[number].arms[arm]),
        "decisions": decisions,
        "rewards": live.rewards,
        "observed_mean": metric.clip(total / count) if count else None,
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
