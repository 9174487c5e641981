"""What every search returns."""

from typing import NamedTuple

import numpy as np
from dask.delayed import Delayed

from .scan import NONE


class Found(NamedTuple):
    parts: list[Delayed]
    """Each gives (ids, squared distances) for a run of queries. Ids ascend in a row; NONE marks an empty place."""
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
    """The kept results that the parts read. Workers drop those as soon as nothing on the driver refers to them."""


def filled(ids: np.ndarray) -> np.ndarray:
    """The ids, with each row's first in its empty places."""
    return np.where(ids == NONE, ids[:, :1], ids)
