"""The two graphs of scanpy: distances to the nearest cells, and UMAP's weights on them (McInnes et al. 2018)."""

from collections.abc import Callable, Iterator

import numpy as np
import scipy.sparse as sp

from scale_tsne._engine.matrix.stacking import stack_rows
from scale_tsne._engine.runtime.threads import Threads

_ENTRIES = 2**17  # in a block, which should stay in the cache
_TOLERANCE = 1e-6
_NARROWEST = 1e-3  # the least width of a kernel, as a share of the cell's mean distance


def distance_graph(neighbors: np.ndarray, distances: np.ndarray) -> sp.csr_matrix:
    """Nearest first in each row. A zero is a neighbour, and an infinite distance is none."""
    n, found = len(neighbors), np.isfinite(distances)
    starts = np.concatenate([[0], np.cumsum(found.sum(axis=1))])
    entries = (distances.ravel(), neighbors.ravel()) if found.all() else (distances[found], neighbors[found])
    return sp.csr_matrix((*entries, starts), (n, n))


def connectivities(
    neighbors: np.ndarray, distances: np.ndarray, threads: Threads, tick: Callable[[int, int], None]
) -> sp.csr_matrix:
    """For each pair, the chance that at least one of the two cells holds the other for a neighbour."""
    n, k = neighbors.shape
    blocks = [slice(first, first + max(_ENTRIES // k, 1)) for first in range(0, n, max(_ENTRIES // k, 1))]
    weights = np.empty((n, k), np.float32)
    for turn, part in enumerate(threads.stream(memberships, (distances[block] for block in blocks))):
        tick(turn, 2 * len(blocks))
        weights[blocks[turn]] = part
    forth = sp.csr_matrix((weights.ravel(), neighbors.ravel(), np.arange(0, n * k + 1, k)), (n, n))
    back = forth.T.tocsr()

    def union(block: slice) -> sp.csr_matrix:
        one, other = forth[block], back[block]
        one.sum_duplicates()
        other.sum_duplicates()
        return one + other - one.multiply(other)

    def in_turn() -> Iterator[slice]:
        for turn, block in enumerate(blocks, len(blocks)):
            tick(turn, 2 * len(blocks))
            yield block

    either = stack_rows(threads.stream(union, in_turn()), n, 2 * n * k)
    tick(1, 1)
    return either


def memberships(distances: np.ndarray) -> np.ndarray:
    """exp(-rate * distance beyond the nearest other cell), at the rate that makes a row sum to log2(k + 1)."""
    k, found = distances.shape[1], np.isfinite(distances)
    lengths = np.where(found, distances, 0).astype(np.float64)
    nearest = lengths.min(axis=1, where=lengths > 0, initial=np.inf, keepdims=True)
    unit = np.maximum(lengths.sum(axis=1, keepdims=True) / (k + 1), 1e-300)
    beyond = np.maximum(lengths - nearest, 0) / unit
    # The logarithm of the sum is convex in the rate, so Newton's steps rise to the root and never pass it.
    rates, weights, open_rows = np.zeros(len(lengths)), found.astype(np.float64), np.arange(len(lengths))
    for _ in range(100):
        some = weights[open_rows]
        total, slope = some.sum(axis=1), np.einsum("ij,ij->i", some, beyond[open_rows])
        excess = np.log(np.maximum(total, 1) / np.log2(k + 1))
        going = (excess > _TOLERANCE) & (slope > 0) & (rates[open_rows] < 1 / _NARROWEST)
        if not (open_rows := open_rows[going]).size:
            break
        with np.errstate(over="ignore"):
            rates[open_rows] = np.minimum(rates[open_rows] + (excess * total)[going] / slope[going], 1 / _NARROWEST)
        weights[open_rows] = np.exp(-rates[open_rows, None] * beyond[open_rows]) * found[open_rows]
    return weights
