"""One re-analysis from its first decision to its report, a page at a time and in flat memory."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from math import inf
from typing import Any

import numpy as np
from more_itertools import sliced
from msgspec import Struct, structs
from numpy.typing import NDArray
from sqlalchemy import Connection

from fanmill.app.analysis.analyser import IN_FLIGHT_MILLIS
from fanmill.app.analysis.hearing import heard
from fanmill.app.data.records import require_whole
from fanmill.app.reanalysis.batches import Batches, LiveBatch, LiveBatches, NewBatches, exits
from fanmill.app.reanalysis.from_log import LoggedRewards
from fanmill.app.reanalysis.questions import Breakdowns, Question, Result, Source
from fanmill.app.reanalysis.verdict import empty_spans, explored
from fanmill.app.reanalysis.witnesses import Witnesses
from fanmill.app.reports.builder import build_report, segment_report, with_verdict
from fanmill.app.reports.observation import Observation, Timing, is_holdout
from fanmill.app.service import Service
from fanmill.domain.batches import Rows
from fanmill.domain.errors import Conflict
from fanmill.domain.metrics import REWARD
from fanmill.domain.rewards import Outcome
from fanmill.engine.provisional import OpenDecisions
from fanmill.engine.refold import Refold
from fanmill.storage.sql.json_text import load
from fanmill.storage.sql.tables import LEFT_OUT
from fanmill.storage.state import evidence, experiments
from fanmill.storage.traffic import (
    counts,
    covariate_values,
    currencies,
    event_log,
    records,
    rewards,
)
from fanmill.storage.traffic.outcomes import OutcomeTable
from fanmill.storage.traffic.pending import PendingTotals
from fanmill.storage.traffic.records import StoredDecision

FIRST_PAGE, LARGEST_PAGE = 250, 4000
# Pages shrink if their units have more events than this in the log.
PAGE_EVENTS = 10_000
PAGE_BATCHES = 500
_NO_REWARD = Outcome()


class _Page(Struct, frozen=True):
    """Some decisions, with their outcomes on each metric of the re-analysis."""

    decisions: list[StoredDecision]
    rows: list[Rows]
    # The number of each row's live batch; LEFT_OUT where it has none.
    batches: list[NDArray[np.int64]]
    late: dict[int, set[int]]
    events: int


class Recomputation:
    """One re-analysis, of the decisions and batches that existed when it began."""

    def __init__(self, service: Service, experiment_id: int, question: Question) -> None:
        self._database, self._now = service.database, service.clock.now()
        self._question = question
        self._database.read(partial(self._begin, experiment_id))
        live = self._experiment
        self._scopes = service.catalog.refresh().heard_since(live)
        definition = structs.replace(question.definition, key=live.key, arms=live.definition.arms)
        self._analysed = structs.replace(live, definition=definition)
        self._stored_as = question.stored_as(live.definition, incomplete=self._newly_rated)
        self._shares = {n: shares for n, (_, shares) in enumerate(self._epochs, 1)}
        self._refold = Refold(definition, live.allocation, self._shares, self._timeline)
        self._pending = PendingTotals(self._analysed)
        self._counts: counts.LiveCounts = defaultdict(counts.Counts)
        self._sources = [
            Source(metric=definition.metric_key(n), outcomes="log" if own is None else "stored")
            for n, own in enumerate(self._stored_as)
        ]
        self._batching: list[LiveBatches | NewBatches] = []
        self._attributes: dict[int, dict[str, Any]] = {}
        self._unused_spans = list(question.exclude)
        self.witnesses = Witnesses()

    def _begin(self, experiment_id: int, connection: Connection) -> None:
        found = experiments.with_ids(connection, [experiment_id])
        if not found:
            raise Conflict("The experiment was deleted, or this release cannot read it.")
        self._experiment = live = found[0]
        self._is_holdout = is_holdout(connection, live)
        self._through = records.latest_id(connection, live.id)
        self._timeline = evidence.findings(connection, live.id).timeline
        self._live = counts.live(connection, live.id)
        self._epochs = experiments.all_epochs(connection, live.id)
        self._exits = np.array(exits(live.allocation, self._epochs, ended_at=live.ended_at))
        self._tables = [OutcomeTable(live.id, n) for n in range(1 + len(live.definition.metrics))]
        self._batches = [table.latest_batch(connection) for table in self._tables]
        # Read the rates once, so that a change of them cannot fall between two pages.
        self._exchange = currencies.of_definition(connection, live.id, self._question.definition)
        self._missed = currencies.missed(connection, live.id)
        # Stored outcomes lack the amounts that had no rate then. Only the log can supply them.
        since = event_log.complete_since(connection)
        is_logged = since is not None and since <= live.started_at
        self._newly_rated = {e for e, c in self._missed if is_logged and self._exchange.rate(e, c)}

    def steps(self) -> Iterator[float]:
        """Yields the share that is done, after each short piece of work."""
        yield from self._prepare()
        total, done, after, size = max(counts.decisions(self._live), 1), 0, 0, FIRST_PAGE
        while (page := self._database.read(partial(self._read, after, size))).decisions:
            self._take(page)
            done, after = done + len(page.decisions), page.decisions[-1].id
            size = max(1, min(2 * size, LARGEST_PAGE, size * PAGE_EVENTS // (page.events + 1)))
            yield min(done / total, 0.99)
        for number, batching in enumerate(self._batching):
            if isinstance(batching, NewBatches):
                self._fold(number, batching.add(Rows.of([]), last=True))

    def result(self) -> tuple[Result, Breakdowns]:
        definition, made = self._analysed.definition, counts.decisions(self._counts)
        still_open = OpenDecisions(epochs=self._pending.by_epoch(self._shares), decisions=made)
        observed = Observation(
            now=self._now,
            experiment=self._analysed,
            findings=self._refold.findings(still_open, heard=self._database.read(self._heard)),
            live=self._counts,
            lag=0,
            exchange=self._exchange,
            missed_currencies=self._missed,
            reanalysed=True,
            is_holdout=self._is_holdout,
        )
        report = build_report(observed, Timing())
        alerts = [*empty_spans(self._unused_spans), *report.warnings]
        report = structs.replace(report, warnings=alerts)
        report = with_verdict(report, explored(report, definition, self._sources))
        segments = self._refold.segments.items()
        breakdowns = [segment_report(definition, name, evidence) for name, evidence in segments]
        return Result(report=report, sources=self._sources), Breakdowns(breakdowns)

    def _heard(self, connection: Connection) -> list[int]:
        design, unheard = self._analysed.definition, self._refold.unheard
        return heard(connection, design, unheard, live=self._counts, scopes=self._scopes)

    def _prepare(self) -> Iterator[float]:
        live = self._experiment
        for number, own in enumerate(self._stored_as):
            if own is None:
                metric = self._analysed.definition.metric(number)
                settled = np.minimum(self._exits, self._now - IN_FLIGHT_MILLIS) - metric.wait_millis
                self._batching.append(NewBatches(metric, (settled + 1).tolist()))
                continue
            batches: list[LiveBatch] = []
            numbers = range(1, self._batches[own] + 1)
            for some in sliced(numbers, PAGE_BATCHES):
                stored = self._database.run(partial(self._tables[own].batches, numbers=some))
                batches += [LiveBatch.of(*one) for one in stored]
                yield 0
            key = live.definition.metric_key(own)
            self._batching.append(LiveBatches(batches, live.allocation, key))
            for (metric_number, arm), one in self._live.items():
                # A reward that found no decision cannot be placed inside or outside a span.
                if metric_number == own and not self._question.exclude:
                    self._counts[number, arm].unmatched = one.unmatched

    def _read(self, after: int, limit: int, connection: Connection) -> _Page:
        live, stored_as = self._experiment, self._stored_as
        require_whole(connection, live)
        made = records.decisions_page(
            connection, live.id, after=after, through=self._through, limit=limit
        )
        further = records.outcomes_of(connection, [d.id for d in made]) if any(stored_as) else []
        logged = LoggedRewards(
            connection,
            live,
            made if None in stored_as else [],
            heard_since=self._scopes,
            exchange=self._exchange,
        )
        if None in stored_as:
            times = np.array([one.at for one in made], dtype=np.int64)
            self._question.require_covered(times, since=event_log.complete_since(connection))
        rows, batches, late = [], [], {}
        outcomes: Sequence[Any]
        for number, own in enumerate(stored_as):
            metric = self._analysed.definition.metric(number)
            if own is None:
                found, late[number] = logged.outcomes(metric)
                outcomes = [found.get(one.id, _NO_REWARD) for one in made]
            else:
                outcomes = made if own == REWARD else [o for o in further if o.metric == own]
                late[number] = self._with_late_rewards(connection, own, made)
            sums = ((one.rewards, one.value) for one in outcomes)
            plain = Rows.of(
                [(d.id, d.arm, d.epoch, d.at, *s) for d, s in zip(made, sums, strict=True)]
            )
            rows.append(
                covariate_values.attach(
                    connection, metric, plain, scopes=self._scopes, exchange=self._exchange
                )
            )
            batches.append(np.array([getattr(one, "batch", None) or LEFT_OUT for one in outcomes]))
        self._missed |= logged.missed
        return _Page(made, rows, batches, late, logged.read)

    def _with_late_rewards(
        self, connection: Connection, own: int, made: Sequence[StoredDecision]
    ) -> set[int]:
        """The ids of the decisions that had a late reward on one of the experiment's metrics."""
        if not any(one.late for (number, _), one in self._live.items() if number == own):
            return set()
        found = rewards.with_a_late_one(connection, [(own, one.id) for one in made])
        return {decision_id for _, decision_id in found}

    def _take(self, page: _Page) -> None:
        made, times = page.decisions, page.rows[REWARD].at
        self._unused_spans = [
            (start, end)
            for start, end in self._unused_spans
            if not ((times >= start) & (times < end)).any()
        ]
        for number, batching in enumerate(self._batching):
            rows, numbers = page.rows[number], page.batches[number]
            source, kept = self._sources[number], ~self._question.excludes(rows.at)
            source.excluded += int((~kept).sum())
            if isinstance(batching, LiveBatches):
                settled = batching.is_folded(numbers)
                # Pass the excluded rows too: a batch is complete only once all its rows are in.
                batches = batching.add(rows[settled], numbers[settled])
            else:
                settled = batching.is_before_cutoff(rows)
                erased = kept & np.array([one.unit is None for one in made])
                cut_short = kept & ~erased & ~settled & (self._exits[rows.arm] < inf)
                source.erased += int(erased.sum())
                source.cut_short += int(cut_short.sum())
                kept &= ~erased & ~cut_short
                batches = batching.add(rows[kept & settled])
            if number == REWARD and self._refold.segments:
                waiting = (one for one, wanted in zip(made, kept & settled, strict=True) if wanted)
                self._attributes |= {
                    d.id: load(d.attributes, dict) for d in waiting if d.attributes
                }
            self._count(number, rows[kept], late=page.late[number])
            self._pending.add_rows(number, rows[kept & ~settled])
            self._fold(number, batches)

    def _fold(self, number: int, batches: Batches) -> None:
        for whole, active in batches:
            if rows := whole[~self._question.excludes(whole.at)]:
                ids = rows.id.tolist() if number == REWARD and self._attributes else []
                attributes = {i: self._attributes.pop(i, {}) for i in ids}
                self._refold.fold(number, rows, active=active, attributes=attributes)
                self.witnesses.note(self._refold.segments, attributes)

    def _count(self, number: int, rows: Rows, *, late: set[int]) -> None:
        metric = self._analysed.definition.metric(number)
        for arm in np.unique(rows.arm).tolist():
            own, counted = rows[rows.arm == arm], self._counts[number, arm]
            answered = own[own.rewards > 0]
            outcomes = metric.outcomes(answered.value, answered.rewards)
            levels = answered.value / answered.rewards if metric.averages else answered.value
            counted.decisions += len(own)
            counted.rewards += int(own.rewards.sum())
            counted.answered += len(answered)
            counted.late += len(late.intersection(own.id.tolist())) if late else 0
            counted.clipped += int((np.clip(levels, *metric.bounds) != levels).sum())
            counted.total += float(outcomes.sum())
