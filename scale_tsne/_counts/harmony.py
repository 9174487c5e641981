"""Batch effects: Harmony (Korsunsky et al. 2019) for a study, and Symphony (Kang et al. 2021) for later cells."""

from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from .._errors import InputError
from .._matrix.containers import Matrix
from .collecting import pieces

_SHIFT_ALLOWED = 2.5  # batches lie about twice as far from each other as from their middle
SOFTNESS = 0.1  # of the clusters; both papers call it sigma


class Clusters(NamedTuple):
    """All that Symphony needs of a reference: soft clusters of its corrected cells, by direction from `origin`."""

    origin: np.ndarray
    directions: np.ndarray
    sizes: np.ndarray
    sums: np.ndarray


def check_harmony() -> None:
    if find_spec("harmonypy") is None:
        raise InputError("`correct` needs harmonypy (GPL-3.0). Install it: pip install 'scale-tsne[harmony]'.")


def harmonise(
    values: np.ndarray, batches: Sequence[np.ndarray], origin: np.ndarray, threads: int
) -> tuple[np.ndarray, Clusters]:
    """The corrected values. `batches` holds each cell's level of each variable."""
    from harmonypy import run_harmony

    levels = {str(number): codes for number, codes in enumerate(batches)}
    centred = np.subtract(values, origin, dtype=np.float64)
    result = run_harmony(
        centred.T, levels, list(levels), nclust=_n_clusters(len(values)), verbose=False, ncores=threads
    )
    del centred
    corrected, directions = result.Z_corr.astype(np.float32, order="C"), result.Y.T
    corrected += origin
    if not np.isfinite(corrected).all():
        raise InputError("Harmony found no correction, as happens when most cells are alike. Leave `correct` out.")
    return corrected, _summarise(corrected, origin, directions)


def find_clusters(sample: np.ndarray, n_cells: int) -> Clusters:
    """For a reference whose own clusters were not kept: k-means of a sample of its `n_cells` corrected PCs."""
    from sklearn.cluster import KMeans
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1):  # its sums depend on its threads
        centres = KMeans(_n_clusters(len(sample)), random_state=0).fit(_unit(sample)).cluster_centers_
    clusters, share = _summarise(sample, np.zeros(sample.shape[1]), _unit(centres)), len(sample) / n_cells
    return clusters._replace(sizes=clusters.sizes / share, sums=clusters.sums / share)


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
    n_batches = int(batches.max()) + 1
    sizes, sums = np.zeros((n_batches, len(clusters.sizes), 1)), np.zeros((n_batches, *clusters.sums.shape))
    for rows, piece in pieces(values):
        shares = _memberships(piece, clusters.origin, clusters.directions)
        for batch, members in _by_batch(batches[rows]):
            sizes[batch, :, 0] += shares[members].sum(axis=0)
            sums[batch] += shares[members].T @ piece[members]
    weight = clusters.sizes[:, None] + (sizes / (sizes + 1)).sum(axis=0)
    means = (clusters.sums + (sums / (sizes + 1)).sum(axis=0)) / weight
    shifts = (sums - sizes * means) / (sizes + 1)
    far = np.average(_apart(clusters.sums, clusters.sizes), weights=np.outer(clusters.sizes, clusters.sizes)) / 2
    for own, weights, totals in zip(shifts, sizes[:, :, 0], sums, strict=True):
        pairs = np.outer(weights, weights) * (_apart(totals, weights) > far)
        agreed = np.sum(pairs * (own @ own.T)) / pairs.sum() if pairs.sum() > 0.05 * weights.sum() ** 2 else 0
        most = _SHIFT_ALLOWED * max(usual, np.sqrt(max(agreed, 0)))
        own *= np.minimum(most / np.linalg.norm(own, axis=1, keepdims=True).clip(1e-30), 1)
    overall = np.quantile(shifts, 0.5, axis=1, weights=np.broadcast_to(sizes, shifts.shape), method="inverted_cdf")
    return Shifts(shifts, overall.astype(np.float32))


def _apart(sums: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return cdist(centres := sums / sizes[:, None].clip(1e-30), centres, "sqeuclidean")


def correct_query(values: Matrix, batches: np.ndarray, clusters: Clusters, shifts: Shifts) -> Iterator[np.ndarray]:
    """Runs of the corrected rows."""
    for rows, piece in pieces(values):
        shares, corrected = _memberships(piece, clusters.origin, clusters.directions), piece.copy()
        for batch, members in _by_batch(batches[rows]):
            corrected[members] -= shares[members] @ shifts.by_cluster[batch]
        yield corrected


def _n_clusters(n_cells: int) -> int:
    return min(max(round(n_cells / 30), 2), 100)


def _summarise(corrected: np.ndarray, origin: np.ndarray, directions: np.ndarray) -> Clusters:
    """Memberships are found anew, as a query's will be. Harmony's own would take 800 bytes a cell to fetch."""
    sizes, sums = np.zeros(len(directions)), np.zeros(directions.shape)
    for _, block in pieces(corrected):
        shares = _memberships(block, origin, directions)
        sizes += shares.sum(axis=0)
        sums += shares.T @ block
    return Clusters(origin, np.ascontiguousarray(directions), sizes, sums)


def _memberships(values: np.ndarray, origin: np.ndarray, directions: np.ndarray) -> np.ndarray:
    from scipy.special import softmax

    return softmax(2 / SOFTNESS * _unit(values - origin) @ directions.T, axis=1)


def _unit(values: np.ndarray) -> np.ndarray:
    norms = np.linalg.norm(values.astype(np.float64), axis=1, keepdims=True)
    return values / np.where(norms, norms, 1)


def _by_batch(batches: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    return ((batch, batches == batch) for batch in np.unique(batches))
