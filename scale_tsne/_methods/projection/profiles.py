"""Whether groups of like query cells have the genes of the reference cells that they land among.

A new type lies largely outside the reference's PCs, and one cell's counts are too noisy to show it.
The mean of a dozen is not, and neither depth nor the reference's size changes the angle between two
such means.
"""

import numpy as np

from scale_tsne._engine.matrix.collecting import pieces
from scale_tsne._engine.matrix.containers import Matrix, load, take_rows
from scale_tsne._methods.neighbors.buckets import k_means, nearest_in_one, one_bucket

# A cosine distance. Other chemistries of a type lie below it, and other lineages above.
UNLIKE = 0.075
_CELLS_A_GROUP = 12
_LEAST_CELLS = 4  # of a group that is judged
_MOST_GROUPS = 2048
_SAMPLE = 20 * _MOST_GROUPS  # cells, for k-means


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
    rng = np.random.default_rng([0, 1, 2])
    drawn = rng.choice(n, min(n, _SAMPLE), replace=False)
    _, one_of_each_batch = np.unique(batches, return_index=True)
    sample = np.union1d(drawn, one_of_each_batch)
    values = np.asarray(load(take_rows(pcs, sample)), np.float32)

    groups_a_cell = min(1 / _CELLS_A_GROUP, _MOST_GROUPS / n)
    centres = []
    for batch, size in enumerate(np.bincount(batches)):
        own = rng.permutation(values[batches[sample] == batch])
        wanted = max(round(size * groups_a_cell), 1)
        centres.append(k_means(own, min(wanted, len(own))))
    return centres


def unlikeness(
    sums: np.ndarray, sizes: np.ndarray, expected: np.ndarray, batch_of: np.ndarray
) -> np.ndarray:
    """Each group's cosine distance from what its neighbours lead one to expect.

    It is NaN for a group too small to tell. `sums` has each group's sums of the genes' values and
    of their squares.
    """
    distances = np.full(len(sizes), np.nan)
    is_judged = sizes >= _LEAST_CELLS
    for batch in np.unique(batch_of[is_judged]):
        own = np.flatnonzero((batch_of == batch) & is_judged)
        n = sizes[own, None]
        means = sums[own, :, 0] / n
        # What sampling adds to a mean's squared length.
        noise = ((sums[own, :, 1] / n - means**2) / (n - 1)).sum(axis=1)
        theirs = expected[own]
        adjusted = theirs + _shared_with_other_types(means - theirs, theirs, sizes[own])
        distances[own] = np.minimum(
            _cosine_distance(means, theirs, noise), _cosine_distance(means, adjusted, noise)
        )
    return distances.clip(0)


def _shared_with_other_types(
    offsets: np.ndarray, expected: np.ndarray, sizes: np.ndarray
) -> np.ndarray:
    """The part of each offset that groups of quite other types have too: their batch's effect."""
    unit = expected / np.linalg.norm(expected, axis=1, keepdims=True).clip(1e-30)
    is_other_type = 1 - unit @ unit.T > UNLIKE
    theirs = (is_other_type * sizes) @ offsets
    along = (offsets * theirs).sum(axis=1) / (theirs * theirs).sum(axis=1).clip(1e-30)
    return along.clip(0)[:, None] * theirs


def _cosine_distance(means: np.ndarray, expected: np.ndarray, noise: np.ndarray) -> np.ndarray:
    own_squares = (means * means).sum(axis=1) - noise
    their_squares = (expected * expected).sum(axis=1)
    lengths = np.sqrt((own_squares * their_squares).clip(1e-30))
    return 1 - (means * expected).sum(axis=1) / lengths
