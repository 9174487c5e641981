"""Scores of a map that use none of the package's code."""

import numba
import numpy as np
import scipy.sparse as sp
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist
from scipy.stats import spearmanr
from sklearn.manifold._t_sne import _joint_probabilities_nn
from sklearn.neighbors import NearestNeighbors

KL_UP_TO = 150_000  # cells; the exact P and the exact normaliser are quadratic


class Scorer:
    def __init__(self, values: np.ndarray, labels: np.ndarray, with_kl: bool = True) -> None:
        self.values, self.labels = values, labels
        self.sample = np.random.default_rng(0).permutation(len(values))[:3000]
        index = NearestNeighbors(algorithm="brute").fit(values)
        self.true = index.kneighbors(values[self.sample], 11, return_distance=False)[:, 1:]
        self.p = None
        if with_kl and len(values) <= KL_UP_TO:
            self.p = sp.coo_array(
                _joint_probabilities_nn(
                    index.kneighbors_graph(None, 90, "distance").power(2), 30, 0
                )
            )

    def __call__(self, places: np.ndarray) -> dict[str, float]:
        places, few = np.asarray(places, float), self.sample[:1000]
        near = KDTree(places).query(places[self.sample], 11)[1][:, 1:]
        scores = {
            "knn": (near[:, :, None] == self.true[:, None, :]).any(axis=2).mean(),
            "labels": (self.labels[near] == self.labels[self.sample, None]).mean(),
            "cpd": spearmanr(pdist(self.values[few]), pdist(places[few]))[0],
        }
        if self.p is not None:
            squared = np.square(places[self.p.row] - places[self.p.col]).sum(axis=1)
            z = _normaliser(
                *np.pad(places, ((0, 0), (0, 3 - places.shape[1]))).T.astype(np.float32, order="C")
            )
            scores["kl"] = np.sum(self.p.data * np.log(self.p.data * (1 + squared) * z + 1e-300))
        return {name: round(float(score), 3) for name, score in scores.items()}


@numba.njit(fastmath=True, error_model="numpy")
def _normaliser(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> float:
    total, one = 0.0, np.float32(1)
    for i in range(len(x)):
        row = np.float32(0)
        for j in range(i):
            row += one / (one + (x[i] - x[j]) ** 2 + (y[i] - y[j]) ** 2 + (z[i] - z[j]) ** 2)
        total += 2 * row
    return total
