"""The database against the clients' ledger, and its totals against a recount of its raw rows.

The recount shares no arithmetic with the service. It takes metrics whose range starts at 0, with
0 as their default, in experiments that have lost no arm.
"""

import json
from collections import Counter, defaultdict

import pytest
from sqlalchemy import select

from fanmill.storage.sql import tables
from fanmill.storage.sql.database import open_engine
from fanmill.storage.sql.dialect import snapshot


class Stored:
    """The raw rows, as of one moment."""

    def __init__(self, url):
        engine = open_engine(url)
        with engine.connect() as connection, snapshot(connection):
            self.rows = {
                name: connection.execute(select(table)).all()
                for name, table in tables.metadata.tables.items()
            }
        engine.dispose()
        self.definitions = {row.id: json.loads(row.definition) for row in self.rows["experiments"]}
        self.decisions = defaultdict(list)
        for row in self.rows["decisions"]:
            self.decisions[self.definitions[row.experiment_id]["key"], row.unit].append(row)
        # The rewards and the outcomes, each by decision and metric.
        self.outcomes = {(row.id, 0): row for row in self.rows["decisions"]}
        self.outcomes |= {(row.id, row.metric): row for row in self.rows["outcomes"]}
        self.rewards = defaultdict(list)
        for row in self.rows["rewards"]:
            self.rewards[row.decision_id, row.metric].append(row)

    def metrics(self, experiment_id):
        definition = self.definitions[experiment_id]
        return [definition["reward"], *definition.get("metrics", ())]

    def counted(self, slot):
        """An outcome within its range, and that range's width."""
        row = self.outcomes[slot]
        most = self.metrics(row.experiment_id)[slot[1]].get("max") or 1
        return min(row.value or 0, most), most

    def late_though_in_time(self):
        """The rewards that arrived within their window, and yet were too late for its fold."""
        return sum(
            reward.status == "late" and reward.at < row.at + 1000 * metric["window_seconds"]
            for slot, row in self.outcomes.items()
            for metric in [self.metrics(row.experiment_id)[slot[1]]]
            for reward in self.rewards.get(slot, ())
        )


def audit(stored, ledger, api):
    """Every check, once the traffic has stopped and everything is folded."""
    check_decisions(stored, ledger)
    check_rewards(stored, ledger)
    recount(stored, api)


def recount(stored, api):
    check_outcomes(stored)
    check_batches(stored)
    check_live_counts(stored)
    check_reports(stored, api)


def check_decisions(stored, ledger):
    """Each decision that a client was told of is there once, with the arm that it was told."""
    assigned = Counter()
    for choice in ledger.choices:
        if choice["reason"] in ("assigned", "sticky"):
            rows = stored.decisions.get((choice["experiment"], choice["unit"]), [])
            found = [
                (stored.definitions[row.experiment_id]["arms"][row.arm]["key"], row.epoch)
                for row in rows
            ]
            assert found == [(choice["arm"], choice["epoch"])], f"told {choice}, stored {found}"
            assigned[rows[0].id] += choice["reason"] == "assigned"
    assert set(assigned.values()) - {0} == {1}, "a unit was assigned twice, or none at all"


def check_rewards(stored, ledger):
    """An acknowledged reward is there once, any other at most once, and nothing else is there."""
    accounted = 0
    for sent in ledger.rewards:
        told = {(r["experiment"], r.get("metric")): r["status"] for r in sent.results or ()}
        for key, metric, slot in _targets(stored, sent.request):
            rows = [r for r in stored.rewards.get(slot, ()) if r.value == sent.request["value"]]
            found = [row.status for row in rows]
            status = "queued" if "queued" in told.values() else told.get((key, metric))
            accounted += len(found)
            if "idempotency_key" not in sent.request and 1 < len(found) <= sent.attempts:
                # With no key, each attempt that lands after the window is a late reward of its own.
                found = [one for one in found if one != "late" and status != "late"] or ["late"]
            if status in ("recorded", "late"):
                right = found == [status]
            elif status == "duplicate":
                right = len(found) == 1 and sent.attempts > 1
            elif key in sent.enrolled_in and sent.results is not None:
                right = len(found) == 1 and status == "queued"
            else:
                right = len(found) <= 1
            assert right, f"{sent} is stored as {found} in {key}, metric {metric}"
    assert accounted == len(stored.rows["rewards"]) > 0, "there are rewards that nobody sent"


def _targets(stored, request):
    for experiment_id, definition in stored.definitions.items():
        key = definition["key"]
        for number, metric in enumerate(stored.metrics(experiment_id)):
            addressed = (request.get("experiment"), number) == (key, 0)
            if addressed or metric["event"] == request.get("event"):
                for decision in stored.decisions.get((key, request["unit"]), ()):
                    yield key, metric.get("key"), (decision.id, number)


def check_outcomes(stored):
    """Each decision has an outcome on each metric: the aggregate of its recorded rewards."""
    made = stored.rows["decisions"]
    due = {(row.id, n) for row in made for n in range(len(stored.metrics(row.experiment_id)))}
    assert set(stored.outcomes) == due, "outcomes and decisions do not match"
    for slot, row in stored.outcomes.items():
        metric, decision = stored.metrics(row.experiment_id)[slot[1]], stored.outcomes[slot[0], 0]
        recorded = [r for r in stored.rewards.get(slot, ()) if r.status == "recorded"]
        values = [reward.value for reward in recorded]
        if not recorded:
            right = row.value is None
        elif metric["aggregation"] == "sum":
            right = row.value == sum(values)
        else:
            right = row.value in values and (metric["aggregation"] == "last" or len(values) == 1)
        assert right, f"{row} does not follow from {recorded}"
        assert row.rewards == len(recorded), f"{row} does not count {recorded}"
        assert (row.arm, row.epoch) == (decision.arm, decision.epoch), f"{row} is not {decision}"


def check_batches(stored):
    """Each outcome is in one batch, whose totals are those of its rows."""
    recounted = defaultdict(lambda: [0, 0.0, 0.0])
    for slot, row in stored.outcomes.items():
        assert row.batch, f"{row} is in no batch"
        value, width = stored.counted(slot)
        cell = recounted[row.experiment_id, slot[1], row.batch, row.epoch, row.arm]
        cell[:] = cell[0] + 1, cell[1] + value / width, cell[2] + (value / width) ** 2
    totals = {
        (row.experiment_id, row.metric, row.number, step["epoch"], arm): list(cell)
        for row in stored.rows["batches"]
        for step in json.loads(row.totals)["steps"]
        for arm, cell in enumerate(zip(step["count"], step["total"], step["squares"], strict=True))
        if cell[0]
    }
    _compare("batch", totals, recounted)


def check_live_counts(stored):
    fields = ("decisions", "rewards", "answered", "late", "clipped", "total")
    counts, recounted = Counter(), Counter()
    for row in stored.rows["counts"] + stored.rows["deltas"]:
        counts.update(
            {(row.experiment_id, row.metric, row.arm, f): getattr(row, f) for f in fields}
        )
    for slot, row in stored.outcomes.items():
        statuses = Counter(reward.status for reward in stored.rewards.get(slot, ()))
        value, _ = stored.counted(slot)
        figures = (slot[1] == 0, statuses["recorded"], statuses["recorded"] > 0)
        figures += (statuses["late"] > 0,)
        figures += (value != (row.value or 0), value)
        for name, figure in zip(fields, figures, strict=True):
            recounted[row.experiment_id, slot[1], row.arm, name] += figure
    _compare("live count", *({k: v for k, v in c.items() if v} for c in (counts, recounted)))


def check_reports(stored, api):
    """The evidence has taken in each batch once: the report's figures are those of the rows."""
    values = defaultdict(list)
    for slot, row in stored.outcomes.items():
        values[row.experiment_id, slot[1], row.arm].append(stored.counted(slot)[0])
    for experiment_id, definition in stored.definitions.items():
        report = api.status(definition["key"])
        for number, part in enumerate([report, *report["metrics"]]):
            for arm, shown in enumerate(part["arms"]):
                outcomes = values[experiment_id, number, arm]
                mean = sum(outcomes) / len(outcomes) if outcomes else None
                figures = [shown["settled"], shown["observed_mean"]]
                assert figures == pytest.approx([len(outcomes), mean]), f"{shown} of {report}"


def _compare(what, stored, recounted):
    for key in stored.keys() | recounted.keys():
        one, other = stored.get(key), recounted.get(key)
        assert one == pytest.approx(other), f"{what} {key}: stored {one}, recounted {other}"
