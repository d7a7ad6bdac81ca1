"""The choices that this process last saw: to fall back on, and to repeat without a request."""

import threading
from collections import OrderedDict
from typing import Any

import msgspec
from msgspec import Struct

from fanmill_client._revisions import LONG_AGO, Moment, Revisions, now
from fanmill_client._values import Choice

MAX_UNITS = 20_000
# The longest that a cached choice can miss another client's alias or an erasure, since neither
# changes the experiment's revision.
REPEAT_SECONDS = 1_800.0
_MAX_PAYLOADS = 2_000
# The service joins at most this many ids into one unit.
_MAX_IDS = 1_000


class _Seen(Struct, frozen=True, gc=False):
    arm: str
    # Kept as JSON, so that a caller who changes its payload changes nobody else's.
    payload: bytes
    probability: float | None
    epoch: int | None
    # For joined ids, the service goes by a decision first, and then by what keeps a unit out.
    precedence: int
    # The decision's revision. An answer that is no decision gets the latest one known at the time.
    revision: str | None
    # When the request left, or `LONG_AGO` for an answer that must not be repeated.
    asked: Moment

    def outranks(self, other: "_Seen") -> bool:
        return self.revision == other.revision and self.precedence > other.precedence


class _Unit(Struct):
    seen: dict[str, _Seen] = {}
    # The ids that this client has joined to the unit, and when it last joined any of them.
    ids: frozenset[str] = frozenset()
    joined: Moment = LONG_AGO


class Memory:
    """Each unit's latest choices. When it is full, the least recently seen units are forgotten.

    A `slot` is an experiment's key, or another name where the same arms have other payloads.
    """

    def __init__(self, revisions: Revisions, *, cache_size: int) -> None:
        self._revisions = revisions
        self._size = cache_size or MAX_UNITS
        self._lock = threading.RLock()
        self._units: OrderedDict[str, _Unit] = OrderedDict()
        self._payloads: OrderedDict[tuple[str, str], bytes] = OrderedDict()
        self.caches = cache_size > 0
        self.repeats = 0

    def remember(self, slot: str, choice: Choice, asked: Moment, *, settled: bool) -> None:
        """`settled` is false while an alias that could change the answer is still on its way."""
        if choice.revision or choice.reason == "winner" or choice.why == "ended":
            self._revisions.hear(choice.experiment, choice.revision, asked)
        encoded = msgspec.json.encode(choice.payload)
        with self._lock:
            self._unit(choice.unit).seen[slot] = _Seen(
                choice.arm,
                self._shared(slot, choice.arm, encoded),
                choice.probability,
                choice.epoch,
                2 if choice.revision else 1 if choice.why else 0,
                choice.revision or self._revisions.latest(choice.experiment),
                asked if choice.revision and settled else LONG_AGO,
            )

    def repeat(self, slot: str, experiment: str, unit: str) -> Choice | None:
        """The unit's stored decision, if the service would give it again."""
        known = self._units.get(unit)
        if known is None or (seen := known.seen.get(slot)) is None or seen.revision is None:
            return None
        if seen.asked <= known.joined or seen.asked.age() >= REPEAT_SECONDS:
            return None
        if not self._revisions.confirms(experiment, seen.revision):
            return None
        with self._lock:
            self._unit(unit)
            self.repeats += 1
        return Choice(
            experiment=experiment,
            unit=unit,
            arm=seen.arm,
            reason="sticky",
            payload=msgspec.json.decode(seen.payload),
            probability=seen.probability,
            epoch=seen.epoch,
            revision=seen.revision,
        )

    def last(self, slot: str, experiment: str, unit: str) -> tuple[str, Any] | None:
        """The unit's last arm and its payload, unless the experiment is known to have changed.

        That arm may since have been eliminated, or belong to an earlier run.
        """
        known = self._units.get(unit)
        seen = known.seen.get(slot) if known else None
        if seen is None or seen.revision != self._revisions.latest(experiment):
            return None
        return seen.arm, msgspec.json.decode(seen.payload)

    def payload(self, slot: str, arm: str) -> Any:
        return msgspec.json.decode(self._payloads.get((slot, arm), b"null"))

    def join(self, unit: str, alias: str) -> None:
        """Let two ids fall back as one unit, and repeat nothing that was asked before now."""
        with self._lock:
            first, second = self._unit(unit), self._unit(alias)
            if self.caches:
                ids, joined = first.ids | second.ids | {unit, alias}, now()
                for known in filter(None, map(self._units.get, ids)):
                    known.joined = joined
                    if len(ids) <= _MAX_IDS:
                        known.ids = ids
            for one, other in (first, second), (second, first):
                for slot, seen in other.seen.items():
                    if slot not in one.seen or seen.outranks(one.seen[slot]):
                        one.seen[slot] = seen

    def separate(self, unit: str, alias: str) -> None:
        """Undo a `join` that the service did not make, by forgetting the choices that it shared."""
        with self._lock:
            first, second = self._unit(unit), self._unit(alias)
            for slot, seen in list(first.seen.items()):
                if seen is second.seen.get(slot) and first is not second:
                    del first.seen[slot], second.seen[slot]

    def _unit(self, unit: str) -> _Unit:
        known = self._units.get(unit)
        if known is None:
            known = self._units[unit] = _Unit()
            if len(self._units) > self._size:
                self._units.popitem(last=False)
        else:
            self._units.move_to_end(unit)
        return known

    def _shared(self, slot: str, arm: str, payload: bytes) -> bytes:
        """One copy of an arm's payload serves all of its units."""
        kept = self._payloads.pop((slot, arm), None)
        shared = self._payloads[slot, arm] = kept if kept == payload else payload
        if len(self._payloads) > _MAX_PAYLOADS:
            self._payloads.popitem(last=False)
        return shared
