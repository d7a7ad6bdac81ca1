"""Finding and erasing all the rows that name one unit, in every experiment."""

import secrets
from collections.abc import Collection, Sequence

from sqlalchemy import Connection, Text, bindparam, select, true

from fanmill.domain.metrics import REWARD
from fanmill.storage.sql import tables
from fanmill.storage.sql.dialect import among, given, is_postgres, pack
from fanmill.storage.sql.tables import decisions, experiments, outcomes, rewards
from fanmill.storage.traffic import aliases
from fanmill.storage.traffic.records import DECISIONS, StoredDecision
from fanmill.storage.traffic.rewards import lock_outcomes

CHECKPOINT_WAIT_MILLIS = 100


def ids(connection: Connection, unit: str) -> list[str]:
    """The unit's id and all its aliases."""
    identity = aliases.find(connection, [unit]).get(unit)
    return sorted(identity.ids) if identity else [unit]


def decisions_of(connection: Connection, names: Collection[str]) -> list[StoredDecision]:
    """The ids' decisions, oldest first, even in deleted experiments that still have rows."""
    # One probe for each experiment and id. Given two lists, PostgreSQL may scan instead.
    wanted = given(connection.dialect.name, unit=Text())
    one = select(decisions.c.id).filter_by(experiment_id=experiments.c.id, unit=wanted.c.unit)
    probes = select(one.scalar_subquery()).select_from(experiments.join(wanted, true()))
    made = list(filter(None, connection.scalars(probes, pack([[name] for name in names]))))
    rows = connection.execute(DECISIONS.where(among(connection, decisions.c.id, made)))
    return sorted(StoredDecision(*row) for row in rows)


def forget(connection: Connection, names: Collection[str], made: Sequence[int]) -> None:
    """Drop the ids, and all that identifies the decisions. The caller holds Lock.ALIASES."""
    further = select(outcomes.c.metric, outcomes.c.id).where(among(connection, outcomes.c.id, made))
    slots = [(REWARD, one) for one in made] + [(m, one) for m, one in connection.execute(further)]
    # A reward in flight commits before its idempotency key is looked for below.
    lock_outcomes(connection, slots)
    nameless = decisions.update().values(unit=None, attributes=None)
    connection.execute(nameless.where(among(connection, decisions.c.id, made)))
    _forget_idempotency_keys(connection, made)
    known = among(connection, tables.aliases.c.unit, names)
    connection.execute(tables.aliases.delete().where(known))


def erased(connection: Connection, made: Collection[int]) -> set[int]:
    """The decisions, among these, whose unit was erased. Lock their outcomes first."""
    if not made:
        return set()
    found = select(decisions.c.id).where(among(connection, decisions.c.id, made))
    return set(connection.scalars(found.where(decisions.c.unit.is_(None))))


def empty_write_ahead_log(connection: Connection) -> None:
    """Drop the old copies of pages in SQLite's log. If the log is busy, they age out instead."""
    if is_postgres(connection):
        return
    patience = connection.exec_driver_sql("PRAGMA busy_timeout").scalar_one()
    # Keep the wait short: writers are blocked while the checkpoint waits for readers.
    connection.exec_driver_sql(f"PRAGMA busy_timeout = {CHECKPOINT_WAIT_MILLIS}").all()
    try:
        connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").all()
    finally:
        connection.exec_driver_sql(f"PRAGMA busy_timeout = {patience}").all()


def _forget_idempotency_keys(connection: Connection, made: Sequence[int]) -> None:
    keyed = select(*rewards.primary_key).where(
        among(connection, rewards.c.decision_id, made), rewards.c.keyed
    )
    changes = [
        {f"old_{name}": value for name, value in row.items()} | {"new": secrets.token_urlsafe(12)}
        for row in connection.execute(keyed).mappings()
    ]
    if changes:
        same = (column == bindparam(f"old_{column.name}") for column in rewards.primary_key)
        change = rewards.update().where(*same).values(token=bindparam("new"), keyed=False)
        connection.execute(change, changes)
