"""A release as it is typed: a few of the experiment form's controls, and what they imply."""

from typing import Any, Self

from msgspec import UNSET, structs

from fanmill.app.management.copies import Shared
from fanmill.engine.experiment import Spec
from fanmill.web.dashboard.forms import fields
from fanmill.web.dashboard.forms.controls import Group
from fanmill.web.dashboard.forms.experiment_form import ArmFields, ExperimentForm
from fanmill.web.dashboard.forms.fields import Form
from fanmill.web.dashboard.forms.metric_fields import MetricFields
from fanmill.web.dashboard.forms.ramp_controls import ReleaseSteps
from fanmill.web.dashboard.forms.settings import DURATION, STOP_RULES
from fanmill.web.dashboard.forms.shared_choices import SharedChoices
from fanmill.web.dashboard.forms.submission import Compound, Entry

# The defaults that a release never takes. Another policy would not give the new arm its step's
# share of users, and a tolerance or a budget could ship it before the steps are done.
UNSUITABLE = (
    "policy",
    *(f"stop.{rule}" for rule in ("tolerance", "relative_tolerance")),
    *(f"stop.{rule}" for rule in ("max_seconds", "max_decisions", "by_segment")),
)
_STEPS = ReleaseSteps(
    "ramp", "Steps", "The share of all users who get the new arm. It ends with 50%, then everyone."
)
_GUARDRAILS = (MetricFields(goal="minimize"), MetricFields(type="share", goal="minimize"))


class ReleaseForm(ExperimentForm, frozen=True, kw_only=True):
    arms: tuple[ArmFields, ...] = (ArmFields(key="old"), ArmFields(key="new"))
    ramp: Group = Group.of((_STEPS,), {"ramp": {"steps": [0.02, 0.2, 1], "step_seconds": 86400}})
    stop: Group = Group.of(STOP_RULES, {"stop": {"duration_seconds": 3 * 86400}})

    @classmethod
    def starting_from(cls, usual: Spec) -> Self:
        """With the reward and the shared guardrails of `usual`. It takes other defaults unseen."""
        form = ExperimentForm.of(usual)
        guardrails = [one for one in usual.get("metrics", ()) if one.get("guardrail")]
        shared = SharedChoices.of(usual | {"metrics": guardrails})
        offered = tuple(f"metrics.{key}" for key in shared.metrics)
        return cls(reward=form.reward, shared=shared, offered=offered)

    @classmethod
    def read(cls, form: Form) -> Self:
        """A guardrail that was not filled in is dropped."""
        sent = super().read(form)
        used = tuple(one for one in sent.metrics if (one.event + one.over + one.margin).strip())
        return structs.replace(sent, metrics=used)

    @property
    def guardrail_rows(self) -> list[tuple[MetricFields, str]]:
        """The rows for errors and for slow responses, each with its path."""
        used = {one.type: (one, f"metrics[{n}]") for n, one in enumerate(self.metrics)}
        return [used.get(blank.type, (blank, "unused")) for blank in _GUARDRAILS]

    def entries(self) -> dict[str, Any]:
        entries = super().entries()
        for metric, typed in zip(entries["metrics"], self.metrics, strict=False):
            words = "name the event that your app reports."
            metric["event"] = fields.required(fields.text(typed.event), words)
            words = "give the most harm that you would put up with, such as 0.5."
            metric["guardrail"]["margin"] = fields.required(metric["guardrail"]["margin"], words)
        if not self.shared.reward:
            words = "name an event, such as purchase. Without one, the release cannot ship."
            event = fields.required(fields.text(self.reward.event), words)
            entries["reward"] = {"event": event, **self.reward.waits()}
        if self.ramp.is_blank:
            entries["ramp"] = Entry(fault=f"list the steps, such as {_STEPS.example}.")
        days = fields.required(fields.seconds(self.stop.texts[DURATION.path], "days"))
        new = fields.text(self.arm_rows[1].key).at("arms[1].key")
        return entries | {"stop": {"duration_seconds": days, "default_arm": new}}

    def guarded(self, shared: Shared) -> Compound:
        """A part with no field of its own, which is at fault unless the release has a guardrail."""
        ticked = (shared.metrics.get(key, {}) for key in self.shared.metrics)
        unseen = (one for one in shared.defaults.get("metrics", ()) if isinstance(one, dict))
        is_guarded = self.metrics or any(one.get("guardrail") for one in (*ticked, *unseen))
        words = "a release needs at least one guardrail, or nothing would stop it."
        return Compound(UNSET, {} if is_guarded else {"guardrails": words})
