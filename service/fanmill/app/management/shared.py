"""Reading what the installation gives an experiment, and planning a run with it."""

from sqlalchemy import Connection

from fanmill.app.management.copies import Shared
from fanmill.app.management.plan import Plan, plan
from fanmill.engine.experiment import Experiment, Spec
from fanmill.storage.state import defaults, experiments, shared_metrics


def read_shared(connection: Connection, key: str | None = None) -> Shared:
    """The shared metrics, and the defaults that are on offer to the experiment with this key.

    A holdout is offered none. A default holdout lapses when it ends, and so blocks no test.
    """
    metrics, document = shared_metrics.read(connection), defaults.read(connection)
    usual = {name: value for name, value in document.items() if name != "currencies"}
    if usual and key and is_named_as_holdout(connection, key, usual):
        return Shared(metrics)
    if (holdout := usual.get("holdout")) and not holds_out(connection, holdout):
        del usual["holdout"]
    return Shared(metrics, usual)


def is_named_as_holdout(connection: Connection, key: str, usual: Spec) -> bool:
    return usual.get("holdout") == key or experiments.is_holdout(connection, key)


def holds_out(connection: Connection, key: str) -> bool:
    found = experiments.with_key(connection, key)
    if not isinstance(found, Experiment) or found.definition.why_no_holdout:
        return False
    return found.state in ("running", "paused")


def plan_run(connection: Connection, spec: Spec, before: Experiment | None = None) -> Plan:
    """Plan a new experiment, a draft or a next run, with today's shared metrics and defaults."""
    return plan(spec, before, shared=read_shared(connection, spec["key"]))
