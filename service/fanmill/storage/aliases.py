"""The sets of ids that are one unit."""

from collections.abc import Collection, Iterable

from msgspec import Struct
from sqlalchemy import Connection, select

from fanmill.domain.values import Millis
from fanmill.storage.dialect import among, insert_rows
from fanmill.storage.tables import aliases


class Identity(Struct, frozen=True):
    """All the ids of one unit. `since` is when it first had two."""

    root: str
    ids: frozenset[str]
    since: Millis


def find(connection: Connection, ids: Collection[str]) -> dict[str, Identity]:
    """The identities that any of `ids` belongs to, by each of their ids."""
    roots = select(aliases.c.root).where(among(connection, aliases.c.unit, ids))
    members: dict[tuple[str, Millis], set[str]] = {}
    for row in connection.execute(select(aliases).where(aliases.c.root.in_(roots))):
        members.setdefault((row.root, row.at), set()).add(row.unit)
    found = (Identity(root, frozenset(units), at) for (root, at), units in members.items())
    return {unit: identity for identity in found for unit in identity.ids}


def save(connection: Connection, identities: Iterable[Identity]) -> None:
    """The caller holds Lock.ALIASES."""
    rows = [(unit, one.root, len(one.ids), one.since) for one in identities for unit in one.ids]
    if rows:
        units = [row[0] for row in rows]
        connection.execute(aliases.delete().where(among(connection, aliases.c.unit, units)))
        insert_rows(connection, aliases, ("unit", "root", "size", "at"), rows)
