"""A bounded Redis stream that holds rewards while the database is unreachable."""

import logging
from collections.abc import Sequence
from typing import Any

import msgspec

from fanmill.domain.rewards import Reward
from fanmill.storage.redis_link import RedisLink

log = logging.getLogger(__name__)

STREAM = "fanmill:rewards"

# MAXLEN would make room by dropping the oldest, which were acknowledged.
_ADD_IF_ROOM = """
if redis.call('XLEN', KEYS[1]) + #ARGV - 1 > tonumber(ARGV[1]) then return 0 end
for i = 2, #ARGV do redis.call('XADD', KEYS[1], '*', 'reward', ARGV[i]) end
return 1
"""


class Spool:
    """Every method may raise RedisDown."""

    def __init__(self, link: RedisLink, limit: int) -> None:
        self._link = link
        self._limit = limit

    def add(self, rewards: Sequence[Reward]) -> bool:
        """Hold all of them, or, where there is no room, none."""
        queued = [msgspec.structs.replace(reward, queued=True) for reward in rewards]
        arguments = [str(self._limit).encode(), *map(msgspec.json.encode, queued)]
        return bool(self._link.call(lambda redis: redis.eval(_ADD_IF_ROOM, 1, STREAM, *arguments)))

    def oldest(self, count: int) -> dict[bytes, Reward]:
        """By entry id. They stay until removed, so a crash while draining loses none."""
        entries: Any = self._link.call(lambda redis: redis.xrange(STREAM, count=count))
        found, unreadable = {}, []
        for entry, fields in entries:
            try:
                found[entry] = msgspec.json.decode(fields.get(b"reward", b""), type=Reward)
            except msgspec.DecodeError as error:
                log.error("Dropping entry %s of %s: %s", entry.decode(), STREAM, error)
                unreadable.append(entry)
        if not unreadable:
            return found
        # Left in place, they would hold up every reward behind them, and the analyser too.
        self.remove(unreadable)
        return found or self.oldest(count)

    def remove(self, entries: Sequence[bytes]) -> None:
        self._link.call(lambda redis: redis.xdel(STREAM, *entries))

    def depth(self) -> int:
        return self._link.call(lambda redis: redis.xlen(STREAM))
