"""How unlike the reference a cell is, on a scale set by a sample of the reference's own cells.

The distance gives more weight to directions in which neighbours seldom differ, and allows for how
sparse the reference is there.
"""

from collections.abc import Callable

import numpy as np

from scale_tsne._engine.runtime.executor import Executor
from scale_tsne._methods.neighbors.points import Points

Search = Callable[[Points, int], tuple[np.ndarray, np.ndarray]]
"""The row numbers of each query's k nearest reference cells, and their squared distances."""

_SAMPLE = 2000
_SPACING_NEIGHBORS = 10
_LEAST_SPACING = 0.01  # of the usual; among identical cells the spacing is 0
_MAX_WIDTH = 256  # wider rows are too many to learn their covariance from the sample
_UNUSUAL = 0.1  # the share of the reference's own cells that count as less than fully familiar
_CELLS_AT_ONCE = 2**15


class Novelty:
    """A cell's mean distance to its neighbours, with two changes that make a new type stand out.

    Directions in which neighbours seldom differ count more (Mahalanobis). And the distance is
    divided by the root of the spacing of the cells there: without that, sparse known types look
    new; with the whole spacing, new cells hide beside them.
    """

    def __init__(
        self, reference: Points, search: Search, k: int, euclidean: bool, executor: Executor
    ) -> None:
        self._reference = reference
        self._search = search
        self._k = k
        self._executor = executor
        sample = reference.subset(reference.sample(_SAMPLE, 0))
        neighbors, squared = self._nearest_others(sample, k)
        self._n_spacing = min(k, _SPACING_NEIGHBORS)
        self._spacings = np.full(len(reference), np.nan)  # of each cell, once it has been met
        self._usual_spacing = _mean_distance(squared[:, : self._n_spacing]).mean() or 1.0
        self.reach = float(np.quantile(_mean_distance(squared), 1 - _UNUSUAL))
        """The mean distance to their neighbours that all but the loneliest cells stay within."""

        self._whitening: np.ndarray | None = None
        if euclidean and not reference.sparse and reference.width <= _MAX_WIDTH:
            self._whitening = _whitening(self.offsets(sample, neighbors))

        scores = self._raw_scores(sample, neighbors, squared)
        self._unit = np.median(scores) or scores.mean() or 1.0
        self._own_scores = np.sort((scores / self._unit).astype(np.float32))

    def search(self, queries: Points) -> tuple[np.ndarray, np.ndarray]:
        return self._search(queries, self._k)

    def offsets(self, queries: Points, neighbors: np.ndarray) -> np.ndarray:
        """Of dense rows, from their neighbours' mean."""
        met, where = self._distinct(neighbors)
        return self.values(queries) - self.values(met)[where].mean(axis=1)

    def score(self, queries: Points, neighbors: np.ndarray, squared: np.ndarray) -> np.ndarray:
        """1 is the median of the reference's own cells."""
        return (self._raw_scores(queries, neighbors, squared) / self._unit).astype(np.float32)

    def familiarity(self, scores: np.ndarray) -> np.ndarray:
        """1 for most cells.

        Among the unusual it falls with the share of the reference's cells that score as high.
        """
        as_high = 1 - np.searchsorted(self._own_scores, scores) / len(self._own_scores)
        return np.minimum(as_high / _UNUSUAL, 1).astype(np.float32)

    def _raw_scores(
        self, queries: Points, neighbors: np.ndarray, squared: np.ndarray
    ) -> np.ndarray:
        spacing = self._spacing(neighbors) / self._usual_spacing
        if self._whitening is None:
            distance = _mean_distance(squared)
        else:
            distance = self._mean_whitened_distance(queries, neighbors)
        return distance / np.sqrt(np.maximum(spacing, _LEAST_SPACING))

    def _spacing(self, neighbors: np.ndarray) -> np.ndarray:
        """For each cell, the mean distance from its nearest neighbours to theirs."""
        nearest = neighbors[:, : self._n_spacing]
        new = np.unique(nearest[np.isnan(self._spacings[nearest])])
        if len(new):
            _, squared = self._nearest_others(self._reference.subset(new), self._n_spacing)
            self._spacings[new] = _mean_distance(squared)
        return self._spacings[nearest].mean(axis=1)

    def _mean_whitened_distance(self, queries: Points, neighbors: np.ndarray) -> np.ndarray:
        values = self.values(queries)
        total = np.zeros(len(queries))
        for first in range(0, len(values), _CELLS_AT_ONCE):
            cells = slice(first, first + _CELLS_AT_ONCE)
            met, where = self._distinct(neighbors[cells])
            own = self._whiten(values[cells])
            theirs = self._whiten(self.values(met))
            for one_of_each in where.T:
                total[cells] += np.linalg.norm(theirs[one_of_each] - own, axis=1)
        return total / neighbors.shape[1]

    def _nearest_others(self, own_cells: Points, k: int) -> tuple[np.ndarray, np.ndarray]:
        """A search for cells of the reference, each of which finds itself first."""
        neighbors, squared = self._search(own_cells, k + 1)
        return neighbors[:, 1:], squared[:, 1:]

    def _distinct(self, neighbors: np.ndarray) -> tuple[Points, np.ndarray]:
        """The reference's cells that these are, each once; and each neighbour's row among them."""
        rows, where = np.unique(neighbors, return_inverse=True)
        return self._reference.subset(rows), where.reshape(neighbors.shape)

    def _whiten(self, values: np.ndarray) -> np.ndarray:
        assert self._whitening is not None
        # Unlike BLAS, einsum treats a row alike in any company.
        return np.einsum("ij,jk->ik", values, self._whitening)

    def values(self, points: Points) -> np.ndarray:
        return np.concatenate(self._executor.compute(points.blocks))


def _whitening(offsets: np.ndarray) -> np.ndarray:
    """It gives the offsets unit covariance.

    The ridge grows with the width, and shrinks with their number.
    """
    count, width = offsets.shape
    covariance = offsets.T.astype(np.float64) @ offsets / count
    mean_variance = covariance.trace() / width or 1.0
    ridge = max(width / count, 1e-3) * mean_variance
    factor = np.linalg.cholesky(covariance + ridge * np.eye(width))
    return np.linalg.inv(factor).T.astype(np.float32, order="C")


def _mean_distance(squared: np.ndarray) -> np.ndarray:
    return np.sqrt(squared).mean(axis=1, where=np.isfinite(squared), dtype=np.float64)
