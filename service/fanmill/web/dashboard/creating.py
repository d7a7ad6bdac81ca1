"""The form for a new experiment, and its planner."""

import gevent
from flask import Response, request
from werkzeug.wrappers import Response as AnyResponse

from fanmill.app import manage, overview
from fanmill.app.parsing import convert
from fanmill.domain.errors import Invalid, Refusal
from fanmill.lab.plan import Plan, PlanRequest, plan
from fanmill.web.dashboard import fields
from fanmill.web.dashboard.drafts import ArmFields, Draft, MetricFields
from fanmill.web.dashboard.pages import Visit, go_to, page, render


@page("GET", "/new", role="editor")
def new_form(visit: Visit) -> Response:
    if key := request.args.get("clone"):
        found = overview.detail(visit.service, key)
        removed = {arm.key for arm in found.report.arms if arm.state == "removed"}
        return _form(Draft.clone(found.experiment, without=removed))
    return _form(Draft())


@page("POST", "/new", role="editor")
def create(visit: Visit) -> AnyResponse:
    draft = Draft.read(request.form)
    try:
        made = manage.create(visit.service, draft.spec(), actor=visit.caller.name)
    except Refusal as refusal:
        return _form(draft, refusal)
    return go_to(".results", key=made.key, done="created")


@page("POST", "/new/plan", role="editor")
def estimate(visit: Visit) -> Response:
    draft = Draft.read(request.form)
    found: Plan | Invalid | None = None
    try:
        if draft.plan.baseline.strip() and draft.plan.lift.strip():
            # In a thread, or this worker's /choose would wait for the simulation.
            found = gevent.get_hub().threadpool.apply(_plan, (_question(draft),))
    except Invalid as invalid:
        found = invalid
    if isinstance(found, Invalid):
        return render("plan.html", plan=None, draft=draft, error=found)
    return render("plan.html", plan=found, draft=draft)


def _form(draft: Draft, refusal: Refusal | None = None) -> Response:
    return render(
        "new.html",
        refusal.status if refusal else 200,
        draft=draft,
        error=refusal,
        blank_arm=ArmFields(),
        blank_metric=MetricFields(),
    )


def _plan(question: PlanRequest) -> Plan | Invalid:
    try:
        return plan(question)
    except Invalid as invalid:
        return invalid


def _question(draft: Draft) -> PlanRequest:
    typed, reward = draft.plan, draft.reward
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
        "arms": max(len(draft.arms), 2),
        "per_day": (per_day or 0) * draft.basics.traffic_value() or None,
        "delta": draft.basics.delta_value(),
    }
    return convert(question, PlanRequest)
