"""Which ids were one unit at a given time."""

from collections.abc import Iterable
from math import inf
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

    def root(self, unit: str, at: float = inf) -> str:
        """The id that stood for the unit at that time."""
        while (join := self._joins.get(unit)) and join.at <= at:
            unit = join.to
        return unit

    def were_one(self, unit: str, other: str, at: Millis) -> bool:
        return unit == other or self.root(unit, at) == self.root(other, at)
