"""The pages for shared metrics: the list, one metric with its tests, and the form."""

from contextlib import suppress
from typing import Any

from flask import Response, request
from werkzeug.wrappers import Response as AnyResponse

from fanmill.app.data.event_names import event_names
from fanmill.app.management import defaults, shared_metrics
from fanmill.app.management.shared_metrics import SharedMetric
from fanmill.app.reports import metric_uses
from fanmill.domain.errors import Conflict, NotFound, Refusal
from fanmill.engine.marks import shared_in
from fanmill.web.dashboard.forms.merging import FormMerge, as_drawn
from fanmill.web.dashboard.forms.shared_metric_form import SharedMetricForm, in_words
from fanmill.web.dashboard.forms.submission import Submission
from fanmill.web.dashboard.pages.effect_chart import lay_out
from fanmill.web.dashboard.routing import Visit, from_htmx, go_to, page, render

_GONE = (
    "The metric has been deleted, so nothing was saved."
    " What you typed is below, and can be saved as a new shared metric."
)


@page("GET", "/shared-metrics")
def shared_metrics_list(visit: Visit) -> Response:
    return render(
        "shared_metrics.html",
        metrics=shared_metrics.list_metrics(visit).metrics,
        uses=metric_uses.counts(visit),
        **_context(visit),
    )


@page("GET", "/shared-metrics/<name>")
def shared_metric(visit: Visit, name: str) -> Response:
    metric = shared_metrics.get(visit, name)
    laid = lay_out(metric_uses.list_effects(visit, name).effects)
    return render("shared_metric.html", metric=metric, laid=laid, **_context(visit))


# Not under `/shared-metrics/`, since a metric may be called `new`.
@page("GET", "/new-shared-metric", role="editor", whole=True)
def new_shared_metric(visit: Visit) -> Response:
    return _form(visit, SharedMetricForm())


@page("POST", "/new-shared-metric", role="editor", whole=True)
def add_shared_metric(visit: Visit) -> AnyResponse:
    form = SharedMetricForm.read(request.form)
    try:
        return _save(visit, form, name=None)
    except Refusal as refusal:
        return _form(visit, form, refusal)


@page("GET", "/shared-metrics/<name>/edit", role="editor", whole=True)
def edit_shared_metric(visit: Visit, name: str) -> Response:
    present = _present(visit, name)
    return _form(visit, present, name=name, present=present)


@page("POST", "/shared-metrics/<name>/edit", role="editor", whole=True)
def change_shared_metric(visit: Visit, name: str) -> AnyResponse:
    typed = SharedMetricForm.read(request.form)
    try:
        present = _present(visit, name)
    except NotFound:
        return _form(visit, typed, Conflict(_GONE))
    merge = FormMerge(request.form, typed, present)
    try:
        merge.refuse_clashes()
        return _save(visit, merge.form, name=name)
    except Refusal as refusal:
        return _form(visit, merge.form, refusal, name=name, present=present)


@page("GET", "/shared-metrics/<name>/delete", role="editor", whole=True)
def ask_to_delete_shared_metric(visit: Visit, name: str) -> Response:
    shared_metrics.get(visit, name)
    return render("shared_metric_deletion.html", name=name, in_dialog=from_htmx())


@page("POST", "/shared-metrics/<name>/delete", role="editor", whole=True)
def remove_shared_metric(visit: Visit, name: str) -> AnyResponse:
    # A second click finds it gone.
    with suppress(NotFound):
        shared_metrics.delete(visit, name)
    return go_to(".shared_metrics_list", done="saved")


def _present(visit: Visit, name: str) -> SharedMetricForm:
    return SharedMetricForm.of(shared_metrics.as_written(visit, name))


def _save(visit: Visit, form: SharedMetricForm, *, name: str | None) -> AnyResponse:
    with Submission(form.entries()) as sent:
        metric = sent.checked(SharedMetric).named(name)
        may_replace = name is not None or _is_repeat(visit, metric)
        shared_metrics.save(visit, metric, may_replace=may_replace)
    return go_to(".shared_metric", name=metric.key, done="saved")


def _is_repeat(visit: Visit, metric: SharedMetric) -> bool:
    """Whether this very metric exists already, as after a form that was sent twice."""
    return metric.filled() in shared_metrics.list_metrics(visit).metrics


def _form(
    visit: Visit,
    form: SharedMetricForm,
    refusal: Refusal | None = None,
    *,
    name: str | None = None,
    present: SharedMetricForm | None = None,
) -> Response:
    return render(
        "shared_metric_form.html",
        refusal.status if refusal else 200,
        name=name,
        form=form,
        was=as_drawn(present) if present else {},
        error=form.placed(refusal),
        event_names=event_names(visit).event_names,
    )


def _context(visit: Visit) -> dict[str, Any]:
    return {
        "in_words": in_words,
        "in_defaults": shared_in(defaults.partial_experiment(defaults.read(visit))),
        "may_share": visit.may_everywhere("editor"),
    }
