"""What experiments share: the pages for layers and for holdouts, and what the form offers."""

from collections import defaultdict

from flask import Response
from msgspec import Struct

from fanmill.app.call import Call
from fanmill.app.reports import listing
from fanmill.app.reports.answers import ExperimentView
from fanmill.app.reports.builder import describe
from fanmill.engine.experiment import Experiment
from fanmill.web.dashboard.routing import Visit, page, render

# Until a test names a holdout, only this tag tells it from any other fixed split.
HOLDOUT_TAG = "holdout"
MOST_TESTS = 50


class Holdout(Struct, frozen=True, kw_only=True):
    """`tests` are the latest of the `total` that name it."""

    experiment: ExperimentView
    tests: list[ExperimentView]
    total: int


@page("GET", "/layers")
def layers(visit: Visit) -> Response:
    now, readable = visit.service.clock.now(), visit.readable(visit.service.catalog.refresh())
    scheduled = {one.key for one in readable if one.state == "running" and not one.has_begun(now)}
    return render("layers.html", layers=listing.list_layers(visit).layers, scheduled=scheduled)


@page("GET", "/holdouts")
def holdouts(visit: Visit) -> Response:
    return render("holdouts.html", holdouts=[_shown(*pair) for pair in _holdouts(visit)])


def as_holdout(call: Call, key: str) -> Holdout | None:
    return next((_shown(one, tests) for one, tests in _holdouts(call) if one.key == key), None)


def possible_holdouts(call: Call, *, but: str | None) -> list[str]:
    """The experiments that could be a holdout, beginning with those already in use as one."""
    known = {one.key for one, _ in _holdouts(call)}
    found = (
        one.key
        for one in reversed(call.readable(call.service.catalog.refresh()))
        if not (one.ended or one.definition.why_no_holdout or one.key == but)
    )
    return sorted(found, key=lambda key: key not in known)


def free_room(call: Call, *, but: str | None) -> dict[str, float]:
    """By layer. The part of the experiment `but`, which is being changed, is free for it."""
    return {
        layer.key: layer.free + sum(one.share for one in layer.experiments if one.experiment == but)
        for layer in listing.list_layers(call).layers
    }


def _holdouts(call: Call) -> list[tuple[Experiment, list[Experiment]]]:
    """Every holdout with the tests under it, the newest first."""
    newest = call.readable(call.service.catalog.refresh())[::-1]
    under: defaultdict[str | None, list[Experiment]] = defaultdict(list)
    for one in newest:
        under[one.definition.holdout].append(one)
    return [
        (one, under[one.key])
        for one in newest
        if (one.key in under or HOLDOUT_TAG in one.definition.tags)
        and not one.definition.why_no_holdout
    ]


def _shown(holdout: Experiment, tests: list[Experiment]) -> Holdout:
    latest = [describe(one) for one in tests[:MOST_TESTS]]
    return Holdout(experiment=describe(holdout), tests=latest, total=len(tests))
