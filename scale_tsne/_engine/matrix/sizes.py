"""How full a matrix is, and how compactly its values can be kept, without a pass over it."""

import numpy as np
import scipy.sparse as sp

from scale_tsne._engine.runtime.estimate import usual_entries_a_row

from .blocks import Entries
from .containers import Matrix, corner, has_sparse_chunks, is_dask, is_sparse, stack_of

_BYTES_A_COUNT = 2  # few counts take more, and most take one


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


def bytes_a_value(matrix: Matrix) -> int:
    """In `Entries.compact`. Whether floats are whole numbers is judged by the first of them."""
    if np.dtype(matrix.dtype).kind != "f":
        return _BYTES_A_COUNT
    first = Entries.compact(sp.csr_array(corner(matrix)))
    return max(first.values.itemsize, _BYTES_A_COUNT)
