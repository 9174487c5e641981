"""Untangle a start. Where two branches of a trajectory cross in it, the descent tears one of them.

A few hundred landmarks are moved until their distances in the plane fit the lengths of the paths
between them through the data. A tree then lies flat, and separate clusters keep their distances.
"""

import numpy as np
from numpy import float32, uint64

from scale_tsne._engine.jit.compiling import kernel
from scale_tsne._engine.jit.sort_keys import mix
from scale_tsne._engine.runtime.threads import Threads

_JUMP = 3.0  # what a way through empty space costs, against one through the data
_FARTHEST = 60  # usual links; or a few far cells would leave all others in one spot
_UNJOINED = 1.5  # times the longest path
_EPOCHS = 20
_TRIES = 4


def path_lengths(landmarks: np.ndarray, links: np.ndarray) -> np.ndarray:
    """The shortest ways between all landmarks. `links` holds the pairs with cells in between."""
    from scipy.spatial.distance import cdist

    ones, others = links.T
    straight = cdist(landmarks, landmarks)
    usual = np.median(straight[ones, others])
    if usual > 0:
        straight = np.minimum(straight, _FARTHEST * usual)
    lengths = straight * _JUMP
    lengths[ones, others] = lengths[others, ones] = straight[ones, others]
    return shortest_paths(lengths / (lengths.max() or 1))


def shortest_paths(edges: np.ndarray) -> np.ndarray:
    """What no path joins lies a little farther apart than all that is joined."""
    lengths = edges.astype(float32)
    np.fill_diagonal(lengths, 0)
    for via in range(len(lengths)):
        np.minimum(lengths, lengths[:, via, None] + lengths[via], out=lengths)
    lengths[np.isinf(lengths)] = _UNJOINED * lengths[np.isfinite(lengths)].max()
    return lengths


def untangle(places: np.ndarray, lengths: np.ndarray, n_threads: int = 1) -> np.ndarray:
    """The best of a few fits, turned to match `places`.

    Each is a stochastic descent on the stress (Zheng et al. 2019).
    """
    from scipy.spatial.distance import cdist

    places = places - places.mean(axis=0)
    lengths = np.maximum(lengths / (lengths.max() or 1), float32(1e-3))
    rates = np.geomspace(1, 1e-4, _EPOCHS).astype(float32)

    def fit_with(seed: int) -> np.ndarray:
        fit = (places / (np.ptp(places) or 1)).astype(float32, order="C")
        fit += np.random.default_rng(seed).normal(0, 1e-3, fit.shape)  # a flat axis must unfold too
        _lower_stress(fit, lengths, rates, uint64(seed) << uint64(32))
        return fit

    def stress(fit: np.ndarray) -> float:
        return float(np.sum(np.square(cdist(fit, fit) / lengths - 1)))

    with Threads(n_threads) as threads:
        best = min(threads.map(fit_with, range(_TRIES)), key=stress)
    best = best - best.mean(axis=0)
    left, _, right = np.linalg.svd(np.einsum("ia,ib->ab", best, places))
    return np.einsum("ia,ab->ib", best, left @ right).astype(float32)


@kernel
def _lower_stress(
    places: np.ndarray, lengths: np.ndarray, rates: np.ndarray, counter: uint64
) -> None:
    n, n_axes = places.shape
    for rate in rates:
        for _ in range(n * n // 2):
            counter += uint64(1)
            draw = mix(counter)
            i, j = (
                (draw >> uint64(32)) * uint64(n) >> uint64(32),
                (draw & uint64(0xFFFFFFFF)) * uint64(n) >> uint64(32),
            )
            squared = float32(1e-12)
            for a in range(n_axes):
                squared += (places[i, a] - places[j, a]) * (places[i, a] - places[j, a])
            wanted = lengths[i, j]
            share = (
                min(rate / (wanted * wanted), float32(1))
                * (float32(1) - wanted / np.sqrt(squared))
                * float32(0.5)
            )
            for a in range(n_axes):
                move = share * (places[i, a] - places[j, a])
                places[i, a], places[j, a] = places[i, a] - move, places[j, a] + move
