"""The nearest cells of a graph. They come from a map's search, whose rows of p(j|i) then wait for that map."""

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
from scale_tsne._methods.neighbors.points import distinct_rows, read_points
from scale_tsne._methods.neighbors.search import build_index, choose_method
from scale_tsne._options.maps import MapOptions

from .cells import Source
from .conditionals import Searched, checkpointed, row_rule
from .gather import Nearest, RowRule, gather
from .sharing import SharedSearch

_USUAL = neighbors_needed(MapOptions().perplexities, 2**31)


class Neighbors(NamedTuple):
    rows: np.ndarray
    distances: np.ndarray
    """Rising. An empty place repeats the nearest, infinitely far."""
    method: str
    shared: SharedSearch | None
    """For a map of the same rows, which then needs no search of its own."""


def nearest_cells(rows: Rows, k: int, options: MapOptions, maps: Sequence[MapOptions], run: Run) -> Neighbors:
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
    shared = SharedSearch((data, options.metric, method, asked), searched) if searched else None
    neighbors, distances = _in_order(own, k, run)
    if options.metric not in ("cosine", "correlation"):
        distances /= scale
    for column, lengths in zip(neighbors.T, distances.T, strict=True) if has_copies else ():
        lengths[(hashes[column] == hashes) & np.isfinite(lengths)] = 0  # UMAP's weights tell a zero from a rounded one
    return Neighbors(neighbors, distances, method, shared)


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
