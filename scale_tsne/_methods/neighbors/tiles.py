"""Rows as the search kernel reads them.

A bucket's rows are stored as offsets from its centre, so that dot products lose no digits far from
the origin, and in tiles of 32 rows by columns, so that lanes run across rows.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32, uint32, uint64

from scale_tsne._engine.jit.compiling import frozen, kernel
from scale_tsne._engine.jit.lanes import WIDTH, aligned_empty, load, splat, store
from scale_tsne._engine.jit.sort_keys import float_of

TILE = 2 * WIDTH
_NORMS, _IDS = -2, -1  # after a tile's columns come its rows' squared norms, and their ids' bits


class Tiles(NamedTuple):
    values: np.ndarray  # (tiles, columns + 2, 32)
    starts: np.ndarray  # each bucket's first tile
    centres: np.ndarray

    def rows(self, first: int, last: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows in a range of tiles, and their ids."""
        tiles = self.values[first:last].transpose(0, 2, 1)
        is_row = tiles[:, :, _NORMS] < np.inf
        numbers = np.arange(first, first + len(tiles))
        buckets = np.searchsorted(self.starts, numbers, side="right") - 1
        rows = np.add(tiles[:, :, :_NORMS], self.centres[buckets, None], order="C")
        return rows[is_row], tiles[:, :, _IDS][is_row].view(uint32)

    def __reduce__(self) -> tuple[object, ...]:
        return _received, tuple(self)


def _received(values: np.ndarray, starts: np.ndarray, centres: np.ndarray) -> Tiles:
    """Bytes from another process arrive at any address, where loads would straddle cache lines."""
    aligned = aligned_empty(values.shape, float32)
    aligned[:] = values
    return Tiles(aligned, starts, centres)


def tile_starts(sizes: np.ndarray) -> np.ndarray:
    """The first tile of each bucket of these sizes, and the end of the last."""
    n_tiles = (sizes + TILE - 1) // TILE
    return np.concatenate([[0], np.cumsum(n_tiles, dtype=np.int64)])


def make_tiles(
    rows: np.ndarray, buckets: np.ndarray, centres: np.ndarray, ids: np.ndarray | int
) -> Tiles:
    """Sort rows into their buckets.

    `ids` is one for each row, or the first of a count in the sorted order.
    """
    order = np.argsort(buckets, kind="stable")
    sizes = np.bincount(buckets, minlength=len(centres))
    starts = tile_starts(sizes)
    sorted_ids = ids[order] if isinstance(ids, np.ndarray) else ids + np.arange(len(rows))
    sorted_ids = sorted_ids.astype(uint32)
    values = aligned_empty((starts[-1], rows.shape[1] + 2, TILE), float32)
    _fill_tiles(frozen(rows), order, sorted_ids, sizes, frozen(starts), frozen(centres), values)
    return Tiles(values, starts, centres)


@kernel
def _fill_tiles(
    rows: np.ndarray,
    order: np.ndarray,
    ids: np.ndarray,
    sizes: np.ndarray,
    starts: np.ndarray,
    centres: np.ndarray,
    values: np.ndarray,
) -> None:
    d, done = rows.shape[1], 0
    for bucket in range(len(sizes)):
        for tile in range(starts[bucket], starts[bucket + 1]):
            count = min(TILE, sizes[bucket] - (tile - starts[bucket]) * TILE)
            for lane in range(TILE):
                source = done + min(lane, count - 1)
                for column in range(d):
                    values[uint64(tile), column, lane] = (
                        rows[uint64(order[source]), column] - centres[bucket, column]
                    )
                values[tile, d + 1, lane] = float_of(ids[source])
            for half in range(0, TILE, WIDTH):
                at, norms = tile * (d + 2) * TILE + half, splat((0,), 0)
                for column in range(d):
                    offsets = load(values, at + column * TILE)
                    norms += offsets * offsets
                store(values, at + d * TILE, norms)
            for lane in range(count, TILE):
                values[tile, d, lane] = np.inf
            done += count
