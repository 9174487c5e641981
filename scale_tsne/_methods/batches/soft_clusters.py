"""Each cell's shares in soft clusters of directions, and sums by those shares. BLAS would round by CPU and threads."""

import numpy as np
from numpy import float32, uint64

from scale_tsne._engine.jit import lanes
from scale_tsne._engine.jit.compiling import frozen, kernel
from scale_tsne._engine.jit.lanes import WIDTH
from scale_tsne._methods.neighbors.buckets import k_means

SOFTNESS = 0.1  # both papers call it sigma
_PARTS = (0, 1, 2, 3)  # lanes that are summed side by side
_STEP = len(_PARTS) * WIDTH


def padded(values: np.ndarray) -> np.ndarray:
    """With a last axis of whole steps, which has room for one more column."""
    room = lanes.aligned_empty((*values.shape[:-1], (values.shape[-1] // _STEP + 1) * _STEP), float32)
    room[..., : values.shape[-1]], room[..., values.shape[-1] :] = values, 0
    return room


def unit(values: np.ndarray) -> np.ndarray:
    norms = np.sqrt(np.einsum("ij,ij->i", values, values))[:, None]
    return values / np.where(norms, norms, 1)


def first_directions(units: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """k-means from seeds drawn by the fourth power of their distance. By its square, a rare type often gets none."""
    seeds, gaps = [], np.ones(len(units), float32)
    for _ in range(min(max(round(len(units) / 30), 2), 100)):
        running = np.cumsum(np.square(gaps), dtype=np.float64)
        seeds.append(units[np.searchsorted(running, rng.random() * running[-1])])
        gaps = np.minimum(gaps, 1 - np.einsum("ij,j->i", units, seeds[-1]))
    return unit(k_means(np.vstack([seeds, units]), len(seeds)))


def mix(shares: np.ndarray, tables: np.ndarray, which: np.ndarray | None = None) -> np.ndarray:
    """shares[i] @ tables[which[i]], for padded tables."""
    which, out = np.zeros(len(shares), np.int32) if which is None else which, (len(shares), tables.shape[-1])
    _mix(frozen(shares), frozen(tables), frozen(which), mixed := lanes.aligned_empty(out, float32))
    return mixed


def likeness(units: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """The exponents of two to which the shares are in proportion."""
    return mix(units, padded(directions.T * float32(2 / SOFTNESS / np.log(2)))[None])


def shares_of(exponents: np.ndarray, factors: np.ndarray, batches: np.ndarray) -> np.ndarray:
    """In place. Each batch has its own factor on each cluster."""
    _to_shares(exponents, frozen(padded(factors)), frozen(batches))
    return exponents


def totals(shares: np.ndarray, values: np.ndarray, batches: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """For each batch and cluster, the sum of its share of the values, and in one more column that of the shares."""
    rows, width = padded(values), values.shape[1]
    rows[:, width], sums = 1, np.zeros((*shape, rows.shape[1]), float32)
    _add_shares(frozen(shares), frozen(rows), frozen(batches), sums)
    return sums[:, :, : width + 1]


@kernel
def _mix(shares: np.ndarray, tables: np.ndarray, which: np.ndarray, out: np.ndarray) -> None:
    _, height, width = tables.shape
    for cell in range(len(out)):
        for column in range(0, width, _STEP):
            total, first = lanes.splat(_PARTS, 0), which[cell] * height * width + column
            for row in range(height):
                total += shares[uint64(cell), uint64(row)] * lanes.load_parts(_PARTS, tables, first + row * width)
            lanes.store(out, cell * width + column, total)


@kernel
def _to_shares(values: np.ndarray, factors: np.ndarray, batches: np.ndarray) -> None:
    n, width = values.shape
    for cell in range(n):
        total, first = lanes.splat((0,), 0), cell * width
        for at in range(0, width, WIDTH):
            some = lanes.exp2(lanes.load(values, first + at)) * lanes.load(factors, batches[cell] * width + at)
            lanes.store(values, first + at, some)
            total += some
        scale = float32(1) / lanes.total(total)
        for at in range(first, first + width, WIDTH):
            lanes.store(values, at, lanes.load(values, at) * scale)


@kernel
def _add_shares(shares: np.ndarray, rows: np.ndarray, batches: np.ndarray, sums: np.ndarray) -> None:
    _, n_clusters, width = sums.shape
    for cell in range(len(rows)):
        for column in range(0, width, _STEP):
            row, first = lanes.load_parts(_PARTS, rows, cell * width + column), batches[cell] * n_clusters * width
            for cluster in range(n_clusters):
                at, share = first + cluster * width + column, shares[uint64(cell), uint64(cluster)]
                lanes.store(sums, at, lanes.load_parts(_PARTS, sums, at) + share * row)
