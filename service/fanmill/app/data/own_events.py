"""Which rows of the event log are an experiment's own, and so may be read with a scoped key.

Any editor can make an experiment listen to any event. So listening gives no right to a row: the
row must also have been sent to the experiment, or be of a unit that was taking part in it.
"""

from collections.abc import Collection, Sequence

from sqlalchemy import ColumnElement, Connection, false, or_

from fanmill.app.catalog import View
from fanmill.domain.rewards import EARLY_MILLIS
from fanmill.domain.values import LAST_MILLIS, Millis
from fanmill.engine.experiment import Experiment
from fanmill.storage.sql import tables
from fanmill.storage.traffic import decisions, event_log
from fanmill.storage.traffic.event_log import Logged


def of_unit(
    view: View, own: Collection[Experiment], enrolled_at: dict[int, Millis]
) -> ColumnElement[bool]:
    """The condition for one unit's rows, given its first decision's time by experiment id."""
    log = tables.event_log.c
    heard = (
        event_log.heard_by([one], view.scopes_reaching(one.key))
        & log.at.between(*_taking_part(one, enrolled_at[one.id]))
        for one in own
        if one.id in enrolled_at
    )
    return or_(false(), log.experiment_id.in_([one.id for one in own]), *heard)


def among(connection: Connection, experiment: Experiment, heard: Sequence[Logged]) -> list[Logged]:
    """The experiment's own rows, among those that it listens to."""
    names = list({row.unit for row in heard})
    found = decisions.find(connection, [(experiment.id, name) for name in names])
    spans = {
        name: _taking_part(experiment, unit.decisions[0].at)
        for name, unit in zip(names, found, strict=True)
        if unit.decisions
    }
    return [
        row
        for row in heard
        if row.experiment_id == experiment.id
        or (row.unit in spans and spans[row.unit][0] <= row.at <= spans[row.unit][1])
    ]


def _taking_part(experiment: Experiment, enrolled_at: Millis) -> tuple[Millis, Millis]:
    return enrolled_at - EARLY_MILLIS, experiment.ended_at or LAST_MILLIS
