"""Setting an experiment's clock from its first decisions and its pauses."""

from msgspec.structs import replace
from sqlalchemy import Connection

from fanmill.domain.timeline import LAUNCH_DECISIONS
from fanmill.engine.analysis import Analysis
from fanmill.engine.experiment import Experiment
from fanmill.storage.state import audit
from fanmill.storage.traffic.outcomes import nth_earliest


def read_clock(connection: Connection, experiment: Experiment, analysis: Analysis) -> None:
    """Call this until the 100th decision is known, and whenever a person changes the experiment."""
    timeline = analysis.timeline
    if not (analysis.design.stop.has_clock or analysis.step or timeline.planned or timeline.first):
        return
    if timeline.launch is None:
        # In this order, so that the first decision is known whenever the 100th is.
        launch = nth_earliest(connection, experiment.id, LAUNCH_DECISIONS)
        timeline = replace(
            timeline, launch=launch, first=nth_earliest(connection, experiment.id, 1)
        )
    analysis.set_clock(replace(timeline, pauses=audit.pauses(connection, experiment.id)))
