"""A shared metric as it is typed, and as it is said in a list."""

from typing import Any, Self

from msgspec import Struct

from fanmill.app.figures import Units
from fanmill.app.management.shared_metrics import SharedMetric
from fanmill.app.wording import duration
from fanmill.domain.errors import Refusal
from fanmill.web.dashboard.forms import fields
from fanmill.web.dashboard.forms.fields import Form
from fanmill.web.dashboard.forms.metric_fields import MetricFields
from fanmill.web.dashboard.forms.submission import WrongFields

# The metric's controls are those of an experiment's further metric, whose paths have a prefix.
_PATH = "metric"


class SharedMetricForm(Struct, frozen=True, kw_only=True):
    metric: MetricFields = MetricFields()
    description: str = ""

    @classmethod
    def of(cls, metric: SharedMetric) -> Self:
        return cls(metric=MetricFields.of(metric.document()), description=metric.description)

    @classmethod
    def read(cls, form: Form) -> Self:
        description = fields.lines(form.get("description", ""))
        return cls(metric=fields.read(MetricFields, form, "metrics."), description=description)

    def entries(self) -> dict[str, Any]:
        entries = self.metric.further_entries(_PATH)
        unnamed = "name the event that your app reports, such as purchase."
        event = fields.required(entries["event"], unnamed)
        return entries | {"event": event, "description": fields.text(self.description)}

    @staticmethod
    def placed(refusal: Refusal | None) -> Refusal | None:
        """The refusal, with each fault under the path of its control."""
        if not isinstance(refusal, WrongFields):
            return refusal
        faults = refusal.fields.items()
        marked = {f"{_PATH}.{path.removeprefix(f'{_PATH}.')}": words for path, words in faults}
        return WrongFields(marked, refusal.unplaced)


def in_words(metric: SharedMetric) -> str:
    """Such as "The event refund within 7 days, lower is better. A guardrail, with a margin of…"."""
    within = f" within {duration(metric.window_seconds)}" if metric.window_seconds else ""
    kind = {
        "sum": "The sum of",
        "mean": "Each unit’s mean of",
        "per_event": "The mean of every",
    }.get(metric.aggregation or "", f"The {metric.aggregation} value of")
    if metric.over is not None:
        kind = f"The share of values over {fields.said(metric.over)} in"
    elif metric.type == "binary":
        kind = "The rate of"
    better = "higher" if metric.goal == "maximize" else "lower"
    words = f"{kind} `{metric.event}`{within}, {better} is better."
    if metric.guardrail is None:
        return words
    margin = Units(metric.resolve(event="")).amount(metric.guardrail.margin)
    return f"{words} A guardrail, with a margin of {margin}."
