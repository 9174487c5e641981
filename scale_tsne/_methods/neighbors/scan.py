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
from scale_tsne._engine.jit.compiling import (
    HAS_AVX512,
    frozen,
    inlined,
    kernel,
    must_compile,
)
from scale_tsne._engine.jit.lanes import WIDTH
from scale_tsne._engine.jit.sort_keys import NONE, sort_pairs

from .candidates import LOOSE, Candidates, bound_for, collect, empty_lists, shrink
from .tiles import TILE, Tiles

_TOGETHER = tuple(range(6 if HAS_AVX512 else 2))  # as many queries as the registers hold sums for
_SIDE = len(_TOGETHER) * WIDTH  # their distances from one half of a tile
# The distances of so many tiles are computed before any are sifted, so that neither loop has
# branches to guess.
_RUN = 16
_TIERS = (0, 1, 4, None)  # the ranks among a query's probes between which a round of visits lies
# A visit is one integer, with a bucket in its high bits and a query in its low ones.
_QUERY_BITS = 12
_BATCH = 2**_QUERY_BITS  # queries that share one read of each bucket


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
    as_found: bool = False,
    manhattan: bool = False,
    reach: float = np.inf,
) -> tuple[np.ndarray, np.ndarray]:
    """The ids and squared distances of each query's k nearest rows but its `own`.

    They come nearest first, or as they were found. A query skips a bucket whose centre lies farther
    than the nearest centre by more than `reach` times its k-th neighbour so far, all in squared
    distances.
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
    distances, ids = np.empty((2, n * k + WIDTH), float32)

    for first in range(0, n, _BATCH):
        batch = slice(first, first + _BATCH)
        room.queries[: n - first, :width] = queries[batch]
        room.nearest_centres[:] = LOOSE
        lists.counts[:] = 0
        lists.bounds[:] = LOOSE
        for shard, visits in _visits_by_shard(probes[batch], shards.cuts):
            values, starts, centres = map(frozen, shards.fetch(shard))
            _scan(visits, values, starts, centres, wanted, metric, float32(reach), lists, room)
            del values, starts, centres  # before the next shard is fetched
        collect(lists, own[batch], k, ids[first * k :], distances[first * k :])

    ids = ids[:-WIDTH].reshape(n, k).view(uint32)
    distances = distances[:-WIDTH].reshape(n, k)
    if not as_found:
        distances, ids = sort_pairs(distances, ids)
    return ids, np.square(distances) if manhattan else distances


def _as_one_shard(tiles: Tiles) -> ShardedTiles:
    return ShardedTiles(lambda _: tiles, [0, len(tiles.centres)])


def _visits_by_shard(
    probes: np.ndarray, cuts: Sequence[int] | np.ndarray
) -> Iterator[tuple[int, np.ndarray]]:
    """Nearer probes come first, so that the bounds tighten early; then bucket by bucket."""
    queries = np.arange(len(probes), dtype=uint32)
    edges = np.asarray(cuts, uint32) << _QUERY_BITS
    for low, high in pairwise(_TIERS):
        tier = probes[:, low:high]
        places = np.flatnonzero(tier < int(cuts[-1]))
        visits = tier.ravel()[places].astype(uint32) << _QUERY_BITS
        visits |= queries[places // tier.shape[1]]
        visits.sort()
        for shard, (first, last) in enumerate(pairwise(np.searchsorted(visits, edges).tolist())):
            if last > first:
                yield shard, visits[first:last]


def scan_must_compile() -> bool:
    return must_compile(_scan)


class _Room(NamedTuple):
    """Rows are padded with zeros to whole lanes."""

    queries: np.ndarray
    nearest_centres: np.ndarray  # each query's squared distance from the nearest so far
    centre: np.ndarray  # of the bucket that is being visited
    visitors: np.ndarray  # the queries that do not skip it
    norms: np.ndarray  # their squared distances from its centre
    # Of those that visit together:
    offsets: np.ndarray  # 16 columns of each, and then the next 16
    distances: np.ndarray
    picked: np.ndarray


def _empty_room(n_queries: int, width: int) -> _Room:
    padded_width = math.ceil(width / WIDTH) * WIDTH
    queries = lanes.aligned_empty((n_queries, padded_width), float32)
    queries[:] = 0
    return _Room(
        queries=queries,
        nearest_centres=np.empty(n_queries, float32),
        centre=np.zeros(padded_width, float32),
        visitors=np.zeros(n_queries + len(_TOGETHER), np.int64),
        norms=np.zeros(n_queries + len(_TOGETHER), float32),
        offsets=lanes.aligned_empty((len(_TOGETHER) * padded_width,), float32),
        distances=lanes.aligned_empty((_RUN, 2 * _SIDE), float32),
        picked=np.empty(_RUN + 1, np.int64),
    )


@kernel
def _scan(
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
    together = len(_TOGETHER)
    stride = room.queries.shape[1]
    # Manhattan sums need no norms, but the infinite ones of a tile's empty places make them NaN.
    factor = float32(2 if manhattan is None else 1)
    norm_weight = float32(1 if manhattan is None else 0)
    visit = 0
    while visit < len(visits):
        bucket = visits[visit] >> _QUERY_BITS
        for column in range(centres.shape[1]):
            room.centre[column] = centres[bucket, column]
        n_visitors = 0
        while visit < len(visits) and visits[visit] >> _QUERY_BITS == bucket:
            query = uint64(visits[visit] % _BATCH)
            squares = lanes.splat((0,), 0)
            for at in range(0, stride, WIDTH):
                offset = lanes.load(room.centre, at) - lanes.load(room.queries, query * stride + at)
                squares += offset * offset
            norm = lanes.total(squares) * norm_weight
            nearest = min(room.nearest_centres[query], norm)
            room.nearest_centres[query] = nearest
            room.visitors[uint64(n_visitors)] = query
            room.norms[uint64(n_visitors)] = norm
            n_visitors += not norm - nearest > reach * lists.bounds[query]
            visit += 1

        for group in range(0, n_visitors, together):
            for slot in range(together):
                row = room.visitors[uint64(group + slot)]
                for at in range(0, stride, WIDTH):
                    offset = lanes.load(room.centre, at) - lanes.load(
                        room.queries, row * stride + at
                    )
                    lanes.store(room.offsets, at * together + slot * WIDTH, offset * factor)
                end = row * lists.ids.shape[1] + lists.counts[uint64(row)]
                for ahead in range(0, 3 * WIDTH, WIDTH):
                    lanes.prefetch(lists.ids, end + ahead)
                    lanes.prefetch(lists.distances, end + ahead)
            for first in range(starts[bucket], starts[bucket + 1], _RUN):
                last = min(first + _RUN, starts[bucket + 1])
                _measure(room, group, values, first, last, norm_weight, manhattan)
                for slot in range(min(together, n_visitors - group)):
                    _sift(room, room.visitors[group + slot], slot, values, first, last, lists, k)


@inlined
def _measure(
    room: _Room,
    group: int,
    values: np.ndarray,
    first: int,
    last: int,
    norm_weight: float,
    manhattan: bool | None,
) -> None:
    """The distances of a group of visitors from the rows of some tiles."""
    d = values.shape[1] - 2
    for tile in range(first, last):
        at = tile * (d + 2) * TILE
        norms = lanes.broadcast(_TOGETHER, room.norms, group, 1)
        left = norms + lanes.load(values, at + d * TILE) * norm_weight
        right = norms + lanes.load(values, at + d * TILE + WIDTH) * norm_weight
        for column in range(d):
            place = column // WIDTH * _SIDE + column % WIDTH
            factors = lanes.broadcast(_TOGETHER, room.offsets, place, WIDTH)
            of_left = lanes.load(values, at + column * TILE)
            of_right = lanes.load(values, at + column * TILE + WIDTH)
            if manhattan is None:
                left += factors * of_left
                right += factors * of_right
            else:
                left += lanes.absolute(factors + of_left)
                right += lanes.absolute(factors + of_right)
        lanes.store(room.distances, (tile - first) * 2 * _SIDE, left)
        lanes.store(room.distances, (tile - first) * 2 * _SIDE + _SIDE, right)


@inlined
def _sift(
    room: _Room,
    query: int,
    slot: int,
    values: np.ndarray,
    first: int,
    last: int,
    lists: Candidates,
    k: int,
) -> None:
    """Add to a visitor's list the rows of some tiles that are under its bound."""
    slack = k // 8 + 4
    start = slot * WIDTH
    bound = lists.bounds[query]
    if bound == LOOSE:
        stop = start + 2 * _SIDE * (last - first)
        bound = bound_for(room.distances, start, stop, np.int64(_SIDE), k, slack)
        lists.bounds[query] = bound
    # Some CPUs let no load pass a store whose address is unknown. So the rows are picked in a loop
    # of their own, and a tile's are read before the one before it is stored.
    hits = 0
    for tile in range(last - first):
        left = lanes.at_most(lanes.load(room.distances, start + 2 * _SIDE * tile), bound)
        right = lanes.at_most(lanes.load(room.distances, start + 2 * _SIDE * tile + _SIDE), bound)
        room.picked[tile] = left | right << WIDTH
        hits |= (left | right != 0) << tile

    row = query * lists.ids.shape[1]
    end = row + lists.counts[query]
    full = row + lists.ids.shape[1] - TILE - WIDTH
    upcoming = room.picked[uint64(lanes.lowest_bit(hits | 1 << _RUN))]
    while hits:
        tile = lanes.lowest_bit(hits)
        hits &= hits - 1
        picked = upcoming
        upcoming = room.picked[uint64(lanes.lowest_bit(hits | 1 << _RUN))]
        ids_at = (first + tile + 1) * values.shape[1] * TILE - TILE
        left_ids = lanes.load(values, ids_at)
        right_ids = lanes.load(values, ids_at + WIDTH)
        lefts = lanes.load(room.distances, start + 2 * _SIDE * tile)
        rights = lanes.load(room.distances, start + 2 * _SIDE * tile + _SIDE)
        middle = end + lanes.count_bits(picked & 0xFFFF)
        lanes.store_picked(lists.distances, end, lefts, picked & 0xFFFF)
        lanes.store_picked(lists.distances, middle, rights, picked >> WIDTH)
        lanes.store_picked(lists.ids, end, left_ids, picked & 0xFFFF)
        lanes.store_picked(lists.ids, middle, right_ids, picked >> WIDTH)
        end += lanes.count_bits(picked)
        if end > full:
            lists.counts[query] = end - row
            shrink(lists, query, k, slack)
            end = row + lists.counts[query]
    lists.counts[query] = end - row
