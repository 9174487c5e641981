"""How unlike the reference a cell is, on a scale set by a sample of the reference's own cells."""

from collections.abc import Callable

import numpy as np

from scale_tsne._engine.runtime.executor import Executor
from scale_tsne._methods.neighbors.points import Points

Search = Callable[[Points, int], tuple[np.ndarray, np.ndarray]]
"""The row numbers of each query's k nearest reference cells, and their squared distances."""

_SAMPLE = 2000
_SPACING_NEIGHBORS = 10
_MAX_WIDTH = 256  # wider rows are too many to learn their covariance from the sample
_UNUSUAL = 0.1  # the share of the reference's own cells that count as less than fully familiar
_CELLS_AT_ONCE = 2**15


class Novelty:
    """A cell's mean distance to its neighbours, with two changes that make a new type stand out.

    Directions in which neighbours seldom differ count more (Mahalanobis). And the distance is divided by the root of
    the spacing of the cells there: without that, sparse known types look new; with the whole spacing, new cells hide
    beside them.
    """

    def __init__(self, reference: Points, search: Search, k: int, euclidean: bool, executor: Executor) -> None:
        self._reference, self._search, self._executor = reference, search, executor
        sample = reference.subset(reference.sample(_SAMPLE, 0))
        neighbors, squared = (side[:, 1:] for side in search(sample, k + 1))
        self._n_spacing = min(k, _SPACING_NEIGHBORS)
        self._usual_spacing = _mean_distance(squared[:, : self._n_spacing]).mean() or 1.0
        self.reach = float(np.quantile(_mean_distance(squared), 1 - _UNUSUAL))  # of all but the loneliest cells
        self._whitening: np.ndarray | None = None
        if euclidean and not reference.sparse and reference.width <= _MAX_WIDTH:
            met, where = _distinct(neighbors)
            self._whitening = _whitening(self._values(sample) - self._values(reference.subset(met))[where].mean(axis=1))
        scores = self._raw_scores(sample, neighbors, squared)
        self._unit = np.median(scores) or scores.mean() or 1.0
        self._own_scores = np.sort((scores / self._unit).astype(np.float32))

    def score(self, queries: Points, neighbors: np.ndarray, squared: np.ndarray) -> np.ndarray:
        """1 is the median of the reference's own cells."""
        return (self._raw_scores(queries, neighbors, squared) / self._unit).astype(np.float32)

    def familiarity(self, scores: np.ndarray) -> np.ndarray:
        """1 for most cells. Among the unusual it falls with the share of the reference's that score as high."""
        as_high = 1 - np.searchsorted(self._own_scores, scores) / len(self._own_scores)
        return np.minimum(as_high / _UNUSUAL, 1).astype(np.float32)

    def _raw_scores(self, queries: Points, neighbors: np.ndarray, squared: np.ndarray) -> np.ndarray:
        met, where = _distinct(neighbors[:, : self._n_spacing])
        around = self._search(self._reference.subset(met), self._n_spacing + 1)[1][:, 1:]
        spacing = _mean_distance(around)[where].mean(axis=1) / self._usual_spacing
        distance = _mean_distance(squared) if self._whitening is None else self._whitened(queries, neighbors)
        return distance / np.sqrt(np.maximum(spacing, 0.01))  # among identical cells the spacing is 0

    def _whitened(self, queries: Points, neighbors: np.ndarray) -> np.ndarray:
        own, distance = self._values(queries), np.zeros(len(queries))
        for first in range(0, len(own), _CELLS_AT_ONCE):
            cells = slice(first, first + _CELLS_AT_ONCE)
            met, where = _distinct(neighbors[cells])
            some, known = self._whiten(own[cells]), self._whiten(self._values(self._reference.subset(met)))
            for column in where.T:
                distance[cells] += np.linalg.norm(known[column] - some, axis=1)
        return distance / neighbors.shape[1]

    def _whiten(self, values: np.ndarray) -> np.ndarray:
        assert self._whitening is not None
        return np.einsum("ij,jk->ik", values, self._whitening)  # unlike BLAS, it treats a row alike in any company

    def _values(self, points: Points) -> np.ndarray:
        return np.concatenate(self._executor.compute(points.blocks))


def _whitening(offsets: np.ndarray) -> np.ndarray:
    """It gives the offsets unit covariance. The ridge grows with the width, and shrinks with their number."""
    count, width = offsets.shape
    covariance = offsets.T.astype(np.float64) @ offsets / count
    ridge = max(width / count, 1e-3) * (covariance.trace() / width or 1.0)
    return np.linalg.inv(np.linalg.cholesky(covariance + ridge * np.eye(width))).T.astype(np.float32, order="C")


def _distinct(neighbors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    met, where = np.unique(neighbors, return_inverse=True)
    return met, where.reshape(neighbors.shape)


def _mean_distance(squared: np.ndarray) -> np.ndarray:
    return np.sqrt(squared).mean(axis=1, where=np.isfinite(squared), dtype=np.float64)
