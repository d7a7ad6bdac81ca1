"""Named keys, of which only the hashes are kept."""

from sqlalchemy import Connection, select

from fanmill.domain.access import Caller
from fanmill.storage.tables import keys


def callers(connection: Connection) -> list[Caller]:
    """The holders of the keys that have not been revoked."""
    rows = connection.execute(select(keys).where(keys.c.revoked_at.is_(None)))
    return [Caller(name=row.name, role=row.role, key_hash=row.hash) for row in rows]
