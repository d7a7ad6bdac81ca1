"""The form for a new experiment."""

from flask import Response, request
from werkzeug.wrappers import Response as AnyResponse

from fanmill.app.managing import manage
from fanmill.app.managing.specs import ExperimentSpec
from fanmill.app.reporting import overview
from fanmill.domain.errors import Conflict, Refusal
from fanmill.web.dashboard import fields
from fanmill.web.dashboard.checking import Check
from fanmill.web.dashboard.forms import ArmFields, ExperimentForm
from fanmill.web.dashboard.metric_fields import MetricFields
from fanmill.web.dashboard.pages import Visit, go_to, page, render

# The same experiment, sent again within this time, is a double click.
REPEAT_MILLIS = 60_000
_TAKEN = "there is already an experiment with this key. Choose another."


@page("GET", "/new", role="editor")
def new_form(visit: Visit) -> Response:
    if key := request.args.get("clone"):
        found = overview.detail(visit, key)
        removed = {arm.key for arm in found.report.arms if arm.state == "removed"}
        return _form(ExperimentForm.clone(found.experiment, without=removed))
    return _form(ExperimentForm())


@page("POST", "/new", role="editor")
def create(visit: Visit) -> AnyResponse:
    form = ExperimentForm.read(request.form)
    key, check = form.basics.key.strip(), Check()
    try:
        if spec := check(form.spec):
            _start(visit, spec)
        elif any(one.key == key for one in visit.listed(visit.service.catalog.refresh())):
            check.fail("key", _TAKEN)
        check.done(spec)
    except Refusal as refusal:
        return _form(form, refusal)
    return go_to(".results", key=key, done="created")


def _start(visit: Visit, spec: ExperimentSpec) -> None:
    try:
        manage.create(visit, spec)
    except Conflict:
        found = visit.service.database.run(lambda connection: visit.stored(connection, spec.key))
        is_new = visit.service.clock.now() - found.created_at < REPEAT_MILLIS
        if not (is_new and found.definition == spec.resolve()):
            raise fields.wrong("key", _TAKEN) from None


def _form(form: ExperimentForm, refusal: Refusal | None = None) -> Response:
    return render(
        "new.html",
        refusal.status if refusal else 200,
        form=form,
        error=refusal,
        blank_arm=ArmFields(),
        blank_metric=MetricFields(),
    )
