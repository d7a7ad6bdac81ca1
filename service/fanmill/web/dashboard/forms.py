"""An experiment as it is typed. The forms show these again, so an error loses nothing.

They only translate: what is allowed is for the API's own structs to say.
"""

from statistics import fmean
from typing import Any, Self

from msgspec import Struct, structs

from fanmill.app.managing.specs import ExperimentSpec
from fanmill.app.parsing import convert
from fanmill.app.reporting.answers import ExperimentView
from fanmill.domain.arms import Arm
from fanmill.domain.errors import Invalid
from fanmill.domain.metrics import ExtraMetric, Metric
from fanmill.domain.stop import StopRules
from fanmill.web.dashboard import fields, words
from fanmill.web.dashboard.fields import Form, typed


class Typed(Struct, frozen=True, kw_only=True):
    """The base of the structs of strings here."""


class ArmFields(Typed, frozen=True, kw_only=True):
    key: str = ""
    payload: str = ""
    weight: str = ""

    @classmethod
    def of(cls, arm: Arm, weight: float | None) -> Self:
        payload = "" if arm.payload is None else fields.typed_json(arm.payload)
        return cls(key=arm.key, payload=payload, weight=typed(weight))

    def value(self, path: str) -> dict[str, Any]:
        return {
            "key": fields.name(self.key, f"{path}key"),
            "payload": fields.payload(self.payload, f"{path}payload"),
        }


class MetricFields(Typed, frozen=True, kw_only=True):
    type: str = "binary"
    goal: str = "maximize"
    event: str = ""
    window_seconds: str = ""
    window_unit: str = "hours"
    silence: str = "default"
    default: str = "0"
    aggregation: str = "first"
    min: str = "0"
    max: str = ""
    sigma: str = ""
    key: str = ""
    margin: str = ""

    @classmethod
    def of(cls, metric: Metric) -> Self:
        window, unit = fields.typed_time(metric.window_seconds)
        extra = metric if isinstance(metric, ExtraMetric) else None
        margin = extra.guardrail.margin if extra and extra.guardrail else None
        return cls(
            type=metric.type,
            goal=metric.goal,
            event=metric.event,
            window_seconds=window,
            window_unit=unit,
            silence="left_out" if metric.default is None else "default",
            default=typed(metric.default or 0),
            aggregation=metric.aggregation,
            min=typed(metric.min or 0),
            max=typed(metric.max),
            sigma=typed(metric.sigma),
            key=extra.key if extra and extra.key != extra.event else "",
            margin=typed(margin, percent=metric.type == "binary"),
        )

    @property
    def is_rate(self) -> bool:
        return self.type == "binary"

    def value(self, path: str) -> dict[str, Any]:
        """The fields of the other types are hidden, so whatever they hold is left out."""
        own = {"bounded": ["min", "max"], "sub_gaussian": ["sigma"]}.get(self.type, [])
        default = None
        if self.silence != "left_out":
            default = fields.given_number(self.default, f"{path}.default")
        window = fields.seconds(self.window_seconds, self.window_unit, f"{path}.window_seconds")
        return {
            "type": self.type,
            "goal": self.goal,
            "event": self.event.strip() or None,
            "window_seconds": window,
            "default": default,
            "aggregation": self.aggregation,
            **{name: fields.given_number(getattr(self, name), f"{path}.{name}") for name in own},
        }

    def extra_value(self, path: str) -> dict[str, Any]:
        margin = fields.amount(self.margin, f"{path}.guardrail.margin", is_rate=self.is_rate)
        return self.value(path) | {
            "event": fields.name(self.event, f"{path}.event"),
            "key": self.key.strip() or None,
            "guardrail": None if margin is None else {"margin": margin},
        }


class StopFields(Typed, frozen=True, kw_only=True):
    tolerance: str = ""
    relative_tolerance: str = ""
    min_seconds: str = ""
    min_unit: str = "days"
    max_seconds: str = ""
    max_unit: str = "days"
    max_decisions: str = ""

    @classmethod
    def of(cls, stop: StopRules, *, is_rate: bool) -> Self:
        least, least_unit = fields.typed_time(stop.min_seconds)
        most, most_unit = fields.typed_time(stop.max_seconds)
        return cls(
            tolerance=typed(stop.tolerance, percent=is_rate),
            relative_tolerance=typed(stop.relative_tolerance, percent=True),
            min_seconds=least,
            min_unit=least_unit,
            max_seconds=most,
            max_unit=most_unit,
            max_decisions=typed(stop.max_decisions),
        )

    def value(self, *, is_rate: bool) -> dict[str, Any]:
        relative = fields.percentage(self.relative_tolerance, "stop.relative_tolerance")
        return {
            "tolerance": fields.amount(self.tolerance, "stop.tolerance", is_rate=is_rate),
            "relative_tolerance": relative,
            "min_seconds": fields.seconds(self.min_seconds, self.min_unit, "stop.min_seconds"),
            "max_seconds": fields.seconds(self.max_seconds, self.max_unit, "stop.max_seconds"),
            "max_decisions": fields.whole(self.max_decisions, "stop.max_decisions"),
        }


class PolicyFields(Typed, frozen=True, kw_only=True):
    type: str = "successive_elimination"
    rule: str = "anytime"
    pulls_per_arm: str = ""
    horizon: str = ""
    gap: str = ""
    epsilon: str = ""
    decay_scale: str = ""
    floor: str = ""

    @classmethod
    def of(cls, experiment: ExperimentView) -> Self:
        percents = ("epsilon", "floor", *(["gap"] if experiment.reward.type == "binary" else []))
        settings = {
            name: value if isinstance(value, str) else typed(value, percent=name in percents)
            for name, value in structs.asdict(experiment.policy).items()
            if name in cls.__struct_fields__
        }
        return cls(type=words.policy_type(experiment.policy), **settings)

    def value(self, arms: list[ArmFields], *, is_rate: bool) -> dict[str, Any]:
        settings: dict[str, Any] = {}
        match self.type:
            case "successive_elimination":
                settings["rule"] = self.rule
            case "explore_then_commit":
                if bool(self.pulls_per_arm.strip()) == bool(self.horizon.strip()):
                    raise Invalid("`policy.pulls_per_arm`: give either this or a horizon.")
                settings["pulls_per_arm"] = fields.whole(self.pulls_per_arm, "policy.pulls_per_arm")
                settings["horizon"] = fields.whole(self.horizon, "policy.horizon")
                settings["gap"] = fields.amount(self.gap, "policy.gap", is_rate=is_rate)
            case "epsilon_greedy":
                settings["epsilon"] = fields.percentage(self.epsilon, "policy.epsilon")
                settings["decay_scale"] = fields.number(self.decay_scale, "policy.decay_scale")
            case "thompson":
                settings["floor"] = fields.percentage(self.floor, "policy.floor")
            case "fixed" if any(arm.weight.strip() for arm in arms):
                settings["weights"] = weights(arms, strip=True)
        return {"type": self.type} | {name: v for name, v in settings.items() if v is not None}


class Basics(Typed, frozen=True, kw_only=True):
    key: str = ""
    description: str = ""
    confidence: str = "95"
    traffic: str = "100"

    @classmethod
    def of(cls, experiment: ExperimentView) -> Self:
        return cls(
            key=experiment.key,
            description=experiment.description,
            confidence=typed(fields.rest_of(experiment.delta), percent=True),
            traffic=typed(experiment.traffic, percent=True),
        )

    def traffic_value(self) -> float:
        return fields.required(fields.percentage(self.traffic, "traffic"), "traffic")

    def delta_value(self) -> float:
        confidence = fields.required(fields.percentage(self.confidence, "confidence"), "confidence")
        # 0.95 typed for 95% would otherwise run with almost no guarantee.
        if not 0.5 <= confidence < 1:
            raise Invalid("`confidence`: expected a percentage from 50 to below 100, such as 95.")
        return fields.rest_of(confidence)


class PlanFields(Typed, frozen=True, kw_only=True):
    baseline: str = ""
    lift: str = "10"
    per_day: str = ""


class ExperimentForm(Typed, frozen=True, kw_only=True):
    basics: Basics = Basics()
    arms: tuple[ArmFields, ...] = (ArmFields(key="control"), ArmFields())
    policy: PolicyFields = PolicyFields()
    reward: MetricFields = MetricFields(window_seconds="1")
    metrics: tuple[MetricFields, ...] = ()
    segments: tuple[str, ...] = ()
    stop: StopFields = StopFields()
    plan: PlanFields = PlanFields()

    @classmethod
    def read(cls, form: Form) -> Self:
        """Rows that were left blank are dropped."""
        arms = fields.read_rows(ArmFields, form, "arms.")
        metrics = fields.read_rows(MetricFields, form, "metrics.")
        return cls(
            basics=fields.read(Basics, form),
            arms=tuple(arm for arm in arms if (arm.key + arm.payload).strip()),
            policy=fields.read(PolicyFields, form, "policy."),
            reward=fields.read(MetricFields, form, "reward."),
            metrics=tuple(metric for metric in metrics if metric != MetricFields()),
            segments=tuple(filter(None, map(str.strip, form.getlist("segments")))),
            stop=fields.read(StopFields, form, "stop."),
            plan=fields.read(PlanFields, form, "plan."),
        )

    @classmethod
    def clone(cls, experiment: ExperimentView, *, without: set[str]) -> Self:
        """It keeps the reward's event, so the app's tracking feeds the clone too."""
        return cls(
            basics=structs.replace(Basics.of(experiment), key=f"{experiment.key[:95]}-copy"),
            arms=tuple(arm for arm in arm_fields(experiment) if arm.key not in without),
            policy=PolicyFields.of(experiment),
            reward=MetricFields.of(experiment.reward),
            metrics=tuple(map(MetricFields.of, experiment.metrics)),
            segments=experiment.segments,
            stop=StopFields.of(experiment.stop, is_rate=experiment.reward.type == "binary"),
        )

    @property
    def arm_rows(self) -> tuple[ArmFields, ...]:
        """There are always two, so that a missing arm has a field to be asked for in."""
        return self.arms + (ArmFields(),) * (2 - len(self.arms))

    @property
    def has_limits(self) -> bool:
        """Whether the traffic, the confidence or a stop rule has been set."""
        blank = structs.replace(self.basics, key="", description="") == Basics()
        return not (blank and self.stop == StopFields())

    def spec(self) -> ExperimentSpec:
        is_rate = self.reward.is_rate
        body = {
            "key": fields.name(self.basics.key, "key"),
            "description": self.basics.description.strip(),
            "arms": [arm.value(f"arms[{n}].") for n, arm in enumerate(self.arm_rows)],
            "reward": self.reward.value("reward"),
            "policy": self.policy.value(list(self.arms), is_rate=is_rate),
            "metrics": [one.extra_value(f"metrics[{n}]") for n, one in enumerate(self.metrics)],
            "segments": self.segments,
            "delta": self.basics.delta_value(),
            "traffic": self.basics.traffic_value(),
            "stop": self.stop.value(is_rate=is_rate),
        }
        return convert(body, ExperimentSpec)


def arm_fields(experiment: ExperimentView) -> list[ArmFields]:
    given = getattr(experiment.policy, "weights", None) or {}
    added = fmean(given.values()) if given else None
    return [ArmFields.of(arm, given.get(arm.key, added)) for arm in experiment.arms]


def weights(arms: list[ArmFields], *, strip: bool = False) -> dict[str, float]:
    found = {}
    for row, arm in enumerate(arms):
        weight = fields.given_number(arm.weight.strip().removesuffix("%"), f"arms[{row}].weight")
        found[arm.key.strip() if strip else arm.key] = weight
    return found
