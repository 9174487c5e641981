"""The nearest cells of a graph.

They come from a map's search, whose rows of p(j|i) then wait for that map.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from scale_tsne._engine.matrix.rows import Rows
from scale_tsne._engine.runtime.executor import Executor
from scale_tsne._engine.runtime.memory import spill_if_needed
from scale_tsne._engine.runtime.run import Run
from scale_tsne._engine.runtime.threads import Threads
from scale_tsne._engine.storage.checkpoint import digest
from scale_tsne._methods.affinities.matrices import Conditional
from scale_tsne._methods.affinities.perplexity import neighbors_needed
from scale_tsne._methods.neighbors.found import filled
from scale_tsne._methods.neighbors.points import ANGULAR_METRICS, distinct_rows, read_points
from scale_tsne._methods.neighbors.search import build_index, choose_method
from scale_tsne._options.maps import MAX_CELLS, MapOptions

from .cells import Source
from .conditionals import Searched, row_rule, search_origin
from .gather import Nearest, RowRule, gather
from .sharing import SearchKey, SharedSearch

_NEIGHBORS_OF_A_DEFAULT_MAP = neighbors_needed(MapOptions().perplexities, MAX_CELLS)


class Neighbors(NamedTuple):
    rows: np.ndarray
    distances: np.ndarray
    """Rising. An empty place repeats the nearest, infinitely far."""
    method: str
    shared: SharedSearch | None
    """For a map of the same rows, which then needs no search of its own."""


def nearest_cells(
    rows: Rows, k: int, options: MapOptions, maps: Sequence[MapOptions], run: Run
) -> Neighbors:
    """`maps` are those that may follow on the same rows. They change nothing in the result."""
    n, width = rows.shape
    spill_if_needed(n, width, run)
    method, dense = choose_method(options, rows.shape, rows.sparse)
    points, hashes = read_points(rows, options.metric, Executor(run, "check"), dense=dense)
    run.report("check", 100, 100)
    scale = points.scale
    data = digest(hashes)
    has_copies = distinct_rows(hashes) is not None

    asked = min(_neighbors_to_ask_for(k, method), n - 1)
    can_share = method == "buckets" and not has_copies and asked < n - 1
    map_rules = _rules_of_maps(maps, asked, n) if can_share else []
    rules: list[RowRule | Nearest] = [Nearest(k), *map_rules]

    executor = Executor(run, "neighbors")
    index = build_index(points, method, options, executor)
    del points
    found = index.search(None, asked, executor)
    origin = search_origin(data, options, found, asked, rules, run)
    for_graph, *for_maps = gather(found, asked, rules, executor, origin, "graph")
    shared = None
    if map_rules:
        searched = Searched(dict(zip(map_rules, for_maps, strict=True)), found.method, found.recall)
        shared = SharedSearch(SearchKey(data, options.metric, method, asked), searched)
    method = found.method  # it is exact where less finds too few
    del index, found

    neighbors, distances = _in_order(for_graph, k, run)
    if options.metric not in ANGULAR_METRICS:
        distances /= scale
    if has_copies:
        _zero_between_copies(neighbors, distances, hashes)
    return Neighbors(neighbors, distances, method, shared)


def _neighbors_to_ask_for(k: int, method: str) -> int:
    """A search mostly misses the farthest, so of twice as many it finds the nearer half surely."""
    if method == "exact":
        return k
    if method == "buckets":
        return max(2 * k, _NEIGHBORS_OF_A_DEFAULT_MAP)
    return 2 * k


def _rules_of_maps(maps: Sequence[MapOptions], asked: int, n: int) -> list[RowRule]:
    """The distinct rules of the maps whose own search would ask for as many neighbours."""
    rules = [
        row_rule(Source(), options, n)
        for options in maps
        if neighbors_needed(options.perplexities, n - 1) == asked
    ]
    return list(dict.fromkeys(rules))


def _in_order(gathered: Conditional, k: int, run: Run) -> tuple[np.ndarray, np.ndarray]:
    """The neighbours and their distances, by the cells' own rows in place of the search's."""
    order = gathered.order
    n = len(order)
    ids = gathered.columns[: n * k].reshape(n, k)
    squared = gathered.weights[: n * k].reshape(n, k)
    neighbors = np.empty((n, k), np.int32)
    distances = np.empty((n, k), np.float32)

    def put(first: int, last: int) -> None:
        neighbors[order[first:last]] = order[filled(ids[first:last])]
        distances[order[first:last]] = np.sqrt(squared[first:last])

    with Threads(run.threads) as threads:
        threads.over_rows(put, n)
    return neighbors, distances


def _zero_between_copies(neighbors: np.ndarray, distances: np.ndarray, hashes: np.ndarray) -> None:
    """UMAP's weights tell a zero from a rounded one."""
    for column, lengths in zip(neighbors.T, distances.T, strict=True):
        is_copy = hashes[column] == hashes
        lengths[is_copy & np.isfinite(lengths)] = 0
