"""Whether groups of like query cells have the genes of the reference cells that they land among.

A new type lies largely outside the reference's PCs, and one cell's counts are too noisy to show it. The mean of a dozen
is not, and neither depth nor the reference's size changes the angle between two such means.
"""

import numpy as np

from scale_tsne._engine.matrix.collecting import pieces
from scale_tsne._engine.matrix.containers import Matrix, load, take_rows
from scale_tsne._methods.neighbors.buckets import k_means, nearest_in_one, one_bucket

UNLIKE = 0.075  # a cosine distance. Other chemistries of a type lie below it, and other lineages above
_CELLS_A_GROUP, _LEAST_CELLS, _MOST_GROUPS = 12, 4, 2048


def like_groups(pcs: Matrix, batches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's group, by k-means within its batch; and each group's batch."""
    rng, share = np.random.default_rng([0, 1, 2]), min(1 / _CELLS_A_GROUP, _MOST_GROUPS / len(batches))
    sample = np.sort(rng.choice(len(batches), min(len(batches), 20 * _MOST_GROUPS), replace=False))
    sample = np.union1d(sample, np.unique(batches, return_index=True)[1])
    values = np.asarray(load(take_rows(pcs, sample)), np.float32)
    centres = [
        k_means(own, min(max(round(size * share), 1), len(own)))
        for batch, size in enumerate(np.bincount(batches))
        for own in [rng.permutation(values[batches[sample] == batch])]
    ]
    firsts, tiles = np.cumsum([0, *map(len, centres)]), list(map(one_bucket, centres))
    groups = np.empty(len(batches), np.int32)
    for rows, piece in pieces(pcs):
        for batch in np.unique(own := batches[rows]):
            groups[rows][own == batch] = firsts[batch] + nearest_in_one(piece[own == batch], tiles[batch], 1)[0][:, 0]
    return groups, np.repeat(np.arange(len(centres)), np.diff(firsts))


def unlikeness(sums: np.ndarray, sizes: np.ndarray, expected: np.ndarray, batch_of: np.ndarray) -> np.ndarray:
    """Each group's cosine distance from what its neighbours lead one to expect; NaN for a group too small to tell.

    `sums` has each group's sums of the genes' values and of their squares.
    """
    distances = np.full(len(sizes), np.nan)
    for batch in np.unique(batch_of[sizes >= _LEAST_CELLS]):
        own = np.flatnonzero((batch_of == batch) & (sizes >= _LEAST_CELLS))
        n, theirs = sizes[own, None], expected[own]
        means = sums[own, :, 0] / n
        noise = ((sums[own, :, 1] / n - means**2) / (n - 1)).sum(axis=1)  # what it adds to a mean's squared length
        adjusted = theirs + _shared_with_other_types(means - theirs, theirs, sizes[own])
        distances[own] = np.minimum(*(_cosine_distance(means, each, noise) for each in (theirs, adjusted)))
    return distances.clip(0)


def _shared_with_other_types(offsets: np.ndarray, expected: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The part of each offset that groups of quite other types have too, and that is therefore their batch's."""
    unit = expected / np.linalg.norm(expected, axis=1, keepdims=True).clip(1e-30)
    theirs = ((1 - unit @ unit.T > UNLIKE) * sizes) @ offsets
    along = (offsets * theirs).sum(axis=1) / (theirs * theirs).sum(axis=1).clip(1e-30)
    return along.clip(0)[:, None] * theirs


def _cosine_distance(means: np.ndarray, expected: np.ndarray, noise: np.ndarray) -> np.ndarray:
    lengths = ((means * means).sum(axis=1) - noise) * (expected * expected).sum(axis=1)
    return 1 - (means * expected).sum(axis=1) / np.sqrt(lengths.clip(1e-30))
