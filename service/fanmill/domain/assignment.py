"""Which arm a unit gets: a weighted rendezvous hash, so that racing workers agree."""

from collections.abc import Iterable
from hashlib import sha256
from math import inf, log

from fanmill.domain.allocation import AllocationState


def uniform(text: str) -> float:
    """A number in (0, 1): the first 52 bits of the text's SHA-256, plus a half, over 2^52."""
    return ((int.from_bytes(sha256(text.encode()).digest()[:7]) >> 4) + 0.5) / 2**52


def within_traffic(salt: str, unit: str, traffic: float) -> bool:
    """Independent of the draw of an arm. Raising `traffic` only ever lets units in."""
    return traffic >= 1 or uniform(f"traffic\0{salt}\0{unit}") < traffic


def draw(salt: str, unit: str, allocation: AllocationState) -> int:
    """The arm for a new unit, with the probabilities of the allocation."""
    return _rendezvous(salt, unit, allocation, enumerate(allocation.probabilities))


def redraw(salt: str, unit: str, allocation: AllocationState, *, epoch: int) -> int:
    """The arm for a unit whose own, given in `epoch`, is out.

    Weights play no part, and later arms none while an older one is left, so that the unit stays
    put when the allocation shifts or an arm is added.
    """
    active = allocation.active
    newest = max(epoch, allocation.arms[active[0]].first_epoch)
    older = ((arm, 1.0) for arm in active if allocation.arms[arm].first_epoch <= newest)
    return _rendezvous(salt, unit, allocation, older)


def _rendezvous(
    salt: str, unit: str, allocation: AllocationState, weights: Iterable[tuple[int, float]]
) -> int:
    """The arm with the least −ln(u)/weight: the first of independent exponential clocks."""
    winner, least = 0, inf
    for arm, weight in weights:
        if weight > 0:
            score = -log(uniform(f"arm\0{salt}\0{unit}\0{allocation.arms[arm].key}")) / weight
            if score < least:
                winner, least = arm, score
    return winner
