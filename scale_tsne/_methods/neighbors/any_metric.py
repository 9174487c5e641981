"""Searches by any metric and on sparse rows.

The exact one takes scikit-learn's distances, and the approximate one is pynndescent's.
"""

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise
from operator import itemgetter
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import scipy.sparse as sp
from dask.delayed import Delayed

from scale_tsne._engine.jit.sort_keys import NONE
from scale_tsne._engine.matrix.containers import Block, as_dense
from scale_tsne._engine.runtime.estimate import Estimate, row_bytes
from scale_tsne._engine.runtime.executor import Executor, task
from scale_tsne._engine.runtime.memory import check_memory
from scale_tsne._errors import InputError, say

from .found import MEAN_RECALL, SEED, Found, Index
from .points import Points, stack_points

if TYPE_CHECKING:
    from pynndescent import NNDescent

_RECALL_SAMPLE = 100
_LOW_RECALL = 0.8  # below this it searches further, and then aims as the buckets do
# pynndescent follows the candidates that lie up to this share beyond the farthest neighbour so far.
_USUAL_EPSILON = 0.1
_WIDER_EPSILONS = (0.2, 0.3)
_DISTANCES_A_TASK = 2**23  # of the exact search
_VALUES_AT_ONCE = 2**24  # of the searched rows, which may have to be made dense
_QUERIES_A_TASK = 2048  # of pynndescent
_GRAPH_NEIGHBORS = 30  # in its index
_COMPILER_BYTES = 300e6
_GRAPH_BYTES_A_CELL = 2000
_SPARSE_METRICS = ("euclidean", "cosine", "manhattan")  # scikit-learn needs dense rows for others
_BOOLEAN_METRICS = ("jaccard", "dice", "rogerstanimoto", "russellrao", "sokalsneath", "yule")
# Numba's workqueue layer aborts when two threads enter parallel kernels, and all queries of
# an index write to one workspace.
_ONE_AT_A_TIME = threading.Lock()


class ExactIndex:
    def __init__(self, points: Points, metric: str) -> None:
        self.points = points
        self.metric = metric
        self.whole = task("stack-rows", stack_points, points.blocks)

    def search(self, queries: Points | None, k: int, executor: Executor) -> Found:
        n = len(self.points)
        asking = self.points if queries is None else queries
        size = max(_DISTANCES_A_TASK // n, 1)
        parts, bounds = _in_parts(
            asking, size, _exact, self.whole, skip_own=queries is None, k=k, metric=self.metric
        )
        return Found(parts, bounds, np.arange(len(asking)), np.arange(n), "exact", 1.0, self)


class _Effort(NamedTuple):
    epsilon: float
    recall: float


class DescentIndex:
    """pynndescent's, which is built in one task, and queried in chunks.

    Where it finds too few neighbours however far it searches, `make_exact` gives another.
    """

    def __init__(
        self, points: Points, metric: str, executor: Executor, make_exact: Callable[[], Index]
    ) -> None:
        self.points = points
        self.metric = metric
        self._exact = cache(make_exact)
        self._effort_for: dict[int, _Effort | None] = {}  # by the number of neighbours
        self.whole = task("stack-rows", stack_points, points.blocks)
        if executor.run.client is None:
            # It holds three copies of the rows and its graph, and cannot spill.
            n = len(points)
            size = _COMPILER_BYTES + n * (3 * row_bytes(n, points.width) + _GRAPH_BYTES_A_CELL)
            check_memory(n, lambda *_: Estimate.of(size), replace(executor.run))
        building = task("build-index", _build, self.whole, metric=metric)
        note = "building pynndescent's index; it compiles first, which can take minutes"
        (self.index,) = executor.keep([building], (0, 15), note)

    def search(self, queries: Points | None, k: int, executor: Executor) -> Found:
        if k not in self._effort_for:
            self._effort_for[k] = self._choose_effort(k, executor)
        effort = self._effort_for[k]
        if effort is None:
            return self._exact().search(queries, k, executor)
        asking = self.points if queries is None else queries
        skip_own = queries is None
        query = partial(_query, epsilon=effort.epsilon)
        parts, bounds = _in_parts(
            asking, _QUERIES_A_TASK, query, self.index, skip_own=skip_own, k=k, metric=self.metric
        )
        query_order = np.arange(len(asking))
        order = np.arange(len(self.points))
        return Found(parts, bounds, query_order, order, "pynndescent", effort.recall, self)

    def _choose_effort(self, k: int, executor: Executor) -> _Effort | None:
        """The least that finds enough of a sample's true neighbours, or None if none does."""
        checked = self.points.sample(_RECALL_SAMPLE, SEED + 1)
        rows = self.points.take(checked)

        def neighbors_by(search: Callable[..., object], source: Delayed) -> np.ndarray:
            finding = task(
                "check-recall", search, rows, source, own=checked, k=k, metric=self.metric
            )
            ((ids, _),) = executor.compute([finding], (15, 20), "measuring recall")
            return ids

        true_ids = neighbors_by(_exact, self.whole)
        for epsilon in (_USUAL_EPSILON, *_WIDER_EPSILONS):
            found_ids = neighbors_by(partial(_query, epsilon=epsilon), self.index)
            pairs = zip(true_ids, found_ids, strict=True)
            recall = float(np.mean([np.isin(true, found).mean() for true, found in pairs]))
            aim = _LOW_RECALL if epsilon == _USUAL_EPSILON else MEAN_RECALL
            if recall >= aim:
                return _Effort(epsilon, recall)
        say(f"pynndescent finds only {recall:.0%} of the true neighbours, so the search is exact")
        return None


def _in_parts(
    asking: Points,
    size: int,
    search: Callable[..., object],
    source: Delayed,
    *,
    skip_own: bool,
    k: int,
    metric: str,
) -> tuple[list[Delayed], np.ndarray]:
    """A task for each run of `size` queries within a block, and where the runs begin."""
    parts = []
    bounds = []
    for block, (offset, end) in zip(asking.blocks, pairwise(asking.bounds), strict=True):
        for first in range(offset, end, size):
            last = min(first + size, end)
            rows = task("pick-rows", itemgetter(slice(first - offset, last - offset)), block)
            own = np.arange(first, last) if skip_own else None
            parts.append(task("search", search, rows, source, own=own, k=k, metric=metric))
            bounds.append(first)
    return parts, np.array([*bounds, len(asking)])


def nearest_of(
    distances: np.ndarray, ids: np.ndarray, own: np.ndarray | None, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's k nearest candidates but its own, as `Found` has them. An id of -1 is none."""
    squared = np.minimum(np.square(distances, dtype=np.float64), 3e38).astype(np.float32)
    absent = np.isnan(squared) | (ids < 0)
    if own is not None:
        absent |= ids == own[:, None]
    # A key sorts by its upper half: first that is the distance, and then the id.
    bits = np.where(absent, np.float32(np.inf), squared).view(np.uint32).astype(np.uint64)
    keys = bits << 32 | np.where(absent, NONE, ids).astype(np.uint64)
    keys = np.partition(keys, k - 1, axis=1)[:, :k]
    keys = np.sort(keys << 32 | keys >> 32, axis=1)
    return (keys >> 32).astype(np.uint32), keys.astype(np.uint32).view(np.float32)


def _exact(
    rows: Block, whole: Block, own: np.ndarray | None, k: int, metric: str
) -> tuple[np.ndarray, np.ndarray]:
    from sklearn.metrics import pairwise_distances

    if metric == "haversine" and rows.shape[1] != 2:
        raise InputError(
            f"`metric='haversine'` needs two columns, latitude and longitude, not {rows.shape[1]}."
        )
    n, width = whole.shape
    step = max(_VALUES_AT_ONCE // width, 1)
    rows = _for_scikit_learn(rows, metric)
    blocks = [
        pairwise_distances(rows, _for_scikit_learn(whole[at : at + step], metric), metric=metric)
        for at in range(0, n, step)
    ]
    distances = np.hstack(blocks)
    # A distance that is undefined, as between two empty rows, counts as the largest.
    distances[np.isnan(distances)] = np.nanmax(distances, initial=1)
    return nearest_of(distances, np.arange(n)[None], own, k)


def _for_scikit_learn(rows: Block, metric: str) -> Block:
    if metric not in _SPARSE_METRICS:
        rows = as_dense(rows)
    return rows != 0 if metric in _BOOLEAN_METRICS else rows


def _for_pynndescent(rows: Block) -> Block:
    return sp.csr_matrix(rows, copy=True) if sp.issparse(rows) else np.array(rows)


def _build(whole: Block, metric: str) -> "NNDescent":
    from pynndescent import NNDescent

    with _ONE_AT_A_TIME:
        index = NNDescent(
            _for_pynndescent(whole),
            metric=metric,
            n_neighbors=min(_GRAPH_NEIGHBORS, whole.shape[0] - 1),
            random_state=SEED,
            n_jobs=1,  # its graph varies with the number of threads
        )
        index.prepare()
    return index


def _query(
    rows: Block, index: "NNDescent", own: np.ndarray | None, k: int, metric: str, epsilon: float
) -> tuple[np.ndarray, np.ndarray]:
    wanted = k if own is None else k + 1
    with _ONE_AT_A_TIME:
        ids, distances = index.query(_for_pynndescent(rows), k=wanted, epsilon=epsilon)
        return nearest_of(distances, ids.astype(np.int64), own, k)
