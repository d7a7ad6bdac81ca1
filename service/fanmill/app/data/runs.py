"""An experiment's runs. A restart keeps the run that it ends under the key `KEY.run-N`."""

from sqlalchemy import Connection

from fanmill.app.catalog import View
from fanmill.domain.access import present_key
from fanmill.domain.errors import Conflict
from fanmill.domain.values import LAST_MILLIS, Millis
from fanmill.engine.experiment import Experiment
from fanmill.storage.state import experiments


def replaced_by(connection: Connection, run: Experiment) -> str | None:
    """For a past run, the key of the experiment that apps get in its place."""
    present = present_key(run.key)
    return present if _is_past(run) and experiments.is_taken(connection, present) else None


def require_present(connection: Connection, run: Experiment) -> None:
    """Refuse to steer a past run, since the caller would believe that the live one had changed."""
    if present := replaced_by(connection, run):
        raise Conflict(
            f"`{run.key}` is a past run of `{present}`, and apps no longer get it. Nothing was"
            f" changed. Use `{present}` instead.",
            code="wrong_state",
        )


def all_runs(view: View, run: Experiment) -> list[Experiment]:
    """This run and the others that have not been deleted, oldest first."""
    key = present_key(run.key) if _is_past(run) else run.key
    present = view.entries.get(key)
    if not isinstance(present, Experiment) or present.run < run.run:
        return [run]
    past = (view.entries.get(f"{key}.run-{number}") for number in range(1, present.run))
    return [*(one for one in past if isinstance(one, Experiment) and _is_past(one)), present]


def replaced_at(view: View, run: Experiment) -> Millis:
    """When a later run took over the key. For the present run, the end of time."""
    if not _is_past(run):
        return LAST_MILLIS
    later = (one.created_at for one in all_runs(view, run) if one.run > run.run)
    return min(later, default=run.ended_at or LAST_MILLIS)


def _is_past(run: Experiment) -> bool:
    return run.state == "archived" and run.key.endswith(f".run-{run.run}")
