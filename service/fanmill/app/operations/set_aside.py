"""What an operator can do with the rewards that are set aside: see them, and give them up."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct
from sqlalchemy import Connection

from fanmill.app.call import Call
from fanmill.app.data import erasure, units
from fanmill.domain.audit import RewardsDiscarded
from fanmill.domain.errors import Unavailable
from fanmill.domain.values import Input, to_datetime
from fanmill.storage.redis.link import RedisDown
from fanmill.storage.redis.spool import SET_ASIDE, STREAM, Entry, Spool
from fanmill.storage.traffic import units as stored_units

EntryId = Annotated[str, Meta(pattern=r"^[0-9]{1,18}-[0-9]{1,18}$(?!\n)")]


class SetAsidePage(Input, frozen=True):
    cursor: EntryId | None = None
    """The `next_cursor` of the previous page."""
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100
    """The most rewards on a page."""


class Discarding(Input, frozen=True):
    """The set-aside rewards to give up."""

    id: EntryId
    """The `id` of a reward in the list."""
    through: bool = False
    """Also give up every reward that is before this one in the list."""


class SetAsideReward(Struct, frozen=True, kw_only=True):
    """A queued reward that could not be stored. It is kept and tried again."""

    id: str
    """The id by which the reward can be given up."""
    since: datetime | None
    """When the reward was first set aside."""
    cause: str | None
    """Why the reward was first set aside."""
    unit: str | None
    """Null if the entry cannot be read."""
    experiment: str | None
    """The experiment that the reward was sent to, if any."""
    event: str | None
    """The event that the reward was sent as, if any."""
    entry: str
    """The whole reward, as it was queued."""


class SetAsideList(Struct, frozen=True, kw_only=True):
    total: int
    """How many rewards are set aside, on all pages."""
    rewards: list[SetAsideReward]
    """Oldest first."""
    next_cursor: str | None
    """The `cursor` for the next page. Null on the last page."""


class Discarded(Struct, frozen=True):
    discarded: int
    """How many rewards were given up."""


def list_rewards(call: Call, page: SetAsidePage) -> SetAsideList:
    if (spool := call.service.spool) is None:
        return SetAsideList(total=0, rewards=[], next_cursor=None)
    with _needing_redis():
        found = spool.page(SET_ASIDE, after=page.cursor, count=page.limit + 1)
        return SetAsideList(
            total=spool.depth(SET_ASIDE),
            rewards=[_shown(entry) for entry in found[: page.limit]],
            next_cursor=found[page.limit - 1].id if len(found) > page.limit else None,
        )


def discard(call: Call, query: Discarding) -> Discarded:
    if (spool := call.service.spool) is None:
        return Discarded(0)

    def write(connection: Connection) -> Discarded:
        # Write the audit event first, so that no reward is given up without a record.
        call.audit_trail(connection).add(None, RewardsDiscarded(len(ids)))
        with _needing_redis():
            return Discarded(spool.remove(SET_ASIDE, ids))

    last = _position(query.id)
    first = (0, 0) if query.through else last
    with _needing_redis():
        ids = _ids(spool, SET_ASIDE, lambda entry: first <= _position(entry.id) <= last)
    return call.service.database.write(write) if ids else Discarded(0)


def erase_unit(call: Call, query: units.UnitQuery) -> erasure.Erasure:
    """Erase a unit from Redis, and then from the database, which alone knows its other ids."""
    if spool := call.service.spool:
        ids = set(call.service.database.run(lambda db: stored_units.ids(db, query.unit)))
        with _needing_redis():
            # Entries move from the first stream to the second, so this order misses none.
            for stream in (STREAM, SET_ASIDE):
                spool.remove(stream, _ids(spool, stream, lambda entry: entry.address().unit in ids))
    return erasure.erase(call, query)


@contextmanager
def _needing_redis() -> Iterator[None]:
    try:
        yield
    except RedisDown as down:
        raise Unavailable(
            "Redis holds the rewards that are not yet stored, and is unreachable or refuses"
            " writes. Try again once it is back."
        ) from down


def _ids(spool: Spool, stream: str, chosen: Callable[[Entry], bool]) -> list[str]:
    return [one.id for one in spool.everything(stream) if chosen(one)]


def _position(entry_id: str) -> tuple[int, ...]:
    return tuple(map(int, entry_id.split("-")))


def _shown(entry: Entry) -> SetAsideReward:
    address, note = entry.address(), entry.note
    return SetAsideReward(
        id=entry.id,
        since=to_datetime(note.since) if note else None,
        cause=note.cause if note else None,
        unit=address.unit,
        experiment=address.experiment,
        event=address.event,
        entry=entry.data.decode(errors="backslashreplace"),
    )
