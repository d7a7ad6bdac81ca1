"""What experiments share: the pages for layers and for holdouts, and what the form offers."""

from collections import defaultdict

from flask import Response
from msgspec import Struct

from fanmill.app.call import Call
from fanmill.app.management.holdouts import known_holdouts
from fanmill.app.management.layer_access import may_join
from fanmill.app.reports import listing
from fanmill.app.reports.answers import ExperimentView
from fanmill.app.reports.builder import describe
from fanmill.engine.experiment import Experiment
from fanmill.web.dashboard.routing import Visit, page, render

MOST_TESTS = 50


class Holdout(Struct, frozen=True, kw_only=True):
    """`tests` are the latest of the `total` that name it."""

    experiment: ExperimentView
    tests: list[ExperimentView]
    total: int
    # The keys of the releases that have shipped.
    shipped: set[str]


@page("GET", "/layers")
def layers(visit: Visit) -> Response:
    now, readable = visit.service.clock.now(), visit.readable(visit.service.catalog.refresh())
    scheduled = {one.key for one in readable if one.state == "running" and not one.has_begun(now)}
    return render("layers.html", layers=listing.list_layers(visit).layers, scheduled=scheduled)


@page("GET", "/holdouts")
def holdouts(visit: Visit) -> Response:
    shared = [key for key in possible_holdouts(visit, but=None) if not visit.sees(key)]
    own = [_shown(*pair) for pair in _holdouts(visit)]
    return render("holdouts.html", holdouts=own, of_company=shared)


def as_holdout(call: Call, key: str) -> Holdout | None:
    return next((_shown(one, tests) for one, tests in _holdouts(call) if one.key == key), None)


def possible_holdouts(call: Call, *, but: str | None) -> list[str]:
    """The holdouts that a test could be put under, newest first."""
    known = known_holdouts(call, call.service.catalog.refresh())
    return [one.key for one in known if call.may_use(one.key) and not (one.ended or one.key == but)]


def free_room(call: Call, *, but: str | None) -> dict[str, float]:
    """By layer. The part of the experiment `but`, which is being changed, is free for it."""
    return {
        layer.key: layer.free + sum(one.share for one in layer.experiments if one.experiment == but)
        for layer in listing.list_layers(call).layers
        if may_join(call, layer.key)
    }


def _holdouts(call: Call) -> list[tuple[Experiment, list[Experiment]]]:
    """Every holdout that the caller sees, with the tests under it, the newest first."""
    view = call.service.catalog.refresh()
    under: defaultdict[str | None, list[Experiment]] = defaultdict(list)
    for one in reversed(call.readable(view)):
        under[one.definition.holdout].append(one)
    return [(one, under[one.key]) for one in known_holdouts(call, view) if call.sees(one.key)]


def _shown(holdout: Experiment, tests: list[Experiment]) -> Holdout:
    latest = [describe(one) for one in tests[:MOST_TESTS]]
    shipped = {one.key for one in tests if one.has_shipped}
    return Holdout(experiment=describe(holdout), tests=latest, total=len(tests), shipped=shipped)
