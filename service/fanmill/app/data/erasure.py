"""Erasing all that identifies a unit, in transactions so small that no decision waits long for one.

The first transaction records the erasure with all the unit's ids. Every later step may be repeated,
so whoever comes next can finish an erasure that was interrupted: the same request sent again, or
an analyser.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from more_itertools import sliced
from msgspec import Struct, structs
from sqlalchemy import Connection

from fanmill.app.call import Call
from fanmill.app.data import erased_segments
from fanmill.app.data.pacing import throttled
from fanmill.app.data.units import UnitQuery
from fanmill.app.service import Service
from fanmill.domain.audit import Changed, FieldChange, UnitErased
from fanmill.domain.values import Millis
from fanmill.storage.sql.dialect import Lock, take_lock
from fanmill.storage.state import erasures, evidence, experiments, overrides, reanalyses
from fanmill.storage.state.erasures import Progress, Tombstone
from fanmill.storage.traffic import event_log, rematches, units

STEP_IDS = 20
STEP_DECISIONS = 50
STEP_ROWS = 1000
# An erasure that has taken no step for this long has lost its request.
ABANDONED_MILLIS = 30_000
# Longer than any ticket lasts.
TOMBSTONE_MILLIS = 3_600_000


class Erasure(Struct, frozen=True, kw_only=True):
    """How much was erased."""

    ids: int
    """How many ids were dropped, aliases included."""
    decisions: int
    """How many decisions no longer name a unit. Their outcomes stay in the reports."""
    events: int = 0
    """How many rows were dropped from the event log."""
    overrides: int = 0
    """How many entries were dropped from experiments' `overrides`."""


def erase(call: Call, query: UnitQuery) -> Erasure:
    """Erase a unit but keep its outcomes, so reports do not change. If it returns, it is new."""
    service = call.service
    earlier = [one for one in service.database.run(erasures.under_way) if query.unit in one.ids]
    begun = service.database.write(partial(_begin, call, query.unit))
    return _total([_Eraser(service, one).finish() for one in (*earlier, begun)])


def finish_abandoned(service: Service) -> None:
    """Finish interrupted erasures, and drop old tombstones. Many nodes may do so at once."""
    now = service.clock.now()
    service.database.run(partial(erasures.drop_tombstones, before=now - TOMBSTONE_MILLIS))
    for one in service.database.run(erasures.under_way):
        if one.touched_at < now - ABANDONED_MILLIS:
            _Eraser(service, one).finish()


def _begin(call: Call, unit: str, connection: Connection) -> Progress:
    # Raise the revision first: that may wait for a fold or an edit, and decisions must not.
    revision = experiments.raise_revision(connection)
    # This lock waits for decisions and aliases being stored, and holds up new ones.
    take_lock(connection, Lock.ALIASES)
    ids, audit_trail = units.ids(connection, unit), call.audit_trail(connection)
    units.forget_aliases(connection, ids)
    rematches.forget(connection, ids)
    # Even an id with no row gets a tombstone, since a ticket may be holding its attributes.
    tombstone = Tombstone(revision, audit_trail.now)
    erasures.add_tombstones(connection, experiments.ticket_secret(connection), ids, tombstone)
    return erasures.add(connection, ids, actor=audit_trail.actor, now=audit_trail.now)


class _Eraser:
    """Each step finds its rows outside any transaction, and then changes them in a short one."""

    def __init__(self, service: Service, progress: Progress) -> None:
        self._service, self._database = service, service.database
        self._progress = progress
        self._ids = set(progress.ids)

    def finish(self) -> Progress:
        for _ in throttled(self._steps()):
            pass
        ended = self._database.write(self._end)
        self._database.run(units.empty_write_ahead_log)
        self._service.announce_change()
        return ended

    def _steps(self) -> Iterator[None]:
        yield from self._decisions()
        # The log comes after the decisions. A reward in flight holds its outcome's lock until it is
        # logged, and the decisions' steps have waited for those locks.
        yield from self._events()
        yield from self._idempotency_keys()
        yield from self._overrides()
        yield from erased_segments.anonymise_purged(self._database)

    def _decisions(self) -> Iterator[None]:
        for ids in sliced(self._progress.ids, STEP_IDS):
            made = self._database.run(partial(units.decision_ids, names=ids))
            for some in sliced(made, STEP_DECISIONS):
                self._take(partial(self._detach, some))
                yield

    def _detach(self, made: Sequence[int], connection: Connection) -> Progress:
        described = erased_segments.forget(connection, made)
        nameless = units.detach(connection, made)
        # A re-analysis that is storing its result holds locks on decisions. It has committed by
        # now, so its breakdowns are found.
        reanalyses.forget_segments(connection, described)
        return erasures.advance(connection, self._progress, now=self._now(), decisions=nameless)

    def _events(self) -> Iterator[None]:
        # Later rows are a new unit's. Without this bound, a busy id might never be finished with.
        through = self._database.run(event_log.latest_id)
        for ids in sliced(self._progress.ids, STEP_IDS):
            logged = partial(units.logged, names=ids, through=through, limit=STEP_ROWS)
            while rows := self._database.run(logged):
                self._take(partial(self._drop_events, rows))
                yield

    def _drop_events(self, rows: Sequence[int], connection: Connection) -> Progress:
        dropped = units.forget_logged(connection, rows)
        return erasures.advance(connection, self._progress, now=self._now(), events=dropped)

    def _idempotency_keys(self) -> Iterator[None]:
        # Read the progress again, for the decisions that another eraser has taken.
        self._take(self._touch)
        for made in sliced(self._progress.decisions, STEP_ROWS):
            keyed = partial(units.keyed_rewards, made=made, limit=STEP_ROWS)
            found = self._database.run(keyed)
            while found:
                self._take(partial(self._drop_keys, found))
                yield
                found = self._database.run(partial(keyed, after=found[-1]))

    def _drop_keys(self, keys: Sequence[units.RewardKey], connection: Connection) -> Progress:
        units.forget_idempotency_keys(connection, keys)
        return self._touch(connection)

    def _overrides(self) -> Iterator[None]:
        # A restart may copy the overrides to a new run meanwhile, so search until none is left.
        while pinning := list(self._pinning(overrides.DEFINITIONS)):
            for experiment_id in pinning:
                self._take(partial(self._unpin, experiment_id))
                yield
        for place in overrides.COPIES:
            for row in self._pinning(place):
                forget = partial(overrides.forget, place=place, number=row, ids=self._ids)
                self._database.write(forget)
                yield

    def _pinning(self, place: overrides.Place) -> Iterator[int]:
        search = partial(overrides.search, place=place, ids=self._ids)
        after: int | None = 0
        while after is not None:
            rows, after = self._database.run(partial(search, after=after))
            yield from rows

    def _unpin(self, experiment_id: int, connection: Connection) -> Progress:
        evidence.outdate(connection, [experiment_id])
        experiments.mark_changed(connection, experiment_id)
        pins = overrides.forget(connection, overrides.DEFINITIONS, experiment_id, self._ids)
        audit_trail = self._service.audit_trail(connection, self._progress.actor)
        # The ids leave this event with the others', in the next steps.
        for one in experiments.with_ids(connection, [experiment_id]) if pins else ():
            left = one.definition.overrides
            audit_trail.add(one, Changed({"overrides": FieldChange(left | pins, left)}))
        return erasures.advance(connection, self._progress, now=self._now(), overrides=len(pins))

    def _touch(self, connection: Connection) -> Progress:
        return erasures.advance(connection, self._progress, now=self._now())

    def _end(self, connection: Connection) -> Progress:
        if (ended := erasures.remove(connection, self._progress)) is None:
            return self._progress
        if (erased := _total([ended])).ids:
            audit_trail = self._service.audit_trail(connection, ended.actor)
            audit_trail.add(None, UnitErased(**structs.asdict(erased)))
        return ended

    def _take(self, step: Callable[[Connection], Progress]) -> None:
        self._progress = self._database.write(step)

    def _now(self) -> Millis:
        return self._service.clock.now()


def _total(ended: Sequence[Progress]) -> Erasure:
    """An id counts only if something was stored under it."""
    known = [one for one in ended if one.decisions or one.events or one.overrides or one.ids[1:]]
    return Erasure(
        ids=len({unit for one in known for unit in one.ids}),
        decisions=sum(len(one.decisions) for one in known),
        events=sum(one.events for one in known),
        overrides=sum(one.overrides for one in known),
    )
