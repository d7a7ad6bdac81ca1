"""Reading decisions' covariates for CUPED, from their attributes and from the event log."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from sqlalchemy import ColumnElement, Connection, func, null, select

from fanmill.domain.batches import Rows
from fanmill.domain.covariates import Covariate, covariate_value
from fanmill.domain.currencies import Exchange
from fanmill.domain.identity import Joins
from fanmill.domain.metrics import Metric
from fanmill.domain.values import DAY_MILLIS, Millis
from fanmill.storage.sql import tables
from fanmill.storage.sql.dialect import among
from fanmill.storage.sql.json_text import load
from fanmill.storage.sql.tables import decisions
from fanmill.storage.traffic import aliases, event_log
from fanmill.storage.traffic.event_log import BY_EVENT, Logged

# Only events that happened, and ids that were joined, this long before the decision count. That is
# longer than a ticket lasts, so the unit cannot have seen its arm by then.
BEFORE_MILLIS = 3_600_000


def attach(
    connection: Connection,
    metric: Metric,
    rows: Rows,
    *,
    scopes: Collection[int],
    exchange: Exchange,
) -> Rows:
    """Add the metric's covariates to the rows, using only events sent from these `scopes`."""
    if not (metric.covariates and rows):
        return rows
    events, ids = metric.past_events, rows.id.tolist()
    wanted = select(decisions.c.id, _to_look_up(events), decisions.c.attributes)
    found = connection.execute(wanted.where(among(connection, decisions.c.id, ids)))
    stored = {row_id: (unit, text) for row_id, unit, text in found.all()}
    units, texts = zip(*(stored.get(i, (None, None)) for i in ids), strict=True)
    attributes: list[dict[str, Any]] = []
    if any(one.attribute for one in metric.covariates):
        attributes = load(f"[{','.join(text or '{}' for text in texts)}]", list)
    history = _History(connection, units, events, scopes) if events else None
    columns = [
        history.totals(one, rows.at.tolist(), exchange)
        if history and one.event
        else [covariate_value(own.get(one.attribute or "")) for own in attributes]
        for one in metric.covariates
    ]
    return rows.with_covariates(np.array(columns, dtype=np.float64).T)


def _to_look_up(events: Collection[str]) -> ColumnElement[Any]:
    """A decision's unit, or "" if the unit has no such event and no alias, as most have not."""
    if not events:
        return null()
    unit, log, joined = decisions.c.unit, tables.event_log.c, tables.aliases.c
    # Scalar subqueries, because PostgreSQL may answer EXISTS from a hash of the whole table.
    logged = select(log.unit).where(log.unit == unit, log.event.in_(events)).limit(1)
    aliased = select(joined.unit).where(joined.unit == unit)
    found = (logged.scalar_subquery(), aliased.scalar_subquery())
    return func.coalesce(*found, func.substr(unit, 1, 0))


def _worth(row: Logged, exchange: Exchange) -> float:
    """An amount in a currency that has no rate adds nothing."""
    return 1.0 if row.value is None else exchange.amount(row.event, row.value, row.currency) or 0.0


class _History:
    """The logged events of some units. An erased unit is given as None."""

    def __init__(
        self,
        connection: Connection,
        units: Sequence[str | None],
        events: Collection[str],
        scopes: Collection[int],
    ) -> None:
        named = set(filter(None, units))
        self._units = units
        self._joins: Joins = aliases.joins(connection, named)
        self._rows: dict[str, list[Logged]] = {}
        for row in event_log.of_units(connection, named | self._joins.ids, events, scopes=scopes):
            if row.experiment_id == BY_EVENT:
                self._rows.setdefault(self._joins.root(row.unit), []).append(row)
        roots = [self._joins.root(u) if u in self._joins.ids else u for u in units]
        self._own = [(n, self._rows[root]) for n, root in enumerate(roots) if root in self._rows]

    def totals(
        self, covariate: Covariate, times: Sequence[Millis], exchange: Exchange
    ) -> list[float]:
        """Each unit's sum before its decision. No value counts as 1, and a repeat counts once."""
        totals = [np.nan if unit is None else 0.0 for unit in self._units]
        for n, rows in self._own:
            since, until = times[n] - (covariate.days or 0) * DAY_MILLIS, times[n] - BEFORE_MILLIS
            values = {
                row.token: _worth(row, exchange)
                for row in rows
                if row.event == covariate.event and since <= row.at <= until
                if row.arrived_at <= times[n]
                if self._joins.were_one(self._units[n] or "", row.unit, until)
            }
            totals[n] = covariate_value(sum(values.values()))
        return totals
