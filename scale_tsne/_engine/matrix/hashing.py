"""Hashes of the rows and columns of a block, as float32.

They are sums, so tiles add up and zeros add nothing.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from .containers import Block

_ROWS_AT_ONCE = 2048  # they stay in the cache
_MURMUR3_FACTORS = (0x85EBCA6B, 0xC2B2AE35)


class Hashes(NamedTuple):
    rows: np.ndarray
    columns: np.ndarray
    present: np.ndarray
    """False for a row of NaN, which adds nothing."""


def hash_block(block: Block, first_column: int = 0) -> Hashes:
    weights = _column_weights(first_column, first_column + block.shape[1])
    if sp.issparse(block):
        return _hash_sparse(block, weights)
    return _hash_dense(block, weights)


def _hash_sparse(block: Block, weights: np.ndarray) -> Hashes:
    height = block.shape[0]
    bits = sp.csr_array(block, dtype=np.float32, copy=True)
    bits.sum_duplicates()
    bits.data = _scrambled(bits.data)
    return Hashes(
        rows=bits @ weights,
        columns=bits.T @ np.ones(height, np.uint32),
        present=np.ones(height, bool),
    )


def _hash_dense(block: Block, weights: np.ndarray) -> Hashes:
    height, width = block.shape
    rows = np.empty(height, np.uint32)
    columns = np.zeros(width, np.uint32)
    present = np.empty(height, bool)
    for first in range(0, height, _ROWS_AT_ONCE):
        some = slice(first, first + _ROWS_AT_ONCE)
        values = np.asarray(block[some], np.float32)
        present[some] = ~np.isnan(values[:, 0])
        bits = _scrambled(values)
        bits[~present[some]] = 0
        rows[some] = np.einsum("ij,j", bits, weights)
        columns += np.einsum("ij->j", bits)
    return Hashes(rows, columns, present)


def _column_weights(first: int, last: int) -> np.ndarray:
    """They are odd, so that a product with one loses no bit."""
    return mixed(np.arange(first + 1, last + 1, dtype=np.uint32)) | np.uint32(1)


def mixed(keys: np.ndarray) -> np.ndarray:
    """Each bit of a uint32 key comes to bear on all bits."""
    for factor in _MURMUR3_FACTORS:
        keys = (keys ^ (keys >> np.uint32(16))) * np.uint32(factor)
    return keys ^ (keys >> np.uint32(16))


def _scrambled(values: np.ndarray) -> np.ndarray:
    """Plain bits would let two changes of sign cancel."""
    bits = (values + np.float32(0)).view(np.uint32)  # adding 0 turns -0.0 into 0.0
    bits ^= bits >> np.uint32(15)
    return bits
