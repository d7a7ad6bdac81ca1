"""How an experiment's figures grew."""

from math import log

from sqlalchemy import Connection

from fanmill.app.answers import History, HistoryArm, HistoryPoint
from fanmill.app.service import Service
from fanmill.domain.findings import Findings
from fanmill.domain.metrics import REWARD
from fanmill.domain.standing import Standing
from fanmill.domain.values import Millis, moment
from fanmill.storage import analyses, experiments
from fanmill.storage.analyses import Point

# A point for each 4% more decisions: 470 of them by a billion.
GROWTH = 1.04
FIRST_POINT = 10
MOST_POINTS = 100


def deserves_point(before: int, after: int) -> bool:
    """Whether the step from one count of folded decisions to the next is worth a point."""
    return after >= FIRST_POINT and int(log(after, GROWTH)) > int(log(max(before, 1), GROWTH))


def point(standing: Standing, findings: Findings, *, at: Millis, pinned: bool = False) -> Point:
    return Point(
        at=at,
        pinned=pinned,
        folded=findings.folded,
        epoch=standing.epoch,
        states=tuple(arm.state for arm in standing.arms),
        allocation=standing.allocation,
        figures=findings.metrics[REWARD].arms,
    )


def history(service: Service, key: str) -> History:
    """From the start to the present, or to the experiment's end."""

    def read(connection: Connection) -> History:
        experiment = experiments.with_key(connection, key)
        points = analyses.points(connection, experiment.id, most=MOST_POINTS)
        findings = analyses.findings(connection, experiment.id)
        latest = point(experiment.standing, findings, at=service.clock.now())
        if (latest.folded, latest.epoch) != (points[-1].folded, points[-1].epoch):
            points.append(latest)
        keys = [arm.key for arm in experiment.definition.arms]
        return History(history=[_named(one, keys) for one in points])

    return service.database.read(read)


def _named(stored: Point, keys: list[str]) -> HistoryPoint:
    columns = zip(keys, stored.states, stored.allocation, stored.figures, strict=False)
    arms = [
        HistoryArm(
            key=key,
            state=state,
            probability=probability,
            decisions=figures.folded,
            settled=figures.settled,
            mean=figures.mean,
            interval=figures.interval,
            versus_control=figures.versus_control,
        )
        for key, state, probability, figures in columns
    ]
    at = moment(stored.at)
    return HistoryPoint(at=at, decisions=stored.folded, epoch=stored.epoch, arms=arms)
