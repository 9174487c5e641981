"""Searches by any metric and on sparse rows: exact with scikit-learn's distances, or approximate with pynndescent."""

import threading
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from operator import itemgetter
from typing import TYPE_CHECKING

import numpy as np
import scipy.sparse as sp
from dask.delayed import Delayed

from scale_tsne._engine.jit.sort_keys import NONE
from scale_tsne._engine.matrix.containers import Block, as_dense
from scale_tsne._engine.runtime.estimate import Estimate, row_bytes
from scale_tsne._engine.runtime.executor import Executor, task
from scale_tsne._engine.runtime.memory import check_memory
from scale_tsne._errors import InputError, warn

from .found import SEED, Found
from .points import Points, stack

if TYPE_CHECKING:
    from pynndescent import NNDescent

_RECALL_SAMPLE = 100
_COMPILER, _GRAPH_OF_A_CELL = 300e6, 2000  # bytes
_BOOLEAN = ("jaccard", "dice", "rogerstanimoto", "russellrao", "sokalsneath", "yule")
_ONE_AT_A_TIME = threading.Lock()  # Numba's workqueue layer aborts when two threads enter parallel kernels


class ExactIndex:
    def __init__(self, points: Points, metric: str) -> None:
        self.points, self.metric, self.whole = points, metric, task("stack-rows", stack, points.blocks)

    def search(self, queries: Points | None, k: int, executor: Executor) -> Found:
        asking, size = self.points if queries is None else queries, max(2**23 // len(self.points), 1)
        parts, bounds = _in_parts(asking, size, queries is None, _exact, self.whole, k=k, metric=self.metric)
        return Found(parts, bounds, np.arange(len(asking)), np.arange(len(self.points)), "exact", 1.0, self)


class DescentIndex:
    """pynndescent's, which is built in one task, and queried in chunks."""

    def __init__(self, points: Points, metric: str, executor: Executor) -> None:
        self.points, self.metric, self.whole = points, metric, task("stack-rows", stack, points.blocks)
        if executor.run.client is None:  # it holds three copies of the rows and its graph, and cannot spill
            size = _COMPILER + len(points) * (3 * row_bytes(len(points), points.width) + _GRAPH_OF_A_CELL)
            check_memory(len(points), lambda *_: Estimate.of(size), replace(executor.run))
        note = "building pynndescent's index; it compiles first, which can take minutes"
        (self.index,) = executor.keep([task("build-index", _build, self.whole, metric=metric)], (0, 15), note)

    def search(self, queries: Points | None, k: int, executor: Executor) -> Found:
        points, common = self.points, {"k": k, "metric": self.metric}
        asking, checked = points if queries is None else queries, points.sample(_RECALL_SAMPLE, SEED + 1)
        sides = ((_query, self.index), (_exact, self.whole))
        tasks = [
            task("check-recall", how, points.take(checked), source, own=checked, **common) for how, source in sides
        ]
        (found, _), (true, _) = executor.compute(tasks, (15, 20), "measuring recall")
        recall = float(np.mean([np.isin(a, b).mean() for a, b in zip(true, found, strict=True)]))
        if recall < 0.8:
            warn(
                f"pynndescent finds {recall:.0%} of the true neighbours. Use fewer dimensions, or `neighbors='exact'`."
            )
        parts, bounds = _in_parts(asking, 2048, queries is None, _query, self.index, **common)
        return Found(parts, bounds, np.arange(len(asking)), np.arange(len(points)), "pynndescent", recall, self)


def _in_parts(
    asking: Points, size: int, skip_own: bool, search: Callable[..., object], source: Delayed, **constants: object
) -> tuple[list[Delayed], np.ndarray]:
    parts, bounds = [], []
    for block, (offset, end) in zip(asking.blocks, pairwise(asking.bounds), strict=True):
        for first in range(offset, end, size):
            own = np.arange(first, min(first + size, end))
            rows = task("pick-rows", itemgetter(slice(first - offset, first - offset + size)), block)
            parts.append(task("search", search, rows, source, own=own if skip_own else None, **constants))
            bounds.append(first)
    return parts, np.array([*bounds, len(asking)])


def nearest_of(distances: np.ndarray, ids: np.ndarray, own: np.ndarray | None, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's k nearest candidates but its own, in the form that Found describes. An id of -1 is no candidate."""
    squared = np.minimum(np.square(distances, dtype=np.float64), 3e38).astype(np.float32)
    absent = np.isnan(squared) | (ids < 0) | (False if own is None else ids == own[:, None])
    bits = np.where(absent, np.float32(np.inf), squared).view(np.uint32).astype(np.uint64)
    keys = np.partition(bits << 32 | np.where(absent, NONE, ids).astype(np.uint64), k - 1, axis=1)[:, :k]
    keys = np.sort(keys << 32 | keys >> 32, axis=1)
    return (keys >> 32).astype(np.uint32), keys.astype(np.uint32).view(np.float32)


def _exact(rows: Block, whole: Block, own: np.ndarray | None, k: int, metric: str) -> tuple[np.ndarray, np.ndarray]:
    from sklearn.metrics import pairwise_distances

    def usable(block: Block) -> Block:
        block = block if metric in ("euclidean", "cosine", "manhattan") else as_dense(block)
        return block != 0 if metric in _BOOLEAN else block

    if metric == "haversine" and rows.shape[1] != 2:
        raise InputError(f"`metric='haversine'` needs two columns, latitude and longitude, not {rows.shape[1]}.")
    step, rows = max(2**24 // whole.shape[1], 1), usable(rows)
    blocks = [
        pairwise_distances(rows, usable(whole[i : i + step]), metric=metric) for i in range(0, whole.shape[0], step)
    ]
    # A distance that is undefined, as between two empty rows, counts as the largest.
    distances = np.hstack(blocks)
    distances[np.isnan(distances)] = np.nanmax(distances, initial=1)
    return nearest_of(distances, np.arange(whole.shape[0])[None], own, k)


def _for_pynndescent(rows: Block) -> Block:
    return sp.csr_matrix(rows, copy=True) if sp.issparse(rows) else np.array(rows)


def _build(whole: Block, metric: str) -> "NNDescent":
    from pynndescent import NNDescent

    with _ONE_AT_A_TIME:
        # On one thread, since its graph varies with their number.
        options = {"n_neighbors": min(30, whole.shape[0] - 1), "random_state": SEED, "n_jobs": 1}
        index = NNDescent(_for_pynndescent(whole), metric=metric, **options)
        index.prepare()
    return index


def _query(
    rows: Block, index: "NNDescent", own: np.ndarray | None, k: int, metric: str
) -> tuple[np.ndarray, np.ndarray]:
    ids, distances = index.query(_for_pynndescent(rows), k=k + (own is not None))
    return nearest_of(distances, ids.astype(np.int64), own, k)
