"""Reading experiments: their definitions, status reports and events."""

from collections.abc import Sequence
from typing import Annotated, Any

from msgspec import Meta, structs
from sqlalchemy import Connection

from fanmill.app import answers, warnings
from fanmill.app.forecast import forecast
from fanmill.app.observation import Observation, observe
from fanmill.app.service import Service
from fanmill.app.summary import summarise
from fanmill.domain.errors import Invalid
from fanmill.domain.findings import Figures, SegmentValue
from fanmill.domain.metrics import REWARD
from fanmill.domain.standing import Conclusion, Elimination, State
from fanmill.domain.values import Input, moment
from fanmill.inference.segments import Breakdown
from fanmill.policies.experiment import Experiment
from fanmill.storage import analyses, events, experiments, ledger


class Page(Input, frozen=True, kw_only=True):
    """`cursor` is the `next_cursor` of the page before."""

    limit: Annotated[int, Meta(ge=1, le=1000)] = 100
    cursor: Annotated[int, Meta(ge=0, le=10**15)] | None = None


class ExperimentPage(Page, frozen=True, kw_only=True):
    state: State | None = None


def experiment(service: Service, key: str) -> answers.ExperimentView:
    return describe(service.database.run(lambda connection: experiments.with_key(connection, key)))


def list_experiments(service: Service, page: ExperimentPage) -> answers.ExperimentList:
    """Oldest first, so that pages stay put while experiments are being created."""
    found = [
        one
        for one in service.catalog.refresh().experiments.values()
        if one.id > (page.cursor or 0) and page.state in (None, one.state)
    ]
    shown = [describe(one) for one in found[: page.limit]]
    return answers.ExperimentList(experiments=shown, next_cursor=_next_cursor(found, page))


def list_events(
    service: Service, key: str | None, page: Page, *, newest_first: bool = False
) -> answers.EventList:
    """One experiment's events or, with no key, the whole installation's."""

    def read(connection: Connection) -> list[events.Event]:
        owner = None if key is None else experiments.with_key(connection, key).id
        return events.page(
            connection, owner, after=page.cursor, limit=page.limit + 1, newest_first=newest_first
        )

    found = service.database.run(read)
    return answers.EventList(events=found[: page.limit], next_cursor=_next_cursor(found, page))


def status(service: Service, key: str, *, segment: str | None = None) -> answers.Report:
    def read(connection: Connection) -> answers.Report:
        found = experiments.with_key(connection, key)
        return _report(connection, observe(connection, found, now=service.clock.now()), segment)

    return service.database.read(read)


def describe(found: Experiment) -> answers.ExperimentView:
    return answers.ExperimentView(
        **structs.asdict(found.definition),
        state=found.state,
        winner=found.arm_key(found.standing.winner),
        created_at=moment(found.created_at),
    )


def elimination_report(
    found: Experiment, elimination: Elimination | None
) -> answers.EliminationReport | None:
    if elimination is None:
        return None
    fields = structs.asdict(elimination)
    fields.update(at=moment(elimination.at), by=found.arm_key(elimination.by))
    return answers.EliminationReport(**fields)


def conclusion_report(conclusion: Conclusion | None) -> answers.ConclusionReport | None:
    if conclusion is None:
        return None
    at = moment(conclusion.at)
    return answers.ConclusionReport(basis=conclusion.basis, at=at, decisions=conclusion.decisions)


def _next_cursor(found: Sequence[Experiment | events.Event], page: Page) -> str | None:
    return str(found[page.limit - 1].id) if len(found) > page.limit else None


def _report(connection: Connection, seen: Observation, segment: str | None) -> answers.Report:
    found, findings = seen.experiment, seen.findings
    standing, definition = found.standing, found.definition
    arms = [_arm(seen, arm) for arm in range(len(standing.arms))]
    dropped = [(a.elimination.decisions, a) for a in arms if a.elimination and a.state != "active"]
    oldest = ledger.Ledger(found.id, REWARD).oldest_unfolded(connection) if seen.pending else None
    ends = 0 if oldest is None else oldest + definition.reward.window_millis
    settles = moment(ends) if ends > seen.now else None
    alerts = warnings.find(seen)
    return answers.Report(
        experiment=found.key,
        state=found.state,
        epoch=standing.epoch,
        decisions=seen.decisions,
        summary=summarise(seen, alerts),
        leader=found.arm_key(findings.leader),
        winner=found.arm_key(standing.winner),
        conclusion=conclusion_report(standing.conclusion),
        eliminated=[arm.key for _, arm in sorted(dropped, key=lambda pair: pair[0])],
        confidence=findings.confidence,
        pending=answers.Pending(decisions=seen.pending, next_settles_at=settles),
        progress=findings.progress,
        forecast=forecast(connection, seen),
        estimated_gain=findings.gain,
        arms=arms,
        metrics=[_metric(seen, number + 1) for number in range(len(definition.metrics))],
        segment=None if segment is None else _segment(connection, found, segment),
        warnings=alerts,
    )


def _settled(key: str, figures: Figures) -> dict[str, Any]:
    fields = structs.asdict(figures)
    del fields["folded"]
    return {"key": key, **fields}


def _measured(seen: Observation, number: int, arm: int) -> dict[str, Any]:
    definition = seen.experiment.definition
    metric, live = definition.metric(number), seen.live[number, arm]
    decisions = seen.live[REWARD, arm].decisions
    outcomes = live.answered if metric.default is None else decisions
    total = live.total + (metric.default or 0) * (decisions - live.answered)
    return {
        **_settled(definition.arms[arm].key, seen.findings.metrics[number].arms[arm]),
        "decisions": decisions,
        "rewards": live.rewards,
        "observed_mean": metric.clip(total / outcomes) if outcomes else None,
    }


def _arm(seen: Observation, arm: int) -> answers.ArmReport:
    standing = seen.experiment.standing
    guardrails = [metric.guardrail[arm] for metric in seen.findings.metrics if metric.guardrail]
    return answers.ArmReport(
        **_measured(seen, REWARD, arm),
        state=standing.arms[arm].state,
        probability=standing.allocation[arm],
        p_value_best=seen.findings.p_values[arm],
        cleared=set(guardrails) == {"cleared"} if guardrails else None,
        elimination=elimination_report(seen.experiment, standing.arms[arm].elimination),
    )


def _metric(seen: Observation, number: int) -> answers.MetricReport:
    metric, findings = seen.experiment.definition.metrics[number - 1], seen.findings.metrics[number]
    states = findings.guardrail or [None] * len(findings.arms)
    return answers.MetricReport(
        key=metric.key,
        event=metric.event,
        goal=metric.goal,
        margin=metric.guardrail.margin if metric.guardrail else None,
        arms=[
            answers.MetricArm(**_measured(seen, number, arm), guardrail=state)
            for arm, state in enumerate(states)
        ],
    )


def _segment(connection: Connection, found: Experiment, name: str) -> answers.SegmentReport:
    definition = found.definition
    if name not in definition.segments:
        named = ", ".join(f"`{segment}`" for segment in definition.segments) or "it has none"
        raise Invalid(f"`segment` must be one of the experiment's `segments`: {named}.")
    stored = analyses.breakdown(connection, found.id, definition.segments.index(name))
    breakdown = Breakdown.load(stored) if stored else Breakdown.start()
    shown = breakdown.findings(definition.reward, arms=len(definition.arms), delta=definition.delta)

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
