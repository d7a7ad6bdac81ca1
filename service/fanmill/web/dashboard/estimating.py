"""How long the experiment in the form will take."""

import gevent
from flask import Response, request

from fanmill.app.parsing import convert
from fanmill.domain.errors import Invalid
from fanmill.lab.plan import Plan, PlanRequest, plan
from fanmill.web.dashboard import fields
from fanmill.web.dashboard.forms import ExperimentForm
from fanmill.web.dashboard.pages import Visit, page, render


@page("POST", "/new/plan", role="editor")
def estimate(visit: Visit) -> Response:
    form = ExperimentForm.read(request.form)
    found: Plan | Invalid | None = None
    try:
        if form.plan.baseline.strip() and form.plan.lift.strip():
            # In a thread, or this worker's /choose would wait for the simulation.
            found = gevent.get_hub().threadpool.apply(_plan, (_question(form),))
    except Invalid as invalid:
        found = invalid
    if isinstance(found, Invalid):
        return render("plan.html", plan=None, form=form, error=found)
    return render("plan.html", plan=found, form=form)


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
    sigma = None
    if reward.type == "sub_gaussian":
        sigma = fields.given_number(reward.sigma, "reward.sigma")
    elif reward.type == "bounded":
        # Planned as a rate between the bounds, which has the most variance that the mean allows.
        low = fields.given_number(reward.min, "reward.min")
        high = fields.given_number(reward.max, "reward.max")
        if not low < baseline < high:
            raise Invalid("`baseline`: expected a mean between the reward's lowest and highest.")
        baseline, lift = (baseline - low) / (high - low), lift * baseline / (baseline - low)
    if sigma is None and not (baseline < 1 and 0 <= baseline * (1 + lift) <= 1):
        ends = "0% to 100%" if reward.is_rate else "the reward's range"
        raise Invalid(f"With that lift, the mean would lie outside {ends}.")
    per_day = fields.whole(typed.per_day, "per_day")
    question = {
        "baseline": baseline,
        "lift": lift,
        "sigma": sigma,
        "arms": max(len(form.arms), 2),
        "per_day": (per_day or 0) * form.basics.traffic_value() or None,
        "delta": form.basics.delta_value(),
    }
    return convert(question, PlanRequest)
