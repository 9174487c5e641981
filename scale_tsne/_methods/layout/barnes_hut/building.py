"""The shape of the tree: each node is cut near the middle of its longest side, at a whole number of leaves."""

import numpy as np
from numpy import float32, uint32, uint64

from scale_tsne._engine.jit.compiling import helper, kernel
from scale_tsne._engine.jit.lanes import WIDTH, Axes
from scale_tsne._engine.jit.sort_keys import bits_of, pack, select
from scale_tsne._engine.runtime.threads import Threads

from .tree import FIRST_LEAF, LEAVES, Tree

_RUN = 2**15  # points; a node of several runs is parted by several threads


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
        _count_up(self.keys)
        leaves, large, small = self.spans[:, LEAVES], [0], list[int]()
        whole, least = max(leaves[0] // min(4 * self.threads.count, 128), 256), max(4 * _RUN, self.n // 16) // WIDTH
        while large:
            small += [node for node in large if leaves[node] <= least]
            large = self._split_large([node for node in large if leaves[node] > least], positions)

        def split(node: int) -> list[int]:
            """From some size on, a thread finishes a whole subtree."""
            last = node + (1 if leaves[node] > whole else 2 * int(leaves[node]) - 1)
            _split_nodes(self.axes, positions, self.keys, self.order, self.spans, node, last)
            return self._children(node) if leaves[node] > whole else []

        self.threads.unfold(split, small)
        trunk = np.flatnonzero(leaves > self.branch_leaves)
        children = np.concatenate([[0], trunk + 1, trunk + 2 * leaves[trunk + 1]])
        branches = np.sort(children[leaves[children] <= self.branch_leaves])
        return Tree(self.order, self.points, self.spans, self.moments, branches, trunk[::-1].copy())

    def _split_large(self, nodes: list[int], positions: np.ndarray) -> list[int]:
        keys, runs = self.keys, {}
        for node, (leaf, leaves) in zip(nodes, self.spans[nodes].tolist(), strict=True):
            first, last = leaf * WIDTH, min((leaf + leaves) * WIDTH, self.n)
            cut = _choose_cut(self.axes, positions, keys, first, last)
            runs[node] = [(start, min(start + _RUN, last), *cut) for start in range(first, last, _RUN)]
        every = [run for own in runs.values() for run in own]
        beyond = dict(zip(every, self.threads.map(lambda run: _part(positions, keys, *run), every), strict=True))

        def join(node: int) -> None:
            own = runs[node]
            below, above = [keys[run[0] : beyond[run]] for run in own], [keys[beyond[run] : run[1]] for run in own]
            keys[own[0][0] : own[-1][1]] = np.concatenate(below + above)
            _finish(keys, self.spans, node, own[0][0] + sum(map(len, below)))

        self.threads.map(join, nodes)
        return [child for node in nodes for child in self._children(node)]

    def _children(self, node: int) -> list[int]:
        return [node + 1, node + 2 * int(self.spans[node + 1, LEAVES])]


@kernel
def _count_up(keys: np.ndarray) -> None:
    for index in range(len(keys)):
        keys[index] = index


@kernel
def _split_nodes(
    axes: Axes, positions: np.ndarray, keys: np.ndarray, order: np.ndarray, spans: np.ndarray, start: int, stop: int
) -> None:
    for node in range(start, stop):
        first = np.int64(spans[node, FIRST_LEAF]) * WIDTH
        last = min(first + spans[node, LEAVES] * WIDTH, len(keys))
        if spans[node, LEAVES] > 1:
            axis, middle = _choose_cut(axes, positions, keys, first, last)
            _finish(keys, spans, node, _part(positions, keys, first, last, axis, middle))
            continue
        for lane in range(WIDTH):
            order[first + lane] = uint32(keys[min(first + lane, last - 1)])


@kernel
def _choose_cut(axes: Axes, positions: np.ndarray, keys: np.ndarray, first: int, last: int) -> tuple[int, float]:
    longest, length, middle = 0, float32(-1), float32(0)
    for axis in range(len(axes)):
        low, high = float32(np.inf), float32(-np.inf)
        for index in range(first, last, 1 + (last - first) // 128):  # about a hundred points are enough
            x = positions[uint32(keys[uint64(index)]), axis]
            low, high = min(low, x), max(high, x)
        if high - low > length:
            longest, length, middle = axis, high - low, (low + high) / float32(2)
    return longest, np.float64(middle)


@kernel
def _part(positions: np.ndarray, keys: np.ndarray, first: int, last: int, axis: int, middle: float) -> int:
    """Gives where the points beyond the middle begin."""
    above = uint64(first)
    for index in range(uint64(first), uint64(last)):
        row = uint32(keys[index])
        x = positions[row, uint64(axis)]
        bits = np.int32(bits_of(x))
        keys[index] = keys[above]
        keys[above] = pack(uint32(bits ^ (bits >> 31 | -(2**31))), row)  # sorts as x does, whatever its sign
        above += uint64(x < float32(middle))
    return int(np.int64(above))


@kernel
def _finish(keys: np.ndarray, spans: np.ndarray, node: int, beyond: int) -> None:
    """Move the cut to the end of a leaf. Only the side that holds that is still to be divided."""
    leaf, leaves = int(spans[node, FIRST_LEAF]), int(spans[node, LEAVES])
    first, last, margin = leaf * WIDTH, min((leaf + leaves) * WIDTH, len(keys)), max(leaves // 8, 1)  # bounds the depth
    left = min(max((beyond - first + WIDTH // 2) // WIDTH, margin), leaves - margin)
    cut = first + left * WIDTH
    start, stop = (first, beyond) if cut < beyond else (beyond, last)
    if leaves > 16 and abs(cut - beyond) <= WIDTH:
        _fetch_nearest(keys, start, stop, cut, beyond)
    else:
        select(keys, start, stop, cut)
    spans[node + 1, FIRST_LEAF], spans[node + 1, LEAVES] = leaf, left
    spans[node + 2 * left, FIRST_LEAF], spans[node + 2 * left, LEAVES] = leaf + left, leaves - left


@helper
def _fetch_nearest(keys: np.ndarray, start: int, stop: int, cut: int, beyond: int) -> None:
    """As `select`, in one pass, for a cut that lies a few places from `beyond`."""
    few, flip = (min(cut, beyond), max(cut, beyond)), ~uint64(0) if cut < beyond else uint64(0)
    worst, bound = -1, ~uint64(0)
    for index in range(start if cut < beyond else cut, (cut if cut < beyond else stop) * (cut != beyond)):
        if keys[uint64(index)] ^ flip < bound:
            if worst < 0:
                worst = _worst_of(keys, few, flip)
            if keys[index] ^ flip < keys[worst] ^ flip:
                keys[index], keys[worst] = keys[worst], keys[index]
                worst = _worst_of(keys, few, flip)
            bound = keys[worst] ^ flip


@helper
def _worst_of(keys: np.ndarray, span: tuple[int, int], flip: int) -> int:
    worst = span[0]
    for index in range(span[0], span[1]):
        worst = index if keys[index] ^ flip > keys[worst] ^ flip else worst
    return worst
