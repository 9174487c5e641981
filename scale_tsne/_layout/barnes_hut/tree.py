"""A k-d tree over the map, whose leaves are 16 points and so fill the lanes.

Nodes lie in depth-first order, and a node of m leaves has 2m - 1 nodes, so its place tells where its children are. The
shape is built now and then. Between builds the points keep their leaves, and only the boxes and moments are refitted.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32, uint32, uint64

from ..._jit import lanes
from ..._jit.compiling import helper, inlined, kernel
from ..._jit.keys import bits_of, pack, select
from ..._jit.lanes import WIDTH, Axes
from ..._runtime.threads import Threads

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
    """Where a node's low corner, high corner and second moments begin, and the length of its record."""
    d = len(axes)
    return CENTRE + d, CENTRE + 2 * d, CENTRE + 3 * d, 8 * d


class TreeBuilder:
    """Owns the tree's buffers, so that a descent allocates them once."""

    def __init__(self, n: int, n_axes: int, threads: Threads) -> None:
        n_leaves = -(-n // WIDTH)
        self.n, self.axes, self.threads = n, tuple(range(n_axes)), threads
        self.branch_leaves = max(32, n_leaves // 1024)
        self.keys = np.empty(n, uint64)
        self.order = np.empty(n_leaves * WIDTH, uint32)
        self.points = np.empty((n_leaves * WIDTH, n_axes), float32)
        self.spans = np.empty((2 * n_leaves - 1, 2), np.int32)
        self.moments = np.zeros((2 * n_leaves - 1, 8 * n_axes), float32)

    def build(self, positions: np.ndarray) -> Tree:
        """The shape of the tree for these positions, which depends on nothing else. It is not yet fitted."""
        self.spans[0] = 0, len(self.order) // WIDTH
        leaves = self.spans[:, LEAVES]
        whole = max(leaves[0] // (2 * self.threads.count), 256)

        def split(node: int) -> list[int]:
            """The first levels are split node by node; from there a thread finishes a whole subtree."""
            last = node + (1 if leaves[node] > whole else 2 * int(leaves[node]) - 1)
            _split_nodes(self.axes, positions, self.keys, self.order, self.spans, node, last)
            return [node + 1, node + 2 * int(leaves[node + 1])] if leaves[node] > whole else []

        self.threads.unfold(split, 0)
        trunk = np.flatnonzero(leaves > self.branch_leaves)
        children = np.concatenate([[0], trunk + 1, trunk + 2 * leaves[trunk + 1]])
        branches = np.sort(children[leaves[children] <= self.branch_leaves])
        return Tree(self.order, self.points, self.spans, self.moments, branches, trunk[::-1].copy())


@kernel
def _split_nodes(
    axes: Axes,
    positions: np.ndarray,
    keys: np.ndarray,
    order: np.ndarray,
    spans: np.ndarray,
    first_node: int,
    last_node: int,
) -> None:
    """Cut each node near the middle of its longest side, at a whole number of leaves."""
    if first_node == 0:
        for index in range(len(keys)):
            keys[index] = index
    for node in range(first_node, last_node):
        leaf, leaves = int(spans[node, FIRST_LEAF]), int(spans[node, LEAVES])
        first, last = leaf * WIDTH, min((leaf + leaves) * WIDTH, len(keys))
        if leaves == 1:
            for lane in range(WIDTH):
                order[first + lane] = uint32(keys[min(first + lane, last - 1)])
            continue
        stride = 1 + leaves // 8  # about a hundred points are enough to choose the cut
        longest, length, middle = 0, float32(-1), float32(0)
        for axis in range(len(axes)):
            low, high = float32(np.inf), float32(-np.inf)
            for index in range(first, last, stride):
                x = positions[uint32(keys[uint64(index)]), axis]
                low, high = min(low, x), max(high, x)
            if high - low > length:
                longest, length, middle = axis, high - low, (low + high) / float32(2)
        above = uint64(first)  # where the points beyond the middle begin
        for index in range(uint64(first), uint64(last)):
            row = uint32(keys[index])
            x = positions[row, longest]
            bits = np.int32(bits_of(x))
            keys[index] = keys[above]
            keys[above] = pack(uint32(bits ^ (bits >> 31 | -(2**31))), row)  # sorts as x does, whatever its sign
            above += uint64(x < middle)
        beyond = int(np.int64(above))
        margin = max(leaves // 8, 1)  # bounds the depth
        left = min(max((beyond - first + WIDTH // 2) // WIDTH, margin), leaves - margin)
        cut = first + left * WIDTH  # only the side that holds it is still to be divided
        select(keys, first if cut < beyond else beyond, beyond if cut < beyond else last, cut)
        spans[node + 1, FIRST_LEAF], spans[node + 1, LEAVES] = leaf, left
        spans[node + 2 * left, FIRST_LEAF], spans[node + 2 * left, LEAVES] = leaf + left, leaves - left


@helper
def fit_node(axes: Axes, tree: Tree, positions: np.ndarray, n: int, node: int, scratch: np.ndarray) -> None:
    """The box and the moments of a leaf from its points, or of any other node from its children."""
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
            lanes.store_totals(m, node * stride + spread + a * d, lanes.load(scratch, a * WIDTH) * offsets)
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
                between = m[left, MASS] * share * apart * (m[right, CENTRE + b] - m[left, CENTRE + b])
                m[here, at] = m[left, at] + m[right, at] + between
    radius2 = trace = float32(0)
    for a in range(d):
        reach = max(m[here, high + a] - m[here, CENTRE + a], m[here, CENTRE + a] - m[here, low + a])
        radius2, trace = radius2 + reach * reach, trace + m[here, spread + a * d + a]
    m[here, RADIUS2], m[here, TRACE] = radius2, trace
