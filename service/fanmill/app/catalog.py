"""What a process knows without asking the database: the experiments and the keys."""

import hmac
from collections.abc import Iterable, Sequence
from contextlib import suppress

from msgspec import Struct
from sqlalchemy import Connection

from fanmill.domain.access import KEY_PREFIX, Caller, hash_key
from fanmill.domain.errors import Unavailable
from fanmill.engine.experiment import Experiment, UnreadableExperiment
from fanmill.storage import experiments, keys
from fanmill.storage.database import Database


class View(Struct, frozen=True):
    """Everything as of one revision, or a little later."""

    revision: int = -1
    # By key, oldest first.
    entries: dict[str, Experiment | UnreadableExperiment] = {}
    # By event: the running or paused experiments that it feeds, each with the metric's number.
    listeners: dict[str, list[tuple[Experiment, int]]] = {}
    unreadable: list[UnreadableExperiment] = []
    # By the key's hash.
    callers: dict[str, Caller] = {}
    # By the experiment's id.
    revisions: dict[int, int] = {}


class Catalog:
    """Views are replaced whole and never changed, so reading one needs no lock."""

    def __init__(self, database: Database, configured: Sequence[Caller]) -> None:
        self._database = database
        self._configured = {caller.key_hash: caller for caller in configured}
        self.view = View(callers=self._configured)

    def refresh(self) -> View:
        return self._database.run(self.sync)

    def sync(self, connection: Connection) -> View:
        """The latest view, at the cost of one small read unless something has changed."""
        known = self.view
        revision = experiments.revision(connection)
        if revision == known.revision:
            return known
        view = self._load(connection, known, revision)
        if self.view is known or self.view.revision < revision:
            self.view = view
        return view

    def covering(self, keys: Iterable[str]) -> View:
        """The view, refreshed first if it lacks a key, so a new experiment is served at once."""
        view = self.view
        return view if all(key in view.entries for key in keys) else self.refresh()

    def caller(self, key: str) -> Caller | None:
        """Compares hashes, so the time taken says nothing of how much of a key was right."""
        key_hash = hash_key(key)
        found = self.view.callers.get(key_hash)
        if found is None and key.startswith(KEY_PREFIX):
            found = self._newest_callers().get(key_hash)
        return found if found and hmac.compare_digest(found.key_hash, key_hash) else None

    def _newest_callers(self) -> dict[str, Caller]:
        if self.view.revision < 0:
            # With nothing loaded yet, a good key must be told to retry, not that it is wrong.
            return self.refresh().callers
        with suppress(Unavailable):
            self.refresh()
        return self.view.callers

    def _load(self, connection: Connection, known: View, revision: int) -> View:
        revisions = experiments.revisions(connection)
        stale = [i for i, latest in revisions.items() if known.revisions.get(i) != latest]
        by_id = {one.id: one for one in known.entries.values() if one.id in revisions}
        by_id |= {one.id: one for one in experiments.entries(connection, stale)}
        present = [by_id[experiment_id] for experiment_id in sorted(by_id)]
        callers = {caller.key_hash: caller for caller in keys.callers(connection)}
        return View(
            revision=revision,
            entries={one.key: one for one in present},
            listeners=_listeners(e for e in present if isinstance(e, Experiment) and not e.ended),
            unreadable=[one for one in present if isinstance(one, UnreadableExperiment)],
            callers=callers | self._configured,
            revisions=revisions,
        )


def _listeners(live: Iterable[Experiment]) -> dict[str, list[tuple[Experiment, int]]]:
    listeners: dict[str, list[tuple[Experiment, int]]] = {}
    for experiment in live:
        definition = experiment.definition
        for number, metric in enumerate((definition.reward, *definition.metrics)):
            listeners.setdefault(metric.event, []).append((experiment, number))
    return listeners
