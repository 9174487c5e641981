"""Which search suits the data."""

from functools import partial
from typing import NamedTuple

import numpy as np

from scale_tsne._engine.runtime.executor import Executor, task
from scale_tsne._options.maps import BUCKET_METRICS, EUCLIDEAN_METRICS, MapOptions

from .any_metric import DescentIndex, ExactIndex
from .found import SEED as SEED
from .found import Found, Index
from .points import ANGULAR_METRICS, NARROW, Points
from .shards import BucketIndex

EXACT_UP_TO = 10_000  # cells
_WIDE_EXACT_WORK = 5e12  # multiplications: about as long as pynndescent takes to compile
_ANY_METRIC_EXACT_WORK = 5e10
_MOST_DENSE_VALUES = 2**29  # to which wide sparse rows are expanded for an exact search


class Method(NamedTuple):
    name: str
    dense: bool  # whether the rows are made dense


def choose_method(options: MapOptions, shape: tuple[int, int], sparse: bool) -> Method:
    """The name follows from the shape alone, so that sparse and dense forms get the same map."""
    n, width = shape
    asked = options.neighbors
    name = _automatic_method(options.metric, n, width) if asked == "auto" else asked
    if not sparse or width <= NARROW or name == "buckets":
        return Method(name, dense=True)
    return Method(name, dense=name == "exact" and n * width <= _MOST_DENSE_VALUES)


def _automatic_method(metric: str, n: int, width: int) -> str:
    if metric in BUCKET_METRICS and width <= NARROW:
        return "exact" if n <= EXACT_UP_TO else "buckets"
    most_work = _WIDE_EXACT_WORK if metric in EUCLIDEAN_METRICS else _ANY_METRIC_EXACT_WORK
    return "exact" if n * n * width <= most_work else "pynndescent"


def build_index(points: Points, method: str, options: MapOptions, executor: Executor) -> Index:
    """A bucket index holds its own copy of the rows, so the caller may then let go of `points`."""
    angular = options.metric in ANGULAR_METRICS and not points.sparse  # the rows are unit vectors
    metric = "euclidean" if angular else options.metric
    index: Index
    if method == "pynndescent":
        make_exact = partial(_scanning_index, points, metric, executor, exact=True)
        index = DescentIndex(points, metric, executor, make_exact)
    else:
        index = _scanning_index(points, metric, executor, exact=method == "exact")
    return _Angles(index) if angular else index


def _scanning_index(points: Points, metric: str, executor: Executor, *, exact: bool) -> Index:
    if metric in BUCKET_METRICS and not points.sparse:
        return BucketIndex(points, executor, exact=exact, manhattan=metric == "manhattan")
    return ExactIndex(points, metric)


def find_neighbors(
    points: Points,
    k: int,
    method: str,
    options: MapOptions,
    executor: Executor,
    queries: Points | None = None,
) -> Found:
    """One search, on an index that is not needed again."""
    return build_index(points, method, options, executor).search(queries, k, executor)


class _Angles(NamedTuple):
    """An index of unit vectors, which gives cosine distances."""

    euclidean: Index

    def search(self, queries: Points | None, k: int, executor: Executor) -> Found:
        found = self.euclidean.search(queries, k, executor)
        return found._replace(parts=[task("to-angles", _angular, part) for part in found.parts])


def _angular(part: tuple[np.ndarray, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Between unit vectors the cosine distance is half the squared distance.

    scikit-learn squares it, as we do.
    """
    ids, squared = part
    return ids, np.square(squared / 2)
