"""Hashes of the rows and columns of a block, as float32. They are sums, so tiles add up and zeros add nothing."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from .containers import Block

_ROWS_AT_ONCE = 2048  # they stay in the cache


class Hashes(NamedTuple):
    rows: np.ndarray
    columns: np.ndarray
    present: np.ndarray
    """False for a row of NaN, which adds nothing."""


def hash_block(block: Block, first_column: int = 0) -> Hashes:
    (height, width), present = block.shape, np.ones(block.shape[0], bool)
    weights = column_weights(first_column, first_column + width)
    if sp.issparse(block):
        bits = sp.csr_array(block, dtype=np.float32, copy=True)
        bits.sum_duplicates()
        bits.data = _scrambled(bits.data)
        return Hashes(bits @ weights, bits.T @ np.ones(height, np.uint32), present)
    rows, columns = np.empty(height, np.uint32), np.zeros(width, np.uint32)
    for some in (slice(first, first + _ROWS_AT_ONCE) for first in range(0, height, _ROWS_AT_ONCE)):
        bits = _scrambled(values := np.asarray(block[some], np.float32))
        present[some] = ~np.isnan(values[:, 0])
        bits[~present[some]] = 0
        rows[some] = np.einsum("ij,j", bits, weights)
        columns += np.einsum("ij->j", bits)
    return Hashes(rows, columns, present)


def column_weights(first: int, last: int) -> np.ndarray:
    return mixed(np.arange(first + 1, last + 1, dtype=np.uint32)) | np.uint32(1)


def mixed(keys: np.ndarray) -> np.ndarray:
    for factor in (0x85EBCA6B, 0xC2B2AE35):
        keys = (keys ^ (keys >> np.uint32(16))) * np.uint32(factor)
    return keys ^ (keys >> np.uint32(16))


def _scrambled(values: np.ndarray) -> np.ndarray:
    """Plain bits would let two changes of sign cancel. Adding 0 makes one of the two zeros."""
    bits = (values + np.float32(0)).view(np.uint32)
    bits ^= bits >> np.uint32(15)
    return bits
