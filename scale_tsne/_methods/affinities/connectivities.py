"""The two graphs of scanpy.

One has the distances to the nearest cells, and the other UMAP's weights (McInnes et al. 2018).
"""

from collections.abc import Callable, Iterator

import numpy as np
import scipy.sparse as sp

from scale_tsne._engine.matrix.stacking import stack_rows
from scale_tsne._engine.runtime.threads import Threads

_ENTRIES = 2**17  # in a block, which should stay in the cache
_TOLERANCE = 1e-6
_MOST_STEPS = 100
_NARROWEST = 1e-3  # the least width of a kernel, as a share of the cell's mean distance
_HIGHEST_RATE = 1 / _NARROWEST


def distance_graph(neighbors: np.ndarray, distances: np.ndarray) -> sp.csr_matrix:
    """Nearest first in each row. A zero is a neighbour, and an infinite distance is none."""
    n = len(neighbors)
    found = np.isfinite(distances)
    starts = np.concatenate([[0], np.cumsum(found.sum(axis=1))])
    if not found.all():  # otherwise nothing need be copied
        distances, neighbors = distances[found], neighbors[found]
    return sp.csr_matrix((distances.ravel(), neighbors.ravel(), starts), (n, n))


def connectivities(
    neighbors: np.ndarray, distances: np.ndarray, threads: Threads, tick: Callable[[int, int], None]
) -> sp.csr_matrix:
    """For each pair, the chance that at least one of the two holds the other for a neighbour."""
    n, k = neighbors.shape
    rows_a_block = max(_ENTRIES // k, 1)
    blocks = [slice(first, first + rows_a_block) for first in range(0, n, rows_a_block)]
    n_turns = 2 * len(blocks)  # of the progress bar: the weights, and then their union

    weights = np.empty((n, k), np.float32)
    parts = threads.stream(memberships, (distances[block] for block in blocks))
    for turn, part in enumerate(parts):
        tick(turn, n_turns)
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
            tick(turn, n_turns)
            yield block

    either = stack_rows(threads.stream(union, in_turn()), n, most_entries=2 * n * k)
    tick(1, 1)
    return either


def memberships(distances: np.ndarray) -> np.ndarray:
    """exp(-rate * distance beyond the nearest other cell).

    The rate is that which makes a row sum to log2(k + 1).
    """
    n, k = distances.shape
    found = np.isfinite(distances)
    lengths = np.where(found, distances, 0).astype(np.float64)
    nearest = lengths.min(axis=1, where=lengths > 0, initial=np.inf, keepdims=True)
    mean = np.maximum(lengths.sum(axis=1, keepdims=True) / (k + 1), 1e-300)
    beyond = np.maximum(lengths - nearest, 0) / mean

    # The logarithm of the sum is convex in the rate, so Newton's steps rise to the root and never
    # pass it.
    rates = np.zeros(n)
    weights = found.astype(np.float64)
    rows = np.arange(n)  # those that are not settled yet
    for _ in range(_MOST_STEPS):
        so_far = weights[rows]
        total = so_far.sum(axis=1)
        slope = np.einsum("ij,ij->i", so_far, beyond[rows])
        excess = np.log(np.maximum(total, 1) / np.log2(k + 1))
        goes_on = (excess > _TOLERANCE) & (slope > 0) & (rates[rows] < _HIGHEST_RATE)
        if not goes_on.any():
            break
        rows = rows[goes_on]
        with np.errstate(over="ignore"):
            steps = (excess * total)[goes_on] / slope[goes_on]
            rates[rows] = np.minimum(rates[rows] + steps, _HIGHEST_RATE)
        weights[rows] = np.exp(-rates[rows, None] * beyond[rows]) * found[rows]
    return weights
