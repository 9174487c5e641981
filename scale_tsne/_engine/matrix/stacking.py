"""A square sparse matrix from blocks of rows, which are never all held beside it."""

from collections.abc import Iterable

import numpy as np
import scipy.sparse as sp


def stack_rows(blocks: Iterable[sp.csr_array], n: int, most_entries: int) -> sp.csr_matrix:
    # Pages that are never written take no memory.
    values = np.empty(most_entries, np.float32)
    columns = np.empty(most_entries, np.int32)
    offsets = np.zeros(n + 1, np.int64)
    row = 0
    for block in blocks:
        height = block.shape[0]
        start = offsets[row]
        values[start : start + block.nnz] = block.data
        columns[start : start + block.nnz] = block.indices
        offsets[row + 1 : row + 1 + height] = start + block.indptr[1:]
        row += height
    n_entries = offsets[-1]
    values.resize(n_entries, refcheck=False)
    columns.resize(n_entries, refcheck=False)
    return sp.csr_matrix((values, columns, offsets), (n, n))
