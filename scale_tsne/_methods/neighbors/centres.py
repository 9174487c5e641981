"""Each row's few nearest centres.

The scan spends more on a query's list than on a few hundred distances. Here the lanes run across 16
rows instead, and each lane keeps its nearest in order. A row's result depends on no other row.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32, uint32, uint64

from scale_tsne._engine.jit import lanes
from scale_tsne._engine.jit.compiling import HAS_AVX512, frozen, inlined, kernel
from scale_tsne._engine.jit.lanes import WIDTH, Lanes
from scale_tsne._engine.jit.sort_keys import NONE, float_of

from .scan import scan
from .tiles import TILE, Tiles

_FEW = 32  # for more of the nearest, the scan is quicker
_TOGETHER = tuple(range(8 if HAS_AVX512 else 4))  # centres whose sums stay in registers


class _Room(NamedTuple):
    """Each has a column for each of 16 rows."""

    rows: np.ndarray
    probes: np.ndarray
    offsets: np.ndarray  # from the centre of the region that is being visited
    measured: np.ndarray  # the squared distances from one tile of its centres
    distances: np.ndarray  # of the nearest so far
    ids: np.ndarray


def nearest_centres(
    rows: np.ndarray, probes: np.ndarray, tiles: Tiles, k: int, reach: float = np.inf
) -> tuple[np.ndarray, np.ndarray]:
    """As `scan`, for tiles that hold centres, region by region."""
    if k > _FEW:
        return scan(rows, probes, tiles, k, reach=reach)
    n, width = rows.shape
    heights = width, probes.shape[1], width, TILE, k, k
    room = _Room(*(lanes.aligned_empty((height, WIDTH), float32) for height in heights))
    no_region = len(tiles.centres)
    probes = np.minimum(probes, uint32(no_region)).astype(np.min_scalar_type(no_region))
    order = np.lexsort(probes[:, 1::-1].T)  # so that the 16 rows mostly probe the same regions
    ids = np.empty((n, k), uint32)
    squared = np.empty((n, k), float32)
    _find_nearest(
        frozen(rows),
        frozen(probes.astype(float32)),
        order,
        *map(frozen, tiles),
        float32(reach),
        room,
        np.empty(TILE + 1, np.int64),
        ids.view(float32),
        squared,
    )
    return ids, squared


@kernel
def _find_nearest(
    rows: np.ndarray,
    probes: np.ndarray,
    order: np.ndarray,
    values: np.ndarray,
    starts: np.ndarray,
    centres: np.ndarray,
    reach: float,
    room: _Room,
    hits: np.ndarray,
    ids: np.ndarray,
    squared: np.ndarray,
) -> None:
    n, d = rows.shape
    k = ids.shape[1]
    for first in range(0, n, WIDTH):
        for lane in range(WIDTH):
            row = uint64(order[min(first + lane, n - 1)])
            for column in range(d):
                room.rows[column, lane] = rows[row, column]
            for rank in range(probes.shape[1]):
                room.probes[rank, lane] = probes[row, rank]
        for rank in range(k):
            lanes.store(room.distances, rank * WIDTH, lanes.splat((0,), np.inf))
            lanes.store(room.ids, rank * WIDTH, lanes.splat((0,), float_of(NONE)))

        # Each row visits its first probe, and then the others by their numbers.
        to_nearest = lanes.splat((0,), np.inf)
        for ranks in ((0, 1), (1, probes.shape[1])):
            region = float32(-1)
            while True:
                upcoming = lanes.splat((0,), np.inf)
                for rank in range(ranks[0], ranks[1]):
                    probe = lanes.load(room.probes, rank * WIDTH)
                    probe = lanes.where_less(region, probe, probe, np.inf)
                    upcoming = lanes.where_less(probe, upcoming, probe, upcoming)
                region = lanes.lowest(upcoming)
                if region >= len(centres):
                    break
                number = uint64(region)
                norms = lanes.splat((0,), 0)
                for column in range(d):
                    offset = centres[number, column] - lanes.load(room.rows, column * WIDTH)
                    lanes.store(room.offsets, column * WIDTH, offset + offset)
                    norms = lanes.dot(offset, offset, norms)
                # From a row that does not visit, all the centres are infinitely far.
                norms = lanes.where_less(region, upcoming, np.inf, norms)
                to_nearest = lanes.where_less(norms, to_nearest, norms, to_nearest)
                within = reach * lanes.load(room.distances, (k - 1) * WIDTH)
                norms = lanes.where_less(within, norms - to_nearest, np.inf, norms)
                if lanes.below(norms, np.inf):
                    for tile in range(starts[number], starts[number + 1]):
                        _visit(room, hits, values, tile, norms)

        for lane in range(min(WIDTH, n - first)):
            row = uint64(order[first + lane])
            for rank in range(k):
                ids[row, rank] = room.ids[rank, lane]
                squared[row, rank] = max(room.distances[rank, lane], float32(0))


@inlined
def _visit(room: _Room, hits: np.ndarray, values: np.ndarray, tile: int, norms: Lanes) -> None:
    """Insert the centres of one tile among each row's nearest."""
    d = values.shape[1] - 2
    k = len(room.distances)
    n_measured = 0
    while n_measured < TILE and values[tile, d, n_measured] < np.inf:
        at = tile * (d + 2) * TILE + n_measured
        sums = norms + lanes.broadcast(_TOGETHER, values, at + d * TILE, 1)
        for column in range(d):
            centres = lanes.broadcast(_TOGETHER, values, at + column * TILE, 1)
            sums += centres * lanes.load(room.offsets, column * WIDTH)
        lanes.store(room.measured, n_measured * WIDTH, sums)
        n_measured += len(_TOGETHER)

    bounds = lanes.load(room.distances, (k - 1) * WIDTH)
    n_hits = uint64(0)
    for place in range(n_measured):
        hits[n_hits] = place
        n_hits += uint64(lanes.below(lanes.load(room.measured, place * WIDTH), bounds) != 0)

    for hit in range(n_hits):
        new = lanes.load(room.measured, hits[hit] * WIDTH)
        moving = new
        moving_ids = lanes.splat((0,), values[uint64(tile), d + 1, uint64(hits[hit])])
        for at in range(0, k * WIDTH, WIDTH):
            held = lanes.load(room.distances, at)
            held_ids = lanes.load(room.ids, at)
            lanes.store(room.distances, at, lanes.where_less(new, held, moving, held))
            lanes.store(room.ids, at, lanes.where_less(new, held, moving_ids, held_ids))
            moving = lanes.where_less(new, held, held, new)
            moving_ids = lanes.where_less(new, held, held_ids, moving_ids)
