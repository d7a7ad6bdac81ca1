"""What a re-analysis is asked, and what it answers."""

from collections.abc import Collection
from datetime import datetime
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import UNSET, Meta, Struct, UnsetType, field
from numpy.typing import NDArray

from fanmill.app.management.specs import NamedMetrics
from fanmill.app.reports.answers import Answer, Report, SegmentReport
from fanmill.domain.checks import wrong
from fanmill.domain.errors import Conflict
from fanmill.domain.metrics import ExtraMetric, Metric
from fanmill.domain.values import (
    LAST_MILLIS,
    Input,
    Key,
    Millis,
    Moment,
    Strict,
    to_datetime,
    to_millis,
)
from fanmill.engine.experiment import Definition, Segments
from fanmill.storage.state.reanalyses import ReanalysisState

# These decide what a decision's rewards add up to. The rest only decide how that is read.
_SHAPING = ("event", "window_seconds", "grace_seconds", "aggregation", "type", "over", "default")


class Span(Input, frozen=True):
    """From one time up to, but not including, another."""

    start: Moment = field(name="from")
    """The span's start, in RFC 3339 or Unix seconds."""
    end: Moment = field(name="to")
    """The span's end, which it does not include."""

    def __post_init__(self) -> None:
        for name, at in (("from", self.start), ("to", self.end)):
            if not 0 <= to_millis(at) <= LAST_MILLIS:
                raise wrong(name, "expected a time from 1970 to 9999.")
        if to_millis(self.end) <= to_millis(self.start):
            raise wrong("to", "expected a time after the span's start (`from`).")


class ReanalysisRequest(Input, frozen=True, kw_only=True):
    """What is left out stays as the experiment has it."""

    reward: dict[str, Any] | Key | UnsetType = UNSET
    """Changes to the reward, which are merged name by name. A string names a shared metric, as it
    is defined today."""
    metrics: NamedMetrics | UnsetType = UNSET
    """The further metrics, in place of the experiment's. A string names a shared metric."""
    segments: Segments | UnsetType = UNSET
    """The attributes to break the report down by, in place of the experiment's."""
    exclude: Annotated[tuple[Span, ...], Meta(max_length=100)] = ()
    """The spans of time whose decisions are dropped."""


class Question(Strict, frozen=True, kw_only=True):
    definition: Definition
    exclude: tuple[tuple[Millis, Millis], ...]

    def excludes(self, times: NDArray[np.int64]) -> NDArray[np.bool_]:
        inside = np.zeros(len(times), dtype=bool)
        for start, end in self.exclude:
            inside |= (times >= start) & (times < end)
        return inside

    def stored_as(self, live: Definition, *, incomplete: Collection[str] = ()) -> list[int | None]:
        """For each metric, the experiment's own that has the same outcomes; None to use the log.

        The stored outcomes lack some amounts of the `incomplete` events.
        """
        own = [
            number
            for number, metric in enumerate(live.all_metrics)
            if metric.type == "binary" or metric.event not in incomplete
        ]
        found = []
        for number in range(1 + len(self.definition.metrics)):
            metric, key = self.definition.metric(number), self.definition.metric_key(number)
            alike = [n for n in own if _shape(live.metric(n)) == _shape(metric)]
            found.append(min(alike, key=lambda n: live.metric_key(n) != key, default=None))
        return found

    def require_covered(self, times: NDArray[np.int64], *, since: Millis | None) -> None:
        """The log, which is complete `since` then, must hold the rewards of these decisions."""
        if since is None:
            raise Conflict(
                "A changed metric needs the event log, which is off: FANMILL_EVENT_DAYS is 0.",
                code="log_does_not_cover",
            )
        if len(missing := times[(times < since) & ~self.excludes(times)]):
            first, begins = (_written(at) for at in (int(missing.min()), since))
            raise Conflict(
                f"A changed metric needs the event log, which holds only what has arrived since"
                f" {begins}: it began then, or FANMILL_EVENT_DAYS has dropped the rest. This"
                f" experiment has decisions from {first} on. Exclude the span between the two.",
                code="log_does_not_cover",
            )


def _shape(metric: Metric) -> list[object]:
    return [getattr(metric, name) for name in _SHAPING]


def _written(at: Millis) -> str:
    return to_datetime(at).isoformat(timespec="milliseconds").replace("+00:00", "Z")


class Source(Struct, kw_only=True):
    """Where one metric's outcomes came from, and how many decisions it dropped for each reason."""

    metric: str | None
    """The further metric's key, or null for the reward."""
    outcomes: Literal["stored", "log"]
    """Whether the outcomes are the experiment's `stored` ones, or were worked out from the event
    `log`."""
    excluded: int = 0
    """The decisions that were made in an excluded span."""
    cut_short: int = 0
    """The decisions whose window and grace had not passed when their arm went out, or the
    experiment ended."""
    erased: int = 0
    """The decisions of erased units, which have no rows in the log."""

    @property
    def dropped(self) -> int:
        return self.excluded + self.cut_short + self.erased


class Result(Struct, frozen=True, kw_only=True):
    report: Report | None = None
    sources: list[Source] = []
    error: str | None = None


class Breakdowns(Struct, frozen=True):
    segments: list[SegmentReport]


class Reanalysis(Answer, frozen=True, kw_only=True):
    """An experiment's report, worked out again for another question."""

    id: int
    """The re-analysis's number."""
    experiment: str
    """The experiment's key."""
    state: ReanalysisState
    """`running` until it is `done`, or has `failed`."""
    exploratory: bool = True
    """Always true: a question that is chosen after seeing the data proves less."""
    progress: float
    """How much is done, from 0 to 1."""
    stalled: str | None = None
    """Why it is making no progress, if no analyser is working on it."""
    created_at: datetime
    """When it was asked for."""
    actor: str | None
    """Who asked for it."""
    reward: Metric
    """The reward that it measures."""
    metrics: tuple[ExtraMetric, ...]
    """The further metrics that it measures."""
    segments: tuple[str, ...]
    """The attributes that it breaks the report down by."""
    exclude: list[Span]
    """The spans of time whose decisions it drops."""
    dropped: int | None
    """The decisions that the reward leaves out. Null until it is done."""
    sources: list[Source]
    """For each metric, where its outcomes came from and what it left out."""
    report: Report | None
    """The report. Null until it is done."""
    breakdowns: list[SegmentReport]
    """One report for each of the `segments`, until a unit that is in one is erased."""
    error: str | None
    """Why it failed."""


class ReanalysisList(Answer, frozen=True, kw_only=True):
    analyses: list[Reanalysis]
    """The latest re-analyses, newest first."""
    next_cursor: None = None
    """Always null: the list has one page."""
