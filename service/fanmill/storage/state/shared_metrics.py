"""The shared metrics. Each is one JSON document, kept as it was written."""

from typing import Any

from sqlalchemy import Connection, select

from fanmill.storage.sql.json_text import dump, load
from fanmill.storage.sql.tables import shared_metrics


def read(connection: Connection) -> dict[str, dict[str, Any]]:
    """Every document by its key, in the order of the keys."""
    found = select(shared_metrics.c.key, shared_metrics.c.document).order_by(shared_metrics.c.key)
    return {key: load(document, dict[str, Any]) for key, document in connection.execute(found)}


def save(connection: Connection, key: str, document: dict[str, Any]) -> None:
    """The caller has raised the revision, which makes two changes take turns."""
    delete(connection, key)
    row = {"key": key, "document": dump(document)}
    connection.execute(shared_metrics.insert().values(row))


def delete(connection: Connection, key: str) -> None:
    connection.execute(shared_metrics.delete().filter_by(key=key))
