"""What a client that remembers its units' decisions polls, to learn when to ask again."""

from typing import Annotated

from msgspec import Meta, Struct

from fanmill.app.call import Call
from fanmill.domain.values import Input
from fanmill.engine.experiment import Experiment


class RevisionsQuery(Input, frozen=True):
    """`experiments` is their keys, between commas. Without it, all that have not ended."""

    experiments: Annotated[str, Meta(max_length=4000)] | None = None


class Revisions(Struct, frozen=True):
    """By key. An experiment that has ended, or is unknown, is left out."""

    revisions: dict[str, str]


def revisions(call: Call, query: RevisionsQuery) -> Revisions:
    """From the worker's memory, so it costs the database nothing."""
    view = call.service.catalog.view
    keys = view.entries if query.experiments is None else query.experiments.split(",")
    found = (view.entries.get(key) for key in keys if call.sees(key))
    return Revisions(
        {e.key: e.revision for e in found if isinstance(e, Experiment) and not e.ended}
    )
