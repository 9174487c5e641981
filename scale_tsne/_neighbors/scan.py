"""The search kernel: queries against the buckets that they probe.

A bucket's rows are stored as offsets from its centre, so that dot products lose no digits far from the origin, and in
tiles of 32 rows by columns, so that lanes run across rows. A query's result depends on nothing but its own probes.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32, uint32, uint64

from .._runtime.jit.compiling import HAS_AVX512, frozen, helper, kernel, must_compile
from .._runtime.jit.keys import bits_of, float_of, pack, select
from .._runtime.jit.lanes import (
    WIDTH,
    aligned_empty,
    at_most,
    broadcast,
    count_bits,
    load,
    splat,
    store,
    store_picked,
    total,
)

TILE = 2 * WIDTH
NONE = 0xFFFFFFFF  # the id in a place that no neighbour fills
_TOGETHER = tuple(range(6 if HAS_AVX512 else 2))  # as many queries as the registers hold sums for
_BATCH = 4096  # queries that share one read of each bucket; a visit has 12 bits for them
_LOOSE = float32(3e38)


class Tiles(NamedTuple):
    values: np.ndarray  # (tiles, columns + 2, 32); the two extra rows are the squared norms and the ids' bits
    starts: np.ndarray  # each bucket's first tile
    centres: np.ndarray

    def rows(self, first: int, last: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows in a range of tiles, and their ids."""
        tiles = self.values[first:last].transpose(0, 2, 1)
        real = tiles[:, :, -2] < np.inf
        bucket = np.searchsorted(self.starts, np.arange(first, first + len(tiles)), side="right") - 1
        rows = np.add(tiles[:, :, :-2], self.centres[bucket, None], order="C")
        return rows[real], tiles[:, :, -1][real].view(uint32)

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, tuple(self)


def _received(values: np.ndarray, starts: np.ndarray, centres: np.ndarray) -> Tiles:
    """Bytes from another process arrive at any address, where each load would straddle two cache lines."""
    aligned = aligned_empty(values.shape, float32)
    aligned[:] = values
    return Tiles(aligned, starts, centres)


def tile_starts(sizes: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(-(-sizes // TILE), dtype=np.int64)])


def make_tiles(rows: np.ndarray, buckets: np.ndarray, centres: np.ndarray, ids: np.ndarray | int) -> Tiles:
    """Sort rows into their buckets. `ids` is one for each row, or the first of a count in the sorted order."""
    order, sizes = np.argsort(buckets, kind="stable"), np.bincount(buckets, minlength=len(centres))
    sorted_ids = ids[order] if isinstance(ids, np.ndarray) else ids + np.arange(len(rows))
    starts = tile_starts(sizes)
    tiles = Tiles(aligned_empty((starts[-1], rows.shape[1] + 2, TILE), float32), starts, centres)
    _fill_tiles(frozen(rows), order, sorted_ids.astype(uint32), sizes, *_frozen_tiles(tiles)[1:], tiles.values)
    return tiles


def _frozen_tiles(tiles: Tiles) -> list[np.ndarray]:
    return [frozen(array) for array in tiles]


def scan(
    queries: np.ndarray, probes: np.ndarray, tiles: Tiles, k: int, own: np.ndarray | None = None, *, by_id: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """The ids and squared distances of each query's k nearest rows but its `own`, nearest first or by id."""
    n, n_probes = probes.shape
    # Visits run batch by batch. Nearer probes come first, so that the bounds tighten early; then bucket by bucket.
    index = np.arange(n, dtype=np.int64)[:, None]
    tier = np.searchsorted([1, 4], np.arange(n_probes), side="right")
    visits = (index // _BATCH << 44 | index % _BATCH) | tier << 42 | probes.astype(np.int64) << 12
    visits = visits.ravel()
    visits.sort()

    room, padded = 2 * k + 3 * TILE, -(-queries.shape[1] // WIDTH) * WIDTH
    batch = min(n, _BATCH)
    lists = _Candidates(
        np.empty((batch, room), float32),
        np.empty((batch, room), uint32),
        np.empty(batch, np.int64),
        np.empty(batch, float32),
    )
    scratch = np.zeros((len(_TOGETHER), padded), float32), aligned_empty((3, len(_TOGETHER), WIDTH), float32)
    own = np.full(n, NONE, uint32) if own is None else own.astype(uint32)
    found = np.empty((n, k), uint64)
    _scan(frozen(queries), own, visits, *_frozen_tiles(tiles), lists, *scratch, np.empty(room, uint64), by_id, found)
    found.sort(axis=1)
    low, high = found.astype(uint32), (found >> uint64(32)).astype(uint32)
    return (high, low.view(float32)) if by_id else (low, high.view(float32))


def scan_must_compile() -> bool:
    return must_compile(_scan)


class _Candidates(NamedTuple):
    distances: np.ndarray
    ids: np.ndarray
    counts: np.ndarray
    bounds: np.ndarray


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
                    values[uint64(tile), column, lane] = rows[uint64(order[source]), column] - centres[bucket, column]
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


@helper
def _shrink(lists: _Candidates, query: int, k: int, slack: int, keys: np.ndarray) -> None:
    """Keep the nearest k to k + slack candidates. Bisecting for a bound is far cheaper than a heap."""
    count, row = lists.counts[query], query * lists.ids.shape[1]
    store(lists.distances, row + count, splat((0,), np.inf))
    low, high = float32(0), lists.bounds[query]
    if high == _LOOSE:
        high = float32(0)
        for a in range(count):
            high = max(high, lists.distances[query, a])
    for _ in range(20):
        bound, under = (low + high) * float32(0.5), 0
        for a in range(row, row + count, WIDTH):
            under += count_bits(at_most(load(lists.distances, a), bound))
        if k <= under <= k + slack:
            end = row
            for a in range(row, row + count, WIDTH):
                distances, ids = load(lists.distances, a), load(lists.ids, a)
                picked = at_most(distances, bound)
                store_picked(lists.distances, end, distances, picked)
                store_picked(lists.ids, end, ids, picked)
                end += count_bits(picked)
            lists.counts[query], lists.bounds[query] = under, bound
            return
        low, high = (bound, high) if under < k else (low, bound)

    # Ties, or one candidate far out, defeat the bisection: select exactly.
    for a in range(count):
        keys[a] = pack(bits_of(max(lists.distances[query, a], float32(0))), lists.ids[query, a])
    select(keys, np.int64(0), count, k)
    bound = float32(0)
    for a in range(k):
        lists.distances[query, a], lists.ids[query, a] = float_of(keys[a] >> uint64(32)), uint32(keys[a])
        bound = max(bound, lists.distances[query, a])
    lists.counts[query], lists.bounds[query] = k, bound


@kernel
def _scan(
    queries: np.ndarray,
    own: np.ndarray,
    visits: np.ndarray,
    values: np.ndarray,
    starts: np.ndarray,
    centres: np.ndarray,
    lists: Any,
    offsets: np.ndarray,
    sums: np.ndarray,
    keys: np.ndarray,
    by_id: bool,
    found: np.ndarray,
) -> None:
    (n, d), k, room, visit = queries.shape, found.shape[1], lists.ids.shape[1], 0
    together, stride = len(_TOGETHER), offsets.shape[1]
    for first in range(0, n, _BATCH):
        size = min(_BATCH, n - first)
        for query in range(size):
            lists.counts[query], lists.bounds[query] = 0, _LOOSE
        while visit < len(visits) and visits[visit] >> 44 == first // _BATCH:
            bucket, present = visits[visit] >> 12 & (2**30 - 1), 0
            while present < together and visit + present < len(visits):
                if visits[visit + present] >> 12 != visits[visit] >> 12:
                    break
                row, norms = uint64(first + (visits[visit + present] & 4095)), splat((0,), 0)
                for column in range(d):
                    offsets[uint64(present), column] = float32(2) * (
                        centres[uint64(bucket), column] - queries[row, column]
                    )
                for column in range(0, stride, WIDTH):
                    doubled = load(offsets, present * stride + column)
                    norms += doubled * doubled
                sums[2, present, 0] = total(norms) * float32(0.25)
                present += 1

            for tile in range(starts[bucket], starts[bucket + 1]):
                at, norms_of_queries = tile * (d + 2) * TILE, broadcast(_TOGETHER, sums, 2 * together * WIDTH, WIDTH)
                left = norms_of_queries + load(values, at + d * TILE)
                right = norms_of_queries + load(values, at + d * TILE + WIDTH)
                for column in range(d):
                    factors = broadcast(_TOGETHER, offsets, column, stride)
                    left += factors * load(values, at + column * TILE)
                    right += factors * load(values, at + column * TILE + WIDTH)
                store(sums, 0, left)
                store(sums, together * WIDTH, right)
                for slot in range(present):
                    query = visits[uint64(visit + slot)] & 4095
                    end, bound = query * room + lists.counts[query], lists.bounds[query]
                    halves = load(sums, slot * WIDTH), load(sums, (together + slot) * WIDTH)
                    if not at_most(halves[0], bound) | at_most(halves[1], bound):
                        continue
                    for half in range(2):
                        distances = halves[1] if half else halves[0]
                        picked = at_most(distances, bound)
                        store_picked(lists.distances, end, distances, picked)
                        store_picked(lists.ids, end, load(values, at + (d + 1) * TILE + half * WIDTH), picked)
                        end += count_bits(picked)
                    lists.counts[query] = end - query * room
                    if lists.counts[query] > room - TILE - WIDTH:
                        _shrink(lists, query, k + 1, k // 8 + 4, keys)
            visit += present

        for query in range(size):
            for a in range(lists.counts[query]):
                if lists.ids[query, a] == own[first + query]:
                    lists.counts[query] = last = lists.counts[query] - 1
                    lists.distances[query, a], lists.ids[query, a] = (
                        lists.distances[query, last],
                        lists.ids[query, last],
                    )
                    break
            if lists.counts[query] > k:
                _shrink(lists, query, k, np.int64(0), keys)
            for a in range(k):
                real = a < lists.counts[query]
                bits = bits_of(max(lists.distances[query, a], float32(0)) if real else float32(np.inf))
                neighbor = lists.ids[query, a] if real else uint32(NONE)
                found[first + query, a] = pack(neighbor, bits) if by_id else pack(bits, neighbor)
