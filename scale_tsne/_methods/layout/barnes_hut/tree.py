"""A k-d tree over the map, whose leaves are 16 points and so fill the lanes.

Nodes lie in depth-first order, and a node of m leaves has 2m - 1 nodes, so its place tells where
its children are. The shape is built now and then. Between builds the points keep their leaves, and
only the boxes and moments are refitted.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32, uint64

from scale_tsne._engine.jit import lanes
from scale_tsne._engine.jit.compiling import helper, inlined
from scale_tsne._engine.jit.lanes import WIDTH, Axes

FIRST_LEAF, LEAVES = 0, 1  # columns of `spans`
# Columns of `moments`; then come the box's low and high corner, and the covariance.
MASS, RADIUS2, TRACE, CENTRE = range(4)
LANE = np.arange(WIDTH, dtype=float32)


class Tree(NamedTuple):
    order: np.ndarray  # the row of each point, leaf by leaf
    points: np.ndarray  # their coordinates in that order
    spans: np.ndarray
    moments: np.ndarray
    branches: np.ndarray  # the roots of small subtrees, each one piece of work
    trunk: np.ndarray  # the nodes above them, children before parents


@inlined
def moment_columns(axes: Axes) -> tuple[int, int, int, int]:
    """Where a node's low corner, high corner and second moments begin, and its row's length."""
    d = len(axes)
    return CENTRE + d, CENTRE + 2 * d, CENTRE + 3 * d, 8 * d


@helper
def fit_node(
    axes: Axes, tree: Tree, positions: np.ndarray, n: int, node: int, scratch: np.ndarray
) -> None:
    """The box and the moments: of a leaf from its points, of any other node from its children."""
    d, (low, high, spread, stride) = len(axes), moment_columns(axes)
    m, here = tree.moments, uint64(node)
    if tree.spans[here, LEAVES] == 1:
        first = int(tree.spans[here, FIRST_LEAF]) * WIDTH
        points = lanes.gather_points(axes, positions, tree.order, first, 0xFFFFFFFF)
        lanes.store_points(tree.points, first, points)
        lanes.store(scratch, 0, points)
        mass = float32(min(WIDTH, n - first))
        present = lanes.where_negative(lanes.load(LANE, 0) - mass, 1, 0)
        m[here, MASS] = mass
        for a in range(d):
            x = lanes.load(scratch, a * WIDTH)
            m[here, low + a], m[here, high + a] = lanes.lowest(x), lanes.highest(x)
            m[here, CENTRE + a] = lanes.total(x * present) / mass
        offsets = (points - lanes.broadcast(axes, m, node * stride + CENTRE, 1)) * present
        lanes.store(scratch, 0, offsets)
        for a in range(d):
            lanes.store_weighted_totals(
                m, node * stride + spread + a * d, lanes.load(scratch, a * WIDTH), offsets
            )
    else:
        left = here + uint64(1)
        right = here + uint64(2 * tree.spans[left, LEAVES])
        m[here, MASS] = mass = m[left, MASS] + m[right, MASS]
        share = m[right, MASS] / mass
        for a in range(d):
            m[here, low + a] = min(m[left, low + a], m[right, low + a])
            m[here, high + a] = max(m[left, high + a], m[right, high + a])
            apart = m[right, CENTRE + a] - m[left, CENTRE + a]
            m[here, CENTRE + a] = m[left, CENTRE + a] + share * apart
            for b in range(d):
                at = spread + a * d + b
                between = (
                    m[left, MASS] * share * apart * (m[right, CENTRE + b] - m[left, CENTRE + b])
                )
                m[here, at] = m[left, at] + m[right, at] + between
    radius2 = trace = float32(0)
    for a in range(d):
        reach = max(m[here, high + a] - m[here, CENTRE + a], m[here, CENTRE + a] - m[here, low + a])
        radius2, trace = radius2 + reach * reach, trace + m[here, spread + a * d + a]
    m[here, RADIUS2], m[here, TRACE] = radius2, trace
