"""How much of the data a map keeps. Nothing here holds more than a few bytes for each cell, beyond one block."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import scipy.sparse as sp
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist, squareform

from scale_tsne._engine.matrix.containers import Block, as_dense
from scale_tsne._engine.runtime.executor import Executor, constant, task
from scale_tsne._methods.neighbors.points import Points
from scale_tsne._methods.neighbors.search import SEED, build_index
from scale_tsne._methods.projection.placing import nearest, nearest_in
from scale_tsne._options.maps import EUCLIDEAN_METRICS, MapOptions

from .islands import blocks_of

NEIGHBORS = 10
_RECALL_CELLS, _DISTANCE_CELLS = 2000, 1000
_SCANNED, _ASKED = 2**20, 2**22  # cells at a time: in an exact search, and whose neighbours are held

Neighbors = tuple[np.ndarray, np.ndarray]  # row numbers and distances


@dataclass(frozen=True)
class Data:
    """The cells' values, and how to search them."""

    points: Points
    method: str
    options: MapOptions
    executor: Executor

    def neighbors(self, k: int) -> Iterator[tuple[slice, np.ndarray]]:
        """The row numbers of each cell's nearest, for a run of cells at a time."""
        n, index = len(self.points), build_index(self.points, self.method, self.options, self.executor)
        if n <= _ASKED:
            yield slice(0, n), nearest_in(index, None, k, self.executor)[0]
            return
        for asked in blocks_of(n, _ASKED):
            own = np.arange(asked.start, asked.stop)
            yield asked, _others(nearest_in(index, self.points.subset(own), k + 1, self.executor)[0], own)

    def take(self, rows: np.ndarray) -> np.ndarray:
        (values,) = self.executor.compute([self.points.take(rows)], (0, 0))
        return as_dense(values)


def score(data: Data, places: np.ndarray, classes: np.ndarray | None) -> dict[str, float]:
    """The map's scores on a sample, beside those of chance and of the first principal components."""
    n, k, run = len(places), min(NEIGHBORS, len(places) - 1), data.executor.run
    data = replace(data, executor=Executor(replace(run, listener=None), "scores"))  # one bar for many searches
    run.report("scores", 0, 3)
    sample, few = (data.points.sample(count, SEED) for count in (_RECALL_CELLS, _DISTANCE_CELLS))
    in_data, values = _true_neighbors(data, sample, k), data.take(few)
    distances = _distances(values, data)
    run.report("scores", 1, 3)

    def kept(view: np.ndarray) -> float:
        return _overlap(in_data, _neighbors_in_map(view, sample, k))

    def correlation(view: np.ndarray) -> float:
        from scipy.stats import spearmanr

        return float(spearmanr(distances, pdist(view[few]))[0])

    scores = {"neighbors_kept": kept(places), "distance_correlation": correlation(places)}
    if classes is not None:
        scores["class_preservation"] = _class_preservation(data, places, classes)
    linear = _linear_view(data, values, places.shape[1])
    run.report("scores", 2, 3)
    scores |= {
        "neighbors_kept_by_pca": kept(linear),
        "neighbors_kept_by_chance": k / (n - 1),
        "neighbors_nearby": float(_nearby(places, places[sample], places[sample], in_data, 1).mean()),
        "distance_correlation_of_pca": correlation(linear),
    }
    run.report("scores", 3, 3)
    return scores


def score_cells(data: Data, places: np.ndarray) -> np.ndarray:
    """`neighbors_nearby` for every cell."""
    sample, each = places[data.points.sample(_RECALL_CELLS, SEED)], np.empty(len(places), np.float32)
    for asked, neighbors in data.neighbors(min(NEIGHBORS, len(places) - 1)):
        for block in blocks_of(len(neighbors), 2**18):
            here = places[asked][block]
            each[asked][block] = _nearby(places, sample, here, neighbors[block], data.executor.run.threads)
    return each


def _true_neighbors(data: Data, sample: np.ndarray, k: int) -> np.ndarray:
    queries = data.points.subset(sample)
    queries = replace(queries, blocks=data.executor.keep(queries.blocks, (0, 0)))

    def search(block: slice, count: int) -> Neighbors:
        among = data.points.subset(np.arange(block.start, block.stop))
        return nearest(among, queries, count, "exact", data.options, data.executor)

    return _nearest_of_blocks(search, len(data.points), sample, k)


def _neighbors_in_map(places: np.ndarray, sample: np.ndarray, k: int) -> np.ndarray:
    def search(block: slice, count: int) -> Neighbors:
        return KDTree(places[block], balanced_tree=False).query(places[sample], range(1, count + 1))[::-1]

    return _nearest_of_blocks(search, len(places), sample, k)


def _nearest_of_blocks(search: Callable[[slice, int], Neighbors], n: int, sample: np.ndarray, k: int) -> np.ndarray:
    parts = []
    for block in blocks_of(n, math.ceil(n / math.ceil(n / _SCANNED))):
        rows, distances = search(block, min(k + 1, block.stop - block.start))
        parts.append((rows + block.start, distances))
    rows, distances = (np.hstack(side) for side in zip(*parts, strict=True))
    return _others(np.take_along_axis(rows, np.argsort(distances, axis=1, kind="stable")[:, : k + 1], axis=1), sample)


def _nearby(
    places: np.ndarray, sample: np.ndarray, here: np.ndarray, neighbors: np.ndarray, threads: int
) -> np.ndarray:
    """For the cells at `here`, the share of their neighbours within the nearest 1% of the map, as a sample tells it."""
    rank = max(neighbors.shape[1], math.ceil(len(sample) / 100)) + (len(places) == len(sample))
    reach = KDTree(sample).query(here, [rank], workers=threads)[0]
    apart = np.linalg.norm((places[neighbors] - here[:, None]).astype(np.float64), axis=2)
    return (apart <= reach * (1 + 1e-6)).mean(axis=1)


def _linear_view(data: Data, sample: np.ndarray, n_axes: int) -> np.ndarray:
    """All cells on the first principal axes of a sample."""
    from sklearn.utils.extmath import randomized_svd

    axes = randomized_svd(sample - sample.mean(axis=0), min(n_axes, *sample.shape), random_state=SEED)[2]
    shared = constant("axes", axes.T.astype(np.float32))
    return np.concatenate(data.executor.compute([task("along-axes", _product, b, shared) for b in data.points.blocks]))


def _others(neighbors: np.ndarray, own: np.ndarray) -> np.ndarray:
    """Each row without the cell itself, or else without its farthest."""
    drop = neighbors == own[:, None]
    drop[:, -1] = True
    return neighbors[np.arange(neighbors.shape[1]) != drop.argmax(axis=1)[:, None]].reshape(len(own), -1)


def _overlap(left: np.ndarray, right: np.ndarray) -> float:
    return float(np.mean([np.isin(a, b).mean() for a, b in zip(left, right, strict=True)]))


def _distances(values: np.ndarray, data: Data) -> np.ndarray:
    if data.options.metric in EUCLIDEAN_METRICS and not data.points.sparse:  # these rows are normalised
        return pdist(values)
    from sklearn.metrics import pairwise_distances

    return np.nan_to_num(pairwise_distances(values, metric=data.options.metric)[np.triu_indices(len(values), 1)], nan=1)


def _class_preservation(data: Data, places: np.ndarray, codes: np.ndarray) -> float:
    count, bounds = int(codes.max()) + 1, data.points.bounds
    spans = [slice(*span) for span in pairwise(bounds)]
    tasks = [
        task("class-sums", _class_sums, block, codes=codes[span], count=count)
        for block, span in zip(data.points.blocks, spans, strict=True)
    ]
    in_map = sum(_class_sums(np.pad(places[s], ((0, 0), (0, 1)), constant_values=1), codes[s], count) for s in spans)
    in_data, sizes = sum(data.executor.compute(tasks)), np.asarray(in_map)[:, -1:]
    distances = (squareform(pdist(sums / sizes)) - np.eye(count) for sums in (in_data, in_map))
    return _overlap(*(np.argsort(each, axis=1)[:, 1 : 1 + max(count // 4, 1)] for each in distances))


def _class_sums(block: Block, codes: np.ndarray, count: int) -> np.ndarray:
    labelled = np.flatnonzero(codes >= 0)
    members = sp.csr_array((np.ones(len(labelled)), (codes[labelled], labelled)), (count, len(codes)))
    return _product(members, block)


def _product(left: Block, right: Block) -> np.ndarray:
    return as_dense(left @ right)
