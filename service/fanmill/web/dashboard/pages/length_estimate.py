"""What the experiment in the form can find, and how long it will take."""

import re

import gevent
from flask import Response, request
from msgspec.structs import replace

from fanmill.app.management.shared import read_shared
from fanmill.domain.errors import Invalid
from fanmill.domain.layers import Layer
from fanmill.domain.metrics import MetricSpec
from fanmill.domain.ramp import Ramp
from fanmill.engine.experiment import Experiment
from fanmill.lab.plan import Plan, plan
from fanmill.lab.plan_request import PlanRequest
from fanmill.policies import Fixed
from fanmill.web.dashboard.forms import fields
from fanmill.web.dashboard.forms.experiment_form import ExperimentForm, PlanFields
from fanmill.web.dashboard.forms.metric_fields import MetricFields
from fanmill.web.dashboard.forms.settings import BY_PATH
from fanmill.web.dashboard.forms.submission import Entry, Submission, WrongFields
from fanmill.web.dashboard.routing import Visit, page, render

# The fields that the estimate reads, by their paths. {} stands for the number of a row.
LABELS = {path: setting.label for path, setting in BY_PATH.items()} | {
    "baseline": "The control’s present rate or mean",
    "lift": "Lift to find",
    "per_day": "Units a day",
    "sd": "Standard deviation",
    "buyers": "Units that buy",
    "variance_reduction": "Variance that covariates remove",
    "confidence": "Confidence",
    "arms": "Arms",
    "arms[].weight": "Weight of arm {}",
    "metrics[].window_seconds": "Window of metric {}",
    "reward.window_seconds": "Window",
    "metrics[].grace_seconds": "Grace of metric {}",
    "reward.grace_seconds": "Grace",
    "layer.share": "Share of the layer",
    "ramp.step_seconds": "Time per step",
    "reward.min": "Lowest",
    "reward.max": "Highest",
    "reward.sigma": "Sigma",
    "policy.rule": "Rule",
    "policy.floor": "Floor",
    "policy.epsilon": "Epsilon",
    "policy.decay_scale": "Decay scale",
    "policy.pulls_per_arm": "Outcomes per arm",
    "policy.horizon": "Horizon",
    "policy.gap": "Expected gap",
}


class _Question(PlanRequest, frozen=True, kw_only=True):
    """With the windows of the reward and the guardrails: no arm wins until all have outcomes."""

    reward: MetricSpec = MetricSpec()
    metrics: tuple[MetricSpec, ...] = ()
    layer: Layer | None = None
    ramp: Ramp | None = None


@page("POST", "/new/plan", role="editor")
def estimate(visit: Visit) -> Response:
    form = _with_shared(visit, ExperimentForm.read(request.form))
    question: PlanRequest | None = None
    found: Plan | Invalid | None = None
    try:
        question = _question(visit, form) if form.plan.baseline.strip() else None
        if question and (question.lift or question.is_timed):
            # In a thread, or this worker's /choose would wait for the simulation.
            found = gevent.get_hub().threadpool.apply(_plan, (question,))
    except Invalid as invalid:
        found = invalid
    if isinstance(found, Invalid):
        return render("plan.html", faults=_faults(found))
    return render("plan.html", faults=[], plan=found, question=question, form=form)


def _with_shared(visit: Visit, form: ExperimentForm) -> ExperimentForm:
    """The form as if its shared metrics had been typed into it."""
    shared = visit.service.database.run(read_shared)
    ticked = (shared.metrics[key] for key in form.shared.metrics if key in shared.metrics)
    form = form.rewarded(shared)
    return replace(form, metrics=(*form.metrics, *map(MetricFields.of, ticked)))


def _plan(question: PlanRequest) -> Plan | Invalid:
    try:
        return plan(question)
    except Invalid as invalid:
        return invalid


def _question(visit: Visit, form: ExperimentForm) -> PlanRequest:
    reward = form.reward
    # The arms may have no keys yet, so they go by their rows.
    arms = [replace(arm, key=str(row)) for row, arm in enumerate(form.arm_rows)]
    traffic = fields.percentage(form.basics.traffic)
    share = fields.required(fields.percentage(form.layer.share))
    in_layer = (form.layer.key + form.layer.share).strip()
    entries = {
        "reward": reward.waits(),
        "metrics": [one.waits() if one.margin.strip() else {} for one in form.metrics],
        **_means(form.plan, reward),
        "goal": Entry(reward.goal),
        "arms": Entry(len(arms)),
        "per_day": fields.whole(form.plan.per_day),
        "traffic": replace(traffic, instead="at 0%, nobody takes part."),
        **form.ramp.filled_in(is_rate=reward.is_rate),
        "layer": {"key": "any", "share": share} if in_layer else {},
        "delta": form.basics.delta(),
        "policy": form.policy.entries(arms, is_rate=reward.is_rate),
        "stop": form.stop_entries(),
    }
    submission = Submission(entries)
    question = submission.checked(_Question)
    own = question.reward.resolve(event="")
    metrics = (
        one.resolve(event="", window_seconds=own.window_seconds, grace_seconds=own.grace_seconds)
        for one in question.metrics
    )
    written = submission.body.get("stop", ())
    question = question.with_defaults(written, window_seconds=own.window_seconds)
    wait = max(one.wait_millis for one in (own, *metrics)) / 1000
    reach = (question.layer.share if question.layer else 1) * (1 - _held_out(visit, form.holdout))
    # The duration begins at a ramp's last step.
    enrolled = question.ramp.steps[-1] if question.ramp else question.traffic
    return replace(question, window_seconds=wait, traffic=enrolled * reach)


def _held_out(visit: Visit, key: str) -> float:
    """The share of units that a holdout keeps out of the tests under it."""
    found = visit.service.catalog.refresh().entries.get(key) if key and visit.sees(key) else None
    if not isinstance(found, Experiment) or found.ended:
        return 0.0
    definition = found.definition
    if not isinstance(definition.policy, Fixed):
        return 0.0
    held, *others = definition.policy.weights_of(arm.key for arm in definition.arms).values()
    return definition.traffic * held / (held + sum(others))


def _means(typed: PlanFields, reward: MetricFields) -> dict[str, Entry]:
    baseline = fields.amount(typed.baseline, is_rate=reward.is_rate)
    lift = fields.percentage(typed.lift, most=10_000)
    # The form asks for an improvement, and the planner for a change with its sign.
    is_typed = isinstance(baseline.value, float) and isinstance(lift.value, float)
    if is_typed and (reward.goal == "minimize") == (baseline.value > 0):
        lift = replace(lift, value=-lift.value)
    if reward.is_numeric:
        sd, words = fields.number(typed.sd), "give this, or the share of units that buy, or both."
        scale = {
            "sd": sd if typed.buyers.strip() else fields.required(sd, words),
            "buyers": fields.percentage(typed.buyers),
            "variance_reduction": fields.percentage(typed.variance_reduction),
        }
    else:
        scale = {n: fields.required(one).at(f"reward.{n}") for n, one in reward.scale().items()}
    return {"baseline": baseline, "lift": lift, **scale}


def _faults(invalid: Invalid) -> list[str]:
    """The estimate stands apart from the fields, so it names each as the form does."""
    if not isinstance(invalid, WrongFields):
        return [invalid.detail]
    named = (f"{_label(path)}: {words}" for path, words in invalid.fields.items())
    return [*named, *invalid.unplaced]


def _label(path: str) -> str:
    row = re.search(r"\[(\d+)]", path)
    label = LABELS.get(re.sub(r"\[\d+]", "[]", path), path)
    return label.format(int(row[1]) + 1) if row else label
