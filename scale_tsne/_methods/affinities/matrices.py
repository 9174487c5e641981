"""The two forms of P.

The directed rows are gathered, and the packed symmetric matrix is what the descent reads.
"""

from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from scale_tsne._engine.jit.lanes import WIDTH

from .thinning import Thinning, kept_starts, sampled_share, thin_rows

SHORT_ROW = 2 * WIDTH  # entries, among which a column is found at once
SPARE = SHORT_ROW  # places after the last row, which lanes may read


class Conditional(NamedTuple):
    """p(j|i) in CSR form, in an order that keeps neighbours near in memory.

    Columns ascend in each row that is not short, and one that is no cell marks an empty place.
    Both arrays have spare room at the end.
    """

    order: np.ndarray  # the cell at each position
    starts: np.ndarray  # int64
    columns: np.ndarray  # uint32
    weights: np.ndarray  # float32
    sample: np.ndarray  # see ThinRows

    @classmethod
    def from_matrix(cls, matrix: sp.csr_array, thinning: Thinning) -> Self:
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        order = reverse_cuthill_mckee(sp.csr_matrix(matrix), symmetric_mode=True).astype(np.int64)
        matrix = matrix[order][:, order]
        matrix.sort_indices()
        starts = matrix.indptr.astype(np.int64)
        columns = matrix.indices.astype(np.uint32)
        weights = matrix.data.astype(np.float32)
        thin = thin_rows(starts, columns, weights, 0, thinning, sampled_share(matrix.nnz))
        return cls(
            order=order,
            starts=kept_starts(starts, thinning),
            columns=np.pad(thin.columns, (0, SPARE)),
            weights=np.pad(thin.weights, (0, SPARE)),
            sample=thin.sample,
        )

    def to_matrix(self) -> sp.csr_array:
        """With rows and columns in the cells' own order."""
        n = len(self.order)
        used = slice(self.starts[-1])
        columns = self.order[np.minimum(self.columns[used], n - 1)]  # empty places weigh nothing
        matrix = sp.csr_array((self.weights[used].copy(), columns, self.starts.copy()), (n, n))
        matrix.eliminate_zeros()
        return matrix[np.argsort(self.order)]


class Joint(NamedTuple):
    """P, cut into slices of 16 rows whose entries are interleaved, so that each lane has a row.

    An entry is 32 bits: a column in the low ones, and in the rest a weight on a logarithmic scale.
    Short rows are padded with their own column, which exerts no force.
    """

    order: np.ndarray  # the cell at each position
    starts: np.ndarray  # int64: where each slice's entries begin
    entries: np.ndarray  # uint32
    coding: np.ndarray  # uint32: a weight's bits are (entry >> coding[0] << coding[1]) + coding[2]
    total: np.ndarray  # the sum of all weights; dividing by it gives p
    # For the KL divergence: an even sample of the pairs of the full P, taken before any thinning.
    pairs: np.ndarray
    pair_p: np.ndarray
    pair_share: np.ndarray

    def to_matrix(self) -> sp.csr_array:
        """With rows and columns in the cells' own order."""
        n = len(self.order)
        column_bits, step, base = self.coding
        first_rows = np.arange(len(self.starts) - 1) * WIDTH
        rows = np.repeat(first_rows, np.diff(self.starts))
        rows += np.arange(len(rows)) % WIDTH
        columns = self.entries & ((1 << int(column_bits)) - 1)
        weights = ((self.entries >> column_bits << step) + base).view(np.float32)
        real = rows != columns  # the rest is padding
        cells = self.order[rows[real]], self.order[columns[real]]
        return sp.csr_array((weights[real] / self.total, cells), (n, n))
