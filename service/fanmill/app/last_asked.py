"""Noting the hour in which apps last asked for each experiment, with no write on their path."""

from contextlib import suppress

from fanmill.domain.errors import Overloaded, Unavailable
from fanmill.domain.values import Millis
from fanmill.engine.experiment import Experiment
from fanmill.storage.sql.database import Database
from fanmill.storage.state import experiments

HOUR_MILLIS = 3_600_000


class LastAsked:
    def __init__(self, database: Database) -> None:
        self._database = database
        # The stored hour of each experiment that has been asked for since the last store, by id.
        self._asked: dict[int, Millis | None] = {}

    def note(self, experiment: Experiment) -> None:
        self._asked[experiment.id] = experiment.asked_at

    def store(self, *, now: Millis) -> None:
        """While the database is away, the notes stay in memory."""
        asked, self._asked = self._asked, {}
        hour = now - now % HOUR_MILLIS
        due = {number: stored for number, stored in asked.items() if (stored or 0) < hour}
        if due and self._database.available:
            with suppress(Unavailable, Overloaded):
                self._database.write(lambda c: experiments.note_asked(c, list(due), hour=hour))
                return
        self._asked = due | self._asked
