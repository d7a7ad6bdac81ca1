"""Experiments at a glance. Only the page that is shown is read from the database."""

from collections import Counter
from math import ceil
from typing import Annotated, Literal

from msgspec import Meta, Struct, structs
from sqlalchemy import Connection

from fanmill.app.call import Call
from fanmill.app.reports import claims, report
from fanmill.app.reports.answers import Alert, ExperimentView, Report
from fanmill.app.reports.builder import build_report, describe
from fanmill.app.reports.listing import Filter
from fanmill.app.reports.observation import Observation, Timing, observe
from fanmill.domain.errors import Unreadable
from fanmill.domain.findings import Confidence, Findings
from fanmill.engine.experiment import Experiment, UnreadableExperiment
from fanmill.storage.state import evidence, experiments

PAGE_SIZE = 25

# Why the confidence is no figure to quote. It stays at 0 until `min_seconds` have passed, and once
# people or guardrails have taken out every rival. A tie needs none, and a peak outlasts its lead.
Caveat = Literal["min_seconds", "unopposed", "tie", "narrowed"]


class Search(Filter, frozen=True, kw_only=True, forbid_unknown_fields=False):
    drafts: bool = True
    page: Annotated[int, Meta(ge=1)] = 1


class OverviewRow(Struct, frozen=True, kw_only=True):
    experiment: ExperimentView
    active_arms: int
    decisions: int
    leader: str | None
    proposed: bool
    confidence: Confidence
    caveat: Caveat | None
    warnings: list[Alert]


class Overview(Struct, frozen=True, kw_only=True):
    """`total` counts every experiment, and `by_state` those that match the rest of the search."""

    rows: list[OverviewRow]
    # The keys of those that this release cannot read.
    unreadable: list[str]
    total: int
    by_state: Counter[str]
    page: int
    pages: int


class Detail(Struct, frozen=True, kw_only=True):
    """`control` is the first arm or, once that has been removed, its stand-in."""

    experiment: ExperimentView
    report: Report
    control: str
    caveat: Caveat | None


def overview(call: Call, search: Search) -> Overview:
    """Newest first, with the archived ones last."""
    everything = call.listed(call.service.catalog.refresh())
    readable = [one for one in everything if isinstance(one, Experiment)]
    matching = structs.replace(search, state=None).apply(readable)
    found = [one for one in matching if search.state in (None, one.state)]
    found.sort(key=lambda one: (one.state == "archived", -one.id))
    pages = max(ceil(len(found) / PAGE_SIZE), 1)
    page = min(search.page, pages)
    ids = [one.id for one in found[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]]

    def read(connection: Connection) -> Overview:
        rows = []
        unreadable = [one.key for one in everything if isinstance(one, UnreadableExperiment)]
        # Read again, so that each agrees with its findings.
        for one in sorted(experiments.with_ids(connection, ids), key=lambda one: ids.index(one.id)):
            try:
                rows.append(_row(observe(connection, one, now=call.service.clock.now())))
            except Unreadable:
                unreadable.append(one.key)
        return Overview(
            rows=rows,
            unreadable=unreadable,
            total=len(everything),
            by_state=Counter(one.state for one in matching),
            page=page,
            pages=pages,
        )

    return call.service.database.read(read)


def detail(call: Call, key: str, *, segment: str | None = None) -> Detail:
    status = report.status(call, key, segment=segment)

    def read(connection: Connection) -> Detail:
        # Read second: arms are only ever added, so it holds every arm of the report.
        found = call.stored(connection, key)
        return Detail(
            experiment=describe(found),
            report=status,
            control=found.definition.arms[found.allocation.control].key,
            caveat=_caveat(found, evidence.findings(connection, found.id), status),
        )

    return call.service.database.read(read)


def _caveat(experiment: Experiment, findings: Findings, status: Report) -> Caveat | None:
    if findings.before_min_seconds and not (findings.confidence.reached or experiment.ended):
        return "min_seconds"
    if claims.is_unopposed(experiment.allocation):
        return "unopposed"
    if claims.is_tie(status):
        return "tie"
    return "narrowed" if claims.has_narrowed(status, experiment.definition.reward.goal) else None


def _row(observed: Observation) -> OverviewRow:
    experiment, status = observed.experiment, build_report(observed, Timing())
    return OverviewRow(
        experiment=describe(experiment),
        active_arms=len(experiment.allocation.active),
        decisions=observed.decisions,
        leader=status.ahead,
        proposed=bool(experiment.allocation.proposal) and not experiment.ended,
        confidence=status.confidence,
        caveat=_caveat(experiment, observed.findings, status),
        warnings=status.warnings,
    )
