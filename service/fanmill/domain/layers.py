"""Layers: each hashes units into slots, and gives every experiment in it separate slots."""

from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta

from fanmill.domain.assignment import uniform
from fanmill.domain.values import Input, Key

# Whole slots, so that ten shares of 0.1 fill a layer exactly.
SLOTS = 10_000
# Ranges of slots, each from its first up to but not including its last.
Part = tuple[tuple[int, int], ...]


class Layer(Input, frozen=True):
    """Experiments in the same layer never share a unit."""

    key: Key
    """The layer's name. A layer exists as soon as an experiment names it."""
    share: Annotated[float, Meta(ge=1 / SLOTS, le=1)]
    """The share of all units that the experiment gets, to four decimal places."""

    @property
    def slots(self) -> int:
        return int(round(self.share * SLOTS, 6))


def within_part(layer: str, part: Part, unit: str) -> bool:
    slot = uniform(f"layer\0{layer}\0{unit}") * SLOTS
    return any(first <= slot < last for first, last in part)


def size(part: Part) -> int:
    return sum(last - first for first, last in part)


def free_part(taken: Iterable[Part]) -> Part:
    edges = [
        0,
        *(edge for span in sorted(s for part in taken for s in part) for edge in span),
        SLOTS,
    ]
    return tuple((a, b) for a, b in zip(edges[::2], edges[1::2], strict=True) if a < b)


def first_slots(free: Part, slots: int) -> Part:
    """The first free slots, in several ranges if need be, so that no gap in a layer is wasted."""
    taken = []
    for first, last in free:
        if length := min(slots, last - first):
            taken.append((first, first + length))
            slots -= length
    return tuple(taken)
