"""The admin API's routes for experiments."""

from functools import partial

from flask import Blueprint

from fanmill.app.call import Call
from fanmill.app.managing import manage
from fanmill.app.managing.specs import Change, ExperimentSpec, Verdict
from fanmill.app.reporting import history, report
from fanmill.app.reporting.answers import EventList, ExperimentList, ExperimentView, History, Report
from fanmill.app.reporting.report import ExperimentPage, Page
from fanmill.domain.arms import Arm, ArmKey, as_arm
from fanmill.domain.values import Input
from fanmill.lab.plan import Plan, PlanRequest, plan
from fanmill.web.api import endpoint

blueprint = Blueprint("experiments", __name__, url_prefix="/admin")

reads = partial(endpoint, blueprint, "GET", role="viewer")
changes = partial(endpoint, blueprint, role="editor", answer=ExperimentView)


class StatusQuery(Input, frozen=True):
    segment: str | None = None


@reads("/experiments", query=ExperimentPage, answer=ExperimentList)
def list_experiments(call: Call, query: ExperimentPage) -> ExperimentList:
    """List the experiments, oldest first."""
    return report.list_experiments(call, query)


@changes("POST", "/experiments", body=ExperimentSpec, status=201)
def create_experiment(call: Call, body: ExperimentSpec) -> ExperimentView:
    """Create an experiment. It runs at once."""
    return manage.create(call, body)


@reads("/experiments/<key>", answer=ExperimentView)
def get_experiment(call: Call, key: str) -> ExperimentView:
    """Read an experiment's definition."""
    return report.experiment(call, key)


@changes("PATCH", "/experiments/<key>", body=Change)
def change_experiment(call: Call, key: str, body: Change) -> ExperimentView:
    """Change the description, the stop rules, the traffic or a fixed policy's weights."""
    return manage.change(call, key, body)


@changes("DELETE", "/experiments/<key>", answer=None, status=204)
def delete_experiment(call: Call, key: str) -> None:
    """Delete an archived experiment, with its decisions and rewards."""
    manage.delete(call, key)


@changes("POST", "/experiments/<key>/pause")
def pause(call: Call, key: str) -> ExperimentView:
    """Stop enrolment and the policy. Known units keep their arms."""
    return manage.pause(call, key)


@changes("POST", "/experiments/<key>/resume")
def resume(call: Call, key: str) -> ExperimentView:
    """Resume a paused experiment."""
    return manage.resume(call, key)


@changes("POST", "/experiments/<key>/conclude", body=Verdict)
def conclude(call: Call, key: str, body: Verdict) -> ExperimentView:
    """Name the winner, or overrule one. On the control, this is the kill switch."""
    return manage.conclude(call, key, body.winner)


@changes("POST", "/experiments/<key>/archive")
def archive(call: Call, key: str) -> ExperimentView:
    """Archive an experiment. Its winner, if it has one, is still served."""
    return manage.archive(call, key)


@changes("POST", "/experiments/<key>/arms", body=Arm | ArmKey, status=201)
def add_arm(call: Call, key: str, body: Arm | str) -> ExperimentView:
    """Add an arm. No known unit moves."""
    return manage.add_arm(call, key, as_arm(body))


@changes("DELETE", "/experiments/<key>/arms/<arm>")
def remove_arm(call: Call, key: str, arm: str) -> ExperimentView:
    """Remove an arm. Only its own units move."""
    return manage.remove_arm(call, key, arm)


@reads("/experiments/<key>/status", query=StatusQuery, answer=Report)
def get_status(call: Call, key: str, query: StatusQuery) -> Report:
    """Report what is winning, how sure that is, and what was dropped."""
    return report.status(call, key, segment=query.segment)


@reads("/experiments/<key>/history", answer=History)
def get_history(call: Call, key: str) -> History:
    """Give each arm's probability, counts, mean and intervals over time."""
    return history.history(call, key)


@reads("/experiments/<key>/events", query=Page, answer=EventList)
def list_experiment_events(call: Call, key: str, query: Page) -> EventList:
    """List an experiment's events, oldest first."""
    return report.list_events(call, key, query)


@reads("/events", query=Page, answer=EventList)
def list_events(call: Call, query: Page) -> EventList:
    """List every event, oldest first, with those of keys and of deleted experiments."""
    return report.list_events(call, None, query)


@endpoint(blueprint, "POST", "/plan", role="viewer", body=PlanRequest, answer=Plan)
def plan_experiment(call: Call, body: PlanRequest) -> Plan:
    """Estimate how long an experiment would take. Nothing is stored."""
    return plan(body)
