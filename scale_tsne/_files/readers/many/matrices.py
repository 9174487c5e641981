"""Matrices of many files as one Dask array. Those that were loaded go to a scratch file first."""

import uuid
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import anndata
import dask.array as da
import numpy as np
import scipy.sparse as sp

from ...._matrix.by_columns import stored_by_rows
from ...._matrix.containers import load, unwrap
from ...._matrix.hdf5 import writable_hdf5
from ...._matrix.rows import block_bounds
from ...._matrix.stored import StoredMatrix
from ...._storage.scratch import Scratch, filling, scratch_parent, working_folder


class Spill:
    """Puts matrices on disk by rows. Its folder is made on first use, and lasts as long as any of them."""

    def __init__(self, parent: Path | None) -> None:
        self.parent = scratch_parent(parent)
        self.folder: Scratch | None = None

    def on_disk(self, matrix: Any) -> StoredMatrix:
        matrix = unwrap(matrix)
        if isinstance(matrix, StoredMatrix) and matrix.form == "csc":
            matrix = stored_by_rows(matrix, block_bounds(*matrix.shape), self.parent)
        if isinstance(matrix, StoredMatrix):
            return matrix
        matrix = matrix.tocsr() if sp.issparse(matrix) else np.asarray(load(matrix))
        self.folder = self.folder or working_folder(self.parent)
        with filling(self.folder), writable_hdf5(path := self.folder.path / f"{uuid.uuid4().hex}.h5") as file:
            anndata.io.write_elem(file, "X", matrix)
        form: Any = "csr" if sp.issparse(matrix) else "dense"
        dtype = matrix.dtype.newbyteorder("=")
        return StoredMatrix(path, "X", form, dtype, matrix.shape, range(matrix.shape[0]), keep_alive=self.folder)

    def discard(self) -> None:
        if self.folder is not None:
            self.folder.remove()


def stack(parts: Sequence[StoredMatrix], columns: Sequence[np.ndarray | None] | None = None) -> da.Array:
    """The parts below each other, each with its `columns`. A chunk is a block of `as_rows`, and read once."""
    if columns is not None:
        parts = [part if kept is None else part.take_columns(kept) for part, kept in zip(parts, columns, strict=True)]
    tops, width = [0, *accumulate(len(part.rows) for part in parts)], parts[0].shape[1]
    sparse, dtype = any(part.sparse for part in parts), np.result_type(*{part.dtype for part in parts})
    name, bounds = f"read-samples-{uuid.uuid4().hex}", block_bounds(tops[-1], width)
    graph: dict[Any, Any] = {f"source-{at}-{name}": part for at, part in enumerate(parts)}  # for sources_of
    for block, (first, last) in enumerate(pairwise(bounds)):
        reach = range(bisect_right(tops, first) - 1, bisect_left(tops, last))
        pieces = [parts[at].take(slice(max(first - tops[at], 0), last - tops[at])) for at in reach]
        graph[name, block, 0] = (partial(_read, pieces, sparse, dtype),)
    meta = sp.csr_matrix((0, 0), dtype=dtype) if sparse else np.empty((0, 0), dtype)
    return da.Array(graph, name, (tuple(np.diff(bounds).tolist()), (width,)), meta=meta)


def _read(pieces: list[StoredMatrix], sparse: bool, dtype: np.dtype) -> Any:
    blocks = [piece.read().astype(dtype, copy=False) for piece in pieces]
    if not sparse:
        return np.concatenate(blocks)
    block = sp.vstack([sp.csr_matrix(block) for block in blocks], format="csr")  # scanpy takes no sparse arrays
    block.sort_indices()
    return block
