"""The pages for shared metrics: the list, one metric with its tests, and the form."""

from contextlib import suppress
from typing import Any

from flask import Response, request
from werkzeug.wrappers import Response as AnyResponse

from fanmill.app.data.event_names import event_names
from fanmill.app.management import defaults, shared_metrics
from fanmill.app.management.shared_metrics import SharedMetric
from fanmill.app.reports import metric_uses
from fanmill.domain.errors import NotFound, Refusal
from fanmill.engine.marks import shared_in
from fanmill.web.dashboard.forms.shared_metric_form import SharedMetricForm, in_words
from fanmill.web.dashboard.forms.submission import Submission
from fanmill.web.dashboard.pages.effect_chart import lay_out
from fanmill.web.dashboard.routing import Visit, from_htmx, go_to, page, render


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
    return _form(visit, SharedMetricForm(), name=None)


@page("POST", "/new-shared-metric", role="editor", whole=True)
def add_shared_metric(visit: Visit) -> AnyResponse:
    return _save(visit, name=None)


@page("GET", "/shared-metrics/<name>/edit", role="editor", whole=True)
def edit_shared_metric(visit: Visit, name: str) -> Response:
    return _form(visit, SharedMetricForm.of(shared_metrics.as_written(visit, name)), name=name)


@page("POST", "/shared-metrics/<name>/edit", role="editor", whole=True)
def change_shared_metric(visit: Visit, name: str) -> AnyResponse:
    return _save(visit, name=name)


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


def _save(visit: Visit, *, name: str | None) -> AnyResponse:
    form = SharedMetricForm.read(request.form)
    try:
        with Submission(form.entries()) as sent:
            metric = sent.checked(SharedMetric).named(name)
            shared_metrics.save(
                visit, metric, may_replace=name is not None or _is_repeat(visit, metric)
            )
    except Refusal as refusal:
        return _form(visit, form, name=name, refusal=refusal)
    return go_to(".shared_metric", name=metric.key, done="saved")


def _is_repeat(visit: Visit, metric: SharedMetric) -> bool:
    """Whether this very metric exists already, as after a form that was sent twice."""
    return metric.filled() in shared_metrics.list_metrics(visit).metrics


def _form(
    visit: Visit, form: SharedMetricForm, *, name: str | None, refusal: Refusal | None = None
) -> Response:
    return render(
        "shared_metric_form.html",
        refusal.status if refusal else 200,
        name=name,
        form=form,
        error=form.placed(refusal),
        event_names=event_names(visit).event_names,
    )


def _context(visit: Visit) -> dict[str, Any]:
    return {
        "in_words": in_words,
        "in_defaults": shared_in(defaults.partial_experiment(defaults.read(visit))),
        "may_share": visit.may_everywhere("editor"),
    }
