"""The private parts of anndata that have no public counterpart. No other file uses any."""

import numpy as np
import pandas as pd
from anndata import AnnData

from .objects import quietly


def viewed(view: AnnData) -> tuple[AnnData, np.ndarray, np.ndarray]:
    """The object that a view looks at, and the numbers of the rows and columns that it shows."""
    parent = view._adata_ref
    rows = np.arange(parent.n_obs)[view._oidx].ravel()
    columns = np.arange(parent.n_vars)[view._vidx].ravel()
    return parent, rows, columns


def become(adata: AnnData, other: AnnData) -> None:
    """Give `adata` the contents of `other`, which is used up.

    scanpy's filters work in place by the same call.
    """
    index = other.obs.index
    numbered = pd.api.types.is_integer_dtype(index)
    if numbered:  # anndata would turn each row number into a string
        other.obs.index = pd.Index(np.full(len(index), "", object), object)
    with quietly():
        adata._init_as_actual(other)
    if numbered:
        adata.obs.index = index
