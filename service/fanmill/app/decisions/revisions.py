"""What a client that remembers its units' decisions polls, to learn when to ask again."""

from typing import Annotated

from msgspec import Meta, Struct

from fanmill.app.call import Call
from fanmill.domain.values import Input
from fanmill.engine.experiment import Experiment


class RevisionsQuery(Input, frozen=True):
    """Which experiments' revisions to give."""

    experiments: Annotated[str, Meta(max_length=4000)] | None = None
    """Their keys, separated by commas. Without it, all experiments that have not ended."""


class Revisions(Struct, frozen=True):
    """The experiments' present revisions."""

    revisions: dict[str, str]
    """By experiment key, without ended or unknown experiments. A revision changes when an arm goes
    out, and with the state, the run, the overrides or the holdout, but not with the probabilities.
    """


def revisions(call: Call, query: RevisionsQuery) -> Revisions:
    """Answer from the worker's memory, so that polling costs the database nothing."""
    view, now = call.service.catalog.view, call.service.clock.now()
    keys = view.entries if query.experiments is None else query.experiments.split(",")
    found = (view.entries.get(key) for key in keys if call.sees(key))
    live = (one for one in found if isinstance(one, Experiment) and not one.ended)
    listed = (one for one in live if call.may_list(one, now=now))
    return Revisions({one.key: revision_of(one, view.holdout_of(one)) for one in listed})


def revision_of(experiment: Experiment, holdout: Experiment | None) -> str:
    """A holdout that restarts or resumes may hold out a unit that is already enrolled."""
    return experiment.revision + holdout.revision if holdout else experiment.revision
