"""The form for a new experiment."""

from flask import Response, request
from werkzeug.wrappers import Response as AnyResponse

from fanmill.app.managing import manage
from fanmill.app.reporting import overview
from fanmill.domain.errors import Refusal
from fanmill.web.dashboard.forms import ArmFields, ExperimentForm, MetricFields
from fanmill.web.dashboard.pages import Visit, go_to, page, render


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
    try:
        made = manage.create(visit, form.spec())
    except Refusal as refusal:
        return _form(form, refusal)
    return go_to(".results", key=made.key, done="created")


def _form(form: ExperimentForm, refusal: Refusal | None = None) -> Response:
    return render(
        "new.html",
        refusal.status if refusal else 200,
        form=form,
        error=refusal,
        blank_arm=ArmFields(),
        blank_metric=MetricFields(),
    )
