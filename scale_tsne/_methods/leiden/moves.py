"""Nodes move to the neighbouring cluster that most raises the modularity.

Threads choose the moves of a batch of nodes from one state. One thread then makes those that still
gain, in order. So the result depends on the batches, and never on the threads.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy import uint32, uint64

from scale_tsne._engine.jit.compiling import frozen, kernel
from scale_tsne._engine.jit.lanes import prefetch
from scale_tsne._engine.runtime.threads import Threads

_BATCHES = 32  # in a sweep; few of a node's neighbours then move with it
_ENTRIES_A_TASK = 2**14
_AHEAD = 4  # nodes, whose rows are prefetched


class _State(NamedTuple):
    starts: np.ndarray
    neighbors: np.ndarray
    weights: np.ndarray
    degrees: np.ndarray
    cost: float
    """Of a pair in one cluster, over the product of their degrees."""
    within: np.ndarray
    """If it is not empty, only nodes that are alone move, and each inside its part of this."""
    labels: np.ndarray
    volumes: np.ndarray
    """Each cluster's degrees. The second half is a spare cluster for each node to be alone in."""
    marks: np.ndarray
    """The nodes to visit again; with `within`, those that are no longer alone."""


class Mover:
    """It changes `labels` in place. With `within` it refines those clusters; see `_State`."""

    def __init__(
        self,
        graph: sp.csr_array,
        degrees: np.ndarray,
        cost: float,
        labels: np.ndarray,
        within: np.ndarray | None,
    ) -> None:
        n = len(labels)
        if within is None:
            within = np.empty(0, np.int32)
        self.marks = np.zeros(n, bool)
        self.state = _State(
            starts=frozen(graph.indptr.astype(np.int64)),
            neighbors=frozen(graph.indices.astype(np.int32, copy=False)),
            weights=frozen(graph.data),
            degrees=frozen(degrees),
            cost=cost,
            within=within,
            labels=labels,
            volumes=np.bincount(labels, degrees, minlength=2 * n),
            marks=self.marks,
        )
        most_neighbors = int(np.diff(graph.indptr).max())
        self.table_size = 4 << most_neighbors.bit_length()  # a power of two, under a quarter full
        self.entries_a_node = max(graph.nnz / n, 1)

    def sweep(self, nodes: np.ndarray, threads: Threads) -> None:
        """Visit each of these nodes once."""
        targets = np.empty_like(nodes)
        leads = np.empty(len(nodes))

        def choose(some: slice, move_at_once: bool = False) -> None:
            keys = np.full(self.table_size, -1, np.int32)
            sums = np.empty(self.table_size)
            used = np.empty(self.table_size, uint32)
            _choose(
                self.state, nodes[some], move_at_once, targets[some], leads[some], keys, sums, used
            )

        n_entries = int(len(nodes) * self.entries_a_node)
        tasks_a_batch = min(n_entries // (_BATCHES * _ENTRIES_A_TASK), threads.count)
        if not tasks_a_batch:
            threads.pool.submit(choose, slice(None), move_at_once=True).result()
            return
        n_tasks = _BATCHES * tasks_a_batch
        bounds = np.arange(n_tasks + 1) * len(nodes) // n_tasks
        for first in range(0, n_tasks, tasks_a_batch):
            cuts = bounds[first : first + tasks_a_batch + 1]
            threads.map(choose, map(slice, cuts[:-1], cuts[1:]))
            _move(self.state, nodes, targets, leads, cuts[0], cuts[-1])


@kernel
def _move(
    state: _State, nodes: np.ndarray, targets: np.ndarray, leads: np.ndarray, first: int, last: int
) -> None:
    """`leads` is how much more weight joins a node to its target than to its own cluster."""
    volumes, marks, refining = state.volumes, state.marks, len(state.within) > 0
    for at in range(first, last):
        node, target = nodes[at], targets[at]
        if target < 0:
            continue
        own, degree = state.labels[node], state.degrees[node]
        gains = leads[at] > state.cost * degree * (volumes[target] - volumes[own] + degree)
        # A part is named after a node that never leaves it, and so it stays connected.
        if gains and not (refining and (marks[node] or state.labels[target] != target)):
            state.labels[node], volumes[own], volumes[target] = (
                target,
                volumes[own] - degree,
                volumes[target] + degree,
            )
            if refining:
                marks[node] = marks[target] = True
        elif not refining:
            marks[node] = True


@kernel
def _choose(
    state: _State,
    nodes: np.ndarray,
    at_once: bool,
    targets: np.ndarray,
    leads: np.ndarray,
    keys: np.ndarray,
    sums: np.ndarray,
    used: np.ndarray,
) -> None:
    """The last three are a hash table of the weight that joins a node to each cluster."""
    starts, neighbors, weights, degrees, cost, within, labels, volumes, marks = state
    mask, refining = uint32(len(keys) - 1), len(within) > 0
    for at in range(len(nodes)):
        node, count, targets[at] = uint32(nodes[at]), uint64(0), -1
        ahead = starts[nodes[min(at + _AHEAD, len(nodes) - 1)]]
        prefetch(neighbors, ahead)
        prefetch(weights, ahead)
        if refining and marks[node]:
            continue
        own, staying, price = labels[node], 0.0, cost * degrees[node]
        for entry in range(uint64(starts[node]), uint64(starts[node + 1])):
            other = uint32(neighbors[entry])
            label = labels[other]
            if label == own:
                staying += weights[entry] * (other != node)
            elif not refining or within[other] == within[node]:
                slot = uint32(label * 40503 >> 4) & mask
                while (keys[slot] != label) & (keys[slot] >= 0):
                    slot = uint32(slot + 1) & mask
                new = keys[slot] < 0
                keys[slot], sums[slot], used[count] = (
                    label,
                    (0 if new else sums[slot]) + weights[entry],
                    slot,
                )
                count += uint64(new)
        # Staying has a small lead, so that rounding moves nothing.
        best = staying - price * (volumes[own] - degrees[node]) + 1e-9 * degrees[node]
        if best < 0 and not refining and volumes[len(labels) + node] < 1e-9 * degrees[node]:
            best, targets[at], leads[at] = 0.0, len(labels) + node, -staying
        for index in range(count):
            slot = used[index]
            gain = sums[slot] - price * volumes[uint32(keys[slot])]
            if gain > best:
                best, targets[at], leads[at] = gain, keys[slot], sums[slot] - staying
            keys[slot] = -1
        if targets[at] >= 0 and not refining:
            for entry in range(uint64(starts[node]), uint64(starts[node + 1])):
                if labels[uint32(neighbors[entry])] != targets[at]:
                    marks[uint32(neighbors[entry])] = True
        if at_once:
            _move(state, nodes, targets, leads, at, at + 1)
