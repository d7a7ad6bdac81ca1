"""The catalog: each process's cache of the experiments, keys and teams."""

import hmac
from collections.abc import Iterable, Sequence
from contextlib import suppress

from msgspec import Struct
from sqlalchemy import Connection

from fanmill.domain.access import KEY_PREFIX, Caller, Scope, covers, hash_key, present_key
from fanmill.domain.company import Team
from fanmill.domain.currencies import Rates
from fanmill.domain.errors import Unavailable
from fanmill.domain.values import Millis
from fanmill.engine.experiment import Experiment, UnreadableExperiment
from fanmill.storage.access import key_hashes, teams
from fanmill.storage.sql.database import Database
from fanmill.storage.state import defaults, erasures, experiments


class View(Struct, frozen=True):
    """The experiments and keys as of one revision of the database, or a little later."""

    revision: int = -1
    # The experiments by key, oldest first.
    entries: dict[str, Experiment | UnreadableExperiment] = {}
    # By event: the running or paused experiments that it feeds, each with the metric's number.
    listeners: dict[str, list[tuple[Experiment, int]]] = {}
    unreadable: list[UnreadableExperiment] = []
    # The holder of each API key, by the key's hash.
    callers: dict[str, Caller] = {}
    teams: dict[str, Team] = {}
    # Each experiment's revision, by its id.
    revisions: dict[int, int] = {}
    # The keys' scopes by `Caller.scope_id`, including those of revoked keys.
    scopes: dict[int, Scope] = {}
    # By layer: its experiments that have not ended.
    layers: dict[str, list[Experiment]] = {}
    # By the key of a holdout: the experiments that name it, except for drafts.
    under: dict[str, list[Experiment]] = {}
    ticket_secret: bytes = b""
    # The revision of the latest erasure that a ticket can be older than, or 0.
    latest_erasure: int = 0
    rates: Rates = {}

    @property
    def listening(self) -> dict[int, Experiment]:
        """The running and paused experiments, by id."""
        return {one.id: one for listeners in self.listeners.values() for one, _ in listeners}

    def holdout_of(self, experiment: Experiment) -> Experiment | None:
        """The holdout that an experiment names, for as long as that holdout keeps units out."""
        key = experiment.definition.holdout
        found = self.entries.get(key) if key else None
        if not isinstance(found, Experiment) or found.ended or found.definition.why_no_holdout:
            return None
        return found

    def attributes_used_by(self, experiment: Experiment) -> set[str]:
        """The names of the attributes that the experiment or its holdout reads."""
        own, holdout = experiment.definition.attribute_names, self.holdout_of(experiment)
        return own | holdout.definition.attribute_names if holdout else own

    def scopes_reaching(self, *keys: str) -> set[int]:
        """The scope ids of the senders whose events any of these experiments may see."""
        return {i for i in self.scopes if any(self.reaches(i, key) for key in keys)}

    def reaches(self, scope_id: int, key: str) -> bool:
        """Whether a sender's events reach an experiment: one of its own, or the holdout above one.

        A sender enrols units in that holdout, so their outcomes must get there too.
        """
        scope, tests = self.scopes.get(scope_id, ()), self.under.get(present_key(key), ())
        return covers(scope, key) or any(covers(scope, test.key) for test in tests)

    def heard_since(self, experiment: Experiment) -> dict[int, Millis]:
        """By scope id, the time from which the senders' events have reached the experiment."""
        ways = [experiment, *self.under.get(present_key(experiment.key), ())]
        return {
            i: max(experiment.started_at, min(starts))
            for i, scope in self.scopes.items()
            if (starts := [one.started_at for one in ways if covers(scope, one.key)])
        }


class Catalog:
    """Views are replaced whole and never changed, so reading one needs no lock."""

    def __init__(self, database: Database, configured: Sequence[Caller]) -> None:
        self._database = database
        self._configured = {one.key_hash: one for one in configured if one.key_hash}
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
        """Who holds an API key. Hashes are compared, so timing reveals nothing about the key."""
        key_hash = hash_key(key)
        found = self.view.callers.get(key_hash)
        if found is None and key.startswith(KEY_PREFIX):
            found = self._newest_callers().get(key_hash)
        return found if found and hmac.compare_digest(found.key_hash or "", key_hash) else None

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
        live = [one for one in present if isinstance(one, Experiment) and not one.ended]
        named = key_hashes.everyone(connection)
        return View(
            revision=revision,
            entries={one.key: one for one in present},
            listeners=_listeners(one for one in live if one.state != "draft"),
            unreadable=[one for one in present if isinstance(one, UnreadableExperiment)],
            callers={key.hash: key.caller for key in named if not key.revoked_at}
            | self._configured,
            teams=teams.everyone(connection),
            revisions=revisions,
            scopes={0: None} | {key.id: key.experiments for key in named if key.experiments},
            layers=_layers(live),
            under=_under(one for one in present if isinstance(one, Experiment)),
            ticket_secret=known.ticket_secret or experiments.ticket_secret(connection),
            latest_erasure=erasures.latest_revision(connection),
            rates=defaults.rates(connection),
        )


def _listeners(live: Iterable[Experiment]) -> dict[str, list[tuple[Experiment, int]]]:
    listeners: dict[str, list[tuple[Experiment, int]]] = {}
    for experiment in live:
        definition = experiment.definition
        for number, metric in enumerate(definition.all_metrics):
            listeners.setdefault(metric.event, []).append((experiment, number))
    return listeners


def _under(readable: Iterable[Experiment]) -> dict[str, list[Experiment]]:
    under: dict[str, list[Experiment]] = {}
    for experiment in readable:
        if (holdout := experiment.definition.holdout) and experiment.state != "draft":
            under.setdefault(holdout, []).append(experiment)
    return under


def _layers(live: Iterable[Experiment]) -> dict[str, list[Experiment]]:
    layers: dict[str, list[Experiment]] = {}
    for experiment in live:
        if layer := experiment.definition.layer:
            layers.setdefault(layer.key, []).append(experiment)
    return layers
