"""Scores for a map, and for each cell on it."""

import math
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData

from .._errors import InputError
from .._matrix.rows import as_rows
from .._neighbors.points import Points, read_points
from .._neighbors.search import SEED, choose_method
from .._options.maps import EUCLIDEAN_METRICS
from .._pipeline.cells import check_size
from .._pipeline.projection import nearest
from .._runtime.executor import Executor, task
from .._runtime.run import Run
from .projection import mapped_matrix
from .representation import table_column
from .results import FORMAT_VERSION, open_for_results, read_map

_NEIGHBORS = 10
_RECALL_CELLS, _DISTANCE_CELLS = 2000, 1000
_MAX_CLASSES = 5000


def score_map(adata: AnnData, key: str | None, use_rep: str | None, labels: str | None, run: Run) -> dict[str, float]:
    from scipy.spatial import KDTree

    places, params = read_map(adata, key)
    chosen, options = mapped_matrix(adata, params, use_rep)
    check_size(adata.n_obs)
    classes = None if labels is None else _class_codes(adata, labels)
    rows, executor = as_rows(chosen.matrix, chosen.name, run), Executor(run, "neighbors")
    method, dense = choose_method(options, rows.shape, rows.sparse)
    points, _ = read_points(rows, options.metric, executor, dense=dense)
    n, k = len(points), min(_NEIGHBORS, len(points) - 1)
    metric = "euclidean" if dense and options.metric in EUCLIDEAN_METRICS else options.metric

    sample = points.sample(_RECALL_CELLS, SEED)
    in_data = _others(nearest(points, points.subset(sample), k + 1, "exact", options, executor)[0], sample)
    in_map = _others(KDTree(places, balanced_tree=False).query(places[sample], k + 1)[1], sample)
    scores = {"neighbor_recall": _overlap(in_data, in_map)}
    scores["distance_correlation"] = _distance_correlation(points, places, metric, executor)
    if classes is not None:
        scores["class_preservation"] = _class_preservation(points, places, classes, executor)

    # The sample tells how far from each cell the nearest 1% of the map reaches.
    neighbors = in_data if n == len(sample) else nearest(points, None, k, method, options, executor)[0]
    rank = max(k, math.ceil(len(sample) / 100)) + (n == len(sample))
    reach = KDTree(places[sample]).query(places, [rank], workers=run.threads)[0][:, 0]
    near = sum(
        np.linalg.norm((places[column] - places).astype(float), axis=1) <= reach * (1 + 1e-6) for column in neighbors.T
    )
    name = f"{'tsne' if key in (None, 'X_tsne') else key}_quality"
    open_for_results(adata)
    adata.obs[name], adata.uns[name] = np.float32(near / k), {"format_version": FORMAT_VERSION, **scores}
    return scores


def _class_codes(adata: AnnData, labels: str) -> np.ndarray:
    codes, classes = pd.factorize(table_column(adata, "obs", labels))
    if not 3 <= len(classes) <= _MAX_CLASSES:
        raise InputError(f"obs[{labels!r}] has {len(classes)} classes. Name a column with 3 to {_MAX_CLASSES}.")
    return codes


def _others(neighbors: np.ndarray, own: np.ndarray) -> np.ndarray:
    """Each row without the cell itself, or else without its farthest."""
    order = np.argsort(neighbors == own[:, None], axis=1, kind="stable")[:, :-1]
    return np.take_along_axis(neighbors, order, axis=1)


def _overlap(left: np.ndarray, right: np.ndarray) -> float:
    return float(np.mean([np.isin(a, b).mean() for a, b in zip(left, right, strict=True)]))


def _distance_correlation(points: Points, places: np.ndarray, metric: str, executor: Executor) -> float:
    from scipy.spatial.distance import pdist
    from scipy.stats import spearmanr

    sample = points.sample(_DISTANCE_CELLS, SEED)
    (rows,) = executor.compute([points.take(sample)])
    rows = rows.toarray() if sp.issparse(rows) else rows
    if metric == "euclidean":
        distances = pdist(rows)
    else:
        from sklearn.metrics import pairwise_distances

        distances = np.nan_to_num(pairwise_distances(rows, metric=metric)[np.triu_indices(len(rows), 1)], nan=1)
    return float(spearmanr(distances, pdist(places[sample]))[0])


def _class_preservation(points: Points, places: np.ndarray, codes: np.ndarray, executor: Executor) -> float:
    from scipy.spatial.distance import pdist, squareform

    labelled = np.flatnonzero(codes >= 0)
    sizes = np.bincount(codes[labelled])
    means = sp.csc_array((1 / sizes[codes[labelled]], (codes[labelled], labelled)), shape=(len(sizes), len(codes)))
    spans = zip(points.blocks, points.bounds, points.bounds[1:], strict=False)
    parts = executor.compute([task("class-means", _weighted, block, weights=means[:, a:b]) for block, a, b in spans])
    distances = (squareform(pdist(centres)) - np.eye(len(sizes)) for centres in (sum(parts), means @ places))
    return _overlap(*(np.argsort(each, axis=1)[:, 1 : 1 + max(len(sizes) // 4, 1)] for each in distances))


def _weighted(block: Any, weights: sp.csc_array) -> np.ndarray:
    sums = weights @ block
    return sums.toarray() if sp.issparse(sums) else sums
