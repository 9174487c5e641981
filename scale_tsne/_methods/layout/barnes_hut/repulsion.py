"""Barnes-Hut repulsion: for each point, sum_j w u (y_i - y_j), and its share sum_j w of Z.

A group of a few leaves walks the tree once, and meets three kinds of sources:

- far nodes, whose field is smooth over the group: it is interpolated from a 4 x 4 (x 4) grid;
- nearer nodes, whose mass and second moments act on each point;
- adjacent leaves, whose points act one by one.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from numpy import float32, uint32, uint64

from scale_tsne._engine.jit import lanes
from scale_tsne._engine.jit.compiling import helper, inlined
from scale_tsne._engine.jit.lanes import WIDTH, Axes, Lanes

from .similarity import Dof, similarity, tail
from .tree import CENTRE, FIRST_LEAF, LANE, LEAVES, MASS, RADIUS2, TRACE, Tree, moment_columns

_NODES = np.cos(np.pi * (np.arange(4) + 0.5) / 4)  # Chebyshev's, on -1 to 1
# The coefficients of Lagrange's cubics for those nodes.
_BASIS = np.linalg.inv(np.vander(_NODES, increasing=True)).T.astype(float32, order="C")
_QUEUE, _FAR, _CLOSE, _NEARER, _ADJACENT = range(5)  # the rows of `node_lists`
# Places in the scratch array, and its length.
_WEIGHTS = 0
_UNIT = 12 * WIDTH
_BOX = 16 * WIDTH
_FIELD = 17 * WIDTH
SCRATCH = 33 * WIDTH

Field = tuple[Lanes, Lanes]  # the shares of Z, and the pushes


class Accuracy(NamedTuple):
    theta2: float32  # a node acts as a whole when (its radius / its distance) squared is under this
    smooth2: float32  # and is interpolated when (the group's half width / its distance) squared is
    group_leaves: int
    grid: np.ndarray
    reuse: int  # the steps that one repulsion serves for


def accuracy(n_axes: int, coarse: float = 0.0, reuse: int = 1) -> Accuracy:
    """`coarse` is 0 on the classic schedule, and 1 on the fast one."""
    theta = 0.6 + 0.2 * coarse
    smooth = 0.9 + 0.3 * coarse
    group_leaves = 12 if n_axes == 2 else 24
    grid = np.array([point[::-1] for point in product(_NODES, repeat=n_axes)], float32)
    return Accuracy(float32(theta**2), float32(smooth**2), group_leaves, grid, reuse)


def node_lists(tree: Tree) -> np.ndarray:
    """Room for one thread's walk. Little of it is ever touched."""
    return np.empty((5, len(tree.spans) + 2), uint32)


@inlined
def _reach2(
    axes: Axes, moments: np.ndarray, node: int, box: np.ndarray, at: int, dof: Dof
) -> float32:
    """The squared distance from a node's centre to a box, plus dof.

    The kernel is smooth below that distance.
    """
    reach2 = min(tail(dof), float32(1))
    for a in range(len(axes)):
        centre = moments[node, CENTRE + a]
        gap = centre - min(max(centre, box[uint64(at + a)]), box[uint64(at + len(axes) + a)])
        reach2 += gap * gap
    return reach2


@inlined
def _add_nodes(
    axes: Axes,
    moments: np.ndarray,
    nodes: np.ndarray,
    count: int,
    y: Lanes,
    z: Lanes,
    push: Lanes,
    dof: Dof,
) -> Field:
    """Add the field of whole nodes, expanded to second order about their centres."""
    _, _, spread, stride = moment_columns(axes)
    first, second = float32(1) + float32(1) / tail(dof), float32(2) + float32(4) / tail(dof)
    for index in range(count):
        node = nodes[uint64(index)]
        offset = y - lanes.broadcast(axes, moments, node * stride + CENTRE, 1)
        u, w = similarity(offset, dof)
        turned = lanes.transform(moments, node * stride + spread, offset)
        along, mass, trace = (
            lanes.dot(turned, offset, -0.0) * u,
            moments[node, MASS],
            moments[node, TRACE],
        )
        z += w * (mass + u * ((first + first) * along - trace))
        scaled = first * u
        push += (
            w
            * u
            * ((mass + scaled * (second * along - trace)) * offset - (scaled + scaled) * turned)
        )
    return z, push


@inlined
def _add_points(
    axes: Axes, points: np.ndarray, first: int, last: int, y: Lanes, z: Lanes, push: Lanes, dof: Dof
) -> Field:
    for index in range(first, last):
        offset = y - lanes.broadcast(axes, points, index * len(axes), 1)
        u, w = similarity(offset, dof)
        z += w
        push += w * u * offset
    return z, push


@helper
def walk(
    axes: Axes,
    tree: Tree,
    box: np.ndarray,
    at: int,
    smooth_from: float32,
    theta2: float32,
    dof: Dof,
    lists: np.ndarray,
) -> tuple[np.int64, np.int64]:
    """List the far nodes and the close ones of the box whose corners begin at box[at].

    The walk is breadth first, and free of branches.
    """
    lists[_QUEUE, 0] = 0
    head, queued, n_far, n_close = uint64(0), uint64(1), uint64(0), uint64(0)
    while head < queued:
        node = lists[_QUEUE, head]
        head += uint64(1)
        reach2 = _reach2(axes, tree.moments, node, box, at, dof)
        whole, leaf = tree.moments[node, RADIUS2] < theta2 * reach2, tree.spans[node, LEAVES] == 1
        far = whole & (reach2 > smooth_from)
        lists[_FAR, n_far], lists[_CLOSE, n_close] = node, node
        n_far, n_close = n_far + uint64(far), n_close + uint64((whole | leaf) & (not far))
        left = uint32(node + (not leaf))
        lists[_QUEUE, queued], lists[_QUEUE, queued + uint64(1)] = (
            left,
            node + 2 * tree.spans[left, LEAVES],
        )
        queued += uint64(2 * (not (whole | leaf)))
    return np.int64(n_far), np.int64(n_close)


@inlined
def add_close(
    axes: Axes,
    tree: Tree,
    n: int,
    box: np.ndarray,
    at: int,
    theta2: float32,
    dof: Dof,
    lists: np.ndarray,
    n_close: int,
    y: Lanes,
    z: Lanes,
    push: Lanes,
) -> Field:
    """Add the field of the close nodes at 16 places y, which lie in the box at box[at]."""
    n_nearer, n_adjacent = uint64(0), uint64(0)
    for index in range(n_close):
        node = lists[_CLOSE, uint64(index)]
        whole = tree.moments[node, RADIUS2] < theta2 * _reach2(
            axes, tree.moments, node, box, at, dof
        )
        lists[_NEARER, n_nearer], lists[_ADJACENT, n_adjacent] = node, node
        n_nearer, n_adjacent = n_nearer + uint64(whole), n_adjacent + uint64(not whole)
    z, push = _add_nodes(axes, tree.moments, lists[_NEARER], np.int64(n_nearer), y, z, push, dof)
    for index in range(n_adjacent):
        first = np.int64(tree.spans[lists[_ADJACENT, index], FIRST_LEAF]) * WIDTH
        z, push = _add_points(axes, tree.points, first, min(first + WIDTH, n), y, z, push, dof)
    return z, push


@inlined
def _interpolate(axes: Axes, unit: Lanes, scratch: np.ndarray) -> Field:
    """The far field at 16 places, given from -1 to 1 across the group's box."""
    d = len(axes)
    lanes.store(scratch, _UNIT, unit)
    for a in range(d):
        t = lanes.load(scratch, _UNIT + a * WIDTH)
        for k in range(4):
            weight = ((_BASIS[k, 3] * t + _BASIS[k, 2]) * t + _BASIS[k, 1]) * t + _BASIS[k, 0]
            lanes.store(scratch, _WEIGHTS + (4 * a + k) * WIDTH, weight)
    z, push = lanes.splat((0,), 0), lanes.splat(axes, 0)
    for plane in range(4 if d == 3 else 1):
        field = _FIELD + plane * 4 * WIDTH
        for row in range(4):
            across = lanes.load(scratch, _WEIGHTS + (4 + row) * WIDTH)
            if d == 3:
                across *= lanes.load(scratch, _WEIGHTS + (8 + plane) * WIDTH)
            for k in range(4):
                weight = across * lanes.load(scratch, _WEIGHTS + k * WIDTH)
                z += weight * scratch[uint64(field + 4 * row + k)]
                push += weight * lanes.broadcast(axes, scratch, field + WIDTH + 4 * row + k, WIDTH)
    return z, push


@helper
def repel_group(
    axes: Axes,
    tree: Tree,
    n: int,
    group: int,
    rule: Accuracy,
    dof: Dof,
    pushes: np.ndarray,
    lists: np.ndarray,
    scratch: np.ndarray,
) -> tuple[float, int]:
    """Write the repulsion on one node's points into their rows of `pushes`.

    Return their share of Z, and the work.
    """
    d, (low, high, _, stride) = len(axes), moment_columns(axes)
    m, widest = tree.moments, float32(0)
    flat = m.reshape(m.size)
    for a in range(d):
        half = max((m[group, high + a] - m[group, low + a]) / float32(2), float32(1e-20))
        middle = (m[group, high + a] + m[group, low + a]) / float32(2)
        scratch[_BOX + a], scratch[_BOX + 4 + a], scratch[_BOX + 8 + a] = (
            middle,
            half,
            float32(1) / half,
        )
        widest = max(widest, half)
    n_far, n_close = walk(
        axes,
        tree,
        flat,
        group * stride + low,
        widest * widest / rule.smooth2,
        rule.theta2,
        dof,
        lists,
    )

    for plane in range(4 if d == 3 else 1):
        y = lanes.load_points(axes, rule.grid, plane * WIDTH) * lanes.broadcast(
            axes, scratch, _BOX + 4, 1
        )
        y += lanes.broadcast(axes, scratch, _BOX, 1)
        z, push = _add_nodes(
            axes, m, lists[_FAR], n_far, y, lanes.splat((0,), 0), lanes.splat(axes, 0), dof
        )
        lanes.store(scratch, _FIELD + plane * 4 * WIDTH, z)
        lanes.store(scratch, _FIELD + plane * 4 * WIDTH + WIDTH, push)

    share = 0.0
    for node in range(group, group + 2 * tree.spans[group, LEAVES] - 1):
        if tree.spans[node, LEAVES] > 1:
            continue
        first = int(tree.spans[node, FIRST_LEAF]) * WIDTH
        y = lanes.load_points(axes, tree.points, first)
        unit = (y - lanes.broadcast(axes, scratch, _BOX, 1)) * lanes.broadcast(
            axes, scratch, _BOX + 8, 1
        )
        z, push = _interpolate(axes, unit, scratch)
        z, push = add_close(
            axes, tree, n, flat, node * stride + low, rule.theta2, dof, lists, n_close, y, z, push
        )
        own = similarity(y - y, dof)[1]
        share += lanes.total(
            lanes.where_negative(lanes.load(LANE, 0) - min(n - first, WIDTH), z - own, 0)
        )
        lanes.store_points(scratch, 0, push)
        for lane in range(min(n - first, WIDTH)):
            for a in range(d):
                pushes[tree.order[uint64(first + lane)], a] = scratch[lane * d + a]
    return share, n_close * tree.spans[group, LEAVES]
