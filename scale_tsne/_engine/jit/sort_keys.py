"""64-bit keys: packing a float and an id so that ties break by id, selection, and hashing."""

import numpy as np
from numba import types
from numba.core.typing import Context
from numba.extending import intrinsic
from numpy import uint32, uint64

from .compiling import helper, inlined
from .lanes.type import F32, I32, Lowered, lowered

NONE = 0xFFFFFFFF  # the id in a place that no cell fills


def sort_pairs(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sort each row by the first matrix and then by the second. Both hold 4 bytes, unsigned."""
    halves = np.stack([second.view(uint32), first.view(uint32)], axis=2)
    halves.view("<u8")[:, :, 0].sort(axis=1)
    return halves[:, :, 1].copy().view(first.dtype), halves[:, :, 0].copy().view(second.dtype)


@intrinsic
def bits_of(_: Context, number: types.Float) -> Lowered:
    """The bits of a float32."""
    return lowered(types.uint32(types.float32), lambda code, value: code.bitcast(value, I32))


@intrinsic
def float_of(_: Context, bits: types.Integer) -> Lowered:
    """The float32 that has these bits."""
    return lowered(types.float32(types.uint32), lambda code, value: code.bitcast(value, F32))


@inlined
def pack(high: int, low: int) -> uint64:
    """A key that sorts by value and then by id, if `high` is the bits of a float.

    The bits of floats that are not negative sort as the floats do.
    """
    return (uint64(high) << uint64(32)) | uint64(uint32(low))


@inlined
def mix(key: uint64) -> uint64:
    """A hash in which every bit depends on every bit of the key."""
    key = (key ^ (key >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    key = (key ^ (key >> uint64(27))) * uint64(0x94D049BB133111EB)
    return key ^ (key >> uint64(31))


@helper
def select(keys: np.ndarray, first: np.int64, last: np.int64, cut: int) -> None:
    """Reorder the distinct keys[first:last] so that the smaller ones lie before `cut`.

    It is quickselect without branches.
    """
    while first < cut < last:
        # A pivot from a pseudo-random place, so that sorted keys are no bad case.
        at = first + np.int64((mix(keys[first]) >> uint64(32)) * uint64(last - first) >> uint64(32))
        pivot, smaller = keys[at], uint64(first)
        keys[at] = keys[last - 1]
        for index in range(uint64(first), uint64(last - 1)):
            key = keys[index]
            keys[index] = keys[smaller]
            keys[smaller] = key
            smaller += uint64(key < pivot)
        keys[last - 1] = keys[smaller]
        keys[smaller] = pivot
        if cut <= np.int64(smaller):
            last = np.int64(smaller)
        else:
            first = np.int64(smaller) + 1
