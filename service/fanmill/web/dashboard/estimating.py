"""How long the experiment in the form will take."""

import gevent
from flask import Response, request
from msgspec.structs import replace

from fanmill.app.parsing import convert
from fanmill.domain.errors import Invalid
from fanmill.lab.plan import Plan, PlanRequest, plan
from fanmill.web.dashboard import fields
from fanmill.web.dashboard.forms import ExperimentForm
from fanmill.web.dashboard.pages import Visit, page, render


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
        return render("plan.html", plan=None, form=form, error=found)
    return render("plan.html", plan=found, question=question, form=form)


def _plan(question: PlanRequest) -> Plan | Invalid:
    try:
        return plan(question)
    except Invalid as invalid:
        return invalid


def _question(form: ExperimentForm) -> PlanRequest:
    typed, reward = form.plan, form.reward
    baseline = fields.amount(typed.baseline, "baseline", is_rate=reward.is_rate) or 0
    lift = fields.percentage(typed.lift, "lift", most=10_000) or 0
    # The planner's own errors would ask for shares, where this form takes percentages.
    if not (baseline and lift):
        raise Invalid("The lift is a share of the present mean, so neither may be 0.")
    if (reward.goal == "minimize") == (baseline > 0):
        lift = -lift
    own = {"bounded": ["min", "max"], "sub_gaussian": ["sigma"]}.get(reward.type, [])
    scale = {name: fields.given_number(getattr(reward, name), f"reward.{name}") for name in own}
    if "sigma" not in scale:
        low, high = scale.get("min", 0), scale.get("max", 1)
        if not reward.is_rate and not low < baseline < high:
            raise Invalid("`baseline`: expected a mean between the reward's lowest and highest.")
        if not (baseline < high and low <= baseline * (1 + lift) <= high):
            ends = "0% to 100%" if reward.is_rate else "the reward's range"
            raise Invalid(f"With that lift, the mean would lie outside {ends}.")
    if not (traffic := form.basics.traffic_value()):
        raise Invalid("At 0% of traffic, nobody takes part.")
    # The arms may have no keys yet, so they go by their rows.
    arms = [replace(arm, key=str(row)) for row, arm in enumerate(form.arm_rows)]
    # No arm can win until its guardrails have outcomes too.
    awaited = (reward, *(metric for metric in form.metrics if metric.margin.strip()))
    windows = (fields.seconds(one.window_seconds, one.window_unit, "window") for one in awaited)
    question = {
        "baseline": baseline,
        "lift": lift,
        **scale,
        "arms": len(arms),
        "per_day": fields.whole(typed.per_day, "per_day") or None,
        "traffic": traffic,
        "delta": form.basics.delta_value(),
        "window_seconds": max(filter(None, windows), default=None),
        "policy": form.policy.value(arms, is_rate=reward.is_rate),
        "stop": form.stop.value(is_rate=reward.is_rate),
    }
    return convert(question, PlanRequest)
