"""Which comparisons are kept, where each is stored, and its share of δ.

A side (a, b) is arm a's outcomes over the epochs in which arm b was served too. A pair's
evidence is made of its two sides, and the side (a, a) is arm a by itself.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fanmill.domain.allocation import CONTROL
from fanmill.inference.arrays import Floats, Indices


class Sides(NamedTuple):
    own: Indices
    other: Indices
    # slot[a, b] is where the side (a, b) is stored.
    slot: Indices
    # By side (a, b), where (b, a) is stored.
    mirror: Indices


class Served(NamedTuple):
    """The sides that one allocation adds to."""

    # None for all of them.
    slots: Indices | None
    own: Indices
    other: Indices
    # The part of each stake that is put on the own arm: p_other/(p_own + p_other), or 1 for (a, a).
    share: Floats
    # What one outcome of either arm adds to the pair's weight: q·(1 − q). For the side (a, a) it is
    # ½, because each outcome is counted twice there.
    weight: Floats
    # What a decision adds to a pair's weight on average, q·(1 − q)·(p_own + p_other); 0 for (a, a).
    rate: Floats
    # By served side (a, b), where (b, a) is among the served sides.
    mirror: Indices


@lru_cache(maxsize=32)
def sides(arms: int, all_pairs: bool) -> Sides:
    """The sides of every pair, or only of pairs with the control. A new arm's sides come last."""
    order = []
    for arm in range(arms):
        for earlier in range(arm if all_pairs else min(arm, CONTROL + 1)):
            order += [(arm, earlier), (earlier, arm)]
        order.append((arm, arm))
    own, other = np.array(order, dtype=np.int64).reshape(-1, 2).T.copy()
    slot = np.full((arms, arms), len(order))
    slot[own, other] = np.arange(len(order))
    return Sides(own, other, slot, slot[other, own])


@lru_cache(maxsize=32)
def served(probability: tuple[float, ...], all_pairs: bool) -> Served:
    every = sides(len(probability), all_pairs)
    chance = np.array(probability)
    slots = np.flatnonzero((chance[every.own] > 0) & (chance[every.other] > 0))
    mirror = np.searchsorted(slots, every.mirror[slots])
    found = _served(chance, every.own[slots], every.other[slots], mirror)
    return found if len(slots) == len(every.own) else found._replace(slots=slots)


def paired(chance: Floats) -> Served:
    """Each arm of the first half against the arm in the same place of the second half."""
    own = np.arange(len(chance))
    other = (own + len(own) // 2) % len(own)
    return _served(chance, own, other, mirror=other)


def _served(chance: Floats, own: Indices, other: Indices, mirror: Indices) -> Served:
    both = chance[own] + chance[other]
    alone = own == other
    return Served(
        slots=None,
        own=own,
        other=other,
        share=np.where(alone, 1, chance[other] / both),
        weight=np.where(alone, 0.5, (chance[own] / both) * (chance[other] / both)),
        rate=np.where(alone, 0, chance[own] * chance[other] / both),
        mirror=mirror,
    )


@lru_cache(maxsize=32)
def log_alphas(arms: int, first_arms: int, delta: float) -> Floats:
    """ln α[j, i], the chance allowed for wrongly finding that j beats i.

    K_i arms have entered by the time that arm i joins, and each of them gets δ/K_i against i. A
    later arm, the r-th to enter, gets δ/(r·(r − 1)). So the α against i add up to δ at most,
    however many arms follow.
    """
    rank = np.arange(1.0, arms + 1)
    entered = np.maximum(rank, first_arms)[None, :]
    rival = rank[:, None]
    log_alphas: Floats = np.log(delta) - np.log(
        np.where(rival <= entered, entered, rival * (rival - 1))
    )
    return log_alphas
