"""Some decisions' outcomes on any metric, from the event log. The rules are those of /reward."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress

from sqlalchemy import Connection

from fanmill.domain.currencies import Exchange
from fanmill.domain.errors import Invalid
from fanmill.domain.metrics import ExtraMetric, Metric
from fanmill.domain.rewards import (
    Decision,
    Outcome,
    addressed_value,
    aggregate,
    event_value,
    judge,
    rewarded,
)
from fanmill.engine.experiment import Experiment
from fanmill.storage.traffic import aliases, decisions, event_log
from fanmill.storage.traffic.event_log import BY_EVENT, Logged
from fanmill.storage.traffic.records import StoredDecision


class LoggedRewards:
    """The log's rows for the units of a page of decisions."""

    def __init__(
        self,
        connection: Connection,
        experiment: Experiment,
        page: Sequence[StoredDecision],
        *,
        scopes: Collection[int],
        exchange: Exchange,
    ) -> None:
        # The event and currency of each amount that was left out for want of a rate.
        self.missed: set[tuple[str, str]] = set()
        self._exchange = exchange
        self._scopes = scopes
        self._connection = connection
        self._experiment = experiment
        self._own = {one.unit: one for one in page if one.unit is not None}
        self._joins = joins = aliases.joins(connection, self._own)
        roots = list({joins.root(unit) for unit in joins.ids})
        found = decisions.find(connection, [(experiment.id, r) for r in roots]) if roots else []
        # A unit with aliases may have several decisions, on this page or others.
        self._joined = {root: unit.decisions for root, unit in zip(roots, found, strict=True)}
        self._rows: dict[str, list[Logged]] = {}

    @property
    def read(self) -> int:
        return sum(map(len, self._rows.values()))

    def outcomes(self, metric: Metric) -> tuple[dict[int, Outcome], set[int]]:
        """The outcomes by decision id, and the ids of the decisions that had a late reward."""
        outcomes: defaultdict[int, Outcome] = defaultdict(Outcome)
        seen: set[tuple[int, str]] = set()
        late = set()
        live, addressed = self._experiment.definition.reward, self._takes_addressed(metric)
        for row in self._of_event(metric.event):
            value = self._value(metric, row, addressed=addressed)
            if value is None or not (made := self._found_by(row)):
                continue
            if row.currency and metric.type != "binary":
                value = self._exchange.amount(row.event, value, row.currency)
                if value is None:
                    self.missed.add((row.event, row.currency))
                    continue
            decision = rewarded(live, made, row.at)
            status = judge(
                metric,
                decision,
                outcomes[decision.id],
                at=row.at,
                arrived_at=row.arrived_at,
                seen=any((one.id, row.token) in seen for one in made),
            )
            if status in ("recorded", "late"):
                seen.add((decision.id, row.token))
            if status == "recorded":
                aggregate(metric, outcomes[decision.id], value, at=row.at)
            elif status == "late":
                late.add(decision.id)
        return dict(outcomes), late

    def _of_event(self, event: str) -> list[Logged]:
        if event not in self._rows:
            ids = self._own.keys() | self._joins.ids
            self._rows[event] = event_log.of_units(
                self._connection, ids, [event], scopes=self._scopes
            )
        return self._rows[event]

    def _found_by(self, row: Logged) -> list[Decision]:
        """The decisions that the reward's unit had on its arrival, under the ids joined by then."""
        made = self._joined.get(self._joins.root(row.unit))
        if made is None:
            own = self._own[row.unit]
            made = [Decision(own.id, row.unit, own.arm, own.epoch, own.at)]
        at = row.arrived_at
        return [d for d in made if d.at <= at and self._joins.were_one(d.unit, row.unit, at)]

    def _takes_addressed(self, metric: Metric) -> bool:
        """Whether rewards sent by experiment count. They never did for its further metrics."""
        keys = (own.key for own in self._experiment.definition.metrics)
        return not (isinstance(metric, ExtraMetric) and metric.key in keys)

    def _value(self, metric: Metric, row: Logged, *, addressed: bool) -> float | None:
        if row.experiment_id != BY_EVENT:
            if not addressed or row.experiment_id != self._experiment.id:
                return None
            # An amount that a binary metric would refuse counts as the event would.
            with suppress(Invalid):
                return addressed_value(metric, row.sent)
        return event_value(metric, row.sent)
