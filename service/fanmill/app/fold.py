"""One pass of the analyser over one experiment.

All reading and arithmetic happen outside any transaction. One short transaction then checks that
nothing has changed, and stores the batches with all that follows from them: exactly once, however
many analysers run and wherever one is killed.
"""

import time
from typing import Any

import numpy as np
from msgspec import Struct, structs
from sqlalchemy import Connection

from fanmill.app.history import deserves_point, point
from fanmill.app.revision import revise, store
from fanmill.app.service import Service
from fanmill.domain.batches import LARGEST_BATCH, closing_time, cut_batch, full_batch
from fanmill.domain.metrics import REWARD, Metric
from fanmill.domain.values import Millis
from fanmill.inference.segments import Breakdown
from fanmill.inference.totals import Batch, total_batch
from fanmill.policies.course import Course
from fanmill.policies.experiment import Experiment
from fanmill.storage import analyses, counts, experiments, ledger
from fanmill.storage.dialect import snapshot, transaction
from fanmill.storage.documents import dump, load
from fanmill.storage.ledger import Ledger, Rows

# These bound a pass, so that its transaction is short and other experiments get their turn.
PASS_ROWS = LARGEST_BATCH
PASS_SECONDS = 0.25
FIRST_PAGE = 64


class Moment(Struct, frozen=True, kw_only=True):
    """`horizon` is the time up to which every decision and reward has reached the database."""

    now: Millis
    horizon: Millis


class Passed(Struct, frozen=True, kw_only=True):
    """`wake_at` is the horizon at which there may be more to do, even without new writes."""

    wake_at: Millis | None
    revised: bool = False


class _Folded(Struct):
    ledger: Ledger
    batches: list[tuple[Rows, Batch]]
    left_out: Rows


def fold(service: Service, connection: Connection, experiment_id: int, at: Moment) -> Passed:
    """Raises Raced where another writer got there first."""
    with snapshot(connection):
        found = experiments.with_ids(connection, [experiment_id])
        if not found or found[0].ended:
            return Passed(wake_at=None)
        version, dumped = analyses.course(connection, experiment_id)
    (experiment,) = found
    work = _Pass(connection, experiment, Course.load(experiment.definition, dumped), at)
    # Guardrails go first, so that the reward's batches meet what they have to say.
    numbers = range(len(experiment.definition.metrics), REWARD - 1, -1)
    folded = [work.fold_ready(number) for number in numbers][::-1]
    work.check_the_time()
    wake_at = min(work.wakes, default=None)
    if not work.course.standing.conclusion and not any(f.batches or f.left_out for f in folded):
        return Passed(wake_at=wake_at)

    made = counts.decisions(counts.live(connection, experiment_id))
    revision = revise(experiment, experiment, work.course, decisions=made, now=at.now)
    revision = structs.replace(revision, points=work.points + revision.points)
    breakdowns = [breakdown.dump() for breakdown in work.breakdowns]
    with transaction(connection):
        analyses.claim(connection, experiment_id, version=version)
        for one in folded:
            one.ledger.stamp(connection, one.batches, one.left_out)
        for segment, data in enumerate(breakdowns):
            analyses.save_breakdown(connection, experiment_id, segment, data)
        store(service.journal(connection, None), revision)
    if revision.after.standing.active != experiment.standing.active:
        # Another metric may have been waiting for a decision of the arm that went out.
        wake_at = 0
    return Passed(wake_at=wake_at, revised=revision.after != experiment)


class _Pass:
    def __init__(
        self, connection: Connection, experiment: Experiment, course: Course, at: Moment
    ) -> None:
        self.course = course
        self.points: list[analyses.Point] = []
        self.breakdowns: list[Breakdown] = []
        self.wakes: list[Millis] = []
        self._connection = connection
        self._experiment = experiment
        self._at = at
        self._backlog = False
        self._attributes: dict[int, str] = {}
        self._attributes_until = 0
        self._allocations: dict[int, list[float]] = {}

    def fold_ready(self, number: int) -> _Folded:
        """Fold one metric's batches in order, up to the first that has an open decision."""
        metric, course = self._experiment.definition.metric(number), self.course
        done = _Folded(Ledger(self._experiment.id, number), [], Rows.of([]))
        rows, cursor, page, exhausted, taken = Rows.of([]), 0, FIRST_PAGE, False, 0
        deadline = time.monotonic() + PASS_SECONDS / (1 + len(self._experiment.definition.metrics))
        while not course.standing.conclusion:
            active = course.standing.active
            place = {"folded": course.folded(number), "active_arms": len(active)}
            full = full_batch(metric, **place)
            if taken >= PASS_ROWS or (taken and time.monotonic() > deadline):
                self._backlog = True
                self.wakes.append(0)
                break
            rows = rows[np.isin(rows.arm, active)]
            if len(rows) < full and not exhausted and not self._is_open(metric, rows[:1]):
                read = done.ledger.unfolded(self._connection, after=cursor, limit=page)
                exhausted, page = len(read) < page, max(full, min(2 * page, PASS_ROWS // 4))
                cursor = int(read.id[-1]) if read else cursor
                # Those of arms that go out in this pass may still take rewards, so they wait.
                out = ~np.isin(read.arm, self._experiment.standing.active)
                done.left_out += read[out]
                taken += int(out.sum())
                rows += read[~out]
                continue
            if self._is_open(metric, rows[:1]):
                size = 1
            else:
                size = cut_batch(metric, rows.at, **place, now=self._at.horizon)
            if not size:
                closes = closing_time(metric, int(rows.at[0])) if rows else 0
                self.wakes += [closes] if closes > self._at.horizon else []
                break
            if settles := self._is_open(metric, rows[:size]):
                self.wakes.append(settles)
                break
            if number == REWARD and self._experiment.definition.segments:
                self._read_attributes(rows, needed=size)
            done.batches.append((rows[:size], self._fold(number, metric, rows[:size])))
            rows, taken = rows[size:], taken + size
        return done

    def check_the_time(self) -> None:
        """`max_seconds` ends the experiment, once all that is ready has been folded."""
        experiment = self._experiment
        limit = experiment.definition.stop.max_seconds
        if limit is None or experiment.state != "running" or self._backlog:
            return
        ends = experiment.created_at + round(limit * 1000)
        if ends <= self._at.horizon:
            self.course.expire(now=self._at.now)
        else:
            self.wakes.append(ends)

    def _is_open(self, metric: Metric, rows: Rows) -> Millis | None:
        """When the last of these decisions will settle by its window; None if all are settled."""
        ends = rows.at + metric.window_millis
        waiting = ends > self._at.horizon
        if metric.aggregation == "first":
            waiting &= rows.rewards == 0
        return int(ends[waiting].max()) if waiting.any() else None

    def _fold(self, number: int, metric: Metric, rows: Rows) -> Batch:
        course, experiment, now = self.course, self._experiment, self._at.now
        if unknown := set(np.unique(rows.epoch).tolist()) - self._allocations.keys():
            found = experiments.allocations(self._connection, [(experiment.id, e) for e in unknown])
            self._allocations |= {epoch: shares for (_, epoch), shares in found.items()}
        columns: dict[str, Any] = {
            "arms": rows.arm,
            "epochs": rows.epoch,
            "outcomes": metric.outcomes(rows.value),
            "allocations": self._allocations,
        }
        if number == REWARD and experiment.definition.segments:
            self._break_down(metric, rows, columns)
        batch = total_batch(metric, times=rows.at, **columns)
        before, active = course.folded(REWARD), course.standing.active
        course.fold(number, batch, now=now, steer=experiment.state == "running")
        if course.standing.active == active and deserves_point(before, course.folded(REWARD)):
            self.points.append(point(course.standing, course.findings(forecast=False), at=now))
        return batch

    def _read_attributes(self, rows: Rows, *, needed: int) -> None:
        """Of all the rows at hand, which saves a young experiment a query for each tiny batch."""
        if rows.id[needed - 1] > self._attributes_until:
            self._attributes = ledger.attributes(self._connection, rows)
            self._attributes_until = int(rows.id[-1])

    def _break_down(self, metric: Metric, rows: Rows, columns: dict[str, Any]) -> None:
        segments = self._experiment.definition.segments
        for segment in range(len(self.breakdowns), len(segments)):
            stored = analyses.breakdown(self._connection, self._experiment.id, segment)
            self.breakdowns.append(Breakdown.load(stored) if stored else Breakdown.start())
        attributes = [load(self._attributes.get(i, "{}"), dict) for i in rows.id.tolist()]
        for name, breakdown in zip(segments, self.breakdowns, strict=True):
            values = [_label(one.get(name)) for one in attributes]
            breakdown.fold(metric, values=values, active=self.course.standing.active, **columns)


def _label(value: object) -> str | None:
    """An attribute as text, so that 1, 1.0 and "1" are one value."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value if value is None or isinstance(value, str) else dump(value)
