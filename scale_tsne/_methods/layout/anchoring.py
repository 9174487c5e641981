"""Between rounds, the landmarks' centres in the map are drawn towards their distances in the data.

Each cell moves by the mean of its landmarks' moves, so that neighbours move alike and keep their
order.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.spatial.distance import cdist

from scale_tsne._engine.runtime.threads import Threads

_CELLS_A_TASK = 2**15
_MAJORISING_STEPS = 5
# Landmarks within this share of the map's radius share their moves, which else squeeze clusters.
_REACH = 0.6
_NEAR_LANDMARKS = 4  # of each one, itself included


class Anchors(NamedTuple):
    nearest: np.ndarray
    """Each cell's nearest landmarks."""
    shares: np.ndarray
    """Its weights on them, which sum to 1."""
    apart: np.ndarray
    """The landmarks' distances in the data."""


class Pull:
    """Called with the positions, in the given order of the cells, it moves them in place."""

    def __init__(
        self, anchors: Anchors, order: np.ndarray, weight: float, threads: Threads
    ) -> None:
        self.apart = anchors.apart
        self.weight = weight
        self.threads = threads
        self.blocks = threads.map(lambda cells: _weights_of(cells, anchors), _in_runs(order))
        block_masses = threads.map(lambda block: block.sum(axis=0, dtype=np.float64), self.blocks)
        self.masses = sum(block_masses, np.full(1, 1e-30))  # never zero

    def __call__(self, positions: np.ndarray) -> None:
        runs = _in_runs(positions)
        block_sums = self.threads.map(lambda block, run: block.T @ run, self.blocks, runs)
        centres = sum(block_sums, np.zeros(1))
        centres /= self.masses[:, None]
        mass_shares = self.masses / self.masses.sum()
        moves = _moves(centres, self.apart, mass_shares, self.weight).astype(np.float32)

        def move(block: sp.csr_array, run: np.ndarray) -> None:
            run += block @ moves

        self.threads.map(move, self.blocks, runs)


def _in_runs(rows: np.ndarray) -> list[np.ndarray]:
    return np.split(rows, range(_CELLS_A_TASK, len(rows), _CELLS_A_TASK))


def _weights_of(cells: np.ndarray, anchors: Anchors) -> sp.csr_array:
    """A matrix of these cells by the landmarks."""
    nearest = anchors.nearest.take(cells, axis=0)
    shares = anchors.shares.take(cells, axis=0)
    starts = np.arange(0, shares.size + 1, shares.shape[1], dtype=np.int32)
    return sp.csr_array((shares.ravel(), nearest.ravel(), starts), (len(cells), len(anchors.apart)))


def _moves(centres: np.ndarray, apart: np.ndarray, masses: np.ndarray, weight: float) -> np.ndarray:
    """How far each landmark moves. The masses sum to 1."""
    centres = centres - np.einsum("i,ia->a", masses, centres)
    distances = cdist(centres, centres)
    radius = _radius(centres, masses)
    fitted = _fitted(centres, apart, masses)
    fitted_radius = _radius(fitted, masses)
    if fitted_radius == 0:
        return np.zeros_like(centres)
    own_moves = fitted * (radius / fitted_radius) - centres

    nearness = np.maximum(1 - np.square(distances / (_REACH * radius)), 0)
    nearness *= masses * nearness * nearness
    shared_moves = _weighted_sums(nearness, own_moves) / nearness.sum(axis=1, keepdims=True)
    moved = centres + weight * shared_moves
    return moved * _scale_that_keeps_spacing(distances, moved, masses) - centres


def _radius(centred: np.ndarray, masses: np.ndarray) -> float:
    return np.sqrt(np.einsum("i,ia->", masses, np.square(centred)))


def _scale_that_keeps_spacing(
    distances: np.ndarray, moved: np.ndarray, masses: np.ndarray
) -> float:
    """Near landmarks keep their distances, so that clusters move apart instead of shrinking."""
    farthest_near = np.sort(distances)[:, :_NEAR_LANDMARKS][:, -1:]
    rows, columns = np.nonzero(distances <= farthest_near)
    before = np.sum(masses[rows] * distances[rows, columns])
    after = np.sum(masses[rows] * cdist(moved, moved)[rows, columns])
    return before / after if after else 1


def _fitted(places: np.ndarray, apart: np.ndarray, masses: np.ndarray) -> np.ndarray:
    """Stress majorisation (de Leeuw 1977), with pairs weighted by their masses."""
    for _ in range(_MAJORISING_STEPS):
        distances = cdist(places, places)
        distances[distances == 0] = np.inf
        ratios = masses * apart / distances
        places = ratios.sum(axis=1)[:, None] * places - _weighted_sums(ratios, places)
    return places


def _weighted_sums(weights: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Without BLAS, whose last digits vary with the CPU."""
    return np.einsum("ij,aj->ia", weights, places.T.copy())
