"""Setting up a connection to PostgreSQL, whether direct or through a pooler such as PgBouncer."""

from typing import Any, Self

from psycopg import Connection, Cursor
from psycopg.pq import TransactionStatus

DEFAULT_OPTIONS = {
    "connect_timeout": "3",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "tcp_user_timeout": "10000",
    "application_name": "fanmill",
}
_SETTINGS = (
    # Every statement has an index made for it. A plan prepared while a table was nearly empty
    # would otherwise go on scanning it as it grows.
    "enable_seqscan = off",
    "enable_hashjoin = off",
    "enable_mergejoin = off",
    "jit = off",
    "plan_cache_mode = force_generic_plan",
    # A node that freezes must not keep its locks.
    "idle_in_transaction_session_timeout = '10s'",
    # A statement that we have given up on must not wait for ever either.
    "lock_timeout = '15s'",
)
_FOR_THE_SESSION = "; ".join(
    f"SET {one}" for one in (*_SETTINGS, "default_transaction_isolation = 'read committed'")
)
_FOR_THE_TRANSACTION = "; ".join(f"SET LOCAL {one}" for one in _SETTINGS)
_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED"
_HARMLESS_TWICE = ("SELECT", "BEGIN", "DISCARD")


def configure(connection: Connection[Any], notes: dict[str, Any]) -> None:
    """Apply the settings, and have `notes["wrote"]` set before any statement that may commit.

    Behind a pooler, each transaction may get a different server session, which other clients share.
    So nothing is prepared there, and no setting outlasts its transaction.
    """
    # A pooler greets us with a process id of its own making.
    actual = connection.execute("SELECT pg_backend_pid()").fetchone()
    notes["pooled"] = actual != (connection.info.backend_pid,)
    if notes["pooled"]:
        connection.prepare_threshold = None
    else:
        connection.execute(_FOR_THE_SESSION)
    kind = _PooledCursor if notes["pooled"] else _Cursor
    connection.cursor_factory = type(kind.__name__, (kind,), {"notes": notes})


class _Cursor(Cursor[Any]):
    notes: dict[str, Any]

    def execute(self, query: Any, params: Any = None, **options: Any) -> Self:
        if query == "COMMIT" or (self._stands_alone() and not query.startswith(_HARMLESS_TWICE)):
            self.notes["wrote"] = True
        return self._send(query, params, **options)

    _send = Cursor.execute

    def _stands_alone(self) -> bool:
        return self.connection.pgconn.transaction_status == TransactionStatus.IDLE


class _PooledCursor(_Cursor):
    def _send(self, query: Any, params: Any = None, **options: Any) -> Self:
        if not self._stands_alone():
            return Cursor.execute(self, query, params, **options)
        if query.startswith("BEGIN"):
            begin = _BEGIN if query == "BEGIN" else query
            return Cursor.execute(self, f"{begin}; {_FOR_THE_TRANSACTION}")
        with Cursor(self.connection) as around:
            around.execute(f"{_BEGIN}; {_FOR_THE_TRANSACTION}")
            try:
                Cursor.execute(self, query, params, **options)
            except Exception:
                if not self.connection.closed:
                    around.execute("ROLLBACK")
                raise
            around.execute("COMMIT")
        return self
