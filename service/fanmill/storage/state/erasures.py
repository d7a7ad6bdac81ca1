"""Erasures that are under way, and the tombstones of the ids that were erased a moment ago."""

import hmac
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from msgspec import Struct, structs
from sqlalchemy import Connection, Row, func, select

from fanmill.domain.values import Millis
from fanmill.storage.sql.dialect import among, insert_rows
from fanmill.storage.sql.json_text import dump, load
from fanmill.storage.sql.tables import erasures, tombstones


class Progress(Struct, frozen=True, kw_only=True):
    """An erasure that is under way: all that is needed to finish it, and what it has erased."""

    id: int
    actor: str | None
    ids: list[str]
    # The decisions that no longer name the unit. Their rewards may still have idempotency keys.
    decisions: list[int]
    events: int
    overrides: int
    touched_at: Millis


class Tombstone(NamedTuple):
    """The installation's revision, and the time, at which an id was last erased."""

    revision: int
    at: Millis


def add(connection: Connection, ids: Sequence[str], *, actor: str | None, now: Millis) -> Progress:
    nothing_yet = {"decisions": "[]", "events": 0, "overrides": 0}
    adding = erasures.insert().values(actor=actor, ids=dump(ids), touched_at=now, **nothing_yet)
    return _progress(connection.execute(adding.returning(erasures)).one())


def under_way(connection: Connection) -> list[Progress]:
    return [_progress(row) for row in connection.execute(select(erasures).order_by(erasures.c.id))]


def advance(
    connection: Connection,
    known: Progress,
    *,
    now: Millis,
    decisions: Sequence[int] = (),
    events: int = 0,
    overrides: int = 0,
) -> Progress:
    """Add a step's work. Others may be working on the same erasure, or have finished it."""
    row = connection.execute(select(erasures).filter_by(id=known.id).with_for_update()).first()
    before = _progress(row) if row else known
    counts = {"events": before.events + events, "overrides": before.overrides + overrides}
    after = structs.replace(before, decisions=[*before.decisions, *decisions], **counts)
    listed = {"decisions": dump(after.decisions)} if decisions else {}
    saving = erasures.update().filter_by(id=known.id)
    connection.execute(saving.values(touched_at=now, **counts, **listed))
    return after


def remove(connection: Connection, known: Progress) -> Progress | None:
    """End an erasure, and give its last state. None if someone else has ended it."""
    row = connection.execute(erasures.delete().filter_by(id=known.id).returning(erasures)).first()
    return _progress(row) if row else None


def add_tombstones(
    connection: Connection, secret: bytes, ids: Collection[str], tombstone: Tombstone
) -> None:
    rows = [(_digest(secret, one), *tombstone) for one in ids]
    replacing = "ON CONFLICT (digest) DO UPDATE SET revision = excluded.revision, at = excluded.at"
    insert_rows(connection, tombstones, ("digest", "revision", "at"), rows, on_conflict=replacing)


def tombstones_of(
    connection: Connection, secret: bytes, ids: Collection[str]
) -> dict[str, Tombstone]:
    """The tombstones of these ids. Under Lock.ALIASES, no new one appears before the commit."""
    if not ids:
        return {}
    by_digest = {_digest(secret, one): one for one in ids}
    found = select(tombstones).where(among(connection, tombstones.c.digest, by_digest))
    return {by_digest[r.digest]: Tombstone(r.revision, r.at) for r in connection.execute(found)}


def latest_revision(connection: Connection) -> int:
    """The revision of the newest tombstone, or 0."""
    return connection.scalar(select(func.max(tombstones.c.revision))) or 0


def drop_tombstones(connection: Connection, *, before: Millis) -> None:
    old = tombstones.c.at < before
    # Read first, since even a DELETE of nothing takes SQLite's write lock.
    if connection.execute(select(tombstones.c.at).where(old).limit(1)).first():
        connection.execute(tombstones.delete().where(old))


def _digest(secret: bytes, unit: str) -> str:
    return hmac.digest(secret, unit.encode(), "sha256")[:16].hex()


def _progress(row: Row[Any]) -> Progress:
    lists: dict[str, Any] = {
        "ids": load(row.ids, list[str]),
        "decisions": load(row.decisions, list[int]),
    }
    return Progress(**row._asdict() | lists)
