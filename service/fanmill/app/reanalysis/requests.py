"""Asking for a re-analysis, and reading how far it has come."""

import numpy as np
from msgspec import structs
from sqlalchemy import Connection

from fanmill.app.call import Call
from fanmill.app.data.records import require_whole
from fanmill.app.management.copies import Shared, in_change
from fanmill.app.management.measured_events import check_events
from fanmill.app.management.patches import merged
from fanmill.app.management.plan import differences
from fanmill.app.management.shared import read_shared
from fanmill.app.management.specs import plain, resolve
from fanmill.app.reanalysis.questions import (
    Breakdowns,
    Question,
    Reanalysis,
    ReanalysisList,
    ReanalysisRequest,
    Result,
    Span,
)
from fanmill.domain.audit import FieldChange, Reanalysed
from fanmill.domain.documents import REANALYSIS, REANALYSIS_RESULT
from fanmill.domain.errors import Conflict, Invalid, NotFound
from fanmill.domain.stop import StopRules
from fanmill.domain.values import Millis, to_datetime, to_millis
from fanmill.engine.experiment import Experiment
from fanmill.policies import Fixed
from fanmill.storage.state import reanalyses
from fanmill.storage.state.reanalyses import KEPT, StoredReanalysis
from fanmill.storage.traffic import event_log, records

# Of one experiment.
MAX_RUNNING = 5
# An idle analyser takes a re-analysis up well within this long.
PICK_UP_MILLIS = 5000


def start(call: Call, key: str, request: ReanalysisRequest) -> Reanalysis:
    """What can be told at once to be impossible is refused here. An analyser does the rest."""

    def write(connection: Connection) -> Reanalysis:
        experiment = call.stored(connection, key)
        shared = read_shared(connection)
        question, changed = _question(experiment, request, shared)
        if changed.keys() & {"reward", "metrics"}:
            check_events(
                call, question.definition, before=experiment.definition, shared_events=shared.events
            )
        _require_possible(connection, experiment, question)
        audit_trail = call.audit_trail(connection)
        stored = reanalyses.add(
            connection,
            experiment.id,
            REANALYSIS.text(question),
            segmented=bool(question.definition.segments),
            actor=audit_trail.actor,
            now=audit_trail.now,
        )
        audit_trail.add(experiment, Reanalysed(id=stored.id, changes=changed))
        return _shown(call, connection, experiment, stored)

    return call.service.database.write(write)


def read(call: Call, key: str, number: str, *, segment: str | None = None) -> Reanalysis:
    """With `segment`, the report has that breakdown, as the status would."""

    def work(connection: Connection) -> Reanalysis:
        experiment = call.stored(connection, key)
        plausible = number.isascii() and number.isdecimal() and len(number) < 16
        stored = reanalyses.find(connection, experiment.id, int(number)) if plausible else None
        if stored is None:
            detail = f"`{key}` has no such re-analysis. Only its latest {KEPT} are kept."
            raise NotFound(detail, code="unknown_analysis")
        return _shown(call, connection, experiment, stored)

    found = call.service.database.read(work)
    if segment is not None and segment not in found.segments:
        named = ", ".join(f"`{name}`" for name in found.segments) or "it has none"
        raise Invalid(
            f"`segment` must be one of the re-analysis's `segments`: {named}.", path="segment"
        )
    shown = next((one for one in found.breakdowns if one.attribute == segment), None)
    report = found.report and structs.replace(found.report, segment=shown)
    return structs.replace(found, report=report)


def latest(call: Call, key: str) -> ReanalysisList:
    """Newest first."""

    def work(connection: Connection) -> ReanalysisList:
        experiment = call.stored(connection, key)
        stored = reanalyses.of_experiment(connection, experiment.id)
        return ReanalysisList(
            analyses=[_shown(call, connection, experiment, one) for one in stored]
        )

    return call.service.database.read(work)


def _question(
    experiment: Experiment, request: ReanalysisRequest, shared: Shared
) -> tuple[Question, dict[str, FieldChange]]:
    """No policy takes part, so any metric will do. Tolerances are in the live reward's units."""
    live = structs.replace(experiment.definition, policy=Fixed(), steer_early=False)
    asked = in_change(plain(request), shared, experiment.spec)
    definition = resolve(merged(live, plain(live), asked))
    changed = differences(live, structs.replace(definition, stop=live.stop))
    if "reward" in changed:
        rules = StopRules(min_seconds=live.stop.min_seconds)
        definition = structs.replace(definition, stop=rules)
    exclude = tuple((to_millis(span.start), to_millis(span.end)) for span in request.exclude)
    question = Question(definition=definition, exclude=exclude)
    return question, changed | ({"exclude": FieldChange([], _spans(question))} if exclude else {})


def _require_possible(connection: Connection, experiment: Experiment, question: Question) -> None:
    require_whole(connection, experiment)
    if None in question.stored_as(experiment.definition):
        first = records.decisions_page(connection, experiment.id, after=0, limit=1)
        times = np.array([one.at for one in first], dtype=np.int64)
        question.require_covered(times, since=event_log.complete_since(connection))
    earlier = reanalyses.of_experiment(connection, experiment.id)
    if sum(one.state == "running" for one in earlier) >= MAX_RUNNING:
        detail = f"{MAX_RUNNING} re-analyses of this experiment are running. Wait for one to end."
        raise Conflict(detail, code="too_many_analyses")


def _spans(question: Question) -> list[Span]:
    return [Span(to_datetime(start), to_datetime(end)) for start, end in question.exclude]


def _why_stalled(connection: Connection, stored: StoredReanalysis, now: Millis) -> str | None:
    if stored.state != "running" or now - stored.created_at < PICK_UP_MILLIS:
        return None
    if stored.id in (busy := reanalyses.leased(connection, now=now)):
        return None
    if busy:
        return "It is waiting for its turn, while the analyser works on another re-analysis."
    return (
        "No analyser is working on it. It goes on by itself once one is running: look for errors"
        " in the service's log."
    )


def _shown(
    call: Call, connection: Connection, experiment: Experiment, stored: StoredReanalysis
) -> Reanalysis:
    question = REANALYSIS.read(stored.question, Question)
    result = REANALYSIS_RESULT.read(stored.result, Result) if stored.result else Result()
    return Reanalysis(
        id=stored.id,
        experiment=experiment.key,
        state=stored.state,
        progress=stored.progress,
        stalled=_why_stalled(connection, stored, call.service.clock.now()),
        created_at=to_datetime(stored.created_at),
        actor=stored.actor,
        reward=question.definition.reward,
        metrics=question.definition.metrics,
        segments=question.definition.segments,
        exclude=_spans(question),
        dropped=result.sources[0].dropped if result.sources else None,
        breakdowns=REANALYSIS.read(stored.segments, Breakdowns).segments if stored.segments else [],
        **structs.asdict(result),
    )
