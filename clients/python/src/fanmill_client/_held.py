"""Rewards that this node of the service cannot take, but that an upgraded one will."""

import time
from collections import OrderedDict
from collections.abc import Iterable
from typing import Generic, TypeVar

from fanmill_client._errors import FanmillError

T = TypeVar("T")

PAUSE_SECONDS = 1.0


def passes_with_an_upgrade(error: FanmillError | None) -> bool:
    """In a rolling upgrade, an old node refuses an experiment that a new one has written."""
    return error is not None and error.code == "unreadable_experiment"


class Held(Generic[T]):
    """A separate queue with its own bound and pause, so that held rewards delay no others."""

    def __init__(self, size: int) -> None:
        self._size = size
        self.items: OrderedDict[int, T] = OrderedDict()
        self.until = 0.0

    def keep(self, serial: int, item: T) -> bool:
        """Put the item at the back, so that every item gets its turn. False if there is no room."""
        if len(self.items) >= self._size:
            return False
        self.items[serial] = item
        if (now := time.monotonic()) >= self.until:
            self.until = now + PAUSE_SECONDS
        return True

    def due(self) -> Iterable[tuple[int, T]]:
        return self.items.items() if time.monotonic() >= self.until else ()
