"""A start from the graph alone: the slowest modes of a random walk on P, untangled.

On a long trajectory these modes differ too little for an iteration on all cells to tell them apart,
so they are solved exactly on a coarse graph. They also fold the branches of a tree onto each other,
which `untangle` undoes.
"""

import numpy as np
import scipy.sparse as sp

from .start import fix_signs
from .untangling import shortest_paths, untangle

_GROUPS = 300
_SMOOTHING_STEPS = 10
# Between two typical cells, as a thread gets thin. In clusters and thick trajectories it is ten.
_THREAD_HOPS = 30, 50
_MODE_LEVELS = 1024  # to which modes are rounded


def spectral_start(p: sp.csr_array, n_axes: int, seed: int) -> tuple[np.ndarray, float]:
    """The start, and how thin a thread the cells are, from 0 to 1."""
    group, radii = _groups(p, np.random.default_rng(seed))
    n = len(group)
    members = sp.csr_array((np.ones(n, np.float32), (np.arange(n), group)))
    coarse = (members.T @ p @ members).toarray().astype(np.float64)
    gaps = np.maximum(_hop_length(coarse, p), 1)
    lengths = shortest_paths(radii[:, None] + radii + gaps)
    places = untangle(_slowest_modes(coarse, n_axes), lengths)[group]

    degrees = np.maximum(p.sum(axis=1), 1e-30)[:, None]
    for _ in range(_SMOOTHING_STEPS):
        places = (places + p @ places / degrees) / 2
    thinness = float(np.interp(np.median(lengths), _THREAD_HOPS, (0, 1)))
    return places, thinness


def _hop_length(weights: np.ndarray, p: sp.csr_array) -> np.ndarray:
    """1 for a usual entry of P. A faint one, as between two turns of a spiral, is no short cut."""
    with np.errstate(divide="ignore"):
        return np.sqrt(p.data.mean(dtype=np.float64) / weights)


def _groups(p: sp.csr_array, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Each cell joins the nearest of some random ones, in hops. Also gives each group's radius."""
    from scipy.sparse.csgraph import connected_components, dijkstra

    n = p.shape[0]
    _, component = connected_components(p, directed=False)
    _, firsts, sizes = np.unique(component, return_index=True, return_counts=True)
    one_of_each_component = firsts[np.argsort(-sizes)[:_GROUPS]]
    centres = np.union1d(rng.choice(n, min(n, _GROUPS), replace=False), one_of_each_component)

    edges = sp.csr_matrix((_hop_length(p.data, p), p.indices, p.indptr), p.shape)
    hops, _, nearest = dijkstra(edges, indices=centres, min_only=True, return_predecessors=True)
    # The cells that no path reaches form one more group.
    _, group = np.unique(nearest, return_inverse=True)
    radii = np.bincount(group, np.nan_to_num(hops, posinf=0)) / np.bincount(group)
    return group, radii


def _slowest_modes(graph: np.ndarray, count: int) -> np.ndarray:
    """LAPACK's last digits vary with the CPU and threads. So ties are broken, and modes rounded."""
    degrees = np.maximum(graph.sum(axis=1), 1e-30)
    scale = degrees**-0.5
    steady = np.sqrt(degrees / degrees.sum())
    # The steady state is no mode, so its eigenvalue is moved from the highest to the lowest.
    walk = graph * np.outer(scale, scale) - 2 * np.outer(steady, steady)
    walk += np.random.default_rng(0).uniform(-1e-7, 1e-7, walk.shape)
    _, rising = np.linalg.eigh(walk)
    modes = rising[:, ::-1][:, :count] * scale[:, None]
    return fix_signs(np.rint(_MODE_LEVELS * modes / np.abs(modes).max()))
