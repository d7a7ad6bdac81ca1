"""Reward rows, and the outcomes that they change."""

from collections.abc import Collection, Mapping, Sequence
from functools import cache

from sqlalchemy import BigInteger, Connection, Executable, Integer, Text, select, tuple_

from fanmill.domain.metrics import REWARD
from fanmill.domain.rewards import Outcome, Sent
from fanmill.domain.values import Millis
from fanmill.storage.sql.dialect import among, given, insert_rows, matching, pack, update_rows
from fanmill.storage.sql.tables import decisions, outcomes, rewards
from fanmill.storage.traffic.records import StoredReward

# A metric and a decision's id. Every writer locks outcomes in the sorted order of their slots.
Slot = tuple[int, int]

# A metric and a reward's token.
Token = tuple[int, str]

# A token with this many decisions gets its own statement, which is quicker than a row of parameters
# for each decision.
MANY_DECISIONS = 1000

_AGGREGATE = ("value", "rewards", "rewarded_at")
_SENT = rewards.c[Sent._fields]


def lock_outcomes(connection: Connection, slots: Collection[Slot]) -> dict[Slot, Outcome]:
    """Lock and read outcomes. A fold takes the same locks, so a reward is counted or late."""
    found = {}
    for further in (False, True):
        if wanted := [slot for slot in slots if (slot[0] != REWARD) == further]:
            rows = connection.execute(_locking(connection.dialect.name, further), pack(wanted))
            for metric, row_id, value, count, rewarded_at, batch in rows.all():
                found[metric, row_id] = Outcome(
                    value=value, rewards=count, rewarded_at=rewarded_at, folded=batch is not None
                )
    return found


def seen(
    connection: Connection, asked: Mapping[Token, Sequence[int]]
) -> dict[Token, dict[int, Sent]]:
    """For each token, what is stored with it under those of the decisions' ids that have it.

    This must follow the locks in a statement of its own: on PostgreSQL, the statement that waits
    for a lock does not see the rows that its holder added.
    """
    found: dict[Token, dict[int, Sent]] = {token: {} for token in asked}
    few = []
    for (metric, token), ids in asked.items():
        if len(ids) < MANY_DECISIONS:
            few += [(metric, decision_id, token) for decision_id in ids]
        else:
            stored = select(rewards.c.decision_id, *_SENT).filter_by(metric=metric, token=token)
            theirs = stored.where(among(connection, rewards.c.decision_id, ids))
            found[metric, token] = {i: Sent(*sent) for i, *sent in connection.execute(theirs)}
    if few:
        rows = connection.execute(_seeing(connection.dialect.name), pack(few))
        for metric, decision_id, token, *sent in rows.all():
            found[metric, token][decision_id] = Sent(*sent)
    return found


def with_a_late_one(connection: Connection, slots: Collection[Slot]) -> set[Slot]:
    """The outcomes, among these, that have had a late reward before."""
    if not slots:
        return set()
    rows = connection.execute(_finding_late(connection.dialect.name), pack(list(slots)))
    return {(metric, decision_id) for metric, decision_id in rows}


def withdraw(connection: Connection, keys: Sequence[tuple[int, int, str, Millis]]) -> set[Slot]:
    """Drop each (decision id, metric, token, time) unless it was counted. Give the late ones."""
    dialect = connection.dialect.name
    wanted = given(dialect, decision=BigInteger(), metric=Integer(), token=Text(), at=BigInteger())
    theirs = tuple_(*rewards.primary_key, rewards.c.at).in_(select(*wanted.c))
    dropping = rewards.delete().where(theirs, rewards.c.status != "recorded")
    rows = connection.execute(
        dropping.returning(*rewards.c["metric", "decision_id", "status"]), pack(keys)
    )
    return {(metric, decision_id) for metric, decision_id, status in rows if status == "late"}


def add(
    connection: Connection, new: Sequence[StoredReward], changed: Mapping[Slot, Outcome]
) -> None:
    insert_rows(connection, rewards, StoredReward._fields, new)
    rows = [
        (outcome.value, outcome.rewards, outcome.rewarded_at, row_id, metric)
        for (metric, row_id), outcome in changed.items()
    ]
    update_rows(connection, decisions, _AGGREGATE, [row[:-1] for row in rows if row[-1] == REWARD])
    update_rows(connection, outcomes, _AGGREGATE, [row for row in rows if row[-1] != REWARD])


@cache
def _locking(dialect: str, further: bool) -> Executable:
    wanted = given(dialect, metric=Integer(), id=BigInteger())
    table = outcomes if further else decisions
    return (
        select(wanted.c.metric, table.c.id, *table.c[_AGGREGATE], table.c.batch)
        .select_from(wanted.join(table, matching(table, wanted)))
        .order_by(wanted.c.metric, wanted.c.id)
        .with_for_update(of=table)
    )


@cache
def _seeing(dialect: str) -> Executable:
    wanted = given(dialect, metric=Integer(), decision_id=BigInteger(), token=Text())
    return select(wanted, *_SENT).join(rewards, matching(rewards, wanted))


@cache
def _finding_late(dialect: str) -> Executable:
    wanted = given(dialect, metric=Integer(), decision_id=BigInteger())
    own = select(rewards.c.metric).filter_by(**wanted.c, status="late").limit(1)
    return select(wanted).where(own.correlate(wanted).scalar_subquery().is_not(None))
