"""Slow, plain versions of what the package computes, and small data to try them on."""

import anndata
import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist, pdist
from scipy.stats import spearmanr
from sklearn.neighbors import NearestNeighbors

import scale_tsne


def clusters(n, width=10, types=5, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.integers(types, size=n)
    return (rng.normal(size=(types, width))[labels] * 4 + rng.normal(size=(n, width))).astype(
        np.float32
    ), labels


def branching(n, seed=0, width=30):
    """A connected tree of 15 straight branches, with noise."""
    rng, ends = np.random.default_rng(seed), [np.zeros(width)]
    for branch in range(15):
        ends.append(ends[(branch + 1) // 2] + 100 * rng.normal(size=width) / width**0.5)
    ends, branch = np.array(ends), rng.integers(15, size=n)
    first = ends[(branch + 1) // 2]
    return (
        first + rng.random((n, 1)) * (ends[branch + 1] - first) + rng.normal(size=(n, width))
    ).astype(np.float32)


def annotated(X):
    return anndata.AnnData(shape=(X.shape[0], 0), obsm={"rep": X})


def embedded(X, **options):
    adata = annotated(X)
    scale_tsne.tl.tsne(adata, use_rep="rep", **options)
    return adata


def map_of(X, **options):
    return embedded(X, **options).obsm["X_tsne"]


def true_neighbors(X, k, rows=None):
    """Distances and row numbers, for all rows or for the first few."""
    index = NearestNeighbors(n_neighbors=k).fit(np.asarray(X, float))
    return (
        index.kneighbors()
        if rows is None
        else [side[:, 1:] for side in index.kneighbors(X[:rows], k + 1)]
    )


def neighbors_kept(X, Y, k=10):
    in_data, in_map = true_neighbors(X, k)[1], true_neighbors(Y, k)[1]
    return (in_data[:, :, None] == in_map[:, None, :]).any(axis=2).mean()


def label_agreement(Y, labels, k=10):
    return (labels[KDTree(Y).query(Y, k + 1)[1][:, 1:]] == labels[:, None]).mean()


def distance_correlation(X, Y):
    return spearmanr(pdist(X[:1000]), pdist(Y[:1000]))[0]


def similarities(Y, dof=1.0):
    u = 1 / (1 + cdist(Y, Y, "sqeuclidean") / dof)
    np.fill_diagonal(u, 0)
    return u, u**dof


def exact_repulsion(Y, dof=1.0):
    Y = Y.astype(float)
    u, w = similarities(Y, dof)
    return (w * u).sum(axis=1)[:, None] * Y - (w * u) @ Y, w.sum()


def exact_kl(P, Y, dof=1.0):
    w = similarities(Y, dof)[1]
    return np.sum(P[P > 0] * np.log(P[P > 0] / (w[P > 0] / w.sum())))
