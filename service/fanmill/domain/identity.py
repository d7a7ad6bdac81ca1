"""Which ids were one unit at a given time."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fanmill.domain.values import Millis


class Join(NamedTuple):
    """An alias: at the time `at`, the ids under the root `unit` moved under the root `to`."""

    unit: str
    to: str
    at: Millis


class Joins:
    """A union-find forest whose paths are never shortened, so it keeps its whole history."""

    def __init__(self, joins: Iterable[Join]) -> None:
        self._joins = {join.unit: join for join in joins}
        # Every id that has an alias.
        self.ids = {one for join in self._joins.values() for one in (join.unit, join.to)}

    def root(self, unit: str) -> str:
        """The id that stands for the unit."""
        while join := self._joins.get(unit):
            unit = join.to
        return unit

    def joined_at(self, unit: str, other: str) -> Millis | None:
        """When two ids became one unit: 0 for the same id, and None if they are not joined."""
        if unit == other:
            return 0
        own = dict(self._roots(unit))
        return next((max(at, own[root]) for root, at in self._roots(other) if root in own), None)

    def were_one(self, unit: str, other: str, at: Millis) -> bool:
        return (joined_at := self.joined_at(unit, other)) is not None and joined_at <= at

    def _roots(self, unit: str) -> Iterator[tuple[str, Millis]]:
        """Each id that has stood for the unit, and since when."""
        yield unit, 0
        while join := self._joins.get(unit):
            yield (unit := join.to), join.at
