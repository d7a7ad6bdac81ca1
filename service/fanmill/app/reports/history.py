"""How an experiment's figures grew."""

from statistics import NormalDist

from sqlalchemy import Connection

from fanmill.app.call import Call
from fanmill.app.reports.answers import DayArm, History, HistoryArm, HistoryDay, HistoryPoint
from fanmill.app.reports.builder import settled_fields
from fanmill.domain.metrics import REWARD
from fanmill.domain.values import DAY_MILLIS, to_datetime
from fanmill.engine.analysis import Analysis
from fanmill.engine.history import Point, point
from fanmill.inference.daily import by_day
from fanmill.storage.state import evidence

MOST_POINTS = 100


def history(call: Call, key: str) -> History:
    """From the start to the present, or to the experiment's end."""

    def read(connection: Connection) -> History:
        experiment = call.stored(connection, key)
        points = evidence.points(connection, experiment.id, most=MOST_POINTS)
        stored = evidence.load(connection, experiment.id)
        latest = point(experiment.allocation, stored.findings, at=call.service.clock.now())
        if (latest.folded, latest.epoch) != (points[-1].folded, points[-1].epoch):
            points.append(latest)
        keys = [arm.key for arm in experiment.definition.arms]
        days = _days(Analysis.load(experiment.definition, stored.dumped))
        return History(history=[_named(one, keys) for one in points], days=days)

    return call.service.database.read(read)


def _days(analysis: Analysis) -> list[HistoryDay]:
    """Each day has a plain normal interval, at the experiment's confidence."""
    reward, z = analysis.measured(REWARD), -NormalDist().inv_cdf(analysis.design.delta / 2)

    def named(key: str, scaled: float, error: float) -> DayArm:
        middle, reach = reward.scale.unit * scaled + 0.0, reward.scale.span * z * error
        return DayArm(key=key, difference=middle, interval=(middle - reach, middle + reach))

    return [
        HistoryDay(
            at=to_datetime(day * DAY_MILLIS),
            arms=[
                named(arm.key, *map(float, estimate))
                for arm, estimate in zip(analysis.allocation.arms, estimates, strict=False)
                if estimate
            ],
        )
        for day, estimates in by_day(analysis.days, reward.evidence)
    ]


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
