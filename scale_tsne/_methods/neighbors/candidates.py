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
    room = k + k // 2 + 6 * WIDTH
    # As one array. glibc then keeps the memory for the next search, where it would hand back
    # smaller pieces, and take them anew page by page.
    distances, ids = np.empty((2, n_queries, room), float32)
    return Candidates(
        distances=distances,
        ids=ids.view(uint32),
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
        lows = lanes.where_less(some, lows, some, lows)
        finite = lanes.where_less(some, LOOSE, some, 0)
        highs = lanes.where_less(highs, finite, finite, highs)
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
    """Keep the nearest k to k + slack candidates, in their order."""
    count = lists.counts[query]
    row = query * lists.ids.shape[1]
    lanes.store(lists.distances, row + count, lanes.splat((0,), np.inf))
    bound = bound_for(lists.distances, row, row + count, np.int64(WIDTH), k, slack)
    if bound == LOOSE and count > k:
        bound = _break_ties(lists.distances[query], lists.ids[query], count, k, lists.keys)
    end = row
    for at in range(row, row + count, WIDTH):
        distances = lanes.load(lists.distances, at)
        ids = lanes.load(lists.ids, at)
        picked = lanes.at_most(distances, bound)
        lanes.store_picked(lists.distances, end, distances, picked)
        lanes.store_picked(lists.ids, end, ids, picked)
        end += lanes.count_bits(picked)
    lists.counts[query] = end - row
    lists.bounds[query] = bound


@helper
def _break_ties(
    distances: np.ndarray, ids: np.ndarray, count: int, k: int, keys: np.ndarray
) -> float32:
    """The k-th distance. All but the k nearest, by distance and then by id, are put at infinity."""
    for a in range(count):
        keys[a] = pack(bits_of(max(distances[a], float32(0))), ids[a])
    select(keys, np.int64(0), count, k)
    last = keys[0]
    for a in range(k):
        last = max(last, keys[a])
    for a in range(count):
        if pack(bits_of(max(distances[a], float32(0))), ids[a]) > last:
            distances[a] = np.inf
    return float_of(last >> uint64(32))


@kernel
def collect(
    lists: Candidates, own: np.ndarray, k: int, ids: np.ndarray, distances: np.ndarray
) -> None:
    """Write each query's k nearest candidates but itself, row after row, and up to 16 more."""
    for query in range(len(own)):
        row = query * lists.ids.shape[1]
        for at in range(0, lists.counts[query], WIDTH):
            is_own = lanes.find(lists.ids, row + at, own[query], 1)
            if is_own:
                lists.distances[query, at + lanes.lowest_bit(is_own)] = np.inf
                break
        shrink(lists, query, k, np.int64(0))
        for at in range(lists.counts[query], k):
            lists.distances[query, at] = np.inf
            lists.ids[query, at] = NONE
        for at in range(0, k, WIDTH):
            some = lanes.load(lists.distances, row + at)
            lanes.store(distances, query * k + at, lanes.where_less(0, some, some, 0))
            lanes.store(ids, query * k + at, lanes.load(lists.ids, row + at))
