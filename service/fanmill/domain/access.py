"""Who may do what."""

import re
from fnmatch import fnmatchcase
from hashlib import sha256
from typing import Annotated, Literal

from msgspec import Meta, Struct

from fanmill.domain.values import MAX_KEY_LENGTH

SCOPE_PATTERN = r"^[A-Za-z0-9._*-]+$(?!\n)"
KeyPattern = Annotated[str, Meta(min_length=1, max_length=MAX_KEY_LENGTH, pattern=SCOPE_PATTERN)]
# The experiments that a key is for, as patterns in which `*` stands for anything. None for all.
Scope = tuple[str, ...] | None

Role = Literal["browser", "client", "viewer", "editor", "admin"]

# Keys that Fanmill issues start with this, which also lets secret scanners find them.
KEY_PREFIX = "fm_"
# By this longer prefix the JavaScript client knows a key that it may put in an address.
BROWSER_KEY_PREFIX = f"{KEY_PREFIX}browser_"

_INCLUDES: dict[Role, tuple[Role, ...]] = {
    "browser": ("browser",),
    "client": ("browser", "client"),
    "viewer": ("viewer",),
    "editor": ("viewer", "editor"),
    "admin": ("browser", "client", "viewer", "editor", "admin"),
}
_PAST_RUN = re.compile(r"\.run-[0-9]+\Z")


class Caller(Struct, frozen=True, kw_only=True):
    """The holder of a key, known by the key's name."""

    name: str
    role: Role
    key_hash: str
    experiments: Scope = None
    # The id under which the event log records a key that has `experiments`. 0 for other keys.
    scope_id: int = 0
    # Beside its experiments' own, the events that a `browser` key may send, or that another key
    # with `experiments` may have them measure.
    events: tuple[str, ...] = ()
    # For the role `browser`: whether the present request comes from a known crawler.
    is_crawler: bool = False

    def may_act_as(self, role: Role) -> bool:
        # A role that only a newer release knows may do nothing here.
        return role in _INCLUDES.get(self.role, ())


def covers(scope: Scope, key: str) -> bool:
    """A scope that covers an experiment also covers its past runs."""
    if scope is None:
        return True
    present = present_key(key)
    return any(fnmatchcase(key, pattern) or fnmatchcase(present, pattern) for pattern in scope)


def present_key(key: str) -> str:
    """The key that a past run had while it ran. Any other key is returned as it is."""
    return _PAST_RUN.sub("", key)


def hash_key(key: str) -> str:
    """Keys are long and random, so one fast hash protects them."""
    return sha256(key.encode(errors="replace")).hexdigest()
