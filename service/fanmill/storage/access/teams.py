"""Teams. Only `webhook` reads a webhook's address, so that nothing else can let it slip."""

from msgspec import Struct
from sqlalchemy import Connection, select

from fanmill.domain.company import Team
from fanmill.storage.sql.dialect import upsert
from fanmill.storage.sql.json_text import dump, load
from fanmill.storage.sql.tables import teams


class Webhook(Struct, frozen=True):
    """With no `secret` of its own, a team's messages are signed with the installation's."""

    url: str
    secret: str | None


def everyone(connection: Connection) -> dict[str, Team]:
    """All teams by key, in the order of their keys."""
    has_webhook = teams.c.webhook_url.is_not(None).label("has_webhook")
    found = select(teams.c.key, teams.c.experiments, teams.c.events, has_webhook)
    return {
        row.key: Team(
            key=row.key,
            experiments=tuple(load(row.experiments, list)),
            events=tuple(load(row.events, list)),
            has_webhook=bool(row.has_webhook),
        )
        for row in connection.execute(found.order_by(teams.c.key))
    }


def webhook(connection: Connection, key: str) -> Webhook | None:
    found = select(*teams.c["webhook_url", "webhook_secret"]).filter_by(key=key)
    row = connection.execute(found).first()
    return Webhook(*row) if row and row.webhook_url else None


def save(connection: Connection, team: Team, hook: Webhook | None) -> None:
    """The caller has raised the revision, by which workers learn of the change."""
    values = {
        "experiments": dump(team.experiments),
        "events": dump(team.events),
        "webhook_url": hook and hook.url,
        "webhook_secret": hook and hook.secret,
    }
    adding = upsert(connection.dialect.name, teams).values(key=team.key, **values)
    connection.execute(adding.on_conflict_do_update(index_elements=["key"], set_=values))


def remove(connection: Connection, key: str) -> None:
    connection.execute(teams.delete().filter_by(key=key))
