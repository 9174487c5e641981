"""Between rounds, the landmarks' centres in the map are drawn towards their distances in the data.

Each cell moves by the mean of its landmarks' moves, so that neighbours move alike and keep their order.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.spatial.distance import cdist

from scale_tsne._engine.runtime.threads import Threads

_CELLS_A_TASK = 2**15
_MAJORISING_STEPS = 5
_REACH = 0.6  # of the map's radius; landmarks within it share their moves, which else would squeeze clusters


class Anchors(NamedTuple):
    nearest: np.ndarray
    """Each cell's nearest landmarks."""
    shares: np.ndarray
    """Its weights on them, which sum to 1."""
    apart: np.ndarray
    """The landmarks' distances in the data."""


class Pull:
    def __init__(self, anchors: Anchors, order: np.ndarray, weight: float, threads: Threads) -> None:
        def block(first: int) -> sp.csr_array:
            nearest, shares = (side.take(order[first : first + _CELLS_A_TASK], axis=0) for side in anchors[:2])
            starts = np.arange(0, shares.size + 1, shares.shape[1], dtype=np.int32)
            return sp.csr_array((shares.ravel(), nearest.ravel(), starts), (len(shares), len(anchors.apart)))

        self.blocks = threads.map(block, range(0, len(order), _CELLS_A_TASK))
        self.masses = sum(threads.map(lambda each: each.sum(axis=0, dtype=np.float64), self.blocks), np.full(1, 1e-30))
        self.apart, self.weight, self.threads = anchors.apart, weight, threads

    def __call__(self, positions: np.ndarray) -> None:
        runs = np.split(positions, range(_CELLS_A_TASK, len(positions), _CELLS_A_TASK))
        centres = sum(self.threads.map(lambda block, run: block.T @ run, self.blocks, runs), np.zeros(1))
        centres /= self.masses[:, None]
        moves = _moves(centres, self.apart, self.masses / self.masses.sum(), self.weight).astype(np.float32)
        self.threads.map(lambda block, run: np.add(run, block @ moves, out=run), self.blocks, runs)


def _moves(centres: np.ndarray, apart: np.ndarray, masses: np.ndarray, weight: float) -> np.ndarray:
    centres = centres - np.einsum("i,ia->a", masses, centres)
    fitted, now = _fitted(centres, apart, masses), cdist(centres, centres)
    radius, fitted_radius = (np.sqrt(np.einsum("i,ia->", masses, np.square(each))) for each in (centres, fitted))
    if not fitted_radius:
        return np.zeros_like(centres)
    near = np.maximum(1 - np.square(now / (_REACH * radius)), 0)
    near *= masses * near * near
    moves = _weighted_sums(near, fitted * (radius / fitted_radius) - centres) / near.sum(axis=1, keepdims=True)
    # Near landmarks keep their spacing, so that clusters move apart instead of shrinking.
    moved, nearest = centres + weight * moves, np.nonzero(now <= np.sort(now)[:, :4][:, -1:])
    before, after = (np.sum(masses[nearest[0]] * each[nearest]) for each in (now, cdist(moved, moved)))
    return moved * (before / after if after else 1) - centres


def _fitted(places: np.ndarray, apart: np.ndarray, masses: np.ndarray) -> np.ndarray:
    """Stress majorisation (de Leeuw 1977), with pairs weighted by their masses."""
    for _ in range(_MAJORISING_STEPS):
        now = cdist(places, places)
        now[now == 0] = np.inf
        ratios = masses * apart / now
        places = ratios.sum(axis=1)[:, None] * places - _weighted_sums(ratios, places)
    return places


def _weighted_sums(weights: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Without BLAS, whose last digits vary with the CPU."""
    return np.einsum("ij,aj->ia", weights, places.T.copy())
