"""Which arm a unit gets: a weighted rendezvous hash, so that racing workers agree."""

from collections.abc import Iterable, Mapping
from hashlib import sha256
from math import inf, log

from fanmill.domain.allocation import AllocationState


def uniform(text: str) -> float:
    """A number in (0, 1): the first 52 bits of the text's SHA-256, plus a half, over 2^52."""
    return ((int.from_bytes(sha256(text.encode()).digest()[:7]) >> 4) + 0.5) / 2**52


def within_traffic(salt: str, unit: str, traffic: float) -> bool:
    """Whether a unit takes part, independently of its arm. Raising `traffic` only lets units in."""
    return traffic >= 1 or uniform(f"traffic\0{salt}\0{unit}") < traffic


def draw(salt: str, unit: str, allocation: AllocationState) -> int:
    """The arm for a new unit, with the probabilities of the allocation."""
    return _rendezvous(f"arm\0{salt}\0{unit}", allocation, enumerate(allocation.probabilities))


def redraw(
    salt: str,
    unit: str,
    allocation: AllocationState,
    *,
    epoch: int,
    weights: Mapping[str, float] | None = None,
) -> int:
    """A new arm for a unit whose arm from `epoch` is out, drawn by `weights` or else evenly.

    The draw ignores the allocation's probabilities, and ignores arms added after `epoch` while an
    older arm is left. So the unit stays put when the probabilities shift or an arm is added.
    """
    active = allocation.active
    newest = max(epoch, allocation.arms[active[0]].first_epoch)
    older = (
        (arm, weights[allocation.arms[arm].key] if weights else 1.0)
        for arm in active
        if allocation.arms[arm].first_epoch <= newest
    )
    # Losing an uneven draw says more against a heavy arm's hash than a light one's, so new hashes
    # are needed. Without weights the first epoch is even, and its runner-up is a fair draw already.
    purpose = "arm" if epoch == 1 and weights is None else "redraw"
    return _rendezvous(f"{purpose}\0{salt}\0{unit}", allocation, older)


def _rendezvous(
    seed: str, allocation: AllocationState, weights: Iterable[tuple[int, float]]
) -> int:
    """The arm with the least −ln(u)/weight: the first of independent exponential clocks."""
    winner, least = 0, inf
    for arm, weight in weights:
        if weight > 0:
            score = -log(uniform(f"{seed}\0{allocation.arms[arm].key}")) / weight
            if score < least:
                winner, least = arm, score
    return winner
