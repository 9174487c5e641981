"""The shape of the tree.

Each node is cut near the middle of its longest side, at a whole number of leaves.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import float32, uint32, uint64

from scale_tsne._engine.jit.compiling import helper, kernel
from scale_tsne._engine.jit.lanes import WIDTH, Axes
from scale_tsne._engine.jit.sort_keys import bits_of, pack, select
from scale_tsne._engine.runtime.threads import Threads

from .tree import FIRST_LEAF, LEAVES, Tree

_RUN = 2**15  # points; a node of several runs is parted by several threads
_BRANCHES = 1024  # of a large tree, roughly
_LEAVES_OF_A_SMALL_BRANCH = 32


class _KeyRun(NamedTuple):
    """Some of a node's points, and the cut by which they are parted."""

    first: int
    last: int
    axis: int
    middle: float


class TreeBuilder:
    """Owns the tree's buffers, so that a descent allocates them once."""

    def __init__(self, n: int, n_axes: int, threads: Threads) -> None:
        n_leaves = math.ceil(n / WIDTH)
        n_nodes = 2 * n_leaves - 1
        self.n = n
        self.axes = tuple(range(n_axes))
        self.threads = threads
        self.branch_leaves = max(_LEAVES_OF_A_SMALL_BRANCH, n_leaves // _BRANCHES)
        self.keys = np.empty(n, uint64)
        self.order = np.empty(n_leaves * WIDTH, uint32)
        self.points = np.empty((n_leaves * WIDTH, n_axes), float32)
        self.spans = np.empty((n_nodes, 2), np.int32)
        self.moments = np.zeros((n_nodes, 8 * n_axes), float32)

    def build(self, positions: np.ndarray) -> Tree:
        """The shape for these positions, which depends on nothing else. It is not yet fitted."""
        self.spans[0] = 0, len(self.order) // WIDTH
        _count_up(self.keys)
        self._split_small(self._split_top(positions), positions)

        leaves = self.spans[:, LEAVES]
        trunk = np.flatnonzero(leaves > self.branch_leaves)
        lefts = trunk + 1
        rights = trunk + 2 * leaves[lefts]
        candidates = np.concatenate([[0], lefts, rights])
        branches = np.sort(candidates[leaves[candidates] <= self.branch_leaves])
        return Tree(self.order, self.points, self.spans, self.moments, branches, trunk[::-1].copy())

    def _split_top(self, positions: np.ndarray) -> list[int]:
        """Split the nodes that are too large for one thread, and give those below them."""
        leaves = self.spans[:, LEAVES]
        most_for_one_thread = max(4 * _RUN, self.n // 16) // WIDTH
        level = [0]
        small: list[int] = []
        while level:
            small += [node for node in level if leaves[node] <= most_for_one_thread]
            large = [node for node in level if leaves[node] > most_for_one_thread]
            level = self._split_large(large, positions)
        return small

    def _split_large(self, nodes: list[int], positions: np.ndarray) -> list[int]:
        """Part each run of the nodes' points by itself, and join the sides. Gives the children."""
        keys = self.keys
        runs_of = {node: self._runs_of(node, positions) for node in nodes}
        all_runs = [run for runs in runs_of.values() for run in runs]

        beyond: dict[_KeyRun, int] = {}

        def part(runs: list[_KeyRun]) -> None:
            for run in runs:
                beyond[run] = _part(positions, keys, run.first, run.last, run.axis, run.middle)

        count = self.threads.count
        self.threads.map(part, [all_runs[thread::count] for thread in range(count)])

        def join(node: int) -> None:
            runs = runs_of[node]
            below = [keys[run.first : beyond[run]] for run in runs]
            above = [keys[beyond[run] : run.last] for run in runs]
            first, last = runs[0].first, runs[-1].last
            keys[first:last] = np.concatenate(below + above)
            _finish(keys, self.spans, node, first + sum(map(len, below)))

        self.threads.map(join, nodes)
        return [child for node in nodes for child in self._children(node)]

    def _runs_of(self, node: int, positions: np.ndarray) -> list[_KeyRun]:
        first_leaf, leaves = self.spans[node].tolist()
        first = first_leaf * WIDTH
        last = min((first_leaf + leaves) * WIDTH, self.n)
        axis, middle = _choose_cut(self.axes, positions, self.keys, first, last)
        return [_KeyRun(at, min(at + _RUN, last), axis, middle) for at in range(first, last, _RUN)]

    def _split_small(self, nodes: list[int], positions: np.ndarray) -> None:
        """One thread splits each of these nodes. From some size down it finishes the subtree."""
        leaves = self.spans[:, LEAVES]
        n_subtrees = min(4 * self.threads.count, 128)
        leaves_of_a_subtree = max(leaves[0] // n_subtrees, 256)

        def split(node: int) -> list[int]:
            finishes = leaves[node] <= leaves_of_a_subtree
            n_nodes = 2 * int(leaves[node]) - 1 if finishes else 1
            last = node + n_nodes
            _split_nodes(self.axes, positions, self.keys, self.order, self.spans, node, last)
            return [] if finishes else self._children(node)

        self.threads.unfold(split, nodes)

    def _children(self, node: int) -> list[int]:
        return [node + 1, node + 2 * int(self.spans[node + 1, LEAVES])]


@kernel
def _count_up(keys: np.ndarray) -> None:
    for index in range(len(keys)):
        keys[index] = index


@kernel
def _split_nodes(
    axes: Axes,
    positions: np.ndarray,
    keys: np.ndarray,
    order: np.ndarray,
    spans: np.ndarray,
    start: int,
    stop: int,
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
def _choose_cut(
    axes: Axes, positions: np.ndarray, keys: np.ndarray, first: int, last: int
) -> tuple[int, float]:
    longest, length, middle = 0, float32(-1), float32(0)
    for axis in range(len(axes)):
        low, high = float32(np.inf), float32(-np.inf)
        # About a hundred points are enough.
        for index in range(first, last, 1 + (last - first) // 128):
            x = positions[uint32(keys[uint64(index)]), axis]
            low, high = min(low, x), max(high, x)
        if high - low > length:
            longest, length, middle = axis, high - low, (low + high) / float32(2)
    return longest, np.float64(middle)


@kernel
def _part(
    positions: np.ndarray, keys: np.ndarray, first: int, last: int, axis: int, middle: float
) -> int:
    """Gives where the points beyond the middle begin."""
    above = uint64(first)
    for index in range(uint64(first), uint64(last)):
        row = uint32(keys[index])
        x = positions[row, uint64(axis)]
        bits = np.int32(bits_of(x))
        keys[index] = keys[above]
        # The key sorts as x does, whatever its sign.
        keys[above] = pack(uint32(bits ^ (bits >> 31 | -(2**31))), row)
        above += uint64(x < float32(middle))
    return int(np.int64(above))


@kernel
def _finish(keys: np.ndarray, spans: np.ndarray, node: int, beyond: int) -> None:
    """Move the cut to the end of a leaf. Only the side that holds that is still to be divided."""
    leaf, leaves = int(spans[node, FIRST_LEAF]), int(spans[node, LEAVES])
    # The margin bounds the tree's depth.
    first, last, margin = leaf * WIDTH, min((leaf + leaves) * WIDTH, len(keys)), max(leaves // 8, 1)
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
    for index in range(
        start if cut < beyond else cut, (cut if cut < beyond else stop) * (cut != beyond)
    ):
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
