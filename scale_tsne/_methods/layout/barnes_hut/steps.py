"""Gradient steps, shared among threads that never return to Python while one tree lasts.

The work is a numbered sequence of small pieces, and each thread takes the next number. A piece
starts once those of the earlier phases are done. What a piece computes never depends on who takes
it, so neither does the map.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32

from scale_tsne._engine.jit.atomics import increment, read, yield_core
from scale_tsne._engine.jit.compiling import helper, kernel, must_compile
from scale_tsne._engine.jit.lanes import WIDTH, Axes, aligned_empty
from scale_tsne._engine.runtime.threads import Threads
from scale_tsne._methods.affinities.matrices import Joint

from .attraction import Entries, Motion, StepSettings, attract_and_move
from .building import TreeBuilder
from .repulsion import SCRATCH, Accuracy, accuracy, node_lists, repel_group
from .similarity import Dof, compiled_dof
from .tree import LEAVES, Tree, fit_node

# Places in the shared counters. The busy ones lie a cache line apart.
_TAKEN, _DONE, _WORK = 0, 8, 16
_STEPS, _ABANDONED, _FRESH_WORK, _ADDED_WORK = range(24, 28)
_COUNTERS = 32
# Work is counted in meetings of a leaf and a close node.
_BUILD_WORK = 50  # what building the tree costs, for each leaf

# The phases of a step, in order.
_FIT_BRANCHES, _FIT_TRUNK, _REPEL, _SUM_UP, _MOVE = range(5)


class _Shared(NamedTuple):
    """What the threads work on while one tree lasts."""

    tree: Tree
    n: int
    p: Entries
    motion: Motion
    rule: Accuracy
    steps: np.ndarray
    phase_starts: np.ndarray  # the first piece of each phase of a step, and then their number
    z_shares: np.ndarray  # each branch's share of Z, and then Z
    counters: np.ndarray


def steps_must_compile() -> bool:
    return must_compile(_work)


def steps_can_be_cached() -> bool:
    return _work.stats.cache_path is not None


class Stepper:
    """The moving points, in the order of P's rows."""

    def __init__(self, p: Joint, start: np.ndarray, dof: float, threads: Threads) -> None:
        self.n, n_axes = start.shape
        self.p = p
        self.dof = compiled_dof(dof)
        self.threads = threads
        padded = ((self.n // WIDTH + 2) * WIDTH, n_axes)
        self.motion = Motion(
            positions=np.zeros((2, *padded), float32),
            velocity=np.zeros(padded, float32),
            gains=np.zeros(padded, float32),
            pushes=np.zeros(padded, float32),
        )
        self.positions = self.motion.positions[0, : self.n]
        self.velocity = self.motion.velocity[: self.n]
        self.gains = self.motion.gains[: self.n]
        self.pushes = self.motion.pushes[: self.n]
        self.positions[:] = start
        self.gains[:] = 1
        self.builder = TreeBuilder(self.n, n_axes, threads)

    def advance(self, steps: np.ndarray, coarse: float = 0.0, reuse: int = 1) -> float:
        """Take one step for each row of a schedule, and return the latest Z.

        A repulsion serves for `reuse` steps.
        """
        # P's weights do not sum to 1, which the exaggeration makes up for.
        steps = (steps / [float(self.p.total), 1, 1, 1]).astype(float32)
        rule = accuracy(len(self.builder.axes), coarse, reuse)
        most_on_one_tree = len(steps)
        z = 0.0
        while len(steps):
            taken, z = self._on_one_tree(steps[:most_on_one_tree], rule)
            steps = steps[taken:]
            if taken == reuse:  # the tree served only once, so trying the next twice would be waste
                most_on_one_tree = reuse
        return z

    def _on_one_tree(self, steps: np.ndarray, rule: Accuracy) -> tuple[int, float]:
        """Take as many of the steps as a new tree is good for. Gives their number, and Z."""
        tree = self.builder.build(self.motion.positions[0])
        n_branches = len(tree.branches)
        p = Entries(self.p.starts, self.p.entries, self.p.coding)
        pieces_of_phases = [n_branches, 1, n_branches, 1, n_branches]
        phase_starts = np.cumsum([0, *pieces_of_phases])
        z_shares = np.zeros(n_branches + 1)
        counters = np.zeros(_COUNTERS, np.int64)
        counters[_STEPS] = len(steps)
        shared = _Shared(
            tree, self.n, p, self.motion, rule, steps, phase_starts, z_shares, counters
        )

        def work(_: int) -> None:
            try:
                scratch = aligned_empty((SCRATCH,), float32)
                _work(self.builder.axes, self.dof, shared, node_lists(tree), scratch)
            except BaseException:
                counters[_ABANDONED] = 1
                raise

        try:
            self.threads.map(work, range(min(self.threads.count, n_branches)))
        finally:
            counters[_ABANDONED] = 1  # after an interrupt, this ends the other threads
        if counters[_STEPS] % 2:  # the last step wrote the second side
            self.motion.positions[0] = self.motion.positions[1]
        return int(counters[_STEPS]), float(z_shares[-1])


@kernel
def _work(axes: Axes, dof: Dof, shared: _Shared, lists: np.ndarray, scratch: np.ndarray) -> None:
    """One thread's loop: take the next piece, wait for its turn, and do it."""
    tree, n, motion, rule, counters = (
        shared.tree,
        shared.n,
        shared.motion,
        shared.rule,
        shared.counters,
    )
    n_branches, n_slices = len(tree.branches), len(shared.p.starts) - 1
    build_work = _BUILD_WORK * n_slices
    while True:
        step, phase, index = _next_piece(counters, shared.phase_starts)
        if step < 0:
            return
        root = tree.branches[index]
        end = root + 2 * tree.spans[root, LEAVES] - 1
        # Moving points blur the leaves. In a dense map, one wild step can make the next quadratic.
        work_limit = counters[_FRESH_WORK] + 2 * build_work if step else 2**62
        if phase < _MOVE and step % rule.reuse:
            pass  # the last step's repulsion serves again
        elif phase < _REPEL:
            for k in range(end - root if phase == _FIT_BRANCHES else len(tree.trunk)):
                node = end - 1 - k if phase == _FIT_BRANCHES else tree.trunk[k]
                fit_node(axes, tree, motion.positions[step & 1], n, node, scratch)
        elif phase == _REPEL:
            z, work, node, earlier_work = 0.0, 0, root, read(counters, _WORK)
            while node < end and earlier_work + work <= work_limit:
                if tree.spans[node, LEAVES] <= rule.group_leaves:
                    share, met = repel_group(
                        axes, tree, n, node, rule, dof, motion.pushes, lists, scratch
                    )
                    z, work, node = z + share, work + met, node + 2 * tree.spans[node, LEAVES] - 2
                node += 1
            shared.z_shares[index] = z
            increment(counters, _WORK, work)
        elif phase == _SUM_UP:
            _sum_up(shared.z_shares, counters, step, rule.reuse, work_limit, build_work)
        else:
            first, last = n_slices * index // n_branches, n_slices * (index + 1) // n_branches
            row, inverse_z = shared.steps[step], 1 / shared.z_shares[n_branches]
            move = StepSettings(row[0], row[1], row[2], row[3])
            attract_and_move(axes, shared.p, motion, step & 1, dof, move, inverse_z, first, last)
        increment(counters, _DONE, 1)


@helper
def _next_piece(counters: np.ndarray, phase_starts: np.ndarray) -> tuple[int, int, int]:
    """A piece's step, its phase and its number in that phase, once the earlier phases are done.

    Step -1 means stop.
    """
    number, pieces, phase = increment(counters, _TAKEN, 1), phase_starts[-1], 0
    step, piece = number // pieces, number % pieces
    while piece >= phase_starts[phase + 1]:
        phase += 1
    while True:
        ready = read(counters, _DONE) >= step * pieces + phase_starts[phase]
        if step >= read(counters, _STEPS) or read(counters, _ABANDONED):
            return -1, phase, 0
        if ready:
            return step, phase, piece - phase_starts[phase]
        yield_core()


@helper
def _sum_up(
    z_shares: np.ndarray,
    counters: np.ndarray,
    step: int,
    reuse: int,
    work_limit: int,
    build_work: int,
) -> None:
    """Add up Z, and decide how many steps this tree is still good for."""
    z = 1e-30
    for branch in range(len(z_shares) - 1):
        z += z_shares[branch]
    z_shares[-1], work, counters[_WORK] = z, counters[_WORK], 0
    if step == 0:
        counters[_FRESH_WORK] = work
    blur = work - counters[_FRESH_WORK]
    counters[_ADDED_WORK] += blur
    if work > work_limit:  # the step was given up, and is taken again on a new tree
        counters[_STEPS] = step
    elif (step // reuse + 2) * blur - counters[_ADDED_WORK] > build_work:
        # A new tree lowers the mean cost of a step.
        counters[_STEPS] = min(step + reuse, counters[_STEPS])
