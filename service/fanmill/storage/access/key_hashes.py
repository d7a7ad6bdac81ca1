"""Named keys, of which only the hashes are kept."""

from typing import Any

from msgspec import Struct
from sqlalchemy import Connection, Row, select

from fanmill.domain.access import Caller, Permit, Role, Scope
from fanmill.domain.values import Millis
from fanmill.storage.sql.json_text import dump, load
from fanmill.storage.sql.tables import keys


class StoredKey(Struct, frozen=True):
    id: int
    name: str
    role: Role
    created_at: Millis
    revoked_at: Millis | None
    hash: str
    experiments: Scope
    events: tuple[str, ...]

    @classmethod
    def of(cls, row: Row[Any]) -> "StoredKey":
        scope = tuple(load(row.experiments, list)) if row.experiments else None
        events = tuple(load(row.events or "[]", list))
        return cls(**{**row._mapping, "experiments": scope, "events": events})

    @property
    def caller(self) -> Caller:
        permit = Permit(self.role, self.experiments, self.events)
        scope_id = self.id if self.experiments else 0
        return Caller.holding(self.name, permit, key_hash=self.hash, scope_id=scope_id)


def everyone(connection: Connection) -> list[StoredKey]:
    """All named keys, oldest first, including the revoked ones."""
    return [StoredKey.of(row) for row in connection.execute(select(keys).order_by(keys.c.id))]


def add(connection: Connection, caller: Caller, *, now: Millis) -> StoredKey:
    row = {"name": caller.name, "role": caller.role, "hash": caller.key_hash, "created_at": now}
    if caller.experiments:
        row |= {"experiments": dump(caller.experiments), "events": dump(caller.events)}
    return StoredKey.of(connection.execute(keys.insert().values(row).returning(keys)).one())


def revoke(connection: Connection, name: str, *, now: Millis) -> StoredKey:
    revoking = keys.update().filter_by(name=name).values(revoked_at=now)
    return StoredKey.of(connection.execute(revoking.returning(keys)).one())
