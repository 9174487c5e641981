"""Between rounds, the landmarks' centres in the map are drawn towards their distances in the data.

Each cell moves by the mean of its landmarks' moves, so that neighbours move alike and keep their order.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.spatial.distance import cdist

from .._runtime.threads import Threads

_CELLS_A_TASK = 2**15
_MAJORISING_STEPS = 5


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
        moves = (self.weight * (_fitted(centres, self.apart, self.masses / self.masses.sum()) - centres)).astype("f4")
        self.threads.map(lambda block, run: np.add(run, block @ moves, out=run), self.blocks, runs)


def _fitted(centres: np.ndarray, apart: np.ndarray, masses: np.ndarray) -> np.ndarray:
    """Stress majorisation (de Leeuw 1977), with pairs weighted by their masses. The middle and the size stay."""
    middle, places = np.einsum("i,ia->a", masses, centres), centres
    for _ in range(_MAJORISING_STEPS):
        ratios = masses * np.divide(apart, now := cdist(places, places), out=np.zeros_like(apart), where=now > 0)
        places = ratios.sum(axis=1)[:, None] * places - np.einsum("ij,ja->ia", ratios, places)
    before, after = (np.einsum("i,ia->", masses, np.square(each)) for each in (centres - middle, places))
    return middle + places * np.sqrt(before / after) if after else centres
