"""How long the experiment in the form will take."""

import re
from math import sqrt
from typing import Any

import gevent
from flask import Response, request
from msgspec.structs import replace

from fanmill.app.parsing import convert
from fanmill.domain.errors import Invalid
from fanmill.domain.metrics import SMALLEST_SCALE
from fanmill.lab.plan import Plan, PlanRequest, plan
from fanmill.web.dashboard.forms import fields
from fanmill.web.dashboard.forms.experiment_form import ExperimentForm, PlanFields
from fanmill.web.dashboard.forms.metric_fields import MetricFields
from fanmill.web.dashboard.forms.settings import BY_PATH
from fanmill.web.dashboard.forms.validation import Check, blamed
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


@page("POST", "/new/plan", role="editor")
def estimate(visit: Visit) -> Response:
    form = ExperimentForm.read(request.form)
    question: PlanRequest | None = None
    found: Plan | Invalid | None = None
    try:
        if form.plan.baseline.strip() and form.plan.lift.strip():
            question = _question(form)
            # In a thread, or this worker's /choose would wait for the simulation.
            found = gevent.get_hub().threadpool.apply(_plan, (question,))
    except Invalid as invalid:
        found = invalid
    if isinstance(found, Invalid):
        return render("plan.html", faults=_faults(found))
    return render("plan.html", faults=[], plan=found, question=question, form=form)


def _plan(question: PlanRequest) -> Plan | Invalid:
    try:
        return plan(question)
    except Invalid as invalid:
        return invalid


def _question(form: ExperimentForm) -> PlanRequest:
    check, reward = Check(), form.reward
    # The arms may have no keys yet, so they go by their rows.
    arms = [replace(arm, key=str(row)) for row, arm in enumerate(form.arm_rows)]
    # No arm can win until its guardrails have outcomes too.
    guardrails = {f"metrics[{n}]": m for n, m in enumerate(form.metrics) if m.margin.strip()}
    waits = [
        (check(one.window, path) or 0) + (check(one.grace, path) or 0)
        for path, one in ({"reward": reward} | guardrails).items()
    ]
    question = (check(_means, form.plan, reward) or {}) | {
        "arms": len(arms),
        "per_day": check(fields.whole, form.plan.per_day, "per_day"),
        "traffic": check(form.basics.traffic_value),
        "delta": check(form.basics.delta_value),
        "window_seconds": min(max(waits), 90 * 86400) or None,
        "policy": check(form.policy.value, arms, reward),
        "stop": check(form.stop.value, is_rate=reward.is_rate),
    }
    if question["traffic"] == 0:
        check.fail("traffic", "at 0%, nobody takes part.")
    return convert(check.done(question), PlanRequest)


def _means(typed: PlanFields, reward: MetricFields) -> dict[str, Any]:
    """The planner's own errors would ask for shares, where this form takes percentages."""
    check = Check()
    baseline = check(fields.amount, typed.baseline, "baseline", is_rate=reward.is_rate) or 0
    lift = check(fields.percentage, typed.lift, "lift", most=10_000) or 0
    scale = check(_shape, typed, baseline) if reward.is_numeric else check(reward.scale, "reward")
    scale = check.done(scale or {})
    if not (baseline and lift):
        raise fields.wrong("lift", "it is a share of the present mean, so neither may be 0.")
    if (reward.goal == "minimize") == (baseline > 0):
        lift = -lift
    if scale.get("buyers") and not (lift >= -1 and scale["buyers"] * (1 + lift) <= 1):
        words = "with this lift they would lie outside 0% to 100%. Give only the deviation."
        raise fields.wrong("buyers", words)
    if reward.type in ("binary", "bounded"):
        low, high = scale.get("min", 0), scale.get("max", 1)
        if not reward.is_rate and not low < baseline < high:
            raise fields.wrong("baseline", "expected one between the reward’s lowest and highest.")
        if not (baseline < high and low <= baseline * (1 + lift) <= high):
            ends = "0% to 100%" if reward.is_rate else "the reward’s range"
            raise fields.wrong("lift", f"with it, the mean would lie outside {ends}.")
    return {"baseline": baseline, "lift": lift, **scale}


def _shape(typed: PlanFields, baseline: float) -> dict[str, Any]:
    """What stands in for the range that a numeric reward does not have."""
    check = Check()
    sd = check(fields.number, typed.sd, "sd")
    buyers = check(fields.percentage, typed.buyers, "buyers")
    removed = check(fields.percentage, typed.variance_reduction, "variance_reduction", most=99)
    if not (typed.sd + typed.buyers).strip():
        check.fail("sd", "give this, or the share of units that buy, or both.")
    if sd is not None and sd < SMALLEST_SCALE:
        check.fail("sd", "expected more than 0.")
    if buyers is not None and (buyers < 1e-6 or baseline < 0):
        check.fail("buyers", "expected at least 0.0001%, and a present mean above 0.")
    elif sd and buyers and sd < (least := baseline * sqrt(1 / buyers - 1)):
        check.fail("sd", f"it counts those who buy nothing too, so it is over {least:,.3g}.")
    return check.done({"sd": sd, "buyers": buyers, "variance_reduction": removed or 0})


def _faults(invalid: Invalid) -> list[str]:
    """The estimate stands apart from the fields, so it names each as the form does."""
    named = [f"{_label(path)}: {words}" for path, words in blamed(invalid).items()]
    return named or [invalid.detail]


def _label(path: str) -> str:
    row = re.search(r"\[(\d+)]", path)
    label = LABELS.get(re.sub(r"\[\d+]", "[]", path), path)
    return label.format(int(row[1]) + 1) if row else label
