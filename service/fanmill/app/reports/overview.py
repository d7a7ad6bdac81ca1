"""Experiments at a glance. Only the page that is shown is read from the database."""

from collections import Counter
from math import ceil
from typing import Annotated, Literal

from msgspec import Meta, Struct, structs
from sqlalchemy import Connection

from fanmill.app.call import Call
from fanmill.app.catalog import View
from fanmill.app.data import runs
from fanmill.app.reports import report
from fanmill.app.reports.answers import ExperimentView, Report
from fanmill.app.reports.builder import build_report, describe
from fanmill.app.reports.listing import Filter
from fanmill.app.reports.observation import Observation, Timing, observe
from fanmill.domain.errors import Unreadable
from fanmill.domain.verdict import Result
from fanmill.engine.experiment import Experiment, UnreadableExperiment
from fanmill.storage.state import evidence, experiments

PAGE_SIZE = 25


class Search(Filter, frozen=True, kw_only=True, forbid_unknown_fields=False):
    drafts: bool = True
    page: Annotated[int, Meta(ge=1)] = 1
    # The dashboard tells a release that shipped from the other `flat` results.
    result: Result | Literal["shipped"] | None = None  # type: ignore[assignment]

    def found(self, call: Call, view: View) -> list[Experiment]:
        found = Filter.found(structs.replace(self, result=None), call, view)
        return [
            one
            for one in found
            if self.result in (None, "shipped" if one.has_shipped else one.result)
        ]


class OverviewRow(Struct, frozen=True, kw_only=True):
    experiment: ExperimentView
    report: Report


class Overview(Struct, frozen=True, kw_only=True):
    """`total` counts every experiment, and `by_state` those that match the rest of the search."""

    rows: list[OverviewRow]
    # The keys of the experiments that this release cannot read.
    unreadable: list[str]
    total: int
    by_state: Counter[str]
    page: int
    pages: int


class ClockReading(Struct, frozen=True, kw_only=True):
    """The running time, which the duration and whole weeks go by."""

    has_started: bool
    seconds: float


class Detail(Struct, frozen=True, kw_only=True):
    """`control` is the first arm or, once that has been removed, its stand-in."""

    experiment: ExperimentView
    report: Report
    control: str
    clock: ClockReading
    # The keys of the experiment's runs, by their numbers.
    runs: dict[int, str]


def overview(call: Call, search: Search) -> Overview:
    """Newest first, with the archived ones last."""
    view = call.service.catalog.refresh()
    everything = call.listed(view)
    matching = structs.replace(search, state=None).found(call, view)
    found = [one for one in matching if search.state in (None, one.state)]
    found.sort(key=lambda one: (one.state == "archived", -one.id))
    pages = max(ceil(len(found) / PAGE_SIZE), 1)
    page = min(search.page, pages)
    ids = [one.id for one in found[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]]

    def read(connection: Connection) -> Overview:
        rows = []
        unreadable = [one.key for one in everything if isinstance(one, UnreadableExperiment)]
        # Read again, so that each experiment agrees with its findings.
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
        # Read second: arms are only ever added, so the definition holds every arm of the report.
        found = call.stored(connection, key)
        timeline, now = evidence.findings(connection, found.id).timeline, call.service.clock.now()
        clock = ClockReading(
            has_started=timeline.began(now) is not None,
            seconds=max(timeline.running_time(now), 0) / 1000,
        )
        every_run = runs.all_runs(call.service.catalog.sync(connection), found)
        return Detail(
            experiment=describe(found),
            report=status,
            control=found.definition.arms[found.allocation.control].key,
            clock=clock,
            runs={one.run: one.key for one in every_run if call.sees(one.key)},
        )

    return call.service.database.read(read)


def _row(observed: Observation) -> OverviewRow:
    status = build_report(observed, Timing())
    return OverviewRow(experiment=describe(observed.experiment), report=status)
