"""The one seam between any matrix and the pipeline: float32 row blocks whose bounds depend on the shape alone."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse as sp
from dask.delayed import Delayed

from .._runtime.executor import task


@dataclass(frozen=True)
class Rows:
    name: str
    """How messages call the matrix, such as obsm['X_pca']."""
    shape: tuple[int, int]
    blocks: list[Delayed]
    """Each gives a C-ordered float32 array or a canonical float32 csr_array, which must not be written to."""
    bounds: list[int]
    """Block b holds rows bounds[b] to bounds[b + 1]."""
    lazy: bool
    """Whether the blocks are read or computed on demand, rather than cut from the driver's memory."""
    sparse: bool


def block_bounds(n_rows: int, n_columns: int) -> list[int]:
    """8 to 64 blocks where size allows: regrouping them takes a task for each pair of blocks."""
    wanted = max(min(max(-(-n_rows // 8), 4096), 65_536), -(-n_rows // 64))
    size = max(min(wanted, 2**25 // max(n_columns, 1)), 64)
    return [*range(0, n_rows, size), n_rows]


def as_rows(matrix: Any, name: str) -> Rows:
    matrix = sp.csr_array(matrix) if sp.issparse(matrix) else np.asarray(matrix)
    bounds = block_bounds(*matrix.shape)
    blocks = [task("read-rows", as_float32, block=matrix[first:last]) for first, last in pairwise(bounds)]
    return Rows(name, matrix.shape, blocks, bounds, lazy=False, sparse=sp.issparse(matrix))


def as_float32(block: Any) -> Any:
    return sp.csr_array(block, dtype=np.float32) if sp.issparse(block) else np.ascontiguousarray(block, np.float32)
