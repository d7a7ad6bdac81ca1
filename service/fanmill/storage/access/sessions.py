"""Dashboard sessions, of which only the tokens' hashes are kept."""

from sqlalchemy import Connection, select

from fanmill.domain.company import Person
from fanmill.domain.values import Millis
from fanmill.storage.sql.json_text import dump, load
from fanmill.storage.sql.tables import sessions

# Who opened a session: a person, or the key with this hash.
Holder = Person | str


def add(connection: Connection, token_hash: str, holder: Holder, *, expires_at: Millis) -> None:
    who = {"key_hash": holder} if isinstance(holder, str) else {"person": dump(holder)}
    row = {"hash": token_hash, "key_hash": "", "expires_at": expires_at, **who}
    connection.execute(sessions.insert().values(row))


def holder(connection: Connection, token_hash: str, *, now: Millis) -> Holder | None:
    """None once the session has expired."""
    found = select(sessions).filter_by(hash=token_hash).where(sessions.c.expires_at > now)
    if (row := connection.execute(found).first()) is None:
        return None
    return load(row.person, Person) if row.person else str(row.key_hash)


def remove(connection: Connection, token_hash: str) -> None:
    connection.execute(sessions.delete().filter_by(hash=token_hash))


def remove_expired(connection: Connection, *, now: Millis) -> None:
    connection.execute(sessions.delete().where(sessions.c.expires_at <= now))
