"""An experiment as it is typed. The forms show these again, so an error loses nothing.

A `value` raises every wrong field at once, in the form's words. The API has the last word.
"""

from typing import Any, Self

from msgspec import Struct, structs, to_builtins

from fanmill.app.management.specs import ExperimentSpec
from fanmill.app.parsing import convert
from fanmill.app.reports.answers import ExperimentView
from fanmill.domain.arms import Arm
from fanmill.domain.layers import Layer
from fanmill.domain.values import MAX_ARMS
from fanmill.engine.experiment import Spec
from fanmill.policies import Fixed
from fanmill.web.dashboard.display import words
from fanmill.web.dashboard.forms import fields
from fanmill.web.dashboard.forms.fields import Form, typed
from fanmill.web.dashboard.forms.metric_fields import Measures, MetricFields
from fanmill.web.dashboard.forms.settings import (
    AUDIENCE,
    OVERRIDES,
    RECORD,
    START,
    STEERING,
    STOP_RULES,
    Group,
)
from fanmill.web.dashboard.forms.validation import Check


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
        check = Check()
        key = check(fields.name, self.key, f"{path}key")
        payload = check(fields.payload, self.payload, f"{path}payload")
        return check.done({"key": key, "payload": payload})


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

    def value(self, arms: list[ArmFields], reward: MetricFields) -> dict[str, Any]:
        check, is_rate = Check(), reward.is_rate
        found: dict[str, Any] = {}
        match self.type:
            case "successive_elimination":
                found["rule"] = self.rule
            case "explore_then_commit":
                found = check(self._exploration, len(arms), is_rate=is_rate) or {}
            case "epsilon_greedy":
                found["epsilon"] = check(fields.percentage, self.epsilon, "policy.epsilon")
                found["decay_scale"] = check(fields.number, self.decay_scale, "policy.decay_scale")
                if self.epsilon.strip() and self.decay_scale.strip():
                    check.fail("policy.decay_scale", "give either this or epsilon.")
            case "thompson":
                found["floor"] = check(fields.percentage, self.floor, "policy.floor")
            case "fixed" if any(arm.weight.strip() for arm in arms):
                found["weights"] = _weights(arms)
        if reward.is_numeric and found.get("rule") == "phased":
            check.fail("policy.rule", "this needs a reward with a range. Choose the other rule.")
        if reward.is_numeric and found.get("gap"):
            check.fail("policy.gap", "this needs a reward with a range. Leave it empty.")
        return check.done({"type": self.type} | {n: v for n, v in found.items() if v is not None})

    def _exploration(self, arms: int, *, is_rate: bool) -> dict[str, Any]:
        check = Check()
        pulls = check(fields.whole, self.pulls_per_arm, "policy.pulls_per_arm")
        horizon = check(fields.whole, self.horizon, "policy.horizon")
        gap = check(fields.amount, self.gap, "policy.gap", is_rate=is_rate)
        if bool(self.pulls_per_arm.strip()) == bool(self.horizon.strip()):
            check.fail("policy.pulls_per_arm", "give either this or a horizon.")
        if horizon and horizon < arms:
            check.fail("policy.horizon", f"expected at least the number of arms, {arms}.")
        if gap and not self.horizon.strip():
            check.fail("policy.gap", "this goes with a horizon: give one, or leave this empty.")
        return check.done({"pulls_per_arm": pulls, "horizon": horizon, "gap": gap})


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
        if not 0.5 <= confidence <= 1 - 1e-12:
            words = "expected a percentage from 50 to below 100, such as 95."
            raise fields.wrong("confidence", words)
        return fields.rest_of(confidence)


class PlanFields(Typed, frozen=True, kw_only=True):
    baseline: str = ""
    lift: str = "10"
    per_day: str = ""
    sd: str = ""
    buyers: str = ""
    variance_reduction: str = ""


class LayerFields(Typed, frozen=True, kw_only=True):
    key: str = ""
    share: str = ""

    @classmethod
    def of(cls, layer: Layer | None) -> Self:
        return cls(key=layer.key, share=typed(layer.share, percent=True)) if layer else cls()

    def value(self) -> dict[str, Any] | None:
        if not (self.key + self.share).strip():
            return None
        check = Check()
        key = check(fields.name, self.key, "layer.key")
        if (share := check(fields.percentage, self.share, "layer.share")) is None:
            check.fail("layer.share", "expected the percentage of all units that this test gets.")
        return check.done({"key": key, "share": share})


class ExperimentForm(Measures, frozen=True, kw_only=True):
    basics: Basics = Basics()
    arms: tuple[ArmFields, ...] = (ArmFields(key="control"), ArmFields())
    policy: PolicyFields = PolicyFields()
    steering: Group = Group.of(STEERING)
    stop: Group = Group.of(STOP_RULES)
    audience: Group = Group.of((AUDIENCE,))
    overrides: Group = Group.of((OVERRIDES,))
    start: Group = Group.of((START,))
    record: Group = Group.of(RECORD)
    holdout: str = ""
    layer: LayerFields = LayerFields()
    plan: PlanFields = PlanFields()

    @classmethod
    def groups(cls) -> dict[str, Any]:
        """Its groups of settings, blank."""
        return {name: one for name, one in structs.asdict(cls()).items() if isinstance(one, Group)}

    @classmethod
    def read(cls, form: Form) -> Self:
        """Rows that were left blank are dropped, but the control's place is never given away."""
        policy = fields.read(PolicyFields, form, "policy.")
        arms = [
            arm
            for row, arm in enumerate(fields.read_rows(ArmFields, form, "arms."))
            if not row or (arm.key + arm.payload + arm.weight * (policy.type == "fixed")).strip()
        ]
        return cls(
            basics=fields.read(Basics, form),
            arms=tuple(arms),
            policy=policy,
            **cls.typed_in(form),
            **{name: one.read(form) for name, one in cls.groups().items()},
            holdout=form.get("holdout", ""),
            layer=fields.read(LayerFields, form, "layer."),
            plan=fields.read(PlanFields, form, "plan."),
        )

    @classmethod
    def of(cls, experiment: ExperimentView, *, key: str, without: set[str]) -> Self:
        """It keeps the reward's event, so the app's tracking feeds a clone too."""
        pinned = {unit: arm for unit, arm in experiment.overrides.items() if arm not in without}
        plain = to_builtins(experiment) | {"overrides": pinned}
        groups: dict[str, Any] = {
            name: Group.of(one.settings, plain) for name, one in cls.groups().items()
        }
        return cls(
            basics=structs.replace(Basics.of(experiment), key=key),
            arms=tuple(arm for arm in _arm_fields(experiment) if arm.key not in without),
            policy=PolicyFields.of(experiment),
            **cls.shown_of(experiment) | groups,
            holdout=experiment.holdout or "",
            layer=LayerFields.of(experiment.layer),
        )

    @property
    def arm_rows(self) -> tuple[ArmFields, ...]:
        """There are always two, so that a missing arm has a field to be asked for in."""
        return self.arms + (ArmFields(),) * (2 - len(self.arms))

    @property
    def has_limits(self) -> bool:
        """Whether the traffic, the confidence, a grace, the steering or a stop rule is set."""
        blank = structs.replace(self.basics, key="", description="") == Basics()
        blank &= not self.reward.grace_seconds
        return not (blank and self.steering.is_blank and self.stop.is_blank)

    @property
    def is_targeted(self) -> bool:
        """Whether anything says who takes part, or when."""
        blank = all(group.is_blank for group in (self.audience, self.overrides, self.start))
        return not blank or bool(self.holdout) or self.layer != LayerFields()

    def spec(self) -> Spec:
        check, is_rate = Check(), self.reward.is_rate
        arms = {f"arms[{n}].": arm for n, arm in enumerate(self.arm_rows)}
        body = {
            "key": check(fields.name, self.basics.key, "key"),
            "description": check(fields.prose, self.basics.description, "description"),
            "arms": [check(arm.value, path) for path, arm in arms.items()],
            **self.measures(check),
            "policy": check(self.policy.value, list(self.arm_rows), self.reward),
            "delta": check(self.basics.delta_value),
            "traffic": check(self.basics.traffic_value),
            "stop": check(self.stop.value, is_rate=is_rate),
            "holdout": check(fields.optional_name, self.holdout, "holdout"),
            "layer": check(self.layer.value),
        }
        among = OVERRIDES.among(filter(None, (arm.key.strip() for arm in self.arms)))
        for group in (
            self.audience,
            Group((among,), self.overrides.texts),
            self.start,
            self.record,
        ):
            body |= check(group.value, is_rate=is_rate) or {}
        check.distinct(
            ((f"{path}key", arm.key.strip()) for path, arm in arms.items()),
            "another arm is called {}. Give each its own key.",
        )
        for path in list(arms)[MAX_ARMS:]:
            check.fail(f"{path}key", f"an experiment has {MAX_ARMS} arms at most.")
        # Which settings fit depends on the rest, which the API must first have found to be sound.
        fitting = self.steering.fitting(to_builtins(convert(check.done(body), ExperimentSpec)))
        return body | fitting.value(is_rate=is_rate)


def _arm_fields(experiment: ExperimentView) -> list[ArmFields]:
    policy, keys = experiment.policy, (arm.key for arm in experiment.arms)
    given = policy.weights_of(keys) if isinstance(policy, Fixed) and policy.weights else {}
    return [ArmFields.of(arm, given.get(arm.key)) for arm in experiment.arms]


def _weights(arms: list[ArmFields]) -> dict[str, Any]:
    check = Check()
    found = {
        arm.key.strip(): check(fields.weight, arm.weight, f"arms[{row}].weight")
        for row, arm in enumerate(arms)
    }
    return check.done(found)
