"""The steps that steer an experiment, most of which ask first."""

from collections.abc import Callable
from contextlib import suppress

from flask import Response, request
from msgspec import Struct
from werkzeug.wrappers import Response as AnyResponse

from fanmill.app.call import Call
from fanmill.app.management import changes, confirmation, lifecycle
from fanmill.app.management.specs import Winner
from fanmill.app.reports import overview
from fanmill.app.reports.overview import Detail
from fanmill.domain.allocation import State
from fanmill.domain.errors import Conflict, NotFound, Refusal, Stale
from fanmill.web.dashboard.display import schedule
from fanmill.web.dashboard.forms import exceptions, fields
from fanmill.web.dashboard.forms.conflicts import Overtaken, only_at
from fanmill.web.dashboard.forms.submission import Entry, Submission, WrongFields
from fanmill.web.dashboard.pages.experiments import render_experiment
from fanmill.web.dashboard.routing import Visit, from_htmx, go_to, page


class Action(Struct, frozen=True):
    """A step that a person takes. `done` names the message that is shown afterwards.

    A step with `reached` is taken only if the experiment is still as it was seen. If not, `reached`
    says whether it is already as asked, as after a double click. The steps that take
    units away from the variants have none: nobody's edit may stand in their way.
    """

    take: Callable[[Call, str], object]
    done: str
    reached: Callable[[Detail], bool] | None = None


def _conclude(call: Call, key: str) -> None:
    note = _note()
    with _winner() as sent:
        asked = sent.checked(Winner)
        after = lifecycle.conclude(call, key, asked.winner, note=note, exceptions=asked.exceptions)
    conclusion = after.allocation.conclusion
    if note and conclusion and conclusion.note != note:
        words = "that arm has won already, and a note is kept only with a new winner."
        raise WrongFields({"note": words})


def _winner() -> Submission:
    winner, own = request.form.get("winner", ""), exceptions.entries(request.form)
    return Submission({"winner": winner, "note": Entry(_note()), "exceptions": own})


def _note() -> str:
    return fields.lines(request.form.get("note", "")).strip()


def _has_won(detail: Detail) -> bool:
    status = detail.report
    noted = status.conclusion and status.conclusion.note
    asked, served = _winner().body, detail.experiment.exceptions
    own = {v: arm for v, arm in asked.get("exceptions", served).items() if arm != status.winner}
    return status.winner == asked["winner"] and _note() in ("", noted) and own == served


def _remove_arm(call: Call, key: str) -> None:
    changes.remove_arm(call, key, request.values.get("arm", ""))


def _is_removed(detail: Detail) -> bool:
    key = request.values.get("arm")
    return any(arm.key == key and arm.state == "removed" for arm in detail.report.arms)


def _extend(call: Call, key: str) -> None:
    """The form names the new duration, so that sending it twice adds only one week."""
    detail = overview.detail(call, key)
    if not _is_offered(detail):
        raise Conflict("The duration cannot be extended in this way. See Settings.")
    confirmation.patch(call, detail, {"stop": {"duration_seconds": _seconds()}}, confirmed=False)


def _seconds() -> float:
    return request.form.get("seconds", 0.0, type=float)


def _is_offered(detail: Detail) -> bool:
    offer, present = schedule.extension(detail), detail.experiment.stop.duration_seconds or 0
    return offer is not None and present < _seconds() <= offer.seconds


def _is_extended(detail: Detail) -> bool:
    return not detail.report.result and detail.experiment.stop.duration_seconds == _seconds()


def _is(state: State) -> Callable[[Detail], bool]:
    return lambda detail: detail.report.state == state


def _delete(call: Call, key: str) -> None:
    if request.form.get("confirm", "").strip() != key:
        raise WrongFields({"confirm": f"type `{key}` to delete it."})
    # It is gone already after a double click.
    with suppress(NotFound):
        lifecycle.delete(call, key)


ACTIONS = {
    "start": Action(lifecycle.start, "started", _is("running")),
    "pause": Action(lifecycle.pause, "paused"),
    "stop": Action(lifecycle.send_to_control, "stopped"),
    "resume": Action(lifecycle.resume, "resumed", _is("running")),
    "extend": Action(_extend, "extended", _is_extended),
    "conclude": Action(_conclude, "concluded", _has_won),
    "remove_arm": Action(_remove_arm, "removed", _is_removed),
    "archive": Action(lifecycle.archive, "archived", _is("archived")),
    "delete": Action(_delete, "deleted", lambda detail: False),
}
_ACTION_PATH = f"/experiments/<key>/<any({', '.join(ACTIONS)}):step>"


@page("GET", _ACTION_PATH, role="editor")
def ask(visit: Visit, key: str, step: str) -> Response:
    return _question(visit, key, step)


@page("POST", _ACTION_PATH, role="editor")
def take(visit: Visit, key: str, step: str) -> AnyResponse:
    action = ACTIONS[step]
    try:
        action.take(only_at(visit, request.form.get("seen", "")) if action.reached else visit, key)
    except Stale:
        if not (action.reached and action.reached(overview.detail(visit, key))):
            return _question(visit, key, step, Overtaken(visit, key))
    except Refusal as refusal:
        return _question(visit, key, step, refusal)
    if step == "delete":
        return go_to(".experiments", done=action.done)
    return go_to(".settings" if step == "remove_arm" else ".results", key=key, done=action.done)


def _question(visit: Visit, key: str, step: str, refusal: Refusal | None = None) -> Response:
    detail = overview.detail(visit, key)
    return render_experiment(
        "question.html",
        detail,
        refusal.status if refusal else 200,
        step=step,
        error=refusal,
        exceptions=exceptions.offered(detail, request.form),
        in_dialog=from_htmx(),
    )
