"""k-means landmarks of the cells, and each cell's weights on its nearest.

They give the untangled start, and the distances between clusters.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from scale_tsne._engine.jit.compiling import COMPILING
from scale_tsne._engine.matrix.containers import Block
from scale_tsne._engine.runtime.executor import Executor, constant, task
from scale_tsne._engine.runtime.threads import Threads
from scale_tsne._methods.layout.anchoring import Anchors
from scale_tsne._methods.layout.start import along_axes, main_directions
from scale_tsne._methods.layout.untangling import path_lengths, untangle
from scale_tsne._methods.neighbors.buckets import k_means, nearest_in_one, one_bucket
from scale_tsne._methods.neighbors.found import SEED
from scale_tsne._methods.neighbors.points import NARROW, Points
from scale_tsne._methods.neighbors.scan import scan_must_compile

_FEWEST_LANDMARKS = 16
_MOST_LANDMARKS = 192
_CELLS_A_LANDMARK = 24  # in the sample that k-means sees
_NEAREST = 4  # the landmarks that a cell has weights on
_AXES_OF_WIDE_ROWS = 30
# Along a thread a landmark touches two others, and in a cluster many.
_LINKS_IN_A_THREAD = 2.4
_LINKS_IN_A_CLUSTER = 2.8
# The sample from which principal axes are found.
_FEWEST_PCA_ROWS = 500
_MOST_PCA_ROWS = 3000
_PCA_WORK = 2**24  # multiplications in one pass over it


class Landmarks(NamedTuple):
    centres: np.ndarray
    links: np.ndarray
    """Pairs of them that have cells in between."""
    anchors: Anchors

    @property
    def thinness(self) -> float:
        """1 if the cells are a thin thread, and 0 if they are clusters."""
        n_links = len(np.unique(self.links[:, 0] * _MOST_LANDMARKS + self.links[:, 1]))
        links_each = 2 * n_links / len(self.centres)
        return float(np.interp(links_each, (_LINKS_IN_A_THREAD, _LINKS_IN_A_CLUSTER), (1, 0)))

    def start(self, n_axes: int, untangling: float, executor: Executor) -> np.ndarray:
        """Each cell amid its landmarks.

        With `untangling` at 0 these lie at their PCA, and at 1 at its untangled form.
        """
        origin, axes = main_directions(self.centres, n_axes, SEED)
        plain = along_axes(self.centres, origin, axes)
        untangled = untangle(plain, path_lengths(self.centres, self.links), executor.run.threads)
        untangled_part = untangling * untangled / (untangled.std() or 1)
        plain_part = (1 - untangling) * plain / (plain.std() or 1)
        places = (untangled_part + plain_part).astype(np.float32)
        start = np.empty((len(self.anchors.shares), n_axes), np.float32)

        def put(first: int, last: int) -> None:
            shares = self.anchors.shares[first:last]
            nearest_places = places.take(self.anchors.nearest[first:last], axis=0)
            np.einsum("ik,ika->ia", shares, nearest_places, out=start[first:last])

        with Threads(executor.run.threads) as threads:
            threads.over_rows(put, len(start))
        return start


def find_landmarks(points: Points, executor: Executor) -> Landmarks:
    if points.width > NARROW + 1:  # an angular metric adds a column
        points = principal_scores(points, _AXES_OF_WIDE_ROWS, executor)
    sample = points.take(points.sample(_MOST_LANDMARKS * _CELLS_A_LANDMARK, SEED))
    note = COMPILING if scan_must_compile() else "start"
    centres, links = executor.compute([task("landmarks", _linked_centres, sample)], (0, 0), note)[0]
    shared = constant("landmarks", centres)
    tasks = [task("start", _weights, block, shared) for block in points.blocks]
    nearest, shares = zip(*executor.compute(tasks, (0, 0), "start"), strict=True)
    anchors = Anchors(np.concatenate(nearest), np.concatenate(shares), cdist(centres, centres))
    return Landmarks(centres, links, anchors)


def principal_scores(points: Points, n_axes: int, executor: Executor) -> Points:
    """The points along the leading axes of a sample."""
    affordable_rows = max(_PCA_WORK // n_axes // points.width, _FEWEST_PCA_ROWS)
    sample = points.take(points.sample(min(affordable_rows, _MOST_PCA_ROWS), SEED))
    finding = task("axes", main_directions, sample, n_axes=n_axes, seed=SEED)
    (frame,) = executor.keep([finding], (0, 0), "start")
    blocks = [task("scores", _scores, block, frame) for block in points.blocks]
    return replace(points, blocks=blocks, width=n_axes, sparse=False)


def _scores(block: Block, frame: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    origin, axes = frame
    return along_axes(block, origin, axes).astype(np.float32, copy=False)


def _linked_centres(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The landmarks, and each sampled cell's two nearest, which it links."""
    count = max(len(sample) // _CELLS_A_LANDMARK, _FEWEST_LANDMARKS)
    centres = k_means(np.random.default_rng(SEED).permutation(sample), count)
    two_nearest, _ = nearest_in_one(sample, one_bucket(centres), 2)
    return centres, np.sort(two_nearest)


def _weights(block: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's nearest landmarks, and its weights on them."""
    ids, squared = nearest_in_one(block, one_bucket(centres), min(_NEAREST + 1, len(centres)))
    # The next nearest weighs nothing, so that the weights change smoothly where the nearest change.
    next_nearest = np.maximum(squared[:, -1:], 1e-30)
    weights = np.square(1 - squared[:, :-1] / next_nearest) + np.float32(1e-9)
    return ids[:, :-1].astype(np.uint8), weights / weights.sum(axis=1, keepdims=True)
