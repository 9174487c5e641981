"""Which search suits the data."""

from typing import NamedTuple

import numpy as np
from dask.delayed import Delayed

from .._options.maps import EUCLIDEAN_METRICS, Options
from .._runtime.executor import Executor, task
from .any_metric import search_exactly, search_pynndescent
from .found import Found
from .points import NARROW, Points
from .shards import search_buckets

SEED = 0  # neighbours depend on the data alone, so that maps with different seeds can share them
EXACT_UP_TO = 10_000  # cells
_WIDE_EXACT_WORK = 5e12  # multiplications: about as long as pynndescent takes to compile
_ANY_METRIC_EXACT_WORK = 5e10


class Method(NamedTuple):
    name: str
    dense: bool  # whether the rows are made dense


def choose_method(options: Options, shape: tuple[int, int], sparse: bool) -> Method:
    """The name follows from the shape alone, so that a sparse matrix and the equal dense one get the same map."""
    (n, d), name = shape, options.neighbors
    euclidean = options.metric in EUCLIDEAN_METRICS
    if name == "auto":
        if euclidean and d <= NARROW:
            name = "exact" if n <= EXACT_UP_TO else "buckets"
        else:
            name = (
                "exact" if n * n * d <= (_WIDE_EXACT_WORK if euclidean else _ANY_METRIC_EXACT_WORK) else "pynndescent"
            )
    small = n * d <= 2**29
    return Method(name, not sparse or d <= NARROW or name == "buckets" or (name == "exact" and small))


def find_neighbors(
    points: Points, k: int, method: str, options: Options, executor: Executor, queries: Points | None = None
) -> Found:
    """The k nearest points of each query, or of each point itself. The blocks of both may be released."""
    normalised = options.metric in EUCLIDEAN_METRICS and not points.sparse
    metric = "euclidean" if normalised else options.metric
    if method == "pynndescent":
        found = search_pynndescent(points, queries, k, metric, SEED, executor)
    elif normalised:
        found = search_buckets(points, queries, k, SEED, executor, exact=method == "exact")
    else:
        found = search_exactly(points, queries, k, metric)
    if metric == options.metric:
        return found
    parts: list[Delayed] = [task("to-angles", _angular, part) for part in found.parts]
    return found._replace(parts=parts)


def _angular(part: tuple[np.ndarray, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Between unit vectors the cosine distance is half the squared distance; scikit-learn squares it, as we do."""
    return part[0], np.square(part[1] / 2)
