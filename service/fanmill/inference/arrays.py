"""Arrays, and the form in which they are stored."""

import numpy as np
from numpy.typing import NDArray

from fanmill.domain.values import Strict

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
Flags = NDArray[np.bool_]


class Packed(Strict, frozen=True, array_like=True):
    """A stored array: a bit for each row along the last axis, and the rows that are not all zero.

    The values are little-endian doubles, in C order.
    """

    shape: tuple[int, ...]
    present: bytes
    values: bytes


def pack(array: Floats) -> Packed:
    rows = array.reshape(-1, array.shape[-1] or 1)
    present = rows.any(axis=1)
    values = rows[present].astype("<f8", copy=False)
    return Packed(array.shape, np.packbits(present).tobytes(), values.tobytes())


def unpack(packed: Packed) -> Floats:
    array = np.zeros(packed.shape)
    rows = array.reshape(-1, array.shape[-1] or 1)
    present = np.unpackbits(np.frombuffer(packed.present, np.uint8), count=len(rows))
    rows[present.astype(bool)] = np.frombuffer(packed.values, "<f8").reshape(-1, rows.shape[1])
    return array


def padded(array: Floats, length: int, *, axis: int) -> Floats:
    """The array with zeros appended along one axis."""
    shape = list(array.shape)
    shape[axis] = length - shape[axis]
    return np.concatenate((array, np.zeros(shape)), axis=axis)


def ratio(above: Floats, below: Floats) -> Floats:
    """`above / below`, with 0/0 = 0. Wherever `below` is 0, `above` must be 0 too."""
    return above / np.maximum(below, 1e-300)
