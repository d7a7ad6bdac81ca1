"""Named keys, of which only the hashes are kept."""

from msgspec import Struct
from sqlalchemy import BigInteger, Connection, literal, select

from fanmill.domain.access import Caller, Role
from fanmill.domain.values import Millis
from fanmill.storage.tables import keys


class StoredKey(Struct, frozen=True):
    id: int
    name: str
    role: Role
    created_at: Millis
    revoked_at: Millis | None


_SHOWN = tuple(keys.c[StoredKey.__struct_fields__])


def callers(connection: Connection) -> list[Caller]:
    """The holders of the keys that have not been revoked."""
    rows = connection.execute(select(keys).where(keys.c.revoked_at.is_(None)))
    return [Caller(name=row.name, role=row.role, key_hash=row.hash) for row in rows]


def add(connection: Connection, caller: Caller, *, now: Millis) -> StoredKey:
    row = {"name": caller.name, "role": caller.role, "hash": caller.key_hash, "created_at": now}
    return StoredKey(*connection.execute(keys.insert().values(row).returning(*_SHOWN)).one())


def named(connection: Connection, name: str) -> StoredKey | None:
    found = (
        None if "\0" in name else connection.execute(select(*_SHOWN).filter_by(name=name)).first()
    )
    return StoredKey(*found) if found else None


def page(connection: Connection, *, after: int, limit: int) -> list[StoredKey]:
    # Ids are 32 bits wide, and a cursor may be wider.
    later = keys.c.id > literal(after, BigInteger)
    rows = connection.execute(select(*_SHOWN).where(later).order_by(keys.c.id).limit(limit))
    return [StoredKey(*row) for row in rows]


def revoke(connection: Connection, name: str, *, now: Millis) -> StoredKey:
    revoking = keys.update().filter_by(name=name).values(revoked_at=now)
    return StoredKey(*connection.execute(revoking.returning(*_SHOWN)).one())
