"""How an experiment's figures grew."""

from sqlalchemy import Connection

from fanmill.app.call import Call
from fanmill.app.reports.answers import History, HistoryArm, HistoryPoint
from fanmill.app.reports.builder import settled_fields
from fanmill.domain.values import to_datetime
from fanmill.engine.history import Point, point
from fanmill.storage.state import evidence

MOST_POINTS = 100


def history(call: Call, key: str) -> History:
    """From the start to the present, or to the experiment's end."""

    def read(connection: Connection) -> History:
        experiment = call.stored(connection, key)
        points = evidence.points(connection, experiment.id, most=MOST_POINTS)
        findings = evidence.findings(connection, experiment.id)
        latest = point(experiment.allocation, findings, at=call.service.clock.now())
        if (latest.folded, latest.epoch) != (points[-1].folded, points[-1].epoch):
            points.append(latest)
        keys = [arm.key for arm in experiment.definition.arms]
        return History(history=[_named(one, keys) for one in points])

    return call.service.database.read(read)


def _named(stored: Point, keys: list[str]) -> HistoryPoint:
    columns = zip(keys, stored.states, stored.allocation, stored.figures, strict=False)
    arms = [
        HistoryArm(
            **settled_fields(key, figures),
            state=state,
            probability=probability,
            decisions=figures.folded,
        )
        for key, state, probability, figures in columns
    ]
    at = to_datetime(stored.at)
    return HistoryPoint(at=at, decisions=stored.folded, epoch=stored.epoch, arms=arms)
