"""An experiment as it is typed. A refused form shows these texts again, so nothing is lost."""

from collections.abc import Sequence
from typing import Any, Self

from msgspec import Struct, structs

from fanmill.app.management.copies import Shared
from fanmill.engine.experiment import Spec
from fanmill.web.dashboard.forms import fields
from fanmill.web.dashboard.forms.controls import Group, Plain, has_rate
from fanmill.web.dashboard.forms.fields import Form, typed
from fanmill.web.dashboard.forms.metric_fields import Measures, MetricFields
from fanmill.web.dashboard.forms.settings import (
    AUDIENCE,
    BY_SEGMENT,
    DURATION,
    OVERRIDES,
    RAMP,
    RECORD,
    START,
    STEERING,
    STOP_RULES,
    WHOLE_WEEKS,
    stop_rules,
)
from fanmill.web.dashboard.forms.shared_choices import SharedChoices
from fanmill.web.dashboard.forms.submission import Compound, Entry


class Typed(Struct, frozen=True, kw_only=True):
    """The base of the structs of strings here."""


class ArmFields(Typed, frozen=True, kw_only=True):
    key: str = ""
    payload: str = ""
    weight: str = ""

    @classmethod
    def of(cls, arm: Plain, weights: Plain) -> Self:
        payload = "" if arm.get("payload") is None else fields.typed_json(arm["payload"])
        return cls(key=arm["key"], payload=payload, weight=typed(weights.get(arm["key"])))

    def entries(self) -> dict[str, Entry]:
        return {"key": fields.text(self.key), "payload": fields.payload(self.payload)}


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
    def of(cls, spec: Spec) -> Self:
        percents = ("epsilon", "floor", *(["gap"] if has_rate(spec) else []))
        return cls(
            **{
                name: value if isinstance(value, str) else typed(value, percent=name in percents)
                for name, value in spec.get("policy", {}).items()
                if name in cls.__struct_fields__
            }
        )

    @property
    def has_own_schedule(self) -> bool:
        is_phased = (self.type, self.rule) == ("successive_elimination", "phased")
        return is_phased or self.type == "explore_then_commit"

    def entries(self, arms: Sequence[ArmFields], *, is_rate: bool) -> dict[str, Any]:
        """The controls of the other policies are hidden, so whatever they hold is left out."""
        own: dict[str, Any] = {}
        match self.type:
            case "successive_elimination":
                if self.rule == "anytime":
                    return {}
                own["rule"] = Entry(self.rule)
            case "explore_then_commit":
                own["pulls_per_arm"] = fields.whole(self.pulls_per_arm)
                own["horizon"] = fields.whole(self.horizon)
                own["gap"] = fields.amount(self.gap, is_rate=is_rate)
            case "epsilon_greedy":
                own["epsilon"] = fields.percentage(self.epsilon)
                own["decay_scale"] = fields.number(self.decay_scale)
            case "thompson":
                own["floor"] = fields.percentage(self.floor)
            case "fixed" if any(arm.weight.strip() for arm in arms):
                weights = own["weights"] = {}
                for row, arm in enumerate(arms):
                    weight = fields.required(fields.weight(arm.weight))
                    weights.setdefault(arm.key.strip(), weight.at(f"arms[{row}].weight"))
        return {"type": self.type} | own


class Basics(Typed, frozen=True, kw_only=True):
    key: str = ""
    description: str = ""
    confidence: str = ""
    traffic: str = ""

    @classmethod
    def of(cls, spec: Spec) -> Self:
        return cls(
            key=spec["key"],
            description=spec.get("description", ""),
            confidence=typed(spec.get("delta") and fields.rest_of(spec["delta"]), percent=True),
            traffic=typed(spec.get("traffic"), percent=True),
        )

    def delta(self) -> Entry:
        entry = fields.percentage(self.confidence).at("confidence")
        if not isinstance(entry.value, float):
            return entry
        # The error rate's upper limit is the confidence's lower one.
        words = "expected a percentage from 50 to below 100, such as 95."
        return structs.replace(entry, value=fields.rest_of(entry.value), instead=words)


class CopiedAmounts(Typed, frozen=True, kw_only=True):
    """The amounts that a form was opened with, and the type of reward whose units they are in."""

    type: str = ""
    tolerance: str = ""
    gap: str = ""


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
    def of(cls, layer: Plain | None) -> Self:
        return cls(key=layer["key"], share=typed(layer["share"], percent=True)) if layer else cls()

    def entries(self) -> dict[str, Entry]:
        return {"key": fields.text(self.key), "share": fields.percentage(self.share)}


class ExperimentForm(Measures, frozen=True, kw_only=True):
    basics: Basics = Basics()
    arms: tuple[ArmFields, ...] = (ArmFields(key="control"), ArmFields())
    policy: PolicyFields = PolicyFields()
    shared: SharedChoices = SharedChoices()
    ramp: Group = Group.of((RAMP,))
    by_segment: Group = Group.of((BY_SEGMENT,))
    steering: Group = Group.of(STEERING)
    stop: Group = Group.of(STOP_RULES)
    audience: Group = Group.of((AUDIENCE,))
    overrides: Group = Group.of((OVERRIDES,))
    start: Group = Group.of((START,))
    record: Group = Group.of(RECORD)
    holdout: str = ""
    layer: LayerFields = LayerFields()
    plan: PlanFields = PlanFields()
    copied: CopiedAmounts = CopiedAmounts()
    # The parts of the installation's defaults that the form was drawn with. See `defaults.py`.
    offered: tuple[str, ...] = ()

    @classmethod
    def groups(cls) -> dict[str, Any]:
        """The form's groups of settings, blank."""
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
            shared=_in_order(SharedChoices.read(form)),
            **{name: one.read(form) for name, one in cls.groups().items()},
            holdout=form.get("holdout", ""),
            layer=fields.read(LayerFields, form, "layer."),
            plan=fields.read(PlanFields, form, "plan."),
            copied=fields.read(CopiedAmounts, form, "copied."),
            offered=tuple(form.getlist("offered")),
        )

    @classmethod
    def of(cls, spec: Spec) -> Self:
        """From a spec as it was written, so that a field that was left out stays empty."""
        groups: dict[str, Any] = {
            name: Group.of(one.settings, spec) for name, one in cls.groups().items()
        }
        weights = spec.get("policy", {}).get("weights") or {}
        form = cls(
            basics=Basics.of(spec),
            arms=tuple(ArmFields.of(arm, weights) for arm in spec["arms"]),
            policy=PolicyFields.of(spec),
            **cls.shown_of(spec | {"metrics": SharedChoices.own_metrics(spec)}) | groups,
            shared=_in_order(SharedChoices.of(spec)),
            holdout=spec.get("holdout") or "",
            layer=LayerFields.of(spec.get("layer")),
        )
        tolerance, gap = form.stop.texts["stop.tolerance"], form.policy.gap
        copied = CopiedAmounts(type=form.reward.type, tolerance=tolerance, gap=gap)
        return structs.replace(form, copied=copied)

    def rewarded(self, shared: Shared) -> Self:
        """With a shared reward's definition in the hidden controls of the form's own."""
        chosen = shared.metrics.get(self.shared.reward)
        return structs.replace(self, reward=MetricFields.of(chosen)) if chosen else self

    @property
    def arm_rows(self) -> tuple[ArmFields, ...]:
        """There are always two, so that a missing arm has a field to be asked for in."""
        return self.arms + (ArmFields(),) * (2 - len(self.arms))

    @property
    def arm_keys(self) -> list[str]:
        return [key for arm in self.arms if (key := arm.key.strip())]

    @property
    def duration(self) -> Group:
        return Group((DURATION,), self.stop.texts)

    @property
    def other_stop_rules(self) -> Group:
        return Group(stop_rules(self.arm_keys), self.stop.texts).without(DURATION)

    @property
    def has_limits(self) -> bool:
        """Whether the traffic, a ramp, the confidence, a grace, the steering or a rule is set."""
        blank = structs.replace(self.basics, key="", description="") == Basics()
        blank &= self.ramp.is_blank and bool(self.shared.reward or not self.reward.grace_seconds)
        return not (blank and self.steering.is_blank and self.other_stop_rules.is_blank)

    @property
    def is_targeted(self) -> bool:
        """Whether anything says who takes part, or when."""
        blank = all(group.is_blank for group in (self.audience, self.overrides, self.start))
        return not blank or bool(self.holdout) or self.layer != LayerFields()

    @property
    def in_old_units(self) -> list[str]:
        """The controls that still hold an amount which was meant for another type of reward."""
        if self.copied.type in ("", self.reward.type):
            return []
        gap = self.policy.gap if self.policy.type == "explore_then_commit" else ""
        pairs = {
            "stop.tolerance": (self.stop.texts["stop.tolerance"], self.copied.tolerance),
            "policy.gap": (gap, self.copied.gap),
        }
        return [path for path, (now, was) in pairs.items() if was and now.strip() == was]

    def stop_entries(self) -> dict[str, Entry | Compound]:
        """The controls that the policy rules out are hidden, so whatever they hold is left out."""
        hidden = (DURATION, WHOLE_WEEKS) if self.policy.has_own_schedule else ()
        return self.stop.without(*hidden).filled_in(is_rate=self.reward.is_rate)

    def entries(self) -> dict[str, Any]:
        is_rate, measures = self.reward.is_rate, self.measures()
        stop = self.stop_entries() | self.by_segment.filled_in(is_rate=is_rate)
        overrides = Group((OVERRIDES.among(self.arm_keys),), self.overrides.texts)
        old_units = (
            "this was set for another type of reward, in other units."
            " Change it, empty it, or send the form again to keep it."
        )
        entries = {
            "key": fields.text(self.basics.key),
            "description": fields.text(self.basics.description),
            "arms": [arm.entries() for arm in self.arm_rows],
            **measures,
            **self.shared.entries(reward=measures["reward"], metrics=measures["metrics"]),
            "policy": self.policy.entries(self.arm_rows, is_rate=is_rate),
            "delta": self.basics.delta(),
            "traffic": fields.percentage(self.basics.traffic),
            "stop": Compound(stop, dict.fromkeys(self.in_old_units, old_units)),
            "holdout": fields.text(self.holdout),
            "layer": self.layer.entries(),
        }
        for group in (self.ramp, self.steering, self.audience, overrides, self.start, self.record):
            entries |= group.filled_in(is_rate=is_rate)
        return entries


def _in_order(chosen: SharedChoices) -> SharedChoices:
    """The order of the ticks is no edit."""
    return structs.replace(chosen, metrics=tuple(sorted(chosen.metrics)))
