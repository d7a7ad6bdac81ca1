"""Making two ids one unit, in every experiment."""

from msgspec import Struct
from sqlalchemy import Connection

from fanmill.app.call import Call
from fanmill.app.decisions.requests import AliasRequest
from fanmill.app.service import Service
from fanmill.domain.errors import Conflict
from fanmill.domain.identity import Join
from fanmill.storage.sql.dialect import Lock, take_lock, transaction
from fanmill.storage.traffic import aliases
from fanmill.storage.traffic.aliases import Identity

MAX_IDS = 1000


class Alias(Struct, frozen=True):
    unit: str
    alias: str


def alias(call: Call, request: AliasRequest) -> Alias:
    """Join two ids. Joining is symmetric and transitive, so a cycle changes nothing."""
    pair = Alias(str(request.unit), str(request.alias))
    (joined,) = call.service.writer.submit(_join, [pair])
    if not joined:
        raise Conflict(
            f"A unit can have {MAX_IDS:,} ids at most. Check that `unit` and `alias` each belong to"
            " one person, and are not a placeholder such as `undefined`.",
            code="too_many_aliases",
        )
    return pair


def _join(service: Service, connection: Connection, pairs: list[Alias]) -> list[bool]:
    """The writer's work for one group. The lock waits for the decisions that are being stored."""
    ids = {one for pair in pairs for one in (pair.unit, pair.alias)}
    known = aliases.find(connection, ids)
    if all(pair.unit in known and pair.alias in known[pair.unit].ids for pair in pairs):
        return [True] * len(pairs)
    with transaction(connection):
        take_lock(connection, Lock.ALIASES)
        known = aliases.find(connection, ids)
        before = set(known.values())
        made: list[Join] = []
        joined = [_merge(known, pair, made, service.clock.now()) for pair in pairs]
        aliases.save(connection, set(known.values()) - before, made)
    return joined


def _merge(known: dict[str, Identity], pair: Alias, made: list[Join], now: int) -> bool:
    """Merge the pair's identities in `known`. False if the unit would have too many ids.

    The older identity keeps its root, so a unit with a past keeps its hashes.
    """
    sides = [known.get(i) or Identity(i, frozenset([i]), now) for i in (pair.unit, pair.alias)]
    ids = sides[0].ids | sides[1].ids
    if len(ids) > MAX_IDS:
        return False
    if sides[0].root != sides[1].root:
        older, younger = sorted(sides, key=lambda side: (len(side.ids) == 1, side.since))
        made.append(Join(younger.root, older.root, now))
        known.update(dict.fromkeys(ids, Identity(older.root, ids, older.since)))
    return True
