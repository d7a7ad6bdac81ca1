"""Trying a unit: where /choose would put it now, and which step decides. Nothing is stored."""

from collections.abc import Iterator, Sequence
from typing import Any

from flask import Response, request
from msgspec import Struct, structs

from fanmill.app.decisions.placement import Case, try_unit
from fanmill.app.decisions.requests import ChooseRequest
from fanmill.app.reports import overview
from fanmill.app.reports.answers import ExperimentView
from fanmill.app.reports.ramps import in_percent
from fanmill.app.wording import named
from fanmill.domain.assignment import within_traffic
from fanmill.domain.errors import Refusal
from fanmill.domain.segments import label
from fanmill.engine.participation import Placement
from fanmill.web.dashboard.forms import audiences, fields, lists
from fanmill.web.dashboard.forms.submission import Compound, Entry, Submission
from fanmill.web.dashboard.pages.experiments import render_experiment
from fanmill.web.dashboard.routing import Visit, page

# The steps in order, each with its name, its words if it decides, and its words if it does not.
STEPS = {
    "override": ("Override", "It is pinned to this arm, and is not counted.", "It is not pinned."),
    "no_id": (
        "Id",
        "It has no id, so no arm can be drawn for it.",
        "It has an id, or needs none because everyone gets the winner.",
    ),
    "not_started": ("Start", "The experiment has not started.", "The experiment has started."),
    "holdout": ("Holdout", "It is held out.", "It is not held out."),
    "decision": ("Earlier decision", "It was enrolled earlier.", "No earlier decision applies."),
    "audience": ("Audience", "It is outside the audience.", "It is in the audience."),
    "layer": ("Layer", "It is outside this test’s part of the layer.", "No layer keeps it out."),
    "paused": ("Pause", "The experiment is paused.", "The experiment is not paused."),
    "ended": ("End", "The experiment ended with no winner.", "The experiment still serves arms."),
    "traffic": ("Traffic", "It is outside the traffic.", "It is within the traffic."),
    "winner": ("Winner", "It gets the winner.", "There is no winner yet."),
    "crawler": ("Crawler", "It is a known crawler, so it is not enrolled.", "It is not a crawler."),
    "draw": ("Draw", "It would be enrolled, with an arm drawn at the present split.", ""),
}
VISITORS = {
    "": "A person, or your server",
    "crawler": "A known crawler, through a browser key",
    "no_id": "Someone with no id, or who gave no consent",
}


class Attribute(Struct, frozen=True, kw_only=True):
    """A row of the form. An attribute with an empty value is not sent."""

    name: str = ""
    value: str = ""


class Trial(Struct, frozen=True, kw_only=True):
    attributes: dict[str, Any]
    placement: Placement
    # For an experiment that has not started: the unit's place if it had.
    once_started: Placement | None
    # By step: what to say of this unit in place of the step's usual words.
    notes: dict[str, str]


@page("GET", "/experiments/<key>/try")
def try_a_unit(visit: Visit, key: str) -> Response:
    detail, unit = overview.detail(visit, key), request.args.get("unit")
    rows = fields.read_rows(Attribute, request.args, "attributes.")
    rows = [row for row in rows if (row.name + row.value).strip()]
    who, trial, error = request.args.get("who", ""), None, None
    try:
        trial = None if unit is None else _trial(visit, key, unit, who, rows)
    except Refusal as refusal:
        error = refusal
    return render_experiment(
        "trying.html",
        detail,
        error.status if error else 200,
        error=error,
        unit=unit or "",
        rows=rows or _suggested(detail.experiment),
        blank=Attribute(),
        trial=trial,
        steps=STEPS,
        who=who,
        visitors=VISITORS,
    )


def _trial(visit: Visit, key: str, unit: str, who: str, rows: Sequence[Attribute]) -> Trial:
    has_id = who != "no_id"
    entries = {"experiment": key, "attributes": _attributes(rows)}
    entries |= {"unit": Entry(unit)} if has_id else {}
    attributes = Submission(entries).checked(ChooseRequest).attributes or {}
    unit = unit if has_id else ""
    case, placement = try_unit(visit, key, unit, attributes, is_crawler=who == "crawler")
    later = _started(case) if placement.step == "not_started" else None
    notes = dict(_notes(case, placement))
    return Trial(attributes=attributes, placement=placement, once_started=later, notes=notes)


def _notes(case: Case, placement: Placement) -> Iterator[tuple[str, str]]:
    experiment, visitor = case.experiment, case.visitor
    definition = experiment.definition
    if visitor.id not in experiment.pins and (arm := definition.overrides.get(visitor.id)):
        yield "override", f"Its pin to {named(arm)} is ignored, because that arm was removed."
    if placement.step == "traffic" and definition.ramp and not experiment.ended:
        for number, traffic in enumerate(definition.ramp.steps, start=1):
            if within_traffic(experiment.salt, case.unit.root, traffic):
                where = f"step {number}, {in_percent(traffic)}"
                yield "traffic", f"It is outside the traffic until the ramp reaches {where}."
                break
    if placement.step == "winner" and experiment.exceptions:
        attribute = definition.exception_attribute or ""
        value = label(visitor.attributes.get(attribute))
        has = f"Its {named(attribute)} is {'not given' if value is None else named(value)}"
        if value in experiment.exceptions:
            yield "winner", f"{has}, which is an exception to the winner."
        else:
            yield "winner", f"{has}, so no exception applies, and it gets the winner."


def _started(case: Case) -> Placement:
    begun = structs.replace(case.experiment, state="running")
    return structs.replace(case, experiment=begun).place(max(begun.started_at, begun.created_at))


def _attributes(rows: Sequence[Attribute]) -> Compound:
    found: dict[str, Entry] = {}
    faults = {}
    for number, row in enumerate(rows):
        at_name, name = f"attributes[{number}].name", lists.single(row.name, what="name")
        if name.fault:
            faults[at_name] = name.fault
        elif row.value.strip():
            if name.value in found:
                faults[at_name] = "this attribute is given already."
            value = lists.texts(row.value)
            if not value.fault and len(value.value) == 1:
                value = Entry(value.value[0])
            found[name.value] = value.at(f"attributes[{number}].value", at_name)
    return Compound(found, faults)


def _suggested(experiment: ExperimentView) -> list[Attribute]:
    names = [row.attribute for row in audiences.rows_of(experiment.audience)]
    if experiment.stop.by_segment or experiment.exceptions:
        names.append(lists.typed([experiment.exception_attribute or ""]))
    return [Attribute(name=name) for name in dict.fromkeys(names)]
