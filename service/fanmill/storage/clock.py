"""The time, as every node of an installation agrees on it."""

import time

from sqlalchemy import Connection

from fanmill.domain.values import Millis
from fanmill.storage.dialect import database_time


class Clock:
    """This machine's clock under SQLite. Under PostgreSQL, the server's, also during an outage."""

    def __init__(self) -> None:
        self._offset: float | None = None

    def now(self) -> Millis:
        if self._offset is None:
            return int(time.time() * 1000)
        return int(time.monotonic() * 1000 + self._offset)

    def follow(self, connection: Connection) -> None:
        """Move only as far as the server's answer proves us wrong, so a slow one does no harm."""
        asked = time.monotonic() * 1000
        server = database_time(connection)
        answered = time.monotonic() * 1000
        if server is not None:
            least, most = server - answered, server - asked
            self._offset = least if self._offset is None else min(max(self._offset, least), most)
