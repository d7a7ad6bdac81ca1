"""Reading what the installation gives an experiment, and planning a run with it."""

from sqlalchemy import Connection

from fanmill.app.management.copies import Shared
from fanmill.app.management.plan import Plan, plan
from fanmill.engine.experiment import Experiment, Spec
from fanmill.engine.holdouts import is_holdout
from fanmill.storage.state import defaults, experiments, shared_metrics


def read_shared(connection: Connection, key: str | None = None) -> Shared:
    """The shared metrics, and the defaults that are on offer to the experiment with this key.

    A holdout is offered none. A default holdout lapses when it ends, and so blocks no test.
    """
    metrics, document = shared_metrics.read(connection), defaults.read(connection)
    usual = {name: value for name, value in document.items() if name != "currencies"}
    if usual and key and experiments.is_holdout(connection, key):
        return Shared(metrics)
    if (holdout := usual.get("holdout")) and not holds_out(connection, holdout):
        del usual["holdout"]
    return Shared(metrics, usual)


def holds_out(connection: Connection, key: str) -> bool:
    found = experiments.with_key(connection, key)
    if not isinstance(found, Experiment) or found.state not in ("running", "paused"):
        return False
    return is_holdout(found.definition, is_named=experiments.is_holdout(connection, key))


def plan_run(connection: Connection, spec: Spec, before: Experiment | None = None) -> Plan:
    """Plan a new experiment, a draft or a next run, with today's shared metrics and defaults."""
    return plan(spec, before, shared=read_shared(connection, spec["key"]))
