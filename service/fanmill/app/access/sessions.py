"""Signing in to the dashboard. A session ends when the key that opened it is revoked."""

import secrets

from sqlalchemy import Connection

from fanmill.app.service import Service
from fanmill.domain.access import Caller, hash_key
from fanmill.domain.errors import Forbidden, Unauthorized
from fanmill.storage.access import sessions

SESSION_SECONDS = 7 * 86400
# This prefix is hashed with a link's token, so that a session's token never passes for a link's.
_LINK = "link:"


def sign_in(service: Service, key: str) -> str:
    """Open a session, and give its token."""
    return _issue(service, _reader(service, key))


def caller(service: Service, token: str) -> Caller | None:
    """Who holds a session's token."""
    return None if token.startswith(_LINK) else _holder(service, token)


def sign_out(service: Service, token: str) -> None:
    service.database.write(lambda connection: sessions.remove(connection, hash_key(token)))


def make_link(service: Service, key: str) -> str:
    """A token that signs in as `key`, for the demo. No route offers this: it needs the database."""
    return _issue(service, _reader(service, key), prefix=_LINK)


def follow_link(service: Service, link: str) -> str:
    """Open a session with a link's token."""
    holder = _holder(service, _LINK + link)
    if holder is None:
        raise Unauthorized("This link does not sign in here. Use a key instead.")
    return _issue(service, holder)


def _reader(service: Service, key: str) -> Caller:
    found = service.catalog.caller(key)
    if found is None:
        raise Unauthorized("That key is wrong or has been revoked.")
    if not found.may_act_as("viewer"):
        raise Forbidden(
            f"That is a {found.role} key, for apps. Use an admin, editor or viewer key."
        )
    return found


def _issue(service: Service, holder: Caller, *, prefix: str = "") -> str:
    token, now = secrets.token_urlsafe(32), service.clock.now()

    def write(connection: Connection) -> None:
        sessions.remove_expired(connection, now=now)
        expiry = now + SESSION_SECONDS * 1000
        sessions.add(connection, hash_key(prefix + token), holder.key_hash, expires_at=expiry)

    service.database.write(write)
    return token


def _holder(service: Service, token: str) -> Caller | None:
    def read(connection: Connection) -> Caller | None:
        key_hash = sessions.key_hash(connection, hash_key(token), now=service.clock.now())
        # Read the latest view, since another worker may have made or revoked the key just now.
        return service.catalog.sync(connection).callers.get(key_hash) if key_hash else None

    return service.database.run(read)
