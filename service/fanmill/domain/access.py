"""Who may do what."""

from hashlib import sha256
from typing import Literal

from msgspec import Struct

Role = Literal["client", "viewer", "editor", "admin"]

# Keys that Fanmill issues start with this, which also lets secret scanners find them.
KEY_PREFIX = "fm_"

_INCLUDES: dict[Role, tuple[Role, ...]] = {
    "client": ("client",),
    "viewer": ("viewer",),
    "editor": ("viewer", "editor"),
    "admin": ("client", "viewer", "editor", "admin"),
}


class Caller(Struct, frozen=True, kw_only=True):
    """The holder of a key, known by the key's name."""

    name: str
    role: Role
    key_hash: str

    def may_act_as(self, role: Role) -> bool:
        # A role that only a newer release knows may do nothing here.
        return role in _INCLUDES.get(self.role, ())


def hash_key(key: str) -> str:
    """Keys are long and random, so one fast hash protects them."""
    return sha256(key.encode(errors="replace")).hexdigest()
