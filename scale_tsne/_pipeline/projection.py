"""New cells on a finished map."""

from typing import NamedTuple

import numpy as np

from .._affinity.perplexity import conditional_weights, neighbors_needed
from .._errors import InputError
from .._layout.placing import place_cells
from .._matrix.rows import Rows
from .._neighbors.found import filled
from .._neighbors.points import Points, read_points
from .._neighbors.search import choose_method, find_neighbors
from .._options.maps import Options
from .._runtime.executor import Executor
from .._runtime.run import Run

PERPLEXITY = 5.0  # low, so that a cell lands in one place rather than between two
_SCORED_NEIGHBORS = 10


class Projection(NamedTuple):
    coordinates: np.ndarray
    distance: np.ndarray
    """Each cell's distance to its neighbours in the reference, over their distance to their own."""
    neighbors: np.ndarray
    weights: np.ndarray


def check_widths(name: str, query: int, reference: int) -> None:
    if query != reference:
        raise InputError(
            f"The query's {name} has {query} columns and the reference's has {reference}. "
            "Put both into one representation first."
        )


def project(query: Rows, reference: Rows, places: np.ndarray, options: Options, run: Run) -> Projection:
    """Each cell's result depends on the reference and on that cell alone."""
    check_widths(query.name, query.shape[1], reference.shape[1])
    method, dense = choose_method(options, reference.shape, reference.sparse)
    checker, executor = Executor(run, "check"), Executor(run, "neighbors")
    points, _ = read_points(reference, options.metric, checker, dense=dense)
    queries, _ = read_points(query, options.metric, checker, dense=dense, scale=points.scale)
    run.report("check", 100, 100)
    k = neighbors_needed([PERPLEXITY], len(points) - 1)
    neighbors, squared = nearest(points, queries, k, method, options, executor)
    weights = conditional_weights(squared, [PERPLEXITY])

    scored = neighbors[:, :_SCORED_NEIGHBORS]
    met, where = np.unique(scored, return_inverse=True)
    around = nearest(points, points.subset(met), scored.shape[1] + 1, method, options, executor)[1][:, 1:]
    usual = _mean_distance(around)[where.reshape(scored.shape)].mean(axis=1)
    own = _mean_distance(squared[:, :_SCORED_NEIGHBORS])
    # Among many identical reference cells the usual distance is 0; a cell that is one more copy scores 1.
    distance = ((own + 1e-30) / (np.maximum(usual, 1e-3 * own) + 1e-30)).astype(np.float32)
    return Projection(place_cells(places, neighbors, weights, options.dof, run), distance, neighbors, weights)


def nearest(
    points: Points, queries: Points | None, k: int, method: str, options: Options, executor: Executor
) -> tuple[np.ndarray, np.ndarray]:
    """Row numbers and squared distances, nearest first. An empty place repeats the nearest, infinitely far."""
    found = find_neighbors(points.copy(), k, method, options, executor, None if queries is None else queries.copy())
    shape = len(found.query_order), k
    neighbors, squared = np.empty(shape, np.int32), np.empty(shape, np.float32)

    def receive(index: int, part: tuple[np.ndarray, np.ndarray]) -> None:
        rows, by_distance = (
            found.query_order[slice(*found.bounds[index : index + 2])],
            np.argsort(part[1], kind="stable"),
        )
        ids, squared[rows] = (np.take_along_axis(side, by_distance, axis=1) for side in part)
        neighbors[rows] = found.order[filled(ids)]

    executor.stream(found.parts, receive, (20, 100), "searching")
    return neighbors, squared


def _mean_distance(squared: np.ndarray) -> np.ndarray:
    return np.sqrt(squared).mean(axis=1, where=np.isfinite(squared), dtype=np.float64)
