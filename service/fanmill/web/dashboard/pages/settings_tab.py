"""The Settings tab. Each card saves only the fields that were edited in it.

Each field comes with what it `was` when shown, which tells an edit from a colleague's change.
Whether an edit is allowed is for `app.management` to say.
"""

from collections.abc import Callable, Iterable
from typing import Any

import msgspec
from flask import Response, request
from msgspec import UNSET, Struct
from werkzeug.wrappers import Response as AnyResponse

from fanmill.app.management import changes, confirmation, versions
from fanmill.app.management.plan import check_new_arm
from fanmill.app.management.specs import Change, NewArm
from fanmill.app.parsing import convert
from fanmill.app.reports import overview
from fanmill.app.reports.overview import Detail
from fanmill.domain.arms import Arm
from fanmill.domain.errors import Refusal, Stale
from fanmill.policies import Fixed
from fanmill.web.dashboard.forms import fields
from fanmill.web.dashboard.forms.conflicts import Overtaken, clash, only_at
from fanmill.web.dashboard.forms.controls import Group, Plain, Setting, Weight, has_rate
from fanmill.web.dashboard.forms.experiment_form import ArmFields
from fanmill.web.dashboard.forms.settings import (
    AUDIENCE,
    DESCRIPTION,
    OVERRIDES,
    RAMP,
    RECORD,
    START,
    STEERING,
    TRAFFIC,
    stop_rules,
)
from fanmill.web.dashboard.forms.submission import Entry, Submission, WrongFields
from fanmill.web.dashboard.pages.experiments import render_experiment
from fanmill.web.dashboard.routing import Visit, go_to, page

# A change may land between our reading the experiment and our writing it. We then look again.
ATTEMPTS = 3


class Card(Struct, frozen=True):
    """`relies_on` gives what else must be as it was seen, for the fields to mean the same."""

    settings: Callable[[Detail], tuple[Setting, ...]]
    relies_on: Callable[[Detail], object]

    def seen(self, detail: Detail) -> str:
        return versions.digest(self.relies_on(detail))

    def stored(self, detail: Detail) -> Group:
        experiment = _plain(detail)
        return Group.of(self.settings(detail), experiment).fitting(experiment)


def _is_open(detail: Detail) -> bool:
    return detail.report.state in ("running", "paused")


def _weights(detail: Detail) -> dict[str, float]:
    """The active arms', under a fixed policy."""
    policy, active = detail.experiment.policy, _active(detail)
    return policy.weights_of(active) if isinstance(policy, Fixed) else {}


def _active(detail: Detail) -> list[str]:
    return [arm.key for arm in detail.report.arms if arm.state == "active"]


def _split(detail: Detail) -> object:
    """A weight is a share only beside all the others."""
    return _is_open(detail), _active(detail), _weights(detail)


def _contest(detail: Detail) -> object:
    """A new arm takes a share of the split, and withdraws a proposal."""
    return _split(detail), detail.report.proposal


def _served(detail: Detail) -> object:
    return _is_open(detail), detail.report.winner, detail.control


def _ramped(detail: Detail) -> object:
    """Setting the traffic ends a ramp, so the person must have seen that there is one."""
    return _served(detail), detail.experiment.ramp is not None


def _weight_settings(detail: Detail) -> tuple[Setting, ...]:
    return tuple(Weight(f"weights.{key}", key, default=1.0) for key in _weights(detail))


def _override_settings(detail: Detail) -> tuple[Setting, ...]:
    return (OVERRIDES.among(arm.key for arm in detail.experiment.arms),)


CARDS = {
    "traffic": Card(lambda _: (TRAFFIC, *STEERING), relies_on=_ramped),
    "ramp": Card(lambda _: (RAMP,), relies_on=_served),
    "stop": Card(lambda detail: stop_rules(_active(detail)), relies_on=_is_open),
    "weights": Card(_weight_settings, relies_on=_split),
    "arm": Card(lambda _: (), relies_on=_contest),
    "audience": Card(lambda _: (AUDIENCE,), relies_on=_served),
    "overrides": Card(_override_settings, relies_on=lambda _: None),
    "start": Card(lambda _: (START,), relies_on=lambda detail: detail.report.state),
    "description": Card(lambda _: (DESCRIPTION, *RECORD), relies_on=lambda _: None),
}


@page("GET", "/experiments/<key>/settings")
def settings(visit: Visit, key: str) -> Response:
    return _page(overview.detail(visit, key))


@page("POST", f"/experiments/<key>/settings/<any({', '.join(CARDS)}):part>", role="editor")
def save(visit: Visit, key: str, part: str) -> AnyResponse:
    for _ in range(ATTEMPTS):
        detail = overview.detail(visit, key)
        try:
            done = _add_arm(visit, detail) if part == "arm" else _change(visit, detail, part)
        except Stale:
            continue
        except Refusal as refusal:
            return _page(detail, part, refusal)
        if done == "concluded":
            return go_to(".results", key=key, done=done)
        return go_to(".settings", key=key, done=done, _anchor=part)
    return _page(overview.detail(visit, key), part, Overtaken(visit, key))


def _change(visit: Visit, detail: Detail, part: str) -> str:
    """Gives the name of the message that follows."""
    key, experiment = detail.experiment.key, _plain(detail)
    is_rate, stored = has_rate(experiment), CARDS[part].stored(detail)
    was, typed = _was(stored), _typed(stored)
    entries = _nested(typed.settings, typed.entries(is_rate=is_rate))
    sent, faults = Submission(entries), dict[str, str]()
    try:
        sent.checked(Change)
    except WrongFields as refusal:
        faults |= refusal.fields
    edited = (one for one in stored.settings if typed.differs(stored, one))
    changed = [one for one in edited if faults or _is_new(one.value_in(sent.body), one, experiment)]
    if not (changed or faults) and was.read(request.form) != was:
        # What was edited is already so, as after a double click.
        return "saved"
    clashes = {one.path: clash(one, experiment) for one in changed if was.differs(stored, one)}
    if clashes or request.form.get("seen") != CARDS[part].seen(detail):
        raise Overtaken(visit, key, clashes | faults)
    with sent:
        sent.checked(Change)
        if not changed:
            return "unchanged"
        body = _nested(changed, {one.name: one.value_in(sent.body) for one in changed})
        confirmed = "end" in request.form
        after = confirmation.patch(_as_read(visit, detail), detail, body, confirmed=confirmed)
    return "concluded" if after.ended and _is_open(detail) else "saved"


def _nested(settings: Iterable[Setting], by_name: Plain) -> dict[str, Any]:
    body: dict[str, Any] = {}
    for one in settings:
        table = body.setdefault(one.path.partition(".")[0], {}) if "." in one.path else body
        table[one.name] = by_name[one.name]
    return body


def _is_new(value: object, setting: Setting, experiment: Plain) -> bool:
    """As JSON, since in Python `True == 1`."""
    return fields.typed_json(value) != fields.typed_json(setting.value_in(experiment))


def _was(stored: Group) -> Group:
    return stored.filled(request.form, prefix="was.")


def _typed(stored: Group) -> Group:
    """The fields that were edited, over the others as they are now."""
    was = _was(stored)
    sent = was.read(request.form)
    edited = (one for one in stored.settings if sent.differs(was, one))
    names = (name for one in edited for name in one.controls)
    return stored.filled({name: sent.texts[name] for name in names})


def _add_arm(visit: Visit, detail: Detail) -> str:
    experiment, typed = detail.experiment, fields.read(ArmFields, request.form)
    weight, weights = fields.weight(typed.weight), _weights(detail)
    if len(set(weights.values())) > 1:
        weight = fields.required(weight)
    elif weights and weight.value is UNSET and getattr(experiment.policy, "weights", None):
        # The API's default is a mean that counts the arms that are out, and so may not be even.
        weight = Entry(next(iter(weights.values())))
    sent = Submission(typed.entries() | {"weight": weight})
    if request.form.get("seen") != CARDS["arm"].seen(detail):
        try:
            new = sent.checked(NewArm)
        except WrongFields as refusal:
            raise Overtaken(visit, experiment.key, refusal.fields) from None
        is_there = Arm(new.key, new.payload) in experiment.arms
        if is_there and new.weight in (None, weights.get(new.key)):
            # A double click sends the form twice.
            return "added"
        raise Overtaken(visit, experiment.key)
    with sent:
        # Asked apart from the weight, so that a wrong weight hides no other fault.
        check_new_arm(experiment.arms, convert(Submission(typed.entries()).body, Arm))
    with sent:
        changes.add_arm(_as_read(visit, detail), experiment.key, sent.checked(NewArm))
    return "added"


def _as_read(visit: Visit, detail: Detail) -> versions.Conditional:
    return only_at(visit, versions.version(detail.experiment, detail.report))


def _plain(detail: Detail) -> Plain:
    return {**msgspec.to_builtins(detail.experiment), "weights": _weights(detail)}


def _page(detail: Detail, refused: str | None = None, refusal: Refusal | None = None) -> Response:
    stored = {part: card.stored(detail) for part, card in CARDS.items()}
    return render_experiment(
        "settings.html",
        detail,
        refusal.status if refusal else 200,
        stored=stored,
        typed=stored | ({refused: _typed(stored[refused])} if refused else {}),
        seen={part: card.seen(detail) for part, card in CARDS.items()},
        new_arm=fields.read(ArmFields, request.form) if refused == "arm" else ArmFields(),
        weights=_weights(detail),
        errors={refused: refusal},
    )
