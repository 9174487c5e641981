"""Gradient steps, shared among threads that never return to Python while one tree lasts.

The work is a numbered sequence of small pieces, and each thread takes the next number. A piece starts once those of
the earlier phases are done. What a piece computes never depends on who takes it, so neither does the map.
"""

from typing import Any

import numpy as np
from numpy import float32

from ..._affinity.graph import Joint
from ..._runtime.jit.atomics import increment, read, yield_core
from ..._runtime.jit.compiling import kernel, must_compile
from ..._runtime.jit.lanes import WIDTH, aligned_empty
from ..._runtime.threads import Threads
from .attraction import Entries, Motion, attract_and_move
from .repulsion import SCRATCH, Accuracy, accuracy, node_lists, repel_group
from .similarity import compiled_dof
from .tree import LEAVES, Tree, TreeBuilder, fit_node

# The shared counters; the busy ones lie a cache line apart. Work is counted in meetings of a leaf and a close node.
_TAKEN, _DONE, _WORK, _STEPS, _ABANDONED, _FRESH_WORK, _ADDED_WORK = 0, 8, 16, 24, 25, 26, 27
_BUILD_WORK = 50  # what building the tree costs, for each leaf


def steps_must_compile() -> bool:
    return must_compile(_work)


class Stepper:
    """The moving points, in the order of P's rows."""

    def __init__(self, p: Joint, start: np.ndarray, dof: float, threads: Threads) -> None:
        self.n, n_axes = start.shape
        self.p, self.dof, self.threads, self.rule = p, compiled_dof(dof), threads, accuracy(n_axes)
        shape = ((self.n // WIDTH + 2) * WIDTH, n_axes)
        self.motion = Motion(*(np.zeros(size, float32) for size in ((2, *shape), shape, shape, shape)))
        self.positions, self.velocity = self.motion.positions[0, : self.n], self.motion.velocity[: self.n]
        self.gains, self.pushes = self.motion.gains[: self.n], self.motion.pushes[: self.n]
        self.positions[:], self.gains[:] = start, 1
        self.builder = TreeBuilder(self.n, n_axes, threads)

    def advance(self, steps: np.ndarray) -> float:
        """Take one step for each row of a schedule, and return Z before the last."""
        steps, z = (steps / [float(self.p.total), 1, 1, 1]).astype(float32), 0.0
        most = len(steps)
        while len(steps):
            taken, z = self._on_one_tree(steps[:most])
            # After a tree that lasted one step, trying for a second would most likely be wasted work.
            steps, most = steps[taken:], 1 if taken == 1 else most
        return z

    def _on_one_tree(self, steps: np.ndarray) -> tuple[int, float]:
        tree = self.builder.build(self.motion.positions[0])
        p, counters = Entries(self.p.starts, self.p.entries, self.p.coding), np.zeros(32, np.int64)
        counters[_STEPS], shares = len(steps), np.zeros(len(tree.branches) + 1)
        shared = self.builder.axes, tree, self.n, p, self.motion, self.rule, self.dof, steps, shares, counters

        def work(_: int) -> None:
            try:
                _work(*shared, node_lists(tree), aligned_empty((SCRATCH,), float32))
            except BaseException:
                counters[_ABANDONED] = 1
                raise

        try:
            self.threads.map(work, range(min(self.threads.count, len(tree.branches))))
        finally:
            counters[_ABANDONED] = 1  # after an interrupt, this ends the other threads
        if counters[_STEPS] % 2:
            self.motion.positions[0] = self.motion.positions[1]
        return int(counters[_STEPS]), float(shares[-1])


@kernel
def _work(
    axes: Any,
    tree: Tree,
    n: int,
    p: Entries,
    motion: Motion,
    rule: Accuracy,
    dof: Any,
    steps: np.ndarray,
    shares: np.ndarray,
    counters: np.ndarray,
    lists: np.ndarray,
    scratch: np.ndarray,
) -> None:
    n_branches, n_slices = len(tree.branches), len(p.starts) - 1
    build_work = _BUILD_WORK * n_slices
    # Where each phase of a step begins: fit the branches (at 0), fit the trunk, repel, sum Z, attract and move.
    trunk, repel, add, move, pieces = (
        n_branches,
        n_branches + 1,
        2 * n_branches + 1,
        2 * n_branches + 2,
        3 * n_branches + 2,
    )
    while True:
        number = increment(counters, _TAKEN, 1)
        step, piece = number // pieces, number % pieces
        phase = 0 if piece < trunk else repel if repel <= piece < add else move if piece >= move else piece
        while True:
            ready = read(counters, _DONE) >= step * pieces + phase
            if step >= read(counters, _STEPS) or read(counters, _ABANDONED):
                return
            if ready:
                break
            yield_core()

        index, positions = piece - phase, motion.positions[step & 1]
        root = tree.branches[index]
        end = root + 2 * tree.spans[root, LEAVES] - 1
        # Moving points blur the leaves. In a dense map, one wild step can make the next one quadratic.
        budget = counters[_FRESH_WORK] + 2 * build_work if step else 2**62
        if phase <= trunk:
            for k in range(end - root if phase == 0 else len(tree.trunk)):
                fit_node(axes, tree, positions, n, end - 1 - k if phase == 0 else tree.trunk[k], scratch)
        elif phase == repel:
            z, work, node, earlier = 0.0, 0, root, read(counters, _WORK)
            while node < end and earlier + work <= budget:
                if tree.spans[node, LEAVES] <= rule.group_leaves:
                    share, met = repel_group(axes, tree, n, node, rule, dof, motion.pushes, lists, scratch)
                    z, work, node = z + share, work + met, node + 2 * tree.spans[node, LEAVES] - 2
                node += 1
            shares[index] = z
            increment(counters, _WORK, work)
        elif phase == add:
            z = 1e-30
            for k in range(n_branches):
                z += shares[k]
            shares[n_branches], work, counters[_WORK] = z, counters[_WORK], 0
            if step == 0:
                counters[_FRESH_WORK] = work
            blur = work - counters[_FRESH_WORK]
            counters[_ADDED_WORK] += blur
            if work > budget:  # the step was given up, and is taken again on a new tree
                counters[_STEPS] = step
            elif (step + 2) * blur - counters[_ADDED_WORK] > build_work:  # a new tree lowers the mean cost of a step
                counters[_STEPS] = step + 1
        else:
            first, last = n_slices * index // n_branches, n_slices * (index + 1) // n_branches
            attract_and_move(axes, p, motion, step & 1, dof, steps[step], 1 / shares[n_branches], first, last)
        increment(counters, _DONE, 1)
