"""Symphony (Kang et al. 2021): new cells are corrected towards a reference that stays as it is."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from scale_tsne._engine.matrix.collecting import pieces
from scale_tsne._engine.matrix.containers import Matrix, as_dense, load, take_rows

from .soft_clusters import (
    MOST_CLUSTERS,
    first_directions,
    likeness,
    padded,
    shares_of,
    totals,
    unit,
    unshifted,
)

SAMPLE = 50_000  # of the reference's cells, for its clusters
_SHIFT_ALLOWED = 2.5  # batches lie about twice as far from each other as from their middle
_LEAST_DISTANT_PAIRS = 0.05  # of all pairs of a batch's cells; fewer cannot agree on a shift


class Clusters(NamedTuple):
    """All that Symphony needs of a reference.

    These are soft clusters of its corrected cells, by direction from `origin`.
    """

    origin: np.ndarray
    directions: np.ndarray
    sizes: np.ndarray
    sums: np.ndarray

    def shares(self, values: np.ndarray) -> np.ndarray:
        return _shares(values, self.origin, self.directions)


class Shifts(NamedTuple):
    """Symphony's batch effects."""

    by_cluster: np.ndarray
    """For each batch and cluster."""
    overall: np.ndarray
    """For each batch, the median over its cells."""


def find_clusters(
    values: Matrix, origin: np.ndarray | None = None, directions: np.ndarray | None = None
) -> Clusters:
    """From a sample of corrected cells. Without Harmony's directions, k-means finds some."""
    n, width = values.shape
    rng = np.random.default_rng([0, 1, 2])
    rows = np.sort(rng.choice(n, min(n, SAMPLE), replace=False))
    sample = np.asarray(as_dense(load(take_rows(values, rows))), np.float32)
    sample = rng.permutation(sample)
    if directions is None:
        directions = first_directions(unit(sample), rng)
    if origin is None:
        origin = np.zeros(width)

    shares = _shares(sample, origin, directions)
    one_batch = np.zeros(len(sample), np.int32)
    (of_sample,) = totals(shares, sample, one_batch, (1, len(directions)))
    of_all = of_sample * np.float64(n / len(sample))
    return Clusters(origin, directions, sizes=of_all[:, -1].clip(1e-9), sums=of_all[:, :-1].copy())


def query_shifts(
    values: Matrix, batches: np.ndarray, clusters: Clusters, usual: float = np.inf
) -> Shifts:
    """In each cluster, how far each batch of the query lies from its mean with the reference.

    This solves Symphony's ridge regression, with its penalty of 1. Each cell is in one batch, so it
    has a closed form. Left at that, a sample of one new type would be moved onto a known one. So no
    shift may be much longer than the reference's own batch effect, `usual`, or than one on which
    distant parts of the batch agree.
    """
    sums, sizes = _query_totals(values, batches.astype(np.int32), clusters)
    weight = clusters.sizes[:, None] + (sizes / (sizes + 1)).sum(axis=0)
    of_query = sum(own / (own_sizes + 1) for own, own_sizes in zip(sums, sizes, strict=True))
    means = (clusters.sums + of_query) / weight

    apart = _squared_distances(clusters.sums, clusters.sizes)
    far = np.average(apart, weights=np.outer(clusters.sizes, clusters.sizes)) / 2
    found = Shifts(np.empty(sums.shape, np.float32), np.empty(sums[:, 0].shape, np.float32))
    for batch, (own_sums, own_sizes) in enumerate(zip(sums, sizes, strict=True)):
        shifts = (own_sums - own_sizes * means) / (own_sizes + 1)
        agreed = _agreed_length(shifts, own_sums, own_sizes[:, 0], far)
        longest = _SHIFT_ALLOWED * max(usual, agreed)
        lengths = np.linalg.norm(shifts, axis=1, keepdims=True).clip(1e-30)
        shifts *= np.minimum(longest / lengths, 1)

        weights = np.broadcast_to(own_sizes, shifts.shape)
        found.by_cluster[batch] = shifts
        found.overall[batch] = np.quantile(shifts, 0.5, 0, weights=weights, method="inverted_cdf")
    return found


def bytes_of_shifts(n_batches: int, width: int) -> int:
    """At the peak of `query_shifts`: all totals, and those of one run of cells."""
    return n_batches * MOST_CLUSTERS * (8 * (width + 1) + padded(np.zeros(width)).nbytes)


def correct_query(
    values: Matrix, batches: np.ndarray, clusters: Clusters, shifts: Shifts
) -> Iterator[np.ndarray]:
    """Runs of the corrected rows."""
    table = padded(shifts.by_cluster)
    batches = batches.astype(np.int32)
    for rows, piece in pieces(values):
        yield unshifted(table, batches[rows], piece, clusters.shares(piece))


def _shares(values: np.ndarray, origin: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """As Harmony's, but no cluster prefers any batch."""
    exponents = likeness(unit((values - origin).astype(np.float32)), directions)
    one_batch = np.zeros(len(values), np.int32)
    return shares_of(exponents, np.ones((1, len(directions))), one_batch)


def _query_totals(
    values: Matrix, batches: np.ndarray, clusters: Clusters
) -> tuple[np.ndarray, np.ndarray]:
    """For each batch and cluster, the sum of its cells' values, and their number as one column."""
    shape = int(batches.max()) + 1, len(clusters.sizes)
    both = np.zeros((*shape, values.shape[1] + 1))
    for rows, piece in pieces(values):
        both += totals(clusters.shares(piece), piece, batches[rows], shape)
    return both[:, :, :-1], both[:, :, -1:]


def _agreed_length(shifts: np.ndarray, sums: np.ndarray, sizes: np.ndarray, far: float) -> float:
    """Of the shift that a batch has in common between clusters beyond a squared distance."""
    distant_pairs = np.outer(sizes, sizes) * (_squared_distances(sums, sizes) > far)
    if distant_pairs.sum() > _LEAST_DISTANT_PAIRS * sizes.sum() ** 2:
        mean_product = np.sum(distant_pairs * (shifts @ shifts.T)) / distant_pairs.sum()
        return np.sqrt(max(mean_product, 0))
    return 0.0


def _squared_distances(sums: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Between the clusters' centres."""
    centres = sums / sizes[:, None].clip(1e-30)
    return cdist(centres, centres, "sqeuclidean")
