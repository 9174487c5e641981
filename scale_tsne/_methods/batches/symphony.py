"""Symphony (Kang et al. 2021): new cells are corrected towards a reference that stays as it is."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from scale_tsne._engine.matrix.collecting import pieces
from scale_tsne._engine.matrix.containers import Matrix, as_dense, load, take_rows

from .soft_clusters import first_directions, likeness, mix, padded, shares_of, totals, unit

_SHIFT_ALLOWED = 2.5  # batches lie about twice as far from each other as from their middle
SAMPLE = 50_000  # of the reference's cells, for its clusters


class Clusters(NamedTuple):
    """All that Symphony needs of a reference: soft clusters of its corrected cells, by direction from `origin`."""

    origin: np.ndarray
    directions: np.ndarray
    sizes: np.ndarray
    sums: np.ndarray

    def shares(self, values: np.ndarray) -> np.ndarray:
        exponents = likeness(unit((values - self.origin).astype(np.float32)), self.directions)
        return shares_of(exponents, np.ones((1, len(self.directions))), np.zeros(len(values), np.int32))


def find_clusters(values: Matrix, origin: np.ndarray | None = None, directions: np.ndarray | None = None) -> Clusters:
    """From a sample of corrected cells. Without the directions that Harmony found, k-means finds some."""
    (n, width), rng = values.shape, np.random.default_rng([0, 1, 2])
    rows = np.sort(rng.choice(n, min(n, SAMPLE), replace=False))
    sample = rng.permutation(np.asarray(as_dense(load(take_rows(values, rows))), np.float32))
    directions = first_directions(unit(sample), rng) if directions is None else directions
    empty = Clusters(np.zeros(width) if origin is None else origin, directions, np.empty(0), np.empty(0))
    sums = totals(empty.shares(sample), sample, np.zeros(len(rows), np.int32), (1, len(directions)))[0] * np.float64(
        n / len(rows)
    )
    return empty._replace(sizes=sums[:, -1].clip(1e-9), sums=sums[:, :-1].copy())


class Shifts(NamedTuple):
    """Symphony's batch effects."""

    by_cluster: np.ndarray
    """For each batch and cluster."""
    overall: np.ndarray
    """For each batch, the median over its cells."""


def query_shifts(values: Matrix, batches: np.ndarray, clusters: Clusters, usual: float = np.inf) -> Shifts:
    """In each cluster, how far each batch of the query lies from the mean that it shares with the reference.

    This solves Symphony's ridge regression, with its penalty of 1. Each cell is in one batch, so it has a closed form.
    Left at that, a sample of one new type would be moved onto a known one. So no shift may be much longer than the
    reference's own batch effect, `usual`, or than one on which distant parts of the batch agree.
    """
    shape, batches = (int(batches.max()) + 1, len(clusters.sizes)), batches.astype(np.int32)
    each = (totals(clusters.shares(piece), piece, batches[rows], shape) for rows, piece in pieces(values))
    sums, sizes = np.split(sum(each, np.zeros(1)), [-1], axis=2)
    weight = clusters.sizes[:, None] + (sizes / (sizes + 1)).sum(axis=0)
    means = (clusters.sums + (sums / (sizes + 1)).sum(axis=0)) / weight
    shifts = (sums - sizes * means) / (sizes + 1)
    far = np.average(_apart(clusters.sums, clusters.sizes), weights=np.outer(clusters.sizes, clusters.sizes)) / 2
    for own, weights, its_sums in zip(shifts, sizes[:, :, 0], sums, strict=True):
        pairs = np.outer(weights, weights) * (_apart(its_sums, weights) > far)
        agreed = np.sum(pairs * (own @ own.T)) / pairs.sum() if pairs.sum() > 0.05 * weights.sum() ** 2 else 0
        most = _SHIFT_ALLOWED * max(usual, np.sqrt(max(agreed, 0)))
        own *= np.minimum(most / np.linalg.norm(own, axis=1, keepdims=True).clip(1e-30), 1)
    overall = np.quantile(shifts, 0.5, axis=1, weights=np.broadcast_to(sizes, shifts.shape), method="inverted_cdf")
    return Shifts(shifts, overall.astype(np.float32))


def _apart(sums: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return cdist(centres := sums / sizes[:, None].clip(1e-30), centres, "sqeuclidean")


def correct_query(values: Matrix, batches: np.ndarray, clusters: Clusters, shifts: Shifts) -> Iterator[np.ndarray]:
    """Runs of the corrected rows."""
    table, batches = padded(shifts.by_cluster), batches.astype(np.int32)
    for rows, piece in pieces(values):
        yield piece - mix(clusters.shares(piece), table, batches[rows])[:, : piece.shape[1]]
