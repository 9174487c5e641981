"""The nearest cells of a graph. They come from a map's search, whose rows of p(j|i) then wait for that map."""

import weakref
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._affinity.graph import Conditional
from .._affinity.perplexity import neighbors_needed
from .._matrix.rows import Rows
from .._neighbors.found import filled
from .._neighbors.points import distinct_rows, read_points
from .._neighbors.search import build_index, choose_method
from .._options.maps import Options
from .._runtime.executor import Executor
from .._runtime.memory import spill_if_needed
from .._runtime.run import Run
from .._runtime.threads import Threads
from .._storage.checkpoint import digest
from .affinities import Searched, checkpointed, row_rule
from .cells import Source
from .gather import Nearest, RowRule, gather

_USUAL = neighbors_needed(Options().perplexities, 2**31)
_waiting = weakref.WeakValueDictionary[tuple[object, ...], Searched]()


class Neighbors(NamedTuple):
    rows: np.ndarray
    distances: np.ndarray
    """Rising. An empty place repeats the nearest, infinitely far."""
    method: str
    searched: Searched | None
    """A map finds it for as long as something refers to it."""


def nearest_cells(rows: Rows, k: int, options: Options, maps: Sequence[Options], run: Run) -> Neighbors:
    """`maps` are those that may follow on the same rows. They change nothing in the result."""
    spill_if_needed(*rows.shape, run)
    (method, dense), n, executor = (
        choose_method(options, rows.shape, rows.sparse),
        rows.shape[0],
        Executor(run, "neighbors"),
    )
    points, hashes = read_points(rows, options.metric, Executor(run, "check"), dense=dense)
    run.report("check", 100, 100)
    # A search mostly misses the farthest, so of twice as many the nearer half is found more surely.
    asked = min(max(2 * k, _USUAL) if method == "buckets" else k if method == "exact" else 2 * k, n - 1)
    scale, has_copies, data = points.scale, distinct_rows(hashes) is not None, digest(hashes)
    usual = (each for each in maps if neighbors_needed(each.perplexities, n - 1) == asked < n - 1)
    rules = list(dict.fromkeys(row_rule(Source(), each, n) for each in usual if method == "buckets" and not has_copies))
    index = build_index(points, method, options, executor)
    del points
    found = index.search(None, asked, executor)
    all_rules: list[RowRule | Nearest] = [Nearest(k), *rules]
    own, *others = gather(
        found, asked, all_rules, executor, checkpointed(data, options, found, asked, all_rules, run), "graph"
    )
    searched = Searched(dict(zip(rules, others, strict=True)), found.method, found.recall) if rules else None
    del index, found
    if searched:
        _waiting[data, options.metric, method, asked] = searched
    neighbors, distances = _in_order(own, k, run)
    if options.metric not in ("cosine", "correlation"):
        distances /= scale
    for column, lengths in zip(neighbors.T, distances.T, strict=True) if has_copies else ():
        lengths[(hashes[column] == hashes) & np.isfinite(lengths)] = 0  # UMAP's weights tell a zero from a rounded one
    return Neighbors(neighbors, distances, method, searched)


def searched_before(data: str, metric: str, method: str, k: int, rules: Sequence[RowRule]) -> Searched | None:
    """What a graph's search left for these rules. It serves once."""
    searched = _waiting.pop((data, metric, method, k), None)
    fits = searched is not None and searched.rows.keys() >= set(rules)
    for unused in filter(None, [None if fits else searched, *(_waiting.pop(key, None) for key in list(_waiting))]):
        unused.rows.clear()  # this map's budget does not allow for them
    return searched if fits else None


def _in_order(gathered: Conditional, k: int, run: Run) -> tuple[np.ndarray, np.ndarray]:
    n, order = len(gathered.order), gathered.order
    ids, squared = (side[: n * k].reshape(n, k) for side in (gathered.columns, gathered.weights))
    neighbors, distances = np.empty((n, k), np.int32), np.empty((n, k), np.float32)

    def put(first: int, last: int) -> None:
        neighbors[order[first:last]] = order[filled(ids[first:last])]
        distances[order[first:last]] = np.sqrt(squared[first:last])

    with Threads(run.threads) as threads:
        threads.over_rows(put, n)
    return neighbors, distances
