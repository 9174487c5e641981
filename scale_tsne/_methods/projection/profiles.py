"""Whether groups of like query cells have the genes of the reference cells that they land among.

A new type lies largely outside the reference's PCs, and one cell's counts are too noisy to show it.
The mean of a dozen is not, and neither depth nor the reference's size changes the angle between two
such means.
"""

from typing import NamedTuple

import numpy as np

from scale_tsne._engine.matrix.collecting import pieces
from scale_tsne._engine.matrix.containers import Matrix
from scale_tsne._methods.batches.soft_clusters import unit
from scale_tsne._methods.neighbors.buckets import k_means, nearest_in_one, one_bucket

from .limits import Landing, limits_of
from .samples import drawn_rows, values_at

_CELLS_A_GROUP = 12
_LEAST_CELLS = 2  # of a group that is judged
_MOST_GROUPS = 2048
_SAMPLE = 20 * _MOST_GROUPS  # cells, for k-means
_BYTES_A_GENE = 90  # of a group: its sums, its expectations and their copies

_OTHER_TYPE = 0.15  # a cosine distance
_OTHERS_NEEDED = 0.1  # the share of a batch that must be of other types, to show its effect
_DOUBT = 0.15  # the share of the noise that may be left once it was taken off


class Profiles(NamedTuple):
    """Of groups of cells."""

    means: np.ndarray
    noise: np.ndarray
    """The variance that sampling gives each mean."""
    sizes: np.ndarray


def bytes_of_profiles(n_cells: int, n_batches: int, n_genes: int) -> int:
    """While the groups are judged."""
    n_groups = min(n_cells // _CELLS_A_GROUP, _MOST_GROUPS) + n_batches
    return _BYTES_A_GENE * n_groups * n_genes


def like_groups(pcs: Matrix, batches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's group, by k-means within its batch; and each group's batch."""
    centres = _centres_by_batch(pcs, batches)
    n_groups = [len(own) for own in centres]
    first_groups = np.cumsum([0, *n_groups])
    tiles = [one_bucket(own) for own in centres]
    groups = np.empty(len(batches), np.int32)
    for rows, piece in pieces(pcs):
        for batch in np.unique(batches[rows]):
            in_batch = batches[rows] == batch
            nearest, _ = nearest_in_one(piece[in_batch], tiles[batch], 1)
            groups[rows][in_batch] = first_groups[batch] + nearest[:, 0]
    return groups, np.repeat(np.arange(len(centres)), n_groups)


def _centres_by_batch(pcs: Matrix, batches: np.ndarray) -> list[np.ndarray]:
    n = len(batches)
    _, one_of_each_batch = np.unique(batches, return_index=True)
    sample = np.union1d(drawn_rows(n, _SAMPLE), one_of_each_batch)
    values = values_at(pcs, sample)

    rng = np.random.default_rng(0)
    groups_a_cell = min(1 / _CELLS_A_GROUP, _MOST_GROUPS / n)
    centres = []
    for batch, size in enumerate(np.bincount(batches)):
        own = rng.permutation(values[batches[sample] == batch])
        wanted = max(round(size * groups_a_cell), 1)
        centres.append(k_means(own, min(wanted, len(own))))
    return centres


def diversity_of(genes: np.ndarray) -> float:
    """The mean cosine distance between two of these cells."""
    return float(1 - np.square(unit(genes.clip(0)).mean(axis=0)).sum())


def unlikeness(
    sums: np.ndarray,
    sizes: np.ndarray,
    expectations: list[np.ndarray],
    batch_of: np.ndarray,
    landing: Landing,
    diversity: float,
) -> np.ndarray:
    """Each group's distance from the nearest of its expectations, as a multiple of its limit.

    It is NaN for a group too small to tell. `sums` has each group's sums of the genes' values and
    of their squares.
    """
    unlike = np.full(len(sizes), np.nan)
    is_judged = sizes >= _LEAST_CELLS
    for batch in np.unique(batch_of[is_judged]):
        own = np.flatnonzero((batch_of == batch) & is_judged)
        groups = _profiles(sums[own], sizes[own])
        directions, noise = _denoised_directions(groups.means, groups.noise)
        is_other_type = 1 - directions @ directions.T > _OTHER_TYPE
        others = (is_other_type * groups.sizes).astype(np.float32)
        each = [_distances(groups, expected[own], others) for expected in expectations]
        distances = np.min(each, axis=0)
        has_others = others.sum(axis=1) > _OTHERS_NEEDED * groups.sizes.sum()
        limits = limits_of(distances, groups.sizes, landing.of(own), has_others, diversity)
        unlike[own] = distances / (limits + _DOUBT * noise).clip(1e-9)
    return unlike


def _profiles(sums: np.ndarray, sizes: np.ndarray) -> Profiles:
    n = sizes[:, None]
    means = sums[:, :, 0] / n
    noise = (sums[:, :, 1] / n - means**2) / (n - 1)
    return Profiles(means.astype(np.float32), noise.astype(np.float32), sizes)


def _denoised_directions(means: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows that would have length 1 without their noise, and what it adds to their squares."""
    of_noise = noise.sum(axis=1)
    squares = (_dots(means, means) - of_noise).clip(1e-9)
    return means / np.sqrt(squares)[:, None], of_noise / squares


def _distances(groups: Profiles, expected: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Cosine distances, apart from the offset that other types have too: their batch's effect.

    `others` has, for each group, the sizes of those of other types.
    """
    expected = expected.clip(0).astype(np.float32)
    weights = (1 + expected) ** -0.5  # a gene that should be silent tells more than a high one
    own, _ = _denoised_directions(groups.means * weights, groups.noise * weights**2)
    theirs = unit(expected * weights)
    effect = others @ (groups.means - expected) * weights
    effect = unit(effect - _dots(effect, theirs)[:, None] * theirs)
    return (1 - np.hypot(_dots(own, theirs), _dots(own, effect).clip(0))).clip(0)


def _dots(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, others)
