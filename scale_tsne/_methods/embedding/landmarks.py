"""k-means landmarks of the cells, and each cell's weights on its nearest. They give the start and the distances."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from scale_tsne._engine.jit.compiling import COMPILING
from scale_tsne._engine.matrix.containers import Block
from scale_tsne._engine.runtime.executor import Executor, constant, task
from scale_tsne._engine.runtime.threads import Threads
from scale_tsne._methods.layout.anchoring import Anchors
from scale_tsne._methods.layout.start import along_axes, principal_axes
from scale_tsne._methods.layout.untangling import path_lengths, untangle
from scale_tsne._methods.neighbors.buckets import k_means, nearest_in_one, one_bucket
from scale_tsne._methods.neighbors.found import SEED
from scale_tsne._methods.neighbors.points import NARROW, Points
from scale_tsne._methods.neighbors.scan import scan_must_compile

_LANDMARKS, _CELLS_A_LANDMARK, _NEAREST = 192, 24, 4
_AXES_OF_WIDE_ROWS = 30
_LINKS = 2.4, 2.8  # along a thread a landmark touches two others, and in a cluster many


class Landmarks(NamedTuple):
    centres: np.ndarray
    links: np.ndarray
    """Pairs of them that have cells in between."""
    anchors: Anchors

    @property
    def thinness(self) -> float:
        count = len(np.unique(self.links[:, 0] * _LANDMARKS + self.links[:, 1]))
        return float(np.interp(2 * count / len(self.centres), _LINKS, (1, 0)))

    def start(self, n_axes: int, untangled: float, executor: Executor) -> np.ndarray:
        """Each cell amid its landmarks, which lie so far on the way from their PCA to its untangled form."""
        plain = along_axes(self.centres, *principal_axes(self.centres, n_axes, SEED))
        flat = untangle(plain, path_lengths(self.centres, self.links))
        places = (untangled * flat / (flat.std() or 1) + (1 - untangled) * plain / (plain.std() or 1)).astype("f4")
        start, (nearest, shares, _) = np.empty((len(self.anchors.shares), n_axes), np.float32), self.anchors

        def put(first: int, last: int) -> None:
            np.einsum("ik,ika->ia", shares[first:last], places.take(nearest[first:last], axis=0), out=start[first:last])

        with Threads(executor.run.threads) as threads:
            threads.over_rows(put, len(start))
        return start


def find_landmarks(points: Points, executor: Executor) -> Landmarks:
    points = principal_scores(points, _AXES_OF_WIDE_ROWS, executor) if points.width > NARROW + 1 else points
    sample = points.take(points.sample(_LANDMARKS * _CELLS_A_LANDMARK, SEED))
    note = COMPILING if scan_must_compile() else "start"
    ((centres, links),) = executor.compute([task("landmarks", _linked_centres, sample)], (0, 0), note)
    shared = constant("landmarks", centres)
    parts = executor.compute([task("start", _weights, block, shared) for block in points.blocks], (0, 0), "start")
    nearest, shares = map(np.concatenate, zip(*parts, strict=True))
    return Landmarks(centres, links, Anchors(nearest, shares, cdist(centres, centres)))


def principal_scores(points: Points, n_axes: int, executor: Executor) -> Points:
    sample = points.take(points.sample(min(3000, max(2**24 // n_axes // points.width, 500)), SEED))
    (axes,) = executor.keep([task("axes", principal_axes, sample, n_axes=n_axes, seed=SEED)], (0, 0), "start")
    blocks = [task("scores", _along, block, axes) for block in points.blocks]
    return replace(points, blocks=blocks, width=n_axes, sparse=False)


def _along(block: Block, frame: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    return along_axes(block, *frame).astype(np.float32, copy=False)


def _linked_centres(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    centres = k_means(np.random.default_rng(SEED).permutation(sample), max(len(sample) // _CELLS_A_LANDMARK, 16))
    return centres, np.sort(nearest_in_one(sample, one_bucket(centres), 2)[0])


def _weights(block: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    ids, squared = nearest_in_one(block, one_bucket(centres), min(_NEAREST + 1, len(centres)))
    # The next nearest weighs nothing, so that the weights change smoothly where the nearest change.
    weights = np.square(1 - squared[:, :-1] / np.maximum(squared[:, -1:], 1e-30)) + np.float32(1e-9)
    return ids[:, :-1].astype(np.uint8), weights / weights.sum(axis=1, keepdims=True)
