"""Two Redis streams: rewards that wait for the database, and rewards that it would not take."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from operator import methodcaller
from typing import Any

import msgspec
from more_itertools import sliced
from msgspec import Struct, structs
from redis import Redis

from fanmill.domain.rewards import Reward
from fanmill.domain.values import Millis
from fanmill.storage.redis.link import RedisDown, RedisLink

STREAM = "fanmill:rewards"
SET_ASIDE = "fanmill:rewards:set-aside"
PAGE_ENTRIES = 500
# Stand-ins for the two streams, on which `rehearse` works.
_REHEARSAL = (f"{STREAM}:rehearsal", f"{SET_ASIDE}:rehearsal")

# The field that a set-aside entry gains. The entry keeps its other fields byte for byte.
_NOTE = b"set-aside"
# In msgspec 0.20, DecodeError is not a ValueError. Bad UTF-8 raises a ValueError.
UNREADABLE = (msgspec.DecodeError, ValueError)

# XADD's MAXLEN would make room by dropping the oldest rewards, which were acknowledged.
_ADD_IF_ROOM = """
local held = redis.call('XLEN', KEYS[1]) + redis.call('XLEN', KEYS[2])
if held + #ARGV - 1 > tonumber(ARGV[1]) then return 0 end
for i = 2, #ARGV do redis.call('XADD', KEYS[1], '*', 'reward', ARGV[i]) end
return 1
"""
# A script that fails is not rolled back, so the copy is made before the original goes.
_MOVE = """
local moved = 0
for i = 2, #ARGV, 2 do
    local entry = redis.call('XRANGE', KEYS[1], ARGV[i], ARGV[i])[1]
    if entry then
        redis.call('XADD', KEYS[2], '*', ARGV[1], ARGV[i + 1], unpack(entry[2]))
        moved = moved + redis.call('XDEL', KEYS[1], ARGV[i])
    end
end
return moved
"""


class _Known(Reward, frozen=True, forbid_unknown_fields=True):
    """A reward with no unknown field, since a newer release's field may change its meaning."""


class Address(Struct, frozen=True):
    """A reward's unit, target and time, which can often be read when the whole cannot."""

    unit: str | None = None
    experiment: str | None = None
    event: str | None = None
    at: Millis | None = None


class Note(Struct, frozen=True, kw_only=True):
    """When and why a reward was set aside. `refused` means that the sender was at fault."""

    since: Millis
    cause: str
    refused: bool = False


class Entry(Struct, frozen=True):
    stream: str
    id: str
    data: bytes
    note: Note | None = None

    def reward(self) -> Reward:
        """Decode the reward. Raises one of `UNREADABLE` if this release cannot read it."""
        return msgspec.json.decode(self.data, type=_Known)

    def address(self) -> Address:
        with suppress(*UNREADABLE):
            return msgspec.json.decode(self.data, type=Address)
        return Address()


class Spool:
    """The two streams. Entries outlast a crash until removed. Any method may raise RedisDown."""

    def __init__(self, link: RedisLink, limit: int) -> None:
        self._link = link
        self._limit = limit

    def add(self, rewards: Sequence[Reward]) -> bool:
        """Queue all the rewards or, if there is no room for all, none."""
        queued = [structs.replace(reward, queued=True) for reward in rewards]
        return bool(self._run(_ADD_IF_ROOM, self._limit, *map(msgspec.json.encode, queued)))

    def page(self, stream: str, *, after: str | None = None, count: int) -> list[Entry]:
        """The stream's next entries, oldest first."""
        start = "-" if after is None else _next_id(after)
        return _entries(stream, self._link.call(lambda r: r.xrange(stream, start, count=count)))

    def everything(self, stream: str) -> Iterator[Entry]:
        after = None
        while entries := self.page(stream, after=after, count=PAGE_ENTRIES):
            yield from entries
            after = entries[-1].id

    def set_aside_since(self, moment: Millis) -> list[Entry]:
        """The entries set aside since `moment`, newest first.

        Their notes give the time, because their ids go by Redis's clock.
        """
        found: dict[str, Entry] = {}
        while True:
            end = next(reversed(found), "+")
            read = self._link.call(methodcaller("xrevrange", SET_ASIDE, end, count=PAGE_ENTRIES))
            entries = _entries(SET_ASIDE, read)
            recent = {one.id: one for one in entries if one.note and one.note.since >= moment}
            found |= recent
            if len(recent) < PAGE_ENTRIES:
                return list(found.values())

    def set_aside(self, noted: Sequence[Entry]) -> int:
        """Set queued entries aside with their notes, and count those that nobody else had moved."""
        pairs = [part for one in noted for part in (one.id, msgspec.json.encode(one.note))]
        return sum(self._run(_MOVE, _NOTE, *some) for some in _pages(pairs))

    def remove(self, stream: str, ids: Sequence[str]) -> int:
        return sum(self._link.call(methodcaller("xdel", stream, *some)) for some in _pages(ids))

    def depth(self, stream: str = STREAM) -> int:
        return self._link.call(lambda redis: redis.xlen(stream))

    def works(self) -> bool:
        """Whether Redis now takes every command that the spool needs."""
        with suppress(RedisDown):
            self._link.call(rehearse)
            return True
        return False

    def _run(self, script: str, *arguments: Any) -> int:
        answer: Any = self._link.call(lambda r: r.eval(script, 2, STREAM, SET_ASIDE, *arguments))
        return int(answer)


def rehearse(redis: Redis) -> None:
    """Take an empty entry through a reward's whole life, with the real scripts and commands.

    A Redis that takes plain writes may still refuse these, as a cluster or an ACL does.
    """
    queued, aside = _REHEARSAL
    redis.eval(_ADD_IF_ROOM, 2, STREAM, SET_ASIDE, 0)
    redis.eval(_ADD_IF_ROOM, 2, queued, aside, PAGE_ENTRIES, b"")
    for entry in _entries(queued, redis.xrange(queued)):
        redis.eval(_MOVE, 2, queued, aside, _NOTE, entry.id, b"")
    for entry in _entries(aside, redis.xrevrange(aside)):
        redis.xdel(aside, entry.id)


def _pages(arguments: Sequence[Any]) -> Iterator[Sequence[Any]]:
    """Split arguments into pages of even length, so that pairs stay together."""
    return sliced(arguments, 2 * PAGE_ENTRIES)


def _next_id(entry_id: str) -> str:
    """The id right after this one, since Redis has exclusive ranges only from 6.2."""
    millis, sequence = entry_id.split("-")
    return f"{millis}-{int(sequence) + 1}"


def _entries(stream: str, read: Any) -> list[Entry]:
    return [
        Entry(stream, entry_id.decode(), fields.get(b"reward", b""), _note(fields))
        for entry_id, fields in read
    ]


def _note(fields: dict[bytes, bytes]) -> Note | None:
    if _NOTE in fields:
        with suppress(*UNREADABLE):
            return msgspec.json.decode(fields[_NOTE], type=Note)
    return None
