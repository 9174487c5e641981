"""How much of the data a map keeps. Nothing here holds more than a few bytes for each cell, beyond one block."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist, squareform

from .._neighbors.points import Points
from .._neighbors.search import SEED
from .._options.maps import EUCLIDEAN_METRICS, Options
from .._pipeline.projection import nearest
from .._runtime.executor import Executor, constant, task
from .islands import blocks_of

NEIGHBORS = 10
_RECALL_CELLS, _DISTANCE_CELLS = 2000, 1000
_SCANNED, _ASKED = 2**20, 2**24  # cells at a time: in an exact search, and whose neighbours are held

Neighbors = tuple[np.ndarray, np.ndarray]  # row numbers and distances


@dataclass(frozen=True)
class Data:
    """The cells' values, and how to search them."""

    points: Points
    method: str
    options: Options
    executor: Executor

    def nearest(self, queries: Points | None, k: int) -> Neighbors:
        return nearest(self.points, queries, k, self.method, self.options, self.executor)

    def take(self, rows: np.ndarray) -> np.ndarray:
        (values,) = self.executor.compute([self.points.take(rows)], (0, 0))
        return values.toarray() if sp.issparse(values) else values


def score(data: Data, places: np.ndarray, classes: np.ndarray | None) -> tuple[dict[str, float], np.ndarray]:
    """The map's scores, beside those of chance and of two principal components; and each cell's score."""
    n, k = len(places), min(NEIGHBORS, len(places) - 1)
    sample, few = (data.points.sample(count, SEED) for count in (_RECALL_CELLS, _DISTANCE_CELLS))
    in_data, values = _true_neighbors(data, sample, k), data.take(few)
    distances = _distances(values, data)

    def kept(view: np.ndarray) -> float:
        return _overlap(in_data, _neighbors_in_map(view, sample, k))

    def correlation(view: np.ndarray) -> float:
        from scipy.stats import spearmanr

        return float(spearmanr(distances, pdist(view[few]))[0])

    scores = {"neighbor_recall": kept(places), "distance_correlation": correlation(places)}
    if classes is not None:
        scores["class_preservation"] = _class_preservation(data, places, classes)
    each, linear = _nearby(data, places, sample, in_data), _linear_view(data, values, places.shape[1])
    return scores | {
        "neighbors_kept": scores["neighbor_recall"],
        "neighbors_kept_by_pca": kept(linear),
        "neighbors_kept_by_chance": k / (n - 1),
        "neighbors_nearby": float(each.mean(dtype=np.float64)),
        "distance_correlation_of_pca": correlation(linear),
    }, each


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


def _nearby(data: Data, places: np.ndarray, sample: np.ndarray, in_data: np.ndarray) -> np.ndarray:
    """For each cell, the share of its neighbours that lie within the nearest 1% of the map, as the sample tells it."""
    (n, _), k = places.shape, in_data.shape[1]
    tree, rank = KDTree(places[sample]), max(k, math.ceil(len(sample) / 100)) + (n == len(sample))
    each = np.empty(n, np.float32)
    for asked in blocks_of(n, _ASKED):
        if n == len(sample):
            neighbors = in_data[asked]
        elif n <= _ASKED:
            neighbors = data.nearest(None, k)[0]
        else:
            own = np.arange(asked.start, asked.stop)
            neighbors = _others(data.nearest(data.points.subset(own), k + 1)[0], own)
        for block in blocks_of(len(neighbors), 2**18):
            here = places[asked][block]
            reach = tree.query(here, [rank], workers=data.executor.run.threads)[0]
            apart = np.linalg.norm((places[neighbors[block]] - here[:, None]).astype(np.float64), axis=2)
            each[asked][block] = (apart <= reach * (1 + 1e-6)).mean(axis=1)
    return each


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
    sizes = np.asarray(in_map)[:, -1:]
    distances = (
        squareform(pdist(sums / sizes)) - np.eye(count) for sums in (sum(data.executor.compute(tasks)), in_map)
    )
    return _overlap(*(np.argsort(each, axis=1)[:, 1 : 1 + max(count // 4, 1)] for each in distances))


def _class_sums(block: Any, codes: np.ndarray, count: int) -> np.ndarray:
    labelled = np.flatnonzero(codes >= 0)
    members = sp.csr_array((np.ones(len(labelled)), (codes[labelled], labelled)), (count, len(codes)))
    return _product(members, block)


def _product(left: Any, right: Any) -> np.ndarray:
    product = left @ right
    return product.toarray() if sp.issparse(product) else product
