"""The admin API's routes for shared metrics, and for the summary of ended tests."""

from functools import partial

from flask import Blueprint

from fanmill.app.call import Call
from fanmill.app.management import shared_metrics
from fanmill.app.management.shared_metrics import SharedMetric, SharedMetricList
from fanmill.app.reports import metric_uses
from fanmill.app.reports.metric_uses import EffectList
from fanmill.app.reports.summary import Summary, SummaryQuery, summary
from fanmill.web.api import endpoint

blueprint = Blueprint("shared", __name__, url_prefix="/admin")

reads = partial(endpoint, blueprint, "GET", role="viewer")
# Every team may measure a shared metric's event, so no team may choose which those are.
edits = partial(endpoint, blueprint, role="editor", whole=True)


@reads("/metrics")
def list_shared_metrics(call: Call) -> SharedMetricList:
    """List the shared metrics, by key."""
    return shared_metrics.list_metrics(call)


@edits("POST", "/metrics", status=201)
def create_shared_metric(call: Call, body: SharedMetric) -> SharedMetric:
    """Create a shared metric, which experiments may then name in place of a definition."""
    return shared_metrics.save(call, body.named(), may_replace=False)


@reads("/metrics/<name>")
def get_shared_metric(call: Call, name: str) -> SharedMetric:
    """Read a shared metric."""
    return shared_metrics.get(call, name)


@edits("PUT", "/metrics/<name>")
def save_shared_metric(call: Call, name: str, body: SharedMetric) -> SharedMetric:
    """Create or replace a shared metric. No experiment that has started changes."""
    return shared_metrics.save(call, body.named(name), may_replace=True)


@edits("DELETE", "/metrics/<name>", status=204)
def delete_shared_metric(call: Call, name: str) -> None:
    """Delete a shared metric. Experiments keep their copies of it."""
    shared_metrics.delete(call, name)


@reads("/metrics/<name>/effects")
def list_metric_effects(call: Call, name: str) -> EffectList:
    """List the experiments that use a shared metric, each with its effect on it."""
    shared_metrics.get(call, name)
    return metric_uses.list_effects(call, name)


@reads("/summary")
def get_summary(call: Call, query: SummaryQuery) -> Summary:
    """Count the tests that ended in a period, and estimate what their winners add up to."""
    return summary(call, query)
