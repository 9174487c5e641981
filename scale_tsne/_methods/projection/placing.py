"""New cells on a finished map."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from operator import matmul
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from scale_tsne._engine.matrix.containers import Block
from scale_tsne._engine.matrix.finite import not_finite
from scale_tsne._engine.matrix.rows import Rows
from scale_tsne._engine.runtime.executor import Executor, task
from scale_tsne._engine.runtime.memory import spill_if_needed
from scale_tsne._engine.runtime.run import Run
from scale_tsne._errors import InputError
from scale_tsne._methods.affinities.perplexity import conditional_weights, neighbors_needed
from scale_tsne._methods.layout.new_points import place_cells
from scale_tsne._methods.neighbors.found import Index, filled
from scale_tsne._methods.neighbors.points import Points, read_points
from scale_tsne._methods.neighbors.search import build_index, choose_method
from scale_tsne._options.maps import EUCLIDEAN_METRICS, MapOptions

from .novelty import Novelty

PERPLEXITY = 5.0  # low, so that a cell lands in one place rather than between two
_HANDFUL = 5  # reference cells. A label of so few gets no vote from beyond the usual reach of neighbours
CELLS_A_BATCH = 2**18


class Vote(NamedTuple):
    winners: np.ndarray
    shares: np.ndarray


class Projection(NamedTuple):
    coordinates: np.ndarray
    distance: np.ndarray
    """How unlike the reference each cell is; about 1 for one of its own."""
    familiarity: np.ndarray
    votes: list[Vote]
    surroundings: np.ndarray | None
    """For each group of the query's cells, the sum over them of their neighbours' mean row."""


def check_widths(name: str, query: int, reference: int) -> None:
    if query != reference:
        raise InputError(
            f"The query's {name} has {query} columns and the reference's has {reference}. "
            "Put both into one representation first."
        )


def project(
    query: Rows,
    reference: Rows,
    places: np.ndarray,
    options: MapOptions,
    run: Run,
    labels: Sequence[np.ndarray] = (),
    judged: Rows | None = None,
    groups: np.ndarray | None = None,
) -> Projection:
    """Each cell's result depends on the reference and on that cell alone.

    `labels` are the reference's, as codes. `judged` stands in for the query's rows in the distance score.
    """
    check_widths(query.name, query.shape[1], reference.shape[1])
    spill_if_needed(*reference.shape, run)
    try:
        return _project(query, reference, places, options, run, labels, judged, groups)
    finally:
        run.end_spilling()


def _project(
    query: Rows,
    reference: Rows,
    places: np.ndarray,
    options: MapOptions,
    run: Run,
    labels: Sequence[np.ndarray],
    judged: Rows | None,
    groups: np.ndarray | None,
) -> Projection:
    method, dense = choose_method(options, reference.shape, reference.sparse)
    checker, executor = Executor(run, "check"), Executor(run, "neighbors")
    points, _ = read_points(reference, options.metric, checker, dense=dense)
    run.report("check", 100, 100)
    index = build_index(points, method, options, executor)

    def search(queries: Points, k: int) -> tuple[np.ndarray, np.ndarray]:
        return nearest_in(index, queries, k, executor)

    k, n = neighbors_needed([PERPLEXITY], len(points) - 1), query.shape[0]
    novelty = Novelty(points, search, k, options.metric in EUCLIDEAN_METRICS, executor)
    votes = [Vote(np.empty(n, codes.dtype), np.empty(n, np.float32)) for codes in labels]
    sums = None if groups is None else np.zeros((int(groups.max()) + 1, reference.shape[1]))
    result = Projection(np.empty((n, places.shape[1]), np.float32), *np.empty((2, n), np.float32), votes, sums)  # type: ignore[call-arg]
    are_few = [
        np.append(np.bincount(codes[codes >= 0], minlength=1) <= min(_HANDFUL, len(codes) / 20), False)
        for codes in labels
    ]

    def read(rows: Rows, blocks: slice) -> Points:
        return read_points(_part(rows, blocks), options.metric, executor, dense=dense, scale=points.scale)[0]

    step = max(
        CELLS_A_BATCH // query.bounds[1], 1
    )  # runs of whole blocks, so that only the results grow with the query
    for first in range(0, len(query.blocks), step):
        blocks = slice(first, first + step)
        queries = read(query, blocks)
        cells = slice(query.bounds[first], query.bounds[first] + len(queries))
        neighbors, squared = search(queries, k)
        weights = conditional_weights(squared, [PERPLEXITY])
        result.distance[cells] = novelty.score(queries if judged is None else read(judged, blocks), neighbors, squared)
        result.familiarity[cells] = novelty.familiarity(result.distance[cells])
        for codes, few, vote in zip(labels, are_few, votes, strict=True):
            theirs = codes[neighbors]
            vote.winners[cells], vote.shares[cells] = _vote(
                theirs, weights * ~(few[theirs] & (squared > novelty.reach**2))
            )
        if groups is not None and sums is not None:
            sums += _surroundings(reference, groups[cells], len(sums), neighbors, executor)
        result.coordinates[cells] = place_cells(places, neighbors, weights, options.dof, run)
    return result


def nearest(
    points: Points, queries: Points | None, k: int, method: str, options: MapOptions, executor: Executor
) -> tuple[np.ndarray, np.ndarray]:
    return nearest_in(build_index(points, method, options, executor), queries, k, executor)


def nearest_in(index: Index, queries: Points | None, k: int, executor: Executor) -> tuple[np.ndarray, np.ndarray]:
    """Row numbers and squared distances, nearest first. An empty place repeats the nearest, infinitely far."""
    found = index.search(queries, k, executor)
    shape = len(found.query_order), k
    neighbors, squared = np.empty(shape, np.int32), np.empty(shape, np.float32)

    def receive(number: int, part: tuple[np.ndarray, np.ndarray]) -> None:
        rows, by_distance = (
            found.query_order[slice(*found.bounds[number : number + 2])],
            np.argsort(part[1], kind="stable"),
        )
        ids, squared[rows] = (np.take_along_axis(side, by_distance, axis=1) for side in part)
        neighbors[rows] = found.order[filled(ids)]

    executor.stream(found.parts, receive, (20, 100), "searching")
    return neighbors, squared


def _surroundings(
    reference: Rows, groups: np.ndarray, count: int, neighbors: np.ndarray, executor: Executor
) -> np.ndarray:
    k = neighbors.shape[1]
    met = sp.csc_array(
        (np.full(neighbors.size, 1 / k), (np.repeat(groups, k), neighbors.ravel())), (count, reference.shape[0])
    )
    spans = zip(reference.blocks, reference.bounds, reference.bounds[1:], strict=False)
    return np.add.reduce(
        executor.compute(
            [task("surroundings", partial(matmul, met[:, a:b]), block) for block, a, b in spans], (100, 100)
        )
    )


def _part(rows: Rows, blocks: slice) -> Rows:
    bounds = rows.bounds[blocks.start : blocks.stop + 1]
    spans = zip(rows.blocks[blocks], bounds, strict=False)
    checked = [task("check-rows", _finite, block, name=rows.name, first_row=first) for block, first in spans]
    shape = bounds[-1] - bounds[0], rows.shape[1]
    return replace(rows, shape=shape, blocks=checked, bounds=[bound - bounds[0] for bound in bounds])


def _finite(block: Block, name: str, first_row: int) -> Block:
    """Checked here, where the row's number in the whole query is known."""
    if error := not_finite(block, name, first_row):
        raise error
    return block


def _vote(codes: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The label with the most weight among each cell's neighbours, and that weight. A missing label gets no vote."""
    weights = weights * (codes >= 0)
    support = np.stack([(weights * (codes == codes[:, [a]])).sum(axis=1) for a in range(codes.shape[1])], axis=1)
    return np.take_along_axis(codes, support.argmax(axis=1)[:, None], axis=1)[:, 0], support.max(axis=1).clip(max=1)
