"""The tasks of a dot plot: a few genes of a block, normalised, and summed for each group."""

import numpy as np
import scipy.sparse as sp

from scale_tsne._engine.matrix.blocks import Entries, with_dtype
from scale_tsne._engine.matrix.containers import Block, as_dense
from scale_tsne._engine.matrix.facts import RowFacts, facts_of

N_SUMS = 4
N_KNOWN, SUM, N_ABOVE, SUM_ABOVE = range(N_SUMS)  # of finite values, and of those above a cutoff
_VALUES_AT_ONCE = 2**18


def genes_and_facts(
    block: Block, is_gene: np.ndarray, positions: np.ndarray
) -> tuple[Entries, RowFacts]:
    return Entries.compact(sp.csr_array(block[:, positions])), facts_of(block, is_gene)


def unpacked(genes: Entries, width: int) -> sp.csr_array:
    return with_dtype(genes.to_scipy(width), np.dtype(np.float32))


def logged(counts: sp.csr_array, factors: np.ndarray, is_gene: np.ndarray) -> sp.csr_array:
    """Antibodies and the like are not normalised."""
    of_entries = np.repeat(factors, np.diff(counts.indptr))
    values = np.where(is_gene[counts.indices], counts.data * of_entries, counts.data)
    return sp.csr_array((np.log1p(values), counts.indices, counts.indptr), counts.shape)


def sum_block(block: Block, codes: np.ndarray, n_groups: int, cutoff: float) -> np.ndarray:
    """The four sums, each by group and gene. A cell whose code is -1 adds to none."""
    n_cells, n_genes = block.shape
    sums = np.zeros((N_SUMS, n_groups, n_genes))
    height = _VALUES_AT_ONCE // n_genes
    for first in range(0, n_cells, height):
        rows = slice(first, min(first + height, n_cells))
        cells = np.flatnonzero(codes[rows] >= 0)
        places = codes[rows][cells], cells
        members = sp.csr_array((np.ones(len(cells)), places), (n_groups, rows.stop - rows.start))
        values = as_dense(block[rows])
        is_known = np.isfinite(values)
        values = np.where(is_known, values, 0)
        is_above = is_known & (values > cutoff)
        sums[N_KNOWN] += members @ is_known
        sums[SUM] += members @ values
        sums[N_ABOVE] += members @ is_above
        sums[SUM_ABOVE] += members @ (values * is_above)
    return sums
