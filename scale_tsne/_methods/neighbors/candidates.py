"""Each query's nearest rows so far: a list, and a bound that a row must be under to join it.

When a list is full, a search for a tighter bound shortens it. That is far cheaper than a heap.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32, uint32, uint64

from scale_tsne._engine.jit import lanes
from scale_tsne._engine.jit.compiling import helper, kernel
from scale_tsne._engine.jit.lanes import WIDTH
from scale_tsne._engine.jit.sort_keys import NONE, bits_of, float_of, pack, select

LOOSE = float32(3e38)  # the bound of a list that takes any row


class Candidates(NamedTuple):
    distances: np.ndarray
    ids: np.ndarray
    counts: np.ndarray
    bounds: np.ndarray
    keys: np.ndarray  # room to select in


def empty_lists(n_queries: int, k: int) -> Candidates:
    room = 2 * k + 6 * WIDTH
    return Candidates(
        distances=np.empty((n_queries, room), float32),
        ids=np.empty((n_queries, room), uint32),
        counts=np.empty(n_queries, np.int64),
        bounds=np.empty(n_queries, float32),
        keys=np.empty(room, uint64),
    )


@helper
def bound_for(
    distances: np.ndarray, first: int, last: int, stride: int, k: int, slack: int
) -> float32:
    """A bound that k to k + slack of some lanes of distances meet.

    It is LOOSE if there are too few, or ties prevent it.
    """
    lows, highs, n_high = lanes.splat((0,), LOOSE), lanes.splat((0,), 0), 0
    for at in range(first, last, stride):
        some = lanes.load(distances, at)
        lows = lanes.where_negative(some - lows, some, lows)
        highs = lanes.where_negative(
            highs - some, lanes.where_negative(some - LOOSE, some, highs), highs
        )
        n_high += lanes.count_bits(lanes.at_most(some, LOOSE))
    if n_high < k:
        return LOOSE
    low, high, wanted = lanes.lowest(lows), lanes.highest(highs), np.sqrt(float32(k + slack // 2))
    bound, at_low, at_high = (
        high if n_high <= k + slack else low,
        float32(1),
        np.sqrt(float32(n_high)),
    )
    for attempt in range(24):
        if attempt or (k > 1 and n_high > k + slack):
            # The count grows about as the square of the way from the nearest.
            # Using that beats plain bisection.
            share = min(max((wanted - at_low) / (at_high - at_low), float32(0.125)), float32(0.875))
            bound = low + (high - low) * share
        under = 0
        for at in range(first, last, stride):
            under += lanes.count_bits(lanes.at_most(lanes.load(distances, at), bound))
        if k <= under <= k + slack:
            return bound
        short, root = under < k, np.sqrt(float32(under))
        low, at_low, high, at_high = (
            (bound, root, high, at_high) if short else (low, at_low, bound, root)
        )
    return LOOSE


@helper
def shrink(lists: Candidates, query: int, k: int, slack: int) -> None:
    """Keep the nearest k to k + slack candidates."""
    count, row, keys = lists.counts[query], query * lists.ids.shape[1], lists.keys
    lanes.store(lists.distances, row + count, lanes.splat((0,), np.inf))
    bound, end = bound_for(lists.distances, row, row + count, np.int64(WIDTH), k, slack), row
    if bound < LOOSE:
        for at in range(row, row + count, WIDTH):
            distances, ids = lanes.load(lists.distances, at), lanes.load(lists.ids, at)
            picked = lanes.at_most(distances, bound)
            lanes.store_picked(lists.distances, end, distances, picked)
            lanes.store_picked(lists.ids, end, ids, picked)
            end += lanes.count_bits(picked)
    else:  # ties, or one candidate far out: select exactly
        for a in range(count):
            keys[a] = pack(bits_of(max(lists.distances[query, a], float32(0))), lists.ids[query, a])
        select(keys, np.int64(0), count, k)
        bound, end = float32(0), row + k
        for a in range(k):
            lists.distances[query, a], lists.ids[query, a] = (
                float_of(keys[a] >> uint64(32)),
                uint32(keys[a]),
            )
            bound = max(bound, lists.distances[query, a])
    lists.counts[query], lists.bounds[query] = end - row, bound


@kernel
def collect(lists: Candidates, own: np.ndarray, by_id: bool, found: np.ndarray) -> None:
    """Each query's k nearest candidates but itself, as keys that sort by id or by distance."""
    n, k = found.shape
    for query in range(n):
        for a in range(lists.counts[query] if own[query] != NONE else 0):
            if lists.ids[query, a] == own[query]:
                lists.counts[query] = last = lists.counts[query] - 1
                lists.distances[query, a], lists.ids[query, a] = (
                    lists.distances[query, last],
                    lists.ids[query, last],
                )
                break
        if lists.counts[query] > k:
            shrink(lists, query, k, np.int64(0))
        count = uint64(lists.counts[query])
        for a in range(count):
            bits, neighbor = (
                bits_of(max(lists.distances[query, a], float32(0))),
                lists.ids[query, a],
            )
            found[query, a] = pack(neighbor, bits) if by_id else pack(bits, neighbor)
        for a in range(count, uint64(k)):
            found[query, a] = (
                pack(NONE, bits_of(float32(np.inf)))
                if by_id
                else pack(bits_of(float32(np.inf)), NONE)
            )
