"""How much of the data a map keeps.

Nothing here holds more than a few bytes for each cell, beyond one block.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist, squareform

from scale_tsne._engine.matrix.containers import Block, as_dense
from scale_tsne._engine.runtime.executor import Executor, constant, task
from scale_tsne._methods.counts.pca import leading_axes
from scale_tsne._methods.neighbors.points import Points
from scale_tsne._methods.neighbors.search import SEED, build_index
from scale_tsne._methods.projection.placing import nearest, nearest_in
from scale_tsne._options.maps import EUCLIDEAN_METRICS, MapOptions

from .islands import blocks_of

NEIGHBORS = 10
_RECALL_CELLS = 2000
_DISTANCE_CELLS = 1000
_SCANNED = 2**20  # cells at a time in an exact search
_ASKED = 2**22  # cells whose neighbours are held at a time
_SCORED = 2**18  # cells whose neighbours' places are held at a time

Neighbors = tuple[np.ndarray, np.ndarray]  # row numbers and distances


@dataclass(frozen=True)
class SearchableCells:
    """The cells' values, and how to search them."""

    points: Points
    method: str
    options: MapOptions
    executor: Executor

    def neighbors(self, k: int) -> Iterator[tuple[slice, np.ndarray]]:
        """The row numbers of each cell's nearest, for a run of cells at a time."""
        n = len(self.points)
        index = build_index(self.points, self.method, self.options, self.executor)

        def nearest_rows(queries: Points | None, count: int) -> np.ndarray:
            rows, _ = nearest_in(index, queries, count, self.executor)
            return rows

        if n <= _ASKED:
            yield slice(0, n), nearest_rows(None, k)
            return
        for asked in blocks_of(n, _ASKED):
            own = np.arange(asked.start, asked.stop)
            yield asked, _without_self(nearest_rows(self.points.subset(own), k + 1), own)

    def take(self, rows: np.ndarray) -> np.ndarray:
        (values,) = self.executor.compute([self.points.take(rows)], (0, 0))
        return as_dense(values)


def score(
    data: SearchableCells, places: np.ndarray, classes: np.ndarray | None
) -> dict[str, float]:
    """The map's scores on a sample, beside those of chance and of the first PCs."""
    n, n_axes = places.shape
    k = min(NEIGHBORS, n - 1)
    run = data.executor.run
    silent = Executor(replace(run, listener=None), "scores")  # one bar for many searches
    data = replace(data, executor=silent)

    run.report("scores", 0, 3)
    sample = data.points.sample(_RECALL_CELLS, SEED)
    few = data.points.sample(_DISTANCE_CELLS, SEED)
    true_neighbors = _true_neighbors(data, sample, k)
    values = data.take(few)
    true_ranks = _ranks(_distances(values, data))
    run.report("scores", 1, 3)

    def kept(view: np.ndarray) -> float:
        return _overlap(true_neighbors, _neighbors_in_map(view, sample, k))

    def correlation(view: np.ndarray) -> float:
        return float(true_ranks.corr(_ranks(pdist(view[few]))))  # Spearman's

    scores = {"neighbors_kept": kept(places), "distance_correlation": correlation(places)}
    if classes is not None:
        scores["class_preservation"] = _class_preservation(data, places, classes)
    linear = _linear_view(data, values, n_axes)
    run.report("scores", 2, 3)

    nearby = _nearby(places, places[sample], places[sample], true_neighbors, threads=1)
    scores |= {
        "neighbors_kept_by_pca": kept(linear),
        "neighbors_kept_by_chance": k / (n - 1),
        "neighbors_nearby": float(nearby.mean()),
        "distance_correlation_of_pca": correlation(linear),
    }
    run.report("scores", 3, 3)
    return scores


def score_cells(data: SearchableCells, places: np.ndarray) -> np.ndarray:
    """`neighbors_nearby` for every cell."""
    k = min(NEIGHBORS, len(places) - 1)
    threads = data.executor.run.threads
    sample = places[data.points.sample(_RECALL_CELLS, SEED)]
    scores = np.empty(len(places), np.float32)
    for asked, neighbors in data.neighbors(k):
        for block in blocks_of(len(neighbors), _SCORED):
            here = places[asked][block]
            scores[asked][block] = _nearby(places, sample, here, neighbors[block], threads)
    return scores


def _true_neighbors(data: SearchableCells, sample: np.ndarray, k: int) -> np.ndarray:
    queries = data.points.subset(sample)
    queries = replace(queries, blocks=data.executor.keep(queries.blocks, (0, 0)))

    def search(block: slice, count: int) -> Neighbors:
        among = data.points.subset(np.arange(block.start, block.stop))
        return nearest(among, queries, count, "exact", data.options, data.executor)

    return _nearest_of_blocks(search, len(data.points), sample, k)


def _neighbors_in_map(places: np.ndarray, sample: np.ndarray, k: int) -> np.ndarray:
    def search(block: slice, count: int) -> Neighbors:
        tree = KDTree(places[block], leafsize=64, balanced_tree=False, compact_nodes=False)
        distances, rows = tree.query(places[sample], range(1, count + 1))
        return rows, distances

    return _nearest_of_blocks(search, len(places), sample, k)


def _nearest_of_blocks(
    search: Callable[[slice, int], Neighbors], n: int, sample: np.ndarray, k: int
) -> np.ndarray:
    """Each sampled cell's k nearest of all n, from search(block, count) in blocks of even size."""
    n_blocks = math.ceil(n / _SCANNED)
    all_rows, all_distances = [], []
    for block in blocks_of(n, math.ceil(n / n_blocks)):
        rows, distances = search(block, min(k + 1, block.stop - block.start))
        all_rows.append(rows + block.start)
        all_distances.append(distances)
    nearest_first = np.argsort(np.hstack(all_distances), axis=1, kind="stable")
    neighbors = np.take_along_axis(np.hstack(all_rows), nearest_first[:, : k + 1], axis=1)
    return _without_self(neighbors, sample)


def _without_self(neighbors: np.ndarray, own: np.ndarray) -> np.ndarray:
    """Each row without the cell itself, or else without its farthest."""
    may_go = neighbors == own[:, None]
    may_go[:, -1] = True
    stays = np.arange(neighbors.shape[1]) != may_go.argmax(axis=1)[:, None]
    return neighbors[stays].reshape(len(own), -1)


def _nearby(
    places: np.ndarray, sample: np.ndarray, here: np.ndarray, neighbors: np.ndarray, threads: int
) -> np.ndarray:
    """For the cells at `here`, the share of their neighbours within the nearest 1% of the map.

    The places in `sample` tell how far that reaches.
    """
    rank = max(neighbors.shape[1], math.ceil(len(sample) / 100))
    if len(sample) == len(places):
        rank += 1  # the nearest is the cell itself
    reach, _ = KDTree(sample).query(here, [rank], workers=threads)
    apart = np.linalg.norm((places[neighbors] - here[:, None]).astype(np.float64), axis=2)
    return (apart <= reach * (1 + 1e-6)).mean(axis=1)


def _linear_view(data: SearchableCells, sample: np.ndarray, n_axes: int) -> np.ndarray:
    """All cells on the first principal axes of a sample."""
    centred = sample - sample.mean(axis=0, dtype=np.float64)
    n_axes = min(n_axes, *sample.shape)
    if len(sample) < sample.shape[1]:  # the cells' products are then the smaller matrix
        of_cells, _, _ = leading_axes(centred @ centred.T, n_axes)
        axes, _ = np.linalg.qr(centred.T @ of_cells)
    else:
        axes, _, _ = leading_axes(centred.T @ centred, n_axes)
    shared = constant("axes", axes.astype(np.float32))
    tasks = [task("along-axes", _product, block, shared) for block in data.points.blocks]
    return np.concatenate(data.executor.compute(tasks))


def _ranks(values: np.ndarray) -> pd.Series:
    """Ties share their mean rank. pandas' own ranking sorts several times as slowly."""
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    return pd.Series((np.cumsum(counts) - (counts - 1) / 2)[which])


def _overlap(left: np.ndarray, right: np.ndarray) -> float:
    """The mean share of a row's entries that the other's row has too."""
    rows = zip(left.tolist(), right.tolist(), strict=True)
    n_shared = [len({*one} & {*other}) for one, other in rows]
    return float(np.mean(n_shared) / left.shape[1])


def _distances(values: np.ndarray, data: SearchableCells) -> np.ndarray:
    """Of each pair, in the order of `pdist`."""
    metric = data.options.metric
    if metric in EUCLIDEAN_METRICS and not data.points.sparse:  # these rows are normalised
        return pdist(values)
    from sklearn.metrics import pairwise_distances

    distances = pairwise_distances(values, metric=metric)[np.triu_indices(len(values), 1)]
    return np.nan_to_num(distances, nan=1)


def _class_preservation(data: SearchableCells, places: np.ndarray, codes: np.ndarray) -> float:
    """The share of each class's nearest classes, by their means, that the map keeps."""
    count = int(codes.max()) + 1
    spans = [slice(first, last) for first, last in pairwise(data.points.bounds)]
    tasks = [
        task("class-sums", _class_sums, block, codes=codes[span], count=count)
        for block, span in zip(data.points.blocks, spans, strict=True)
    ]
    in_data = sum(data.executor.compute(tasks))
    in_map = np.zeros((count, places.shape[1]))
    sizes = np.zeros((count, 1))
    for span in spans:
        own = codes[span]
        in_map += _class_sums(places[span], own, count)
        sizes[:, 0] += np.bincount(own[own >= 0], minlength=count)
    return _overlap(_nearest_classes(in_data / sizes), _nearest_classes(in_map / sizes))


def _nearest_classes(means: np.ndarray) -> np.ndarray:
    """For each class, the nearest quarter of the classes."""
    k = max(len(means) // 4, 1)
    distances = squareform(pdist(means))
    np.fill_diagonal(distances, -1)  # so that a class is its own nearest, even in a tie
    return np.argsort(distances, axis=1)[:, 1 : k + 1]


def _class_sums(block: Block, codes: np.ndarray, count: int) -> np.ndarray:
    labelled = np.flatnonzero(codes >= 0)
    ones = np.ones(len(labelled))
    members = sp.csr_array((ones, (codes[labelled], labelled)), (count, len(codes)))
    return _product(members, block)


def _product(left: Block, right: Block) -> np.ndarray:
    return as_dense(left @ right)
