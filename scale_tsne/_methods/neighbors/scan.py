"""The search kernel: queries against the buckets that they probe.

A query's result depends on nothing else.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy import float32, uint32, uint64

from scale_tsne._engine.jit import lanes
from scale_tsne._engine.jit.compiling import HAS_AVX512, frozen, inlined, kernel, must_compile
from scale_tsne._engine.jit.lanes import WIDTH, Lanes
from scale_tsne._engine.jit.sort_keys import NONE

from .candidates import LOOSE, Candidates, bound_for, collect, empty_lists, shrink
from .tiles import TILE, Tiles

_TOGETHER = tuple(range(6 if HAS_AVX512 else 2))  # as many queries as the registers hold sums for
# The distances of so many tiles are computed before any are sifted, so that neither loop has
# branches to guess.
_RUN = 16
_TIERS = (1, 4)  # the ranks among a query's probes at which later rounds of visits begin
# A visit is one integer. From its high bits down it holds a tier, a bucket and a query.
_TIER_SHIFT = 42
_BUCKET_SHIFT = 12
_BATCH = 2**_BUCKET_SHIFT  # queries that share one read of each bucket


class ShardedTiles(NamedTuple):
    """Buckets that lie in several Tiles, each of which is fetched only while it is scanned."""

    fetch: Callable[[int], Tiles]
    cuts: Sequence[int] | np.ndarray  # the first bucket of each, and the end of the last


def scan(
    queries: np.ndarray,
    probes: np.ndarray,
    tiles: Tiles | ShardedTiles,
    k: int,
    own: np.ndarray | None = None,
    *,
    by_id: bool = False,
    manhattan: bool = False,
    reach: float = np.inf,
) -> tuple[np.ndarray, np.ndarray]:
    """The ids and squared distances of each query's k nearest rows but its `own`.

    They come nearest first, or by id. A query skips a bucket whose centre lies farther than the
    nearest centre by more than `reach` times its k-th neighbour so far, all in squared distances.
    """
    n, width = queries.shape
    shards = tiles if isinstance(tiles, ShardedTiles) else _as_one_shard(tiles)
    batch_size = min(n, _BATCH)
    lists = empty_lists(batch_size, k)
    room = _empty_room(batch_size, width)
    if own is None:
        wanted = k
        own = np.full(n, NONE, uint32)
    else:
        wanted = k + 1
        own = own.astype(uint32)
    metric = True if manhattan else None  # None compiles the other metric away
    keys = np.empty((n, k), uint64)

    for first in range(0, n, _BATCH):
        batch = slice(first, first + _BATCH)
        asking = frozen(queries[batch])
        lists.counts[:] = 0
        lists.bounds[:] = LOOSE
        room.nearest_centres[:] = LOOSE
        for shard, visits in _visits_by_shard(probes[batch], shards.cuts):
            values, starts, centres = map(frozen, shards.fetch(shard))
            _scan(
                asking, visits, values, starts, centres, wanted, metric, float32(reach), lists, room
            )
            del values, starts, centres  # before the next shard is fetched
        collect(lists, own[batch], by_id, keys[batch])

    keys.sort(axis=1)
    low = keys.astype(uint32)
    high = np.right_shift(keys, 32, out=keys).astype(uint32)
    ids, distance_bits = (high, low) if by_id else (low, high)
    distances = distance_bits.view(float32)
    return ids, np.square(distances) if manhattan else distances


def _as_one_shard(tiles: Tiles) -> ShardedTiles:
    return ShardedTiles(lambda _: tiles, [0, len(tiles.centres)])


def _visits_by_shard(
    probes: np.ndarray, cuts: Sequence[int] | np.ndarray
) -> Iterator[tuple[int, np.ndarray]]:
    """Nearer probes come first, so that the bounds tighten early; then bucket by bucket."""
    is_bucket = probes < cuts[-1]
    queries, ranks = np.nonzero(is_bucket)
    tier_of_rank = np.searchsorted(_TIERS, np.arange(probes.shape[1]), side="right")
    visits = (tier_of_rank << _TIER_SHIFT)[ranks]
    visits |= probes[is_bucket].astype(np.int64) << _BUCKET_SHIFT
    visits |= queries
    visits.sort()

    tiers = np.arange(len(_TIERS) + 1)[:, None]
    edges = tiers << _TIER_SHIFT | np.asarray(cuts) << _BUCKET_SHIFT
    for bounds_in_tier in np.searchsorted(visits, edges).tolist():
        for shard, (first, last) in enumerate(pairwise(bounds_in_tier)):
            if last > first:
                yield shard, visits[first:last]


def scan_must_compile() -> bool:
    return must_compile(_scan)


class _Room(NamedTuple):
    """The first three have a row for each of the queries that visit a bucket together."""

    offsets: np.ndarray
    norms: np.ndarray
    visitors: np.ndarray
    distances: np.ndarray
    hits: np.ndarray
    nearest_centres: np.ndarray


def _empty_room(n_queries: int, width: int) -> _Room:
    together = len(_TOGETHER)
    padded_width = math.ceil(width / WIDTH) * WIDTH
    return _Room(
        offsets=np.zeros((together, padded_width), float32),
        norms=np.empty(together, float32),
        visitors=np.empty(together, np.int64),
        distances=lanes.aligned_empty((_RUN, together * TILE), float32),
        hits=np.empty(_RUN + 1, np.int64),
        nearest_centres=np.empty(n_queries, float32),
    )


@inlined
def _add_column(sums: Lanes, factors: Lanes, column: Lanes, manhattan: bool | None) -> Lanes:
    if manhattan is None:
        return sums + factors * column
    return sums + lanes.absolute(factors + column)


@inlined
def _sift(
    room: _Room, slot: int, values: np.ndarray, first: int, last: int, lists: Candidates, k: int
) -> None:
    """Add to a visitor's list the rows of some tiles that are under its bound."""
    query, half, slack = room.visitors[slot], len(_TOGETHER) * WIDTH, k // 8 + 4
    row, bound, n_hits = query * lists.ids.shape[1], lists.bounds[query], uint64(0)
    start, stop = slot * WIDTH, slot * WIDTH + 2 * half * (last - first)
    if bound == LOOSE:
        lists.bounds[query] = bound = bound_for(
            room.distances, start, stop, np.int64(half), k, slack
        )
    for tile in range(last - first):
        room.hits[n_hits], at = tile, start + 2 * half * tile
        left, right = lanes.load(room.distances, at), lanes.load(room.distances, at + half)
        # Empty places come last, so a NaN loses.
        nearer = lanes.where_negative(right - left, right, left)
        n_hits += uint64(lanes.at_most(nearer, bound) != 0)
    end, full = row + lists.counts[query], row + lists.ids.shape[1] - TILE - WIDTH
    for hit in range(n_hits):
        tile = room.hits[hit]
        for side in range(2):
            some = lanes.load(room.distances, start + (2 * tile + side) * half)
            ids = lanes.load(
                values, (first + tile + 1) * values.shape[1] * TILE + (side - 2) * WIDTH
            )
            picked = lanes.at_most(some, bound)
            lanes.store_picked(lists.distances, end, some, picked)
            lanes.store_picked(lists.ids, end, ids, picked)
            end += lanes.count_bits(picked)
        if end > full:
            lists.counts[query] = end - row
            shrink(lists, query, k, slack)
            end, bound = row + lists.counts[query], lists.bounds[query]
    lists.counts[query] = end - row


@kernel
def _scan(
    queries: np.ndarray,
    visits: np.ndarray,
    values: np.ndarray,
    starts: np.ndarray,
    centres: np.ndarray,
    k: int,
    manhattan: bool | None,
    reach: float,
    lists: Candidates,
    room: _Room,
) -> None:
    """Add each visited bucket's rows to its queries' candidates, for several queries at a time."""
    d, offsets, visit = queries.shape[1], room.offsets, 0
    together, stride = len(_TOGETHER), offsets.shape[1]
    # Manhattan sums need no norms, but the infinite ones of a tile's empty places make them NaN.
    factor, norm_weight = (
        (float32(2), float32(1)) if manhattan is None else (float32(1), float32(0))
    )
    while visit < len(visits):
        turn, present = visits[visit] >> 12, 0
        bucket = turn & (2**30 - 1)
        while present < together and visit < len(visits) and visits[visit] >> 12 == turn:
            row, norms = uint64(visits[visit] & 4095), lanes.splat((0,), 0)
            for column in range(d):
                offsets[uint64(present), column] = factor * (
                    centres[uint64(bucket), column] - queries[row, column]
                )
            for column in range(0, stride, WIDTH):
                doubled = lanes.load(offsets, present * stride + column)
                norms += doubled * doubled
            room.norms[present] = to_centre = lanes.total(norms) * float32(0.25) * norm_weight
            room.nearest_centres[row] = nearest = min(room.nearest_centres[row], to_centre)
            room.visitors[present], visit = row, visit + 1
            present += not to_centre - nearest > reach * lists.bounds[row]

        for first in range(starts[bucket], starts[bucket + 1] if present else 0, _RUN):
            last = min(first + _RUN, starts[bucket + 1])
            for tile in range(first, last):
                at, norms_of_queries = (
                    tile * (d + 2) * TILE,
                    lanes.broadcast(_TOGETHER, room.norms, 0, 1),
                )
                left = norms_of_queries + lanes.load(values, at + d * TILE) * norm_weight
                right = norms_of_queries + lanes.load(values, at + d * TILE + WIDTH) * norm_weight
                for column in range(d):
                    factors = lanes.broadcast(_TOGETHER, offsets, column, stride)
                    left = _add_column(
                        left, factors, lanes.load(values, at + column * TILE), manhattan
                    )
                    right = _add_column(
                        right, factors, lanes.load(values, at + column * TILE + WIDTH), manhattan
                    )
                lanes.store(room.distances, (tile - first) * together * TILE, left)
                lanes.store(
                    room.distances, (tile - first) * together * TILE + together * WIDTH, right
                )
            for slot in range(present):
                _sift(room, slot, values, first, last, lists, k)
