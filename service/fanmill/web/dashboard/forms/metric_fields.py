"""The reward, the further metrics and the segments, as they are typed."""

from typing import Any, Self

from msgspec import Struct, structs

from fanmill.app.reanalysis.questions import Reanalysis
from fanmill.app.reports.answers import ExperimentView
from fanmill.domain.covariates import MAX_COVARIATES, Covariate
from fanmill.domain.metrics import SMALLEST_SCALE, ExtraMetric, Metric
from fanmill.engine.design import MAX_METRICS
from fanmill.web.dashboard.forms import fields, lists
from fanmill.web.dashboard.forms.fields import Form, typed
from fanmill.web.dashboard.forms.validation import Check


class CovariateFields(Struct, frozen=True, kw_only=True):
    """`source` is `event` or `attribute`, or empty for a place that is not used."""

    source: str = ""
    name: str = ""
    days: str = "30"

    @classmethod
    def of(cls, covariate: Covariate) -> Self:
        if covariate.event:
            return cls(source="event", name=covariate.event, days=typed(covariate.days))
        return cls(source="attribute", name=lists.typed([covariate.attribute or ""]))

    def value(self, path: str) -> dict[str, Any]:
        check, field = Check(), f"{path}.event"
        if self.source == "attribute":
            return {"attribute": lists.single(self.name, field, what="name", longest=100)}
        event = check(fields.name, self.name, field)
        days = check(fields.given_number, self.days, f"{path}.days")
        return check.done({"event": event, "days": days})


class MetricFields(Struct, frozen=True, kw_only=True):
    """What a wrong guess would spoil starts empty, and has to be chosen."""

    type: str = "binary"
    goal: str = ""
    event: str = ""
    window_seconds: str = ""
    window_unit: str = "hours"
    grace_seconds: str = ""
    grace_unit: str = "days"
    silence: str = "default"
    default: str = ""
    aggregation: str = ""
    rate_aggregation: str = "first"
    numeric_aggregation: str = "sum"
    min: str = ""
    max: str = ""
    sigma: str = ""
    key: str = ""
    margin: str = ""
    # A metric is itself a row of the form, so its covariates have three fixed places.
    source_0: str = ""
    name_0: str = ""
    days_0: str = "30"
    source_1: str = ""
    name_1: str = ""
    days_1: str = "30"
    source_2: str = ""
    name_2: str = ""
    days_2: str = "30"

    @classmethod
    def of(cls, metric: Metric) -> Self:
        window, unit = fields.typed_time(metric.window_seconds)
        extra = metric if isinstance(metric, ExtraMetric) else None
        # Left empty, a further metric's would be the reward's.
        grace, grace_unit = fields.typed_time(metric.grace_seconds or (0 if extra else None))
        margin = extra.guardrail.margin if extra and extra.guardrail else None
        covariates = {
            f"{name}_{place}": text
            for place, one in enumerate(metric.covariates or ())
            for name, text in structs.asdict(CovariateFields.of(one)).items()
        }
        return cls(
            type=metric.type,
            goal=metric.goal,
            event=metric.event,
            window_seconds=window,
            window_unit=unit,
            grace_seconds=grace,
            grace_unit=grace_unit,
            silence="left_out" if metric.default is None else "default",
            default=typed(metric.default),
            aggregation="" if metric.type in ("binary", "numeric") else metric.aggregation,
            numeric_aggregation=metric.aggregation if metric.type == "numeric" else "sum",
            rate_aggregation=metric.aggregation if metric.type == "binary" else "first",
            min=typed(metric.min),
            max=typed(metric.max),
            sigma=typed(metric.sigma),
            key=extra.key if extra and extra.key != extra.event else "",
            margin=typed(margin, percent=metric.type == "binary"),
            **covariates,
        )

    @property
    def is_rate(self) -> bool:
        return self.type == "binary"

    @property
    def is_numeric(self) -> bool:
        return self.type == "numeric"

    @property
    def is_per_event(self) -> bool:
        return self.is_numeric and self.numeric_aggregation == "per_event"

    @property
    def covariates(self) -> list[CovariateFields]:
        names = CovariateFields.__struct_fields__
        return [
            CovariateFields(**{name: getattr(self, f"{name}_{place}") for name in names})
            for place in range(MAX_COVARIATES)
        ]

    def scale(self, path: str) -> dict[str, Any]:
        """The fields of the other types are hidden, so whatever they hold is left out."""
        check = Check()
        own = {
            "bounded": {"min": self.min.strip() or "0", "max": self.max},
            "numeric": {"min": self.min, "max": self.max},
            "sub_gaussian": {"sigma": self.sigma},
        }.get(self.type, {})
        read = fields.number if self.is_numeric else fields.given_number
        scale = {name: check(read, text, f"{path}.{name}") for name, text in own.items()}
        low, high, sigma = scale.get("min"), scale.get("max"), scale.get("sigma")
        if low is not None and high is not None and high - low < SMALLEST_SCALE:
            check.fail(f"{path}.max", f"expected more than the lowest, {fields.said(low)}.")
        if sigma is not None and sigma < SMALLEST_SCALE:
            check.fail(f"{path}.sigma", f"expected at least {fields.said(SMALLEST_SCALE)}.")
        return check.done(scale)

    def window(self, path: str) -> float | None:
        """Left empty, a further metric's is the reward's."""
        field = f"{path}.window_seconds"
        seconds = fields.seconds(self.window_seconds, self.window_unit, field)
        return fields.required(seconds, field) if path == "reward" else seconds

    def grace(self, path: str) -> float | None:
        return fields.seconds(self.grace_seconds, self.grace_unit, f"{path}.grace_seconds")

    def value(self, path: str) -> dict[str, Any]:
        check = Check()
        scale = check(self.scale, path) or {}
        by_type = {"binary": self.rate_aggregation, "numeric": self.numeric_aggregation}
        aggregation = by_type.get(self.type, self.aggregation)
        if not aggregation:
            check.fail(f"{path}.aggregation", "choose one. Revenue is usually added up.")
        if not self.goal:
            check.fail(f"{path}.goal", "choose one. For errors or latency, lower is better.")
        found = {
            "type": self.type,
            "goal": self.goal,
            "event": check(fields.optional_name, self.event, f"{path}.event"),
            "window_seconds": check(self.window, path),
            "grace_seconds": check(self.grace, path),
            "default": check(self._default, f"{path}.default", scale.get("min"), scale.get("max")),
            "aggregation": aggregation,
            "covariates": [
                check(one.value, f"{path}.covariates[{place}]")
                for place, one in enumerate(self.covariates)
                if one.source and self.is_numeric and not self.is_per_event
            ],
        }
        return check.done(found | scale)

    def extra_value(self, path: str) -> dict[str, Any]:
        check, field = Check(), f"{path}.guardrail.margin"
        margin = check(fields.amount, self.margin, field, is_rate=self.is_rate)
        if margin is not None and self.is_numeric:
            why = "a guardrail needs a range, or rare and large harm would be cleared unseen."
            check.fail(field, f"{why} Change the type, or leave this empty.")
        own = {
            "event": check(fields.name, self.event, f"{path}.event"),
            "key": check(fields.optional_name, self.key, f"{path}.key"),
            "guardrail": None if margin is None else {"margin": margin},
        }
        return check.done((check(self.value, path) or {}) | own)

    def _default(self, field: str, low: float | None, high: float | None) -> float | None:
        if self.is_per_event:
            return 0
        if self.silence == "left_out":
            return None
        default = fields.number(self.default, field)
        if self.is_numeric and not default:
            # Its limits only clip what comes, so silence may be 0 outside them.
            return 0
        if default is None:
            # As in the API, 0 goes without saying only where it is the lowest outcome.
            if self.is_rate or (self.type == "bounded" and not low):
                return 0
            raise fields.wrong(field, "expected the outcome of a unit for which nothing comes.")
        if self.is_rate and default not in (0, 1):
            raise fields.wrong(field, "expected 0 for no, or 1 for yes.")
        if low is not None and high is not None and not low <= default <= high:
            ends = f"{fields.said(low)} to {fields.said(high)}"
            raise fields.wrong(field, f"expected a number within the range, {ends}.")
        if low is not None and default < low:
            raise fields.wrong(field, f"expected 0, or at least the lowest, {fields.said(low)}.")
        if high is not None and default > high:
            raise fields.wrong(field, f"expected 0, or at most the highest, {fields.said(high)}.")
        return default


class Measures(Struct, frozen=True, kw_only=True):
    """The part of a form that says what is measured."""

    reward: MetricFields = MetricFields(goal="maximize", window_seconds="1")
    metrics: tuple[MetricFields, ...] = ()
    segments: tuple[str, ...] = ()

    @staticmethod
    def typed_in(form: Form) -> dict[str, Any]:
        """Rows that were left blank are dropped."""
        metrics = fields.read_rows(MetricFields, form, "metrics.")
        return {
            "reward": fields.read(MetricFields, form, "reward."),
            "metrics": tuple(metric for metric in metrics if metric != MetricFields()),
            "segments": tuple(filter(None, map(str.strip, form.getlist("segments")))),
        }

    @staticmethod
    def shown_of(found: ExperimentView | Reanalysis) -> dict[str, Any]:
        return {
            "reward": MetricFields.of(found.reward),
            "metrics": tuple(map(MetricFields.of, found.metrics)),
            "segments": found.segments,
        }

    def measures(self, check: Check) -> dict[str, Any]:
        metrics = {f"metrics[{n}]": metric for n, metric in enumerate(self.metrics)}
        segments = {f"segments[{n}]": name for n, name in enumerate(self.segments)}
        found = {
            "reward": check(self.reward.value, "reward"),
            "metrics": [check(metric.extra_value, path) for path, metric in metrics.items()],
            "segments": [check(fields.name, name, path) for path, name in segments.items()],
        }
        check.distinct(
            ((f"{path}.key", m.key.strip() or m.event.strip()) for path, m in metrics.items()),
            "another metric is called {}. Give this one a name of its own.",
        )
        check.distinct(segments.items(), "the attribute {} is named already.")
        for path in list(metrics)[MAX_METRICS:]:
            check.fail(f"{path}.event", f"an experiment has {MAX_METRICS} metrics at most.")
        return found
