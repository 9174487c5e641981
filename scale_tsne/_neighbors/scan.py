"""The search kernel: queries against the buckets that they probe.

A bucket's rows are stored as offsets from its centre, so that dot products lose no digits far from the origin, and in
tiles of 32 rows by columns, so that lanes run across rows. A query's result depends on nothing but its own probes.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy import float32, uint32, uint64

from .._runtime.jit.compiling import HAS_AVX512, frozen, helper, inlined, kernel, must_compile
from .._runtime.jit.keys import bits_of, float_of, pack, select
from .._runtime.jit.lanes import (
    WIDTH,
    absolute,
    aligned_empty,
    at_most,
    broadcast,
    count_bits,
    highest,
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
_TIERS = (1, 4)  # the ranks among a query's probes at which later rounds of visits begin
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


class Spread(NamedTuple):
    """Buckets that lie in several Tiles, each of which is fetched only while it is scanned."""

    fetch: Callable[[int], Tiles]
    cuts: Sequence[int] | np.ndarray  # the first bucket of each, and the end of the last


def scan(
    queries: np.ndarray,
    probes: np.ndarray,
    tiles: Tiles | Spread,
    k: int,
    own: np.ndarray | None = None,
    *,
    by_id: bool = False,
    manhattan: bool = False,
    reach: float = np.inf,
) -> tuple[np.ndarray, np.ndarray]:
    """The ids and squared distances of each query's k nearest rows but its `own`, nearest first or by id.

    A query skips a bucket whose centre lies farther than the nearest centre by more than `reach` times its k-th
    neighbour so far, all in squared distances.
    """
    (n, width), room, batch = queries.shape, 2 * k + 3 * TILE, min(len(queries), _BATCH)
    fetch, cuts = tiles if isinstance(tiles, Spread) else ([tiles].__getitem__, [0, len(tiles.centres)])
    lists = _Candidates(
        np.empty((batch, room), float32),
        np.empty((batch, room), uint32),
        np.empty(batch, np.int64),
        np.empty(batch, float32),
        np.empty(batch, float32),
        np.empty(room, uint64),
    )
    offsets = np.zeros((len(_TOGETHER), -(-width // WIDTH) * WIDTH), float32)
    scratch = offsets, aligned_empty((3, len(_TOGETHER), WIDTH), float32), np.empty(len(_TOGETHER), np.int64)
    own = np.full(n, NONE, uint32) if own is None else own.astype(uint32)
    found, metric = np.empty((n, k), uint64), True if manhattan else None  # None compiles the other metric away
    # Nearer probes come first, so that the bounds tighten early; then bucket by bucket.
    tiers = np.searchsorted(_TIERS, np.arange(probes.shape[1]), side="right") << 42
    edges = np.arange(len(_TIERS) + 1)[:, None] << 42 | np.asarray(cuts) << 12
    for first in range(0, n, _BATCH):
        some = slice(first, first + _BATCH)
        asking = frozen(queries[some])
        visits = (tiers | probes[some].astype(np.int64) << 12 | np.arange(len(asking))[:, None]).ravel()
        visits.sort()
        lists.counts[:], lists.bounds[:], lists.nearest_centres[:] = 0, _LOOSE, _LOOSE
        for ends in np.searchsorted(visits, edges).tolist():
            for source, (a, b) in enumerate(pairwise(ends)):
                if b > a:
                    _scan(
                        asking, visits[a:b], *_frozen_tiles(fetch(source)), k, metric, float32(reach), lists, *scratch
                    )
        _collect(lists, own[some], by_id, found[some])
    found.sort(axis=1)
    low, high = found.astype(uint32), (found >> uint64(32)).astype(uint32)
    ids, distances = (high, low.view(float32)) if by_id else (low, high.view(float32))
    return ids, np.square(distances) if manhattan else distances


def scan_must_compile() -> bool:
    return must_compile(_scan)


class _Candidates(NamedTuple):
    distances: np.ndarray
    ids: np.ndarray
    counts: np.ndarray
    bounds: np.ndarray
    nearest_centres: np.ndarray
    keys: np.ndarray  # room to select in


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
def _shrink(lists: _Candidates, query: int, k: int, slack: int) -> None:
    """Keep the nearest k to k + slack candidates. Bisecting for a bound is far cheaper than a heap."""
    count, row, keys = lists.counts[query], query * lists.ids.shape[1], lists.keys
    low, high = float32(0), lists.bounds[query]
    if high == _LOOSE:
        high = float32(0)
        store(lists.distances, row + count, splat((0,), 0))
        for a in range(row, row + count, WIDTH):
            high = max(high, highest(load(lists.distances, a)))
    store(lists.distances, row + count, splat((0,), np.inf))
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


@inlined
def _add_column(sums: Any, factors: Any, column: Any, manhattan: Any) -> Any:
    if manhattan is None:
        return sums + factors * column
    return sums + absolute(factors + column)


@kernel
def _scan(
    queries: np.ndarray,
    visits: np.ndarray,
    values: np.ndarray,
    starts: np.ndarray,
    centres: np.ndarray,
    k: int,
    manhattan: Any,
    reach: float,
    lists: Any,
    offsets: np.ndarray,
    sums: np.ndarray,
    visitors: np.ndarray,
) -> None:
    """Add each visited bucket's rows to its queries' candidates, for several queries at a time."""
    d, room, visit = queries.shape[1], lists.ids.shape[1], 0
    together, stride = len(_TOGETHER), offsets.shape[1]
    # Manhattan sums need no norms, but those of a tile's empty places are infinite, and make them NaN.
    factor, norm_weight = (float32(2), float32(1)) if manhattan is None else (float32(1), float32(0))
    while visit < len(visits):
        turn, present = visits[visit] >> 12, 0
        bucket = turn & (2**30 - 1)
        while present < together and visit < len(visits) and visits[visit] >> 12 == turn:
            row, norms = uint64(visits[visit] & 4095), splat((0,), 0)
            for column in range(d):
                offsets[uint64(present), column] = factor * (centres[uint64(bucket), column] - queries[row, column])
            for column in range(0, stride, WIDTH):
                doubled = load(offsets, present * stride + column)
                norms += doubled * doubled
            sums[2, present, 0] = to_centre = total(norms) * float32(0.25) * norm_weight
            lists.nearest_centres[row] = nearest = min(lists.nearest_centres[row], to_centre)
            visitors[present], visit = row, visit + 1
            present += not to_centre - nearest > reach * lists.bounds[row]
        if not present:
            continue

        for tile in range(starts[bucket], starts[bucket + 1]):
            at, norms_of_queries = tile * (d + 2) * TILE, broadcast(_TOGETHER, sums, 2 * together * WIDTH, WIDTH)
            left = norms_of_queries + load(values, at + d * TILE) * norm_weight
            right = norms_of_queries + load(values, at + d * TILE + WIDTH) * norm_weight
            for column in range(d):
                factors = broadcast(_TOGETHER, offsets, column, stride)
                left = _add_column(left, factors, load(values, at + column * TILE), manhattan)
                right = _add_column(right, factors, load(values, at + column * TILE + WIDTH), manhattan)
            store(sums, 0, left)
            store(sums, together * WIDTH, right)
            for slot in range(present):
                query = visitors[slot]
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
                    _shrink(lists, query, k + 1, k // 8 + 4)


@kernel
def _collect(lists: Any, own: np.ndarray, by_id: bool, found: np.ndarray) -> None:
    """Each query's k nearest candidates but itself, as keys that sort by id or by distance."""
    n, k = found.shape
    for query in range(n):
        for a in range(lists.counts[query] if own[query] != NONE else 0):
            if lists.ids[query, a] == own[query]:
                lists.counts[query] = last = lists.counts[query] - 1
                lists.distances[query, a], lists.ids[query, a] = lists.distances[query, last], lists.ids[query, last]
                break
        if lists.counts[query] > k:
            _shrink(lists, query, k, np.int64(0))
        for a in range(k):
            real = a < lists.counts[query]
            bits = bits_of(max(lists.distances[query, a], float32(0)) if real else float32(np.inf))
            neighbor = lists.ids[query, a] if real else uint32(NONE)
            found[query, a] = pack(neighbor, bits) if by_id else pack(bits, neighbor)
