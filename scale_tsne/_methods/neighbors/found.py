"""What every kind of search offers, and what it returns."""

from typing import NamedTuple, Protocol

import numpy as np
from dask.delayed import Delayed

from scale_tsne._engine.jit.sort_keys import NONE
from scale_tsne._engine.runtime.executor import Executor

from .points import Points

SEED = 0  # neighbours depend on the data alone, so that maps with different seeds can share them
MEAN_RECALL = 0.95  # the aim for the mean over cells


class Found(NamedTuple):
    parts: list[Delayed]
    """Each gives (ids, squared distances) for a run of queries.

    A row is in no special order, but its empty places come last, and NONE marks them.
    """
    bounds: np.ndarray
    """Where each part begins."""
    query_order: np.ndarray
    """The query at each place."""
    order: np.ndarray
    """The row that each id stands for."""
    method: str
    recall: float
    """The share of the true neighbours that are found, measured on a sample."""
    held: object = None
    """The kept results that the parts read, which workers drop once the driver lets go of them."""


class Index(Protocol):
    """Points made ready to be searched, any number of times."""

    def search(self, queries: Points | None, k: int, executor: Executor) -> Found:
        """The k nearest points of each query, or of each point itself."""


def filled(ids: np.ndarray) -> np.ndarray:
    """The ids, with each row's first in its empty places."""
    return np.where(ids == NONE, ids[:, :1], ids)
