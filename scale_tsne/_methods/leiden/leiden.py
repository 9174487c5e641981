"""Leiden (Traag et al. 2019): move nodes, split the clusters into connected parts, and go on with those as nodes."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
import scipy.sparse as sp

from scale_tsne._engine.matrix.stacking import stack_rows
from scale_tsne._engine.runtime.threads import Threads

from .moves import Mover

_MOST_SWEEPS, _MOST_ITERATIONS = 100, 100
_RUN = 16  # nodes that are visited one after another, since their rows lie together
_ENTRIES_A_TASK = 2**19


def leiden(
    graph: sp.csr_array, resolution: float, n_iterations: int, seed: int, threads: Threads, tick: Callable[[int], None]
) -> tuple[np.ndarray, float]:
    """Each node's cluster, the largest first, and their modularity. The graph is symmetric, with weights in float32.

    With -1 iterations it goes on until one gains nothing. `tick` is often told how many are done.
    """
    degrees, rng = (graph @ np.ones(graph.shape[0], np.float32)).astype(np.float64), np.random.default_rng(seed)
    total, labels, modularity = degrees.sum() or 1.0, np.arange(len(degrees), dtype=np.int32), -np.inf
    for done in range(_MOST_ITERATIONS if n_iterations < 0 else n_iterations):
        labels, among = _iterate(graph, degrees, resolution / total, labels, rng, threads, lambda: tick(done))  # noqa: B023
        shares, before = np.bincount(labels, degrees) / total, modularity
        modularity = float(among.diagonal().sum(dtype=np.float64) / total - resolution * np.square(shares).sum())
        if n_iterations < 0 and modularity < before + 1e-5:
            break
    return np.argsort(np.argsort(-np.bincount(labels), kind="stable"))[labels], modularity


def _iterate(
    graph: sp.csr_array,
    degrees: np.ndarray,
    cost: float,
    labels: np.ndarray,
    rng: np.random.Generator,
    threads: Threads,
    tick: Callable[[], None],
) -> tuple[np.ndarray, sp.csr_array]:
    """Better clusters, and the graph of those. Each is one node of the last level, and so is connected."""
    whole, node_of = graph, np.arange(len(labels), dtype=np.int32)
    while True:
        nodes = order = _shuffled(len(labels), rng)
        mover = Mover(graph, degrees, cost, labels, None)
        for _ in range(_MOST_SWEEPS):
            tick()
            mover.sweep(nodes, threads)
            nodes, mover.marks[:] = order[mover.marks[order]], False
            if not len(nodes):
                break
        del mover
        parts = np.arange(len(labels), dtype=np.int32)
        Mover(graph, degrees, cost, parts, labels).sweep(_shuffled(len(labels), rng), threads)
        if (parts := _renumbered(parts)).max() == len(parts) - 1:
            break
        node_of, degrees = parts[node_of], np.bincount(parts, degrees)
        if 2 * graph.nnz > whole.nnz:  # two such levels would not fit beside the whole graph
            del graph
            graph = _merged(whole, node_of, threads)
        else:
            graph = _merged(graph, parts, threads)
        labels, before = np.empty(len(degrees), np.int32), labels
        labels[parts] = _renumbered(before)
    return parts[node_of], graph


def _shuffled(n: int, rng: np.random.Generator) -> np.ndarray:
    run = _RUN if n > 2**15 else 1
    nodes = (rng.permutation(-(-n // run)).astype(np.int32)[:, None] * run + np.arange(run, dtype=np.int32)).ravel()
    return nodes[nodes < n]


def _renumbered(labels: np.ndarray) -> np.ndarray:
    return (np.cumsum(np.bincount(labels) > 0, dtype=np.int32) - 1)[labels]


def _merged(graph: sp.csr_array, parts: np.ndarray, threads: Threads) -> sp.csr_array:
    """The graph whose nodes are the parts."""
    n, count = len(parts), int(parts.max()) + 1
    members = sp.csc_array((np.ones(n, np.float32), parts, np.arange(n + 1, dtype=np.int32)), (count, n)).tocsr()
    cuts = np.unique(np.searchsorted(members.indptr, np.linspace(0, n, 2 + graph.nnz // max(_ENTRIES_A_TASK, count))))

    def merge(span: tuple[int, int]) -> sp.csr_array:
        some = members[slice(*span)]
        rows = graph[some.indices]
        adding = sp.csr_array((some.data, np.arange(some.nnz, dtype=np.int32), some.indptr), (some.shape[0], some.nnz))
        return adding @ sp.csr_array((rows.data, parts.take(rows.indices), rows.indptr), (some.nnz, count))

    return sp.csr_array(stack_rows(threads.stream(merge, pairwise(cuts)), count, graph.nnz))
