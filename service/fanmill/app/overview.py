"""Experiments at a glance. Only the page that is shown is read from the database."""

from collections import Counter
from math import ceil
from typing import Annotated, Literal

from msgspec import Meta, Struct
from sqlalchemy import Connection

from fanmill.app import report, warnings
from fanmill.app.answers import Alert, ExperimentView, Report
from fanmill.app.observation import observe
from fanmill.app.service import Service
from fanmill.domain.findings import Confidence, Findings
from fanmill.domain.standing import State
from fanmill.policies.experiment import Experiment
from fanmill.storage import analyses, experiments

PAGE_SIZE = 25

# Why the confidence says nothing of the evidence: it stays at 0 until `min_seconds` have passed,
# and it is 1 once people or guardrails have taken out every rival.
Caveat = Literal["held", "unopposed"]


class Search(Struct, frozen=True, kw_only=True):
    """Each word of `q` must be in the key, the description or an arm's key."""

    q: str = ""
    state: State | None = None
    page: Annotated[int, Meta(ge=1)] = 1


class Glance(Struct, frozen=True, kw_only=True):
    experiment: ExperimentView
    active_arms: int
    decisions: int
    leader: str | None
    confidence: Confidence
    caveat: Caveat | None
    warnings: list[Alert]


class Overview(Struct, frozen=True, kw_only=True):
    """`total` counts every experiment, and `by_state` those that match the words."""

    rows: list[Glance]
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


def overview(service: Service, search: Search) -> Overview:
    """Newest first, with the archived ones last."""
    everything = service.catalog.refresh().experiments
    words = search.q.casefold().split()
    matching = [one for one in everything.values() if _matches(one, words)]
    found = [one for one in matching if search.state in (None, one.state)]
    found.sort(key=lambda one: (one.state == "archived", -one.id))
    pages = max(ceil(len(found) / PAGE_SIZE), 1)
    page = min(search.page, pages)
    ids = [one.id for one in found[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]]

    def read(connection: Connection) -> list[Glance]:
        # Read again, so that each agrees with its findings.
        shown = sorted(experiments.with_ids(connection, ids), key=lambda one: ids.index(one.id))
        return [_glance(service, connection, one) for one in shown]

    return Overview(
        rows=service.database.read(read),
        total=len(everything),
        by_state=Counter(one.state for one in matching),
        page=page,
        pages=pages,
    )


def detail(service: Service, key: str, *, segment: str | None = None) -> Detail:
    status = report.status(service, key, segment=segment)

    def read(connection: Connection) -> Detail:
        # Read second: arms are only ever added, so it holds every arm of the report.
        found = experiments.with_key(connection, key)
        return Detail(
            experiment=report.describe(found),
            report=status,
            control=found.definition.arms[found.standing.control].key,
            caveat=_caveat(found, analyses.findings(connection, found.id)),
        )

    return service.database.read(read)


def _caveat(experiment: Experiment, findings: Findings) -> Caveat | None:
    if findings.held and not (findings.confidence.reached or experiment.ended):
        return "held"
    compared = sum(
        arm.state != "removed" and not (arm.elimination and arm.elimination.metric)
        for arm in experiment.standing.arms
    )
    return "unopposed" if compared < 2 else None


def _matches(experiment: Experiment, words: list[str]) -> bool:
    if not words:
        return True
    definition = experiment.definition
    text = " ".join((definition.key, definition.description, *(a.key for a in definition.arms)))
    folded = text.casefold()
    return all(word in folded for word in words)


def _glance(service: Service, connection: Connection, experiment: Experiment) -> Glance:
    seen = observe(connection, experiment, now=service.clock.now())
    return Glance(
        experiment=report.describe(experiment),
        active_arms=len(experiment.standing.active),
        decisions=seen.decisions,
        leader=experiment.arm_key(seen.findings.leader),
        confidence=seen.findings.confidence,
        caveat=_caveat(experiment, seen.findings),
        warnings=warnings.find(seen),
    )
