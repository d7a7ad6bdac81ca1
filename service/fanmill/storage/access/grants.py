"""Grants. They are read for every page, so a change to one acts at once on all nodes."""

from sqlalchemy import Connection, select

from fanmill.domain.company import Grant, Kind, PersonRole
from fanmill.domain.values import Millis
from fanmill.storage.sql.tables import grants


def everyone(connection: Connection) -> list[Grant]:
    """Oldest first."""
    rows = connection.execute(select(grants).order_by(grants.c.id))
    return [Grant(**row._mapping) for row in rows]


def add(
    connection: Connection,
    kind: Kind,
    name: str,
    role: PersonRole,
    team: str | None,
    *,
    now: Millis,
) -> Grant:
    adding = grants.insert().values(kind=kind, name=name, role=role, team=team, created_at=now)
    return Grant(**connection.execute(adding.returning(grants)).one()._mapping)


def remove(connection: Connection, grant: Grant) -> None:
    connection.execute(grants.delete().filter_by(id=grant.id))
