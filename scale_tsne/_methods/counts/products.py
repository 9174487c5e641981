"""X'X of sparse rows. Each gene meets the more common ones, which are spread out 64 at a time."""

import math
from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp
from numpy import float32, uint32, uint64

from scale_tsne._engine.jit import lanes
from scale_tsne._engine.jit.compiling import kernel

_PARTS = (0, 1, 2, 3)  # lanes that are summed side by side
_PANEL = len(_PARTS) * lanes.WIDTH  # genes that are spread out together, as dense columns
_CELLS = 1024  # at a time, so that a panel stays in the cache, and float32 keeps six digits


def sparse_moments(blocks: Sequence[sp.csr_array]) -> tuple[np.ndarray, np.ndarray]:
    """The column sums, and the upper triangle of X'X."""
    width = blocks[0].shape[1]
    n_entries = np.bincount(blocks[0].indices, minlength=width)
    common_first = np.argsort(-n_entries, kind="stable")
    sums = np.zeros(width)
    ranked = np.zeros((width, math.ceil(width / _PANEL) * _PANEL), float32)  # X'X in that order
    panel = lanes.aligned_empty((_CELLS, _PANEL), float32)
    for block in blocks:
        is_short = block.shape[0] <= _CELLS  # a slice of all its rows would be a needless copy
        for first in range(0, block.shape[0], _CELLS):
            by_gene = block.tocsc() if is_short else block[first : first + _CELLS].tocsc()
            starts = by_gene.indptr.astype(np.int64)
            cells = by_gene.indices.astype(uint32)
            _add_products(starts, cells, by_gene.data, common_first, panel, sums, ranked)
    products = np.zeros((width, width), float32)
    _in_order(ranked, common_first, products)
    return sums, products


@kernel
def _add_products(
    starts: np.ndarray,
    cells: np.ndarray,
    values: np.ndarray,
    order: np.ndarray,
    panel: np.ndarray,
    sums: np.ndarray,
    out: np.ndarray,
) -> None:
    for left in range(0, len(order), _PANEL):
        panel[:] = 0
        for rank in range(left, min(left + _PANEL, len(order))):
            gene, total = order[rank], 0.0
            for entry in range(uint64(starts[gene]), uint64(starts[gene + 1])):
                panel[cells[entry], uint64(rank - left)], total = (
                    values[entry],
                    total + values[entry],
                )
            sums[gene] += total
        for rank in range(left, len(order)):
            products, at = lanes.splat(_PARTS, 0), rank * out.shape[1] + left
            for entry in range(uint64(starts[order[rank]]), uint64(starts[order[rank] + 1])):
                products += values[entry] * lanes.load_parts(_PARTS, panel, cells[entry] * _PANEL)
            lanes.store(out, at, lanes.load_parts(_PARTS, out, at) + products)


@kernel
def _in_order(ranked: np.ndarray, order: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(order)):
        for column in range(row + 1):
            out[min(order[row], order[column]), max(order[row], order[column])] = ranked[
                row, column
            ]
