"""The reward, the further metrics and the segments, as they are typed."""

from typing import Any, Self

from msgspec import UNSET, Struct, structs

from fanmill.domain.covariates import MAX_COVARIATES
from fanmill.domain.metrics import DEFAULT_WINDOW_SECONDS, RATES
from fanmill.web.dashboard.forms import fields, lists
from fanmill.web.dashboard.forms.controls import Plain
from fanmill.web.dashboard.forms.fields import Form, typed
from fanmill.web.dashboard.forms.submission import Entry

# The reward's default window is shown, so that choosing another unit alone has an effect.
_USUAL_WINDOW = {"window_seconds": DEFAULT_WINDOW_SECONDS}


class CovariateFields(Struct, frozen=True, kw_only=True):
    """`source` is `event` or `attribute`, or empty for a place that is not used."""

    source: str = ""
    name: str = ""
    days: str = "30"

    @classmethod
    def of(cls, covariate: Plain) -> Self:
        if covariate.get("event"):
            return cls(source="event", name=covariate["event"], days=typed(covariate["days"]))
        return cls(source="attribute", name=lists.typed([covariate["attribute"]]))

    def entries(self, path: str) -> dict[str, Entry]:
        if self.source == "attribute":
            return {"attribute": lists.single(self.name, what="name").at(f"{path}.event")}
        event, days = fields.text(self.name), fields.number(self.days)
        return {"event": event.at(f"{path}.event"), "days": days.at(f"{path}.days")}


class MetricFields(Struct, frozen=True, kw_only=True):
    """`goal` and `aggregation` start empty, because a wrong guess would spoil the test."""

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
    over: str = ""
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
    def of(cls, metric: Plain) -> Self:
        """From a metric as it was written, so that a field that was left out stays empty."""
        kind, aggregation = metric.get("type", "binary"), metric.get("aggregation")
        window, unit = fields.typed_time(metric.get("window_seconds"))
        grace, grace_unit = fields.typed_time(metric.get("grace_seconds"))
        margin = (metric.get("guardrail") or {}).get("margin")
        numbers = ("default", "min", "max", "sigma", "over")
        texts = {name: typed(metric.get(name)) for name in numbers}
        if aggregation:
            texts[_aggregation_control(kind)] = aggregation
        for place, one in enumerate(metric.get("covariates", ())):
            cells = structs.asdict(CovariateFields.of(one))
            texts |= {f"{name}_{place}": text for name, text in cells.items()}
        return cls(
            type=kind,
            goal=metric.get("goal", "maximize"),
            event=metric.get("event") or "",
            window_seconds=window,
            window_unit=unit if window else "hours",
            grace_seconds=grace,
            grace_unit=grace_unit,
            silence="left_out" if metric.get("default", 0) is None else "default",
            key=metric.get("key") or "",
            margin=typed(margin, percent=kind in RATES),
            **texts,
        )

    @property
    def is_rate(self) -> bool:
        return self.type in RATES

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

    def scale(self) -> dict[str, Entry]:
        """The controls of the other types are hidden, so whatever they hold is left out."""
        own = {
            "bounded": {"min": self.min.strip() or "0", "max": self.max},
            "numeric": {"min": self.min, "max": self.max},
            "sub_gaussian": {"sigma": self.sigma},
        }.get(self.type, {})
        return {name: fields.number(text) for name, text in own.items()}

    def waits(self) -> dict[str, Entry]:
        return {
            "window_seconds": fields.seconds(self.window_seconds, self.window_unit),
            "grace_seconds": fields.seconds(self.grace_seconds, self.grace_unit),
        }

    def entries(self, path: str) -> dict[str, Any]:
        control = _aggregation_control(self.type)
        aggregation = fields.choice(getattr(self, control), usual=getattr(MetricFields(), control))
        default = Entry(None) if self.silence == "left_out" else fields.number(self.default)
        counting = {"default": UNSET if self.is_per_event else default, "aggregation": aggregation}
        return {
            "event": fields.text(self.event),
            "type": fields.choice(self.type, usual="binary"),
            "goal": fields.choice(self.goal, usual="maximize"),
            **self.waits(),
            **self.scale(),
            **({"over": fields.number(self.over)} if self.type == "share" else counting),
            "covariates": [
                one.entries(f"{path}.covariates[{place}]")
                for place, one in enumerate(self.covariates)
                if one.source and self.is_numeric and not self.is_per_event
            ],
        }

    def further_entries(self, path: str) -> dict[str, Any]:
        unchosen = "choose one. For errors or latency, lower is better."
        return self.entries(path) | {
            "goal": fields.required(fields.text(self.goal), unchosen),
            "key": fields.text(self.key),
            "guardrail": {"margin": fields.amount(self.margin, is_rate=self.is_rate)},
        }


def _aggregation_control(kind: str) -> str:
    return {"binary": "rate_aggregation", "numeric": "numeric_aggregation"}.get(kind, "aggregation")


class Measures(Struct, frozen=True, kw_only=True):
    """The part of a form that says what is measured."""

    reward: MetricFields = MetricFields.of(_USUAL_WINDOW)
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
    def shown_of(spec: Plain) -> dict[str, Any]:
        return {
            "reward": MetricFields.of(_USUAL_WINDOW | spec.get("reward", {})),
            "metrics": tuple(map(MetricFields.of, spec.get("metrics", ()))),
            "segments": tuple(spec.get("segments", ())),
        }

    def measures(self) -> dict[str, Any]:
        reward = self.reward.entries("reward")
        if reward["window_seconds"].value == DEFAULT_WINDOW_SECONDS:
            reward["window_seconds"] = Entry()
        return {
            "reward": reward,
            "metrics": [one.further_entries(f"metrics[{n}]") for n, one in enumerate(self.metrics)],
            "segments": list(map(fields.text, self.segments)),
        }
