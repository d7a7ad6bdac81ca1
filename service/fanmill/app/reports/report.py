"""Reading experiments: their definitions, status reports and events."""

from typing import Annotated

from msgspec import Meta
from sqlalchemy import Connection

from fanmill.app.call import Call
from fanmill.app.reports import answers
from fanmill.app.reports.builder import build_report, describe, segment_report
from fanmill.app.reports.observation import observe, read_timing
from fanmill.domain.errors import Invalid
from fanmill.domain.values import Input
from fanmill.engine.experiment import Experiment
from fanmill.inference.segments import SegmentEvidence
from fanmill.storage.state import audit, evidence


class Page(Input, frozen=True, kw_only=True):
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100
    """The most items that one page holds."""
    cursor: Annotated[int, Meta(ge=0, le=10**15)] | None = None
    """The `next_cursor` of the page before."""


def experiment(call: Call, key: str) -> answers.ExperimentView:
    return describe(call.service.database.run(lambda connection: call.stored(connection, key)))


def list_events(
    call: Call,
    key: str | None,
    page: Page,
    *,
    newest_first: bool = False,
    installation_only: bool = False,
) -> answers.EventList:
    """One experiment's events or, with no key, all that the caller may see.

    `installation_only` keeps those that no experiment's page can show.
    """

    def read(connection: Connection) -> list[audit.Event]:
        owners = None
        if key is not None:
            owners = [call.stored(connection, key).id]
        elif call.is_scoped:
            owners = [one.id for one in call.listed(call.service.catalog.sync(connection))]
        return audit.page(
            connection,
            owners,
            after=page.cursor,
            limit=page.limit + 1,
            newest_first=newest_first,
            installation_only=installation_only,
        )

    found = call.service.database.run(read)
    cursor = next_cursor([one.id for one in found], page)
    return answers.EventList(events=found[: page.limit], next_cursor=cursor)


def status(call: Call, key: str, *, segment: str | None = None) -> answers.Report:
    def read(connection: Connection) -> answers.Report:
        found = call.stored(connection, key)
        observed = observe(connection, found, now=call.service.clock.now())
        broken_down = None if segment is None else _segment(connection, found, segment)
        return build_report(observed, read_timing(connection, observed), broken_down)

    return call.service.database.read(read)


def next_cursor(ids: list[int], page: Page) -> str | None:
    return str(ids[page.limit - 1]) if len(ids) > page.limit else None


def _segment(connection: Connection, found: Experiment, name: str) -> answers.SegmentReport:
    definition = found.definition
    if name not in definition.segments:
        named = ", ".join(f"`{segment}`" for segment in definition.segments) or "it has none"
        raise Invalid(
            f"`segment` must be one of the experiment's `segments`: {named}.", path="segment"
        )
    stored = evidence.segment_evidence(connection, found.id, definition.segments.index(name))
    return segment_report(definition, name, SegmentEvidence.load(stored))
