"""A round of gradient steps on one tree, shared among threads that never return to Python in between.

The work is a numbered sequence of small pieces, and each thread takes the next number. A piece starts once all pieces of
the earlier phases are done. What a piece computes never depends on who takes it, so neither does the map.
"""

from typing import Any

import numpy as np
from numpy import float32

from .._affinity.graph import Joint
from .._runtime.atomics import increment, read, yield_core
from .._runtime.jit import kernel
from .._runtime.lanes import WIDTH
from .._runtime.threads import Threads
from .attraction import Entries, Motion, attract_and_move
from .repulsion import SCRATCH, Accuracy, accuracy, node_lists, repel_group
from .similarity import compiled_dof
from .tree import LEAVES, Tree, TreeBuilder, fit_node

_TAKEN, _DONE, _ABANDONED = 0, 8, 16  # a cache line apart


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
        """Take one step for each row (exaggeration, learning rate, momentum), and return Z before the last."""
        tree = self.builder.build(self.motion.positions[0])
        steps = (steps / [float(self.p.total), 1, 1]).astype(float32)
        p, counters = Entries(self.p.starts, self.p.entries, self.p.coding), np.zeros(24, np.int64)
        shares = np.zeros(len(tree.branches) + 1)

        def work(_: int) -> None:
            room = node_lists(tree), np.zeros(SCRATCH, float32)
            try:
                _work(
                    self.builder.axes, tree, self.n, p, self.motion, self.rule, self.dof, steps, shares, counters, *room
                )
            except BaseException:
                counters[_ABANDONED] = 1
                raise

        try:
            self.threads.map(work, range(min(self.threads.count, len(tree.branches))))
        finally:
            counters[_ABANDONED] = 1  # after an interrupt, this ends the other threads
        if len(steps) % 2:
            self.motion.positions[0] = self.motion.positions[1]
        return float(shares[-1])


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
    # Where each phase of a step begins: fit the branches (at 0), fit the trunk, repel, sum Z, attract and move.
    trunk, repel, add, move, pieces = (
        n_branches,
        n_branches + 1,
        2 * n_branches + 1,
        2 * n_branches + 2,
        3 * n_branches + 2,
    )
    while True:
        number = increment(counters, _TAKEN)
        step, piece = number // pieces, number % pieces
        phase = 0 if piece < trunk else repel if repel <= piece < add else move if piece >= move else piece
        if step >= len(steps):
            return
        while not read(counters, _ABANDONED) and read(counters, _DONE) < step * pieces + phase:
            yield_core()
        if read(counters, _ABANDONED):
            return

        index, positions = piece - phase, motion.positions[step & 1]
        root = tree.branches[index]
        end = root + 2 * tree.spans[root, LEAVES] - 1
        if phase <= trunk:
            for k in range(end - root if phase == 0 else len(tree.trunk)):
                fit_node(axes, tree, positions, n, end - 1 - k if phase == 0 else tree.trunk[k], scratch)
        elif phase == repel:
            share, node = 0.0, root
            while node < end:
                if tree.spans[node, LEAVES] <= rule.group_leaves:
                    share += repel_group(axes, tree, n, node, rule, dof, motion.pushes, lists, scratch)
                    node += 2 * tree.spans[node, LEAVES] - 2
                node += 1
            shares[index] = share
        elif phase == add:
            z = 1e-30
            for k in range(n_branches):
                z += shares[k]
            shares[n_branches] = z
        else:
            first, last = n_slices * index // n_branches, n_slices * (index + 1) // n_branches
            attract_and_move(axes, p, motion, step & 1, dof, steps[step], 1 / shares[n_branches], first, last)
        increment(counters, _DONE)
