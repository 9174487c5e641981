"""How full a matrix is, and how compactly its values can be kept, without a pass over it."""

import math

import numpy as np
import scipy.sparse as sp

from scale_tsne._engine.runtime.estimate import usual_entries_a_row

from .blocks import Entries
from .containers import (
    Matrix,
    corner,
    has_sparse_chunks,
    is_dask,
    is_sparse,
    is_table,
    sources_of,
    stack_of,
)

_BYTES_A_COUNT = 2  # few counts take more, and most take one
_BYTES_AN_INDEX = 4


def is_dense(matrix: Matrix) -> bool:
    if stack := stack_of(matrix):
        return not all(part.sparse for part in stack.parts)
    return not (has_sparse_chunks(matrix) if is_dask(matrix) else is_sparse(matrix))


def entries_a_row(matrix: Matrix) -> float:
    """Those that are not zero, on average. Only a sparse matrix tells them."""
    n_rows, width = matrix.shape
    if is_sparse(matrix):
        return matrix.nnz / max(n_rows, 1)
    stack = stack_of(matrix)
    if stack is None or is_dense(matrix):
        return usual_entries_a_row(width)
    return sum(part.entries_per_row * len(part.rows) for part in stack.parts) / max(n_rows, 1)


def bytes_in_memory(matrix: Matrix) -> int:
    """About what it takes once it is loaded."""
    value_size = 8 if is_table(matrix) else matrix.dtype.itemsize
    if is_dense(matrix):
        return math.prod(matrix.shape) * value_size
    of_a_row = _BYTES_AN_INDEX + likely_entries_a_row(matrix) * (value_size + _BYTES_AN_INDEX)
    return int(matrix.shape[0] * of_a_row)


def likely_entries_a_row(matrix: Matrix) -> float:
    """Also of a Dask array that was cut from stored matrices, whose rows are no fuller."""
    if is_dask(matrix) and stack_of(matrix) is None and (sources := sources_of(matrix)):
        fullest = max(source.entries_per_row for source in sources)
        return min(fullest, entries_a_row(matrix))
    return entries_a_row(matrix)


def bytes_a_value(matrix: Matrix) -> int:
    """In `Entries.compact`. Whether floats are whole numbers is judged by the first of them."""
    if np.dtype(matrix.dtype).kind != "f":
        return _BYTES_A_COUNT
    first = Entries.compact(sp.csr_array(corner(matrix)))
    return max(first.values.itemsize, _BYTES_A_COUNT)
