"""A square sparse matrix from blocks of rows, which are never all held beside it."""

from collections.abc import Iterable

import numpy as np
import scipy.sparse as sp


def stack_rows(blocks: Iterable[sp.csr_array], n: int, most_entries: int) -> sp.csr_matrix:
    # Pages that are never written take no memory.
    values, columns = np.empty(most_entries, np.float32), np.empty(most_entries, np.int32)
    starts, row = np.zeros(n + 1, np.int64), 0
    for block in blocks:
        places = slice(starts[row], starts[row] + block.nnz)
        values[places], columns[places] = block.data, block.indices
        starts[row + 1 : row + 1 + block.shape[0]] = places.start + block.indptr[1:]
        row += block.shape[0]
    values.resize(starts[-1], refcheck=False)
    columns.resize(starts[-1], refcheck=False)
    return sp.csr_matrix((values, columns, starts), (n, n))
