"""Each cell's shares in soft clusters of directions, and sums by those shares.

The products are kernels, since BLAS would round by CPU and threads.
"""

import numpy as np
from numpy import float32, uint64

from scale_tsne._engine.jit import lanes
from scale_tsne._engine.jit.compiling import frozen, kernel
from scale_tsne._engine.jit.lanes import WIDTH
from scale_tsne._methods.neighbors.buckets import k_means

SOFTNESS = 0.1  # both papers call it sigma
_CELLS_A_CLUSTER = 30
_FEWEST_CLUSTERS, MOST_CLUSTERS = 2, 100
_ROWS_A_SUM = 2048  # so that float32 keeps five digits
_PARTS = (0, 1, 2, 3)  # lanes that are summed side by side
_STEP = len(_PARTS) * WIDTH


def padded(values: np.ndarray) -> np.ndarray:
    """With a last axis of whole steps, which has room for one more column."""
    *others, width = values.shape
    n_steps = width // _STEP + 1
    room = lanes.aligned_empty((*others, n_steps * _STEP), float32)
    room[..., :width] = values
    room[..., width:] = 0
    return room


def unit(values: np.ndarray) -> np.ndarray:
    """Rows of length 1. Those of zeros stay."""
    norms = np.sqrt(np.einsum("ij,ij->i", values, values))[:, None]
    return values / np.where(norms, norms, 1)


def cluster_count(n_cells: int, most: int = MOST_CLUSTERS) -> int:
    wanted = min(round(n_cells / _CELLS_A_CLUSTER), most)
    return min(max(wanted, _FEWEST_CLUSTERS), MOST_CLUSTERS)


def first_directions(
    units: np.ndarray, rng: np.random.Generator, most: int = MOST_CLUSTERS
) -> np.ndarray:
    """k-means from seeds drawn by the fourth power of their distance.

    By its square, a rare type often gets none.
    """
    n_clusters = cluster_count(len(units), most)
    seeds = []
    gaps = np.ones(len(units), float32)  # half the squared distance to the nearest seed, up to 1
    for _ in range(n_clusters):
        running = np.cumsum(np.square(gaps), dtype=np.float64)
        seed = units[np.searchsorted(running, rng.random() * running[-1])]
        seeds.append(seed)
        gaps = np.minimum(gaps, 1 - np.einsum("ij,j->i", units, seed))
    return unit(k_means(np.vstack([seeds, units]), n_clusters))


def likeness(units: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """The exponents of two to which the shares are in proportion."""
    return _padded_product(units, directions.T * float32(2 / SOFTNESS / np.log(2)))


def times(values: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return _padded_product(values, matrix)[:, : matrix.shape[1]]


def shares_of(exponents: np.ndarray, factors: np.ndarray, batches: np.ndarray) -> np.ndarray:
    """In place. Each batch has its own factor on each cluster."""
    _to_shares(exponents, frozen(padded(factors)), frozen(batches))
    return exponents


def unshifted(
    shifts: np.ndarray, batches: np.ndarray, values: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """Each cell's values, less its batch's shifts by its shares. The shifts are padded."""
    return values - _products(shares, shifts, batches)[:, : values.shape[1]]


def totals(
    shares: np.ndarray, values: np.ndarray, batches: np.ndarray, shape: tuple[int, int]
) -> np.ndarray:
    """For each batch and cluster, the sum of its share of the values.

    One more column has the sum of the shares.
    """
    width = values.shape[1]
    rows = padded(values)
    rows[:, width] = 1
    sums = np.zeros((*shape, rows.shape[1]), float32)
    _add_shares(frozen(shares), frozen(rows), frozen(batches), sums)
    return sums[:, :, : width + 1]


def products_of(values: np.ndarray) -> np.ndarray:
    """X'X."""
    width = values.shape[1]
    products = np.zeros((width, width))
    for first in range(0, len(values), _ROWS_A_SUM):
        rows = values[first : first + _ROWS_A_SUM]
        (sums,) = totals(rows, rows, np.zeros(len(rows), np.int32), (1, width))
        products += sums[:, :width]
    return products


def _padded_product(rows: np.ndarray, table: np.ndarray) -> np.ndarray:
    return _products(rows, padded(table)[None], np.zeros(len(rows), np.int32))


def _products(rows: np.ndarray, tables: np.ndarray, which: np.ndarray) -> np.ndarray:
    """rows[i] @ tables[which[i]], for padded tables."""
    products = lanes.aligned_empty((len(rows), tables.shape[-1]), float32)
    _mix(frozen(rows), frozen(tables), frozen(which), products)
    return products


@kernel
def _mix(shares: np.ndarray, tables: np.ndarray, which: np.ndarray, out: np.ndarray) -> None:
    _, height, width = tables.shape
    for cell in range(len(out)):
        for column in range(0, width, _STEP):
            total, first = lanes.splat(_PARTS, 0), which[cell] * height * width + column
            for row in range(height):
                total += shares[uint64(cell), uint64(row)] * lanes.load_parts(
                    _PARTS, tables, first + row * width
                )
            lanes.store(out, cell * width + column, total)


@kernel
def _to_shares(values: np.ndarray, factors: np.ndarray, batches: np.ndarray) -> None:
    n, width = values.shape
    for cell in range(n):
        total, first = lanes.splat((0,), 0), cell * width
        for at in range(0, width, WIDTH):
            some = lanes.exp2(lanes.load(values, first + at)) * lanes.load(
                factors, batches[cell] * width + at
            )
            lanes.store(values, first + at, some)
            total += some
        scale = float32(1) / lanes.total(total)
        for at in range(first, first + width, WIDTH):
            lanes.store(values, at, lanes.load(values, at) * scale)


@kernel
def _add_shares(
    shares: np.ndarray, rows: np.ndarray, batches: np.ndarray, sums: np.ndarray
) -> None:
    _, n_clusters, width = sums.shape
    for cell in range(len(rows)):
        for column in range(0, width, _STEP):
            row, first = (
                lanes.load_parts(_PARTS, rows, cell * width + column),
                batches[cell] * n_clusters * width,
            )
            for cluster in range(n_clusters):
                at, share = first + cluster * width + column, shares[uint64(cell), uint64(cluster)]
                lanes.store(sums, at, lanes.load_parts(_PARTS, sums, at) + share * row)
