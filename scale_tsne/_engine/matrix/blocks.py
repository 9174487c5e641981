"""How a matrix is cut into blocks of rows, and the forms that a sparse block takes."""

import math
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

FEWEST_BLOCKS = 8
_MOST_BLOCKS = 64  # regrouping them takes a task for each pair of blocks
_USUAL_HEIGHTS = (4096, 65_536)  # the least and the most rows of a block
_MOST_ELEMENTS = 2**25  # of a block, as rows times columns
_LEAST_HEIGHT = 64  # however wide the matrix is


def block_bounds(n_rows: int, n_columns: int, least: int = FEWEST_BLOCKS) -> list[int]:
    """`least` to 64 blocks, where their size allows. Each limit overrides those before it."""
    height = math.ceil(n_rows / min(least, _MOST_BLOCKS))
    height = int(np.clip(height, *_USUAL_HEIGHTS))
    height = max(height, math.ceil(n_rows / _MOST_BLOCKS))
    height = min(height, _MOST_ELEMENTS // max(n_columns, 1))
    height = max(height, _LEAST_HEIGHT)
    return [*range(0, n_rows, height), n_rows]


def canonical(block: sp.csr_array, dtype: np.dtype) -> sp.csr_array:
    """With rising columns in each row. Repeated entries are summed in `dtype`.

    The block is never changed, and copied only if need be.
    """
    if _columns_rise(block.indices, block.indptr):
        return block
    # Cell Ranger lists a cell's genes from the last to the first, and sorting them is slow.
    backwards = block.data[::-1], block.indices[::-1], block.nnz - block.indptr[::-1]
    if _columns_rise(*backwards[1:]):
        return sp.csr_array(backwards, block.shape, copy=True)[::-1]
    block = with_dtype(block, dtype).copy()
    block.sum_duplicates()
    return block


def with_dtype(block: sp.csr_array, dtype: np.dtype) -> sp.csr_array:
    """SciPy's astype would also sort the block, and copy its indices."""
    values = block.data.astype(dtype, copy=False)
    return sp.csr_array((values, block.indices, block.indptr), block.shape)


def _columns_rise(columns: np.ndarray, offsets: np.ndarray) -> bool:
    rises = np.ones(len(columns) + 1, bool)
    np.greater(columns[1:], columns[:-1], out=rises[1:-1])
    rises[offsets] = True
    return bool(rises.all())


class Entries(NamedTuple):
    """Sparse rows as three plain arrays, which may be narrower than SciPy allows."""

    values: np.ndarray
    columns: np.ndarray
    offsets: np.ndarray

    @classmethod
    def of(cls, block: sp.csr_array) -> Self:
        return cls(block.data[: block.nnz], block.indices[: block.nnz], block.indptr)

    @classmethod
    def compact(cls, block: sp.csr_array) -> Self:
        """Nothing is lost, and counts take 3 or 4 bytes each."""
        values, columns, offsets = cls.of(block)
        column_type = np.min_scalar_type(block.shape[1] - 1)
        return cls(_narrowed(values), columns.astype(column_type), offsets)

    @classmethod
    def joined(cls, pieces: list[Self]) -> Self:
        if len(pieces) == 1:
            return pieces[0]
        values, columns, offsets = zip(*pieces, strict=True)
        lengths = np.concatenate([[0], *map(np.diff, offsets)])
        return cls(np.concatenate(values), np.concatenate(columns), np.cumsum(lengths))

    def take(self, rows: np.ndarray) -> Self:
        """These rising rows."""
        first, last = rows[0], rows[-1] + 1
        offsets = self.offsets[first : last + 1]
        span = slice(offsets[0], offsets[-1])
        values, columns = self.values[span], self.columns[span]
        if len(rows) == last - first:
            return type(self)(values, columns, offsets - offsets[0])
        lengths = np.diff(offsets)
        is_taken = np.zeros(len(lengths), bool)
        is_taken[rows - first] = True
        stays = np.repeat(is_taken, lengths)
        return type(self)(values[stays], columns[stays], np.cumsum([0, *lengths[is_taken]]))

    def to_scipy(self, width: int) -> sp.csr_array:
        index_type = np.int32 if max(len(self.values), width) < 2**31 else np.int64
        columns = self.columns.astype(index_type, copy=False)
        offsets = self.offsets.astype(index_type, copy=False)
        return sp.csr_array((self.values, columns, offsets), (len(offsets) - 1, width))


def _narrowed(values: np.ndarray) -> np.ndarray:
    """Small whole numbers in one or two bytes, and any others as they are."""
    largest = values.max(initial=0)
    if not largest < 2**16 or values.min(initial=0) < 0:  # a NaN fails the first test
        return values
    narrow = values.astype(np.min_scalar_type(int(largest)), copy=False)
    return narrow if values.dtype.kind != "f" or np.array_equal(narrow, values) else values
