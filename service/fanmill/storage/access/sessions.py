"""Dashboard sessions, of which only the tokens' hashes are kept."""

from sqlalchemy import Connection, select

from fanmill.domain.values import Millis
from fanmill.storage.sql.tables import sessions


def add(connection: Connection, token_hash: str, key_hash: str, *, expires_at: Millis) -> None:
    row = {"hash": token_hash, "key_hash": key_hash, "expires_at": expires_at}
    connection.execute(sessions.insert().values(row))


def key_hash(connection: Connection, token_hash: str, *, now: Millis) -> str | None:
    """The key that opened the session, unless it has expired."""
    found = select(sessions.c.key_hash).filter_by(hash=token_hash)
    return connection.execute(found.where(sessions.c.expires_at > now)).scalar()


def remove(connection: Connection, token_hash: str) -> None:
    connection.execute(sessions.delete().filter_by(hash=token_hash))


def remove_expired(connection: Connection, *, now: Millis) -> None:
    connection.execute(sessions.delete().where(sessions.c.expires_at <= now))
