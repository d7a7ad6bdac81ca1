"""Steering an experiment: its settings, and the steps that ask first."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

from flask import Response, request
from msgspec import Struct
from werkzeug.wrappers import Response as AnyResponse

from fanmill.app.managing import manage
from fanmill.app.managing.specs import Change, NewArm, StopChange
from fanmill.app.parsing import convert
from fanmill.app.reporting import overview
from fanmill.app.reporting.overview import Detail
from fanmill.domain.errors import Conflict, Invalid, Refusal
from fanmill.domain.values import to_datetime
from fanmill.web.dashboard import fields, forms
from fanmill.web.dashboard.forms import ArmFields, Basics, StopFields
from fanmill.web.dashboard.pages import Visit, from_htmx, go_to, page
from fanmill.web.dashboard.reading import render_experiment


class Action(Struct, frozen=True):
    """`done` names the message that follows it."""

    take: Callable[[Visit, str], object]
    done: str


def _conclude(visit: Visit, key: str) -> None:
    manage.conclude(visit, key, request.form.get("winner", ""))


def _stop(visit: Visit, key: str) -> None:
    control = overview.detail(visit, key).control
    manage.conclude(visit, key, control)


def _remove_arm(visit: Visit, key: str) -> None:
    manage.remove_arm(visit, key, request.form.get("arm", ""))


def _delete(visit: Visit, key: str) -> None:
    if request.form.get("confirm", "").strip() != key:
        raise Invalid(f"`confirm`: type `{key}` to delete it.")
    manage.delete(visit, key)


ACTIONS = {
    "pause": Action(manage.pause, "paused"),
    "resume": Action(manage.resume, "resumed"),
    "conclude": Action(_conclude, "concluded"),
    "stop": Action(_stop, "stopped"),
    "remove_arm": Action(_remove_arm, "removed"),
    "archive": Action(manage.archive, "archived"),
    "delete": Action(_delete, "deleted"),
}
_ACTION_PATH = f"/experiments/<key>/<any({', '.join(ACTIONS)}):step>"


@page("GET", _ACTION_PATH, role="editor")
def ask(visit: Visit, key: str, step: str) -> Response:
    return _question(visit, key, step)


@page("POST", _ACTION_PATH, role="editor")
def take(visit: Visit, key: str, step: str) -> AnyResponse:
    try:
        ACTIONS[step].take(visit, key)
    except Refusal as refusal:
        return _question(visit, key, step, refusal)
    if step == "delete":
        return go_to(".experiments", done=ACTIONS[step].done)
    back = ".settings" if step == "remove_arm" else ".results"
    return go_to(back, key=key, done=ACTIONS[step].done)


@page("GET", "/experiments/<key>/settings")
def settings(visit: Visit, key: str) -> Response:
    return _settings(visit, key)


@page(
    "POST",
    "/experiments/<key>/settings/<any(description, traffic, stop, weights, arm):part>",
    role="editor",
)
def save(visit: Visit, key: str, part: str) -> AnyResponse:
    """Each part is a form of its own, so saving one never undoes a colleague's other change."""
    typed = _typed(part)
    try:
        if isinstance(typed, ArmFields):
            manage.add_arm(visit, key, convert(typed.value(""), NewArm))
        else:
            detail = overview.detail(visit, key)
            is_rate = detail.experiment.reward.type == "binary"
            change = convert({part: _value(part, typed, is_rate=is_rate)}, Change)
            if change.stop and "end" not in request.form:
                _ask_before_ending(detail, change.stop, now=to_datetime(visit.service.clock.now()))
            manage.change(visit, key, change)
    except Refusal as refusal:
        return _settings(visit, key, refusal, **{part: typed})
    return go_to(".settings", key=key, done="added" if part == "arm" else "saved", _anchor=part)


def _ask_before_ending(detail: Detail, stop: StopChange, *, now: datetime) -> None:
    """A slip in a budget would end the experiment for good."""
    age = (now - detail.experiment.created_at).total_seconds()
    budgets = ((stop.max_decisions, detail.report.decisions), (stop.max_seconds, age))
    if any(budget and budget <= spent for budget, spent in budgets):
        raise Conflict(
            "The experiment is already past that limit, so it would end, and could not run again.",
            code="budget_spent",
        )


def _typed(part: str) -> Basics | StopFields | ArmFields | list[ArmFields]:
    match part:
        case "arm":
            return fields.read(ArmFields, request.form)
        case "weights":
            return fields.read_rows(ArmFields, request.form, "arms.")
        case "stop":
            return fields.read(StopFields, request.form, "stop.")
    return fields.read(Basics, request.form)


def _value(part: str, typed: Basics | StopFields | list[ArmFields], *, is_rate: bool) -> Any:
    if isinstance(typed, list):
        return forms.weights(typed)
    if isinstance(typed, StopFields):
        return typed.value(is_rate=is_rate)
    return typed.traffic_value() if part == "traffic" else typed.description.strip()


def _settings(visit: Visit, key: str, refusal: Refusal | None = None, **typed: Any) -> Response:
    detail = overview.detail(visit, key)
    experiment = detail.experiment
    active = {arm.key for arm in detail.report.arms if arm.state == "active"}
    stored = {
        "description": Basics.of(experiment),
        "traffic": Basics.of(experiment),
        "stop": StopFields.of(experiment.stop, is_rate=experiment.reward.type == "binary"),
        "weights": [arm for arm in forms.arm_fields(experiment) if arm.key in active],
        "arm": ArmFields(),
    }
    return render_experiment(
        "settings.html",
        detail,
        refusal.status if refusal else 200,
        typed=stored | typed,
        errors=dict.fromkeys(typed, refusal),
    )


def _question(visit: Visit, key: str, step: str, refusal: Refusal | None = None) -> Response:
    return render_experiment(
        "question.html",
        overview.detail(visit, key),
        refusal.status if refusal else 200,
        step=step,
        error=refusal,
        in_dialog=from_htmx(),
    )
