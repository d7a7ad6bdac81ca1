"""Some decisions' outcomes on any metric, from the event log. The rules are those of /reward."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from math import inf
from operator import itemgetter

from sqlalchemy import Connection

from fanmill.domain.currencies import Exchange
from fanmill.domain.errors import Invalid
from fanmill.domain.matching import Match, match
from fanmill.domain.metrics import REWARD, ExtraMetric, Metric
from fanmill.domain.rewards import (
    EARLY_MILLIS,
    Decision,
    Outcome,
    addressed_value,
    aggregate,
    event_value,
    judge,
)
from fanmill.domain.values import Millis
from fanmill.engine.experiment import Experiment
from fanmill.storage.traffic import aliases, decisions, event_log, records
from fanmill.storage.traffic.event_log import BY_EVENT, Logged
from fanmill.storage.traffic.records import StoredDecision, StoredReward


class LoggedRewards:
    """The log's rows for the units of a page of decisions."""

    def __init__(
        self,
        connection: Connection,
        experiment: Experiment,
        page: Sequence[StoredDecision],
        *,
        heard_since: Mapping[int, Millis],
        exchange: Exchange,
    ) -> None:
        # The event and currency of each amount that was left out for want of a rate.
        self.missed: set[tuple[str, str]] = set()
        self._exchange = exchange
        self._heard_since = heard_since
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
        # Rewards that are sent by experiment never counted for its further metrics.
        addressed = self._live_number(metric) == REWARD
        for row, made, found in self._matches(metric):
            if (value := self._value(metric, row, addressed=addressed)) is None:
                continue
            if row.currency and metric.type != "binary":
                value = self._exchange.amount(row.event, value, row.currency)
                if value is None:
                    self.missed.add((row.event, row.currency))
                    continue
            decision = found.decision
            status = judge(
                metric,
                decision,
                outcomes[decision.id],
                at=row.at,
                arrived_at=found.reached_at,
                seen=any((one.id, row.token) in seen for one in made),
            )
            if status in ("recorded", "late"):
                seen.add((decision.id, row.token))
            if status == "recorded":
                aggregate(metric, outcomes[decision.id], value, at=row.at)
            elif status == "late":
                late.add(decision.id)
        return dict(outcomes), late

    def _matches(self, metric: Metric) -> list[tuple[Logged, list[Decision], Match]]:
        """The metric's rows, each with its unit's decisions and its match, in order of matching.

        Times cannot show which of two calls at the same moment was committed first. So a reward
        that the live experiment counted keeps its decision, and under `first` it beats its rivals.
        """
        number, rows = self._live_number(metric), self._of_event(metric.event)
        live = self._experiment.definition.metric(number)
        counted = self._counted(number, rows) if live.event == metric.event else {}
        both_first = live.type == metric.type and live.aggregation == metric.aggregation == "first"
        taken = {decision_id for decision_id, _ in counted} if both_first else set()
        turns = []
        for row in rows:
            made = self._decisions_of(row.unit)
            found = self._match(metric, row, made)
            turn: float = found.reached_at if found else row.arrived_at
            sent = row
            if took := [one for one in made if (one.id, row.token) in counted]:
                sent = _as_counted(row, counted[took[0].id, row.token])
                found = Match(took[0], sent.arrived_at)
            elif found and found.decision.id in taken and _is_in_time(live, found, row.at):
                turn = inf
            if found:
                turns.append((turn, (sent, made, found)))
        return [matched for _, matched in sorted(turns, key=itemgetter(0))]

    def _match(self, metric: Metric, row: Logged, made: Sequence[Decision]) -> Match | None:
        if not self._was_heard(row):
            return None
        reward, joins = self._experiment.definition.reward, self._joins
        return match(
            reward, metric, made, joins, unit=row.unit, at=row.at, arrived_at=row.arrived_at
        )

    def _counted(self, number: int, rows: Sequence[Logged]) -> dict[tuple[int, str], StoredReward]:
        """The counted rewards by decision and token, where a race or a resend can have mattered."""
        each = Counter(row.unit for row in rows)
        doubtful = {
            row.unit
            for row in rows
            if each[row.unit] > 1
            or row.unit in self._joins.ids
            or not self._was_heard(row)
            or (row.keyed and row.at < self._own[row.unit].at - EARLY_MILLIS)
        }
        ids = {one.id for unit in doubtful for one in self._decisions_of(unit)}
        return {
            (one.decision_id, one.token): one
            for one in (records.rewards_of(self._connection, ids) if ids else ())
            if one.metric == number and one.status == "recorded"
        }

    def _of_event(self, event: str) -> list[Logged]:
        if event not in self._rows:
            ids = self._own.keys() | self._joins.ids
            self._rows[event] = event_log.of_units(self._connection, ids, [event])
        return self._rows[event]

    def _was_heard(self, row: Logged) -> bool:
        return row.arrived_at >= self._heard_since.get(row.scope, inf)

    def _decisions_of(self, unit: str) -> list[Decision]:
        if (made := self._joined.get(self._joins.root(unit))) is not None:
            return made
        own = self._own[unit]
        return [Decision(own.id, unit, own.arm, own.epoch, own.at)]

    def _live_number(self, metric: Metric) -> int:
        """The number of the live metric that this one is a version of, or else the reward's."""
        keys = [own.key for own in self._experiment.definition.metrics]
        if isinstance(metric, ExtraMetric) and metric.key in keys:
            return 1 + keys.index(metric.key)
        return REWARD

    def _value(self, metric: Metric, row: Logged, *, addressed: bool) -> float | None:
        if row.experiment_id != BY_EVENT:
            if not addressed or row.experiment_id != self._experiment.id:
                return None
            # An amount that a binary metric would refuse counts as the event would.
            with suppress(Invalid):
                return addressed_value(metric, row.sent)
        return event_value(metric, row.sent)


def _as_counted(row: Logged, live: StoredReward) -> Logged:
    """The send of an idempotency key that was counted, since the log may have kept another."""
    if (live.at, live.value, live.currency) == (row.at, row.value, row.currency):
        return row
    is_boolean = row.is_boolean and live.value == row.value
    amount = row._replace(value=live.value, is_boolean=is_boolean, currency=live.currency)
    return amount._replace(at=live.at, arrived_at=live.at)


def _is_in_time(metric: Metric, found: Match, at: Millis) -> bool:
    status = judge(
        metric, found.decision, Outcome(), at=at, arrived_at=found.reached_at, seen=False
    )
    return status == "recorded"
