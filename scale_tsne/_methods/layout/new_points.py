"""Place new cells on a map that does not move.

Each minimises its own KL divergence, unaware of the others.
"""

import numpy as np
from numpy import float32

from scale_tsne._engine.jit import lanes
from scale_tsne._engine.jit.compiling import inlined, kernel
from scale_tsne._engine.jit.lanes import WIDTH, Axes, Lanes
from scale_tsne._engine.runtime.run import Run
from scale_tsne._engine.runtime.threads import Threads

from .barnes_hut.building import TreeBuilder
from .barnes_hut.repulsion import SCRATCH, accuracy, add_close, node_lists, walk
from .barnes_hut.similarity import Dof, compiled_dof, similarity
from .barnes_hut.tree import Tree, fit_node

_EXAGGERATION = float32(1.5)  # keeps a cell from drifting into the gap beside its cluster
_FREE_STEPS = 12
_REPELLED_STEPS = 8
_CELLS_A_TASK = 2048


def place_cells(
    places: np.ndarray, neighbors: np.ndarray, weights: np.ndarray, dof: float, run: Run
) -> np.ndarray:
    """Coordinates for cells with these neighbours on the map, nearest first, and these p(j|i)."""
    n, n_axes = places.shape
    places = np.pad(places.astype(float32), ((0, 1), (0, 0)))  # a spare row
    placed = np.empty((len(neighbors), n_axes), float32)
    # Each lane starts at a neighbour, so too few are filled up with weightless repeats.
    padding = ((0, 0), (0, max(WIDTH - neighbors.shape[1], 0)))
    neighbors = np.pad(neighbors, padding, mode="edge").astype(np.uint32)
    weights = np.pad(weights, padding)
    theta2 = accuracy(n_axes).theta2
    with Threads(run.threads) as threads:
        builder = TreeBuilder(n, n_axes, threads)
        tree = builder.build(places)
        _fit(builder.axes, tree, places, n, np.zeros(SCRATCH, float32))

        def place(first: int) -> None:
            cells = slice(first, first + _CELLS_A_TASK)
            _place(
                builder.axes,
                tree,
                places,
                n,
                neighbors[cells],
                weights[cells],
                theta2,
                compiled_dof(dof),
                placed[cells],
                node_lists(tree),
                np.zeros(SCRATCH, float32),
            )

        firsts = range(0, len(placed), _CELLS_A_TASK)
        run.report("layout", 0, len(firsts))
        for done, _ in enumerate(threads.stream(place, firsts), 1):
            run.report("layout", done, len(firsts))
    return placed


@kernel
def _fit(axes: Axes, tree: Tree, places: np.ndarray, n: int, scratch: np.ndarray) -> None:
    for node in range(len(tree.spans) - 1, -1, -1):
        fit_node(axes, tree, places, n, node, scratch)


@inlined
def _attraction(
    axes: Axes, places: np.ndarray, neighbors: np.ndarray, weights: np.ndarray, y: Lanes, dof: Dof
) -> tuple[Lanes, Lanes, Lanes]:
    """The pull, its stiffness, and the cost, at 16 places.

    Moving by pull / stiffness never raises the cost.
    """
    pull, stiffness, cost = lanes.splat(axes, 0), lanes.splat((0,), 1e-20), lanes.splat((0,), 0)
    for a in range(len(neighbors)):
        offset = y - lanes.broadcast(axes, places, neighbors[a] * len(axes), 1)
        u = similarity(offset, dof)[0]
        pull += weights[a] * u * offset
        stiffness += weights[a] * u
        cost -= weights[a] * lanes.log2(u)
    return pull, stiffness, cost


@kernel
def _place(
    axes: Axes,
    tree: Tree,
    places: np.ndarray,
    n: int,
    neighbors: np.ndarray,
    weights: np.ndarray,
    theta2: float32,
    dof: Dof,
    placed: np.ndarray,
    lists: np.ndarray,
    box: np.ndarray,
) -> None:
    d = len(axes)
    for cell in range(len(placed)):
        # Each lane starts at another neighbour, and the one that settles lowest wins.
        y, cost = (
            lanes.gather_points(axes, places, neighbors[cell], 0, 0xFFFFFFFF),
            lanes.splat((0,), 0),
        )
        for _ in range(_FREE_STEPS):
            pull, stiffness, cost = _attraction(
                axes, places, neighbors[cell], weights[cell], y, dof
            )
            y -= pull * lanes.reciprocal(stiffness)
        lanes.store_points(box, 0, y)
        y = lanes.broadcast(
            axes, box, lanes.lowest_bit(lanes.at_most(cost, lanes.lowest(cost))) * d, 1
        )

        for _ in range(_REPELLED_STEPS):
            # All lanes are equal now, so the first two are the corners of an empty box.
            lanes.store_points(box, 0, y)
            n_close = walk(axes, tree, box, np.int64(0), float32(np.inf), theta2, dof, lists)[1]
            z, push = lanes.splat((0,), 1e-20), lanes.splat(axes, 0)
            z, push = add_close(
                axes, tree, n, box, np.int64(0), theta2, dof, lists, n_close, y, z, push
            )
            pull, stiffness, cost = _attraction(
                axes, places, neighbors[cell], weights[cell], y, dof
            )
            y -= lanes.clip(
                (pull - push * lanes.reciprocal(z * _EXAGGERATION)) * lanes.reciprocal(stiffness),
                0.25,
            )
        lanes.store_points(box, 0, y)
        for a in range(d):
            placed[cell, a] = box[a]
