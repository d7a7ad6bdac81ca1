"""The dashboard's sessions. One ends with its key, or with its person's last grant."""

import secrets

from sqlalchemy import Connection

from fanmill.app.service import Service
from fanmill.domain.access import Caller, hash_key
from fanmill.domain.company import Person, caller_for
from fanmill.domain.errors import Forbidden, Unauthorized
from fanmill.storage.access import grants, sessions
from fanmill.storage.access.sessions import Holder

KEY_SECONDS = 7 * 86400
# Only a new sign-in shows that someone has left a group, or the company.
PERSON_SECONDS = 86400
# This prefix is hashed with a link's token, so that a session's token never passes for a link's.
_LINK = "link:"


def sign_in(service: Service, key: str) -> str:
    """Open a session with a key, and give its token."""
    return _issue(service, _reader(service, key))


def admit(service: Service, person: Person) -> str:
    """Open a session for someone whom the provider has vouched for, and give its token."""
    if service.database.run(lambda connection: _caller_of(service, connection, person)) is None:
        unverified = (
            " Your provider has not verified your e-mail address, so only your groups count."
        )
        raise Forbidden(
            f"You are signed in as {person.name}, who has not been given access to Fanmill."
            f"{'' if person.email else unverified} Ask one of Fanmill's admins for a grant.",
            code="no_grant",
        )
    return _issue(service, person)


def caller(service: Service, token: str) -> Caller | None:
    """Who holds a session's token."""
    return None if token.startswith(_LINK) else _holding(service, token)


def sign_out(service: Service, token: str) -> None:
    service.database.write(lambda connection: sessions.remove(connection, hash_key(token)))


def make_link(service: Service, key: str) -> str:
    """A token that signs in as `key`, for the demo. No route offers this: it needs the database."""
    return _issue(service, _reader(service, key), prefix=_LINK)


def follow_link(service: Service, link: str) -> str:
    """Open a session with a link's token."""
    holder = _holding(service, _LINK + link)
    if holder is None or holder.key_hash is None:
        raise Unauthorized("This link does not sign in here. Use a key instead.")
    return _issue(service, holder.key_hash)


def _reader(service: Service, key: str) -> Holder:
    found = service.catalog.caller(key)
    if found is None:
        raise Unauthorized("That key is wrong or has been revoked.")
    if not found.may_act_as("viewer"):
        raise Forbidden(
            f"That is a {found.role} key, for apps. Use an admin, editor or viewer key."
        )
    return hash_key(key)


def _issue(service: Service, holder: Holder, *, prefix: str = "") -> str:
    token, now = secrets.token_urlsafe(32), service.clock.now()
    seconds = PERSON_SECONDS if isinstance(holder, Person) else KEY_SECONDS

    def write(connection: Connection) -> None:
        sessions.remove_expired(connection, now=now)
        sessions.add(connection, hash_key(prefix + token), holder, expires_at=now + seconds * 1000)

    service.database.write(write)
    return token


def _holding(service: Service, token: str) -> Caller | None:
    def read(connection: Connection) -> Caller | None:
        holder = sessions.holder(connection, hash_key(token), now=service.clock.now())
        return _caller_of(service, connection, holder) if holder else None

    return service.database.run(read)


def _caller_of(service: Service, connection: Connection, holder: Holder) -> Caller | None:
    # Read the latest view, since another worker may have changed the key or a team just now.
    view = service.catalog.sync(connection)
    if isinstance(holder, str):
        return view.callers.get(holder)
    # What an earlier provider said of someone stops counting when the setting changes.
    is_trusted = holder.issuer == service.settings.oidc_issuer
    return caller_for(holder, grants.everyone(connection), view.teams) if is_trusted else None
