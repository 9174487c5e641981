"""Matrices of many files as one Dask array. Those that were loaded go to a scratch file first."""

import uuid
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import anndata
import dask.array as da
import numpy as np
import scipy.sparse as sp

from scale_tsne._engine.matrix.by_columns import by_rows
from scale_tsne._engine.matrix.containers import is_sparse, load, unwrap
from scale_tsne._engine.matrix.hdf5 import writable_hdf5
from scale_tsne._engine.matrix.rows import block_bounds
from scale_tsne._engine.matrix.stored import StoredMatrix
from scale_tsne._engine.storage.scratch import Scratch, filling


def on_disk(matrix: object, folder: Scratch) -> StoredMatrix:
    """The matrix in a file, by rows: its own if that is one. The folder lasts as long as any matrix in it."""
    source = unwrap(matrix)
    if isinstance(source, StoredMatrix) and source.form == "csc":
        source = by_rows(source, block_bounds(*source.shape), folder.path.parent)
    if isinstance(source, StoredMatrix):
        return source
    values = source.tocsr() if is_sparse(source) else np.asarray(load(source))
    with filling(folder), writable_hdf5(path := folder.path / f"{uuid.uuid4().hex}.h5") as file:
        anndata.io.write_elem(file, "X", values)
    dtype, rows = values.dtype.newbyteorder("="), range(values.shape[0])
    return StoredMatrix(path, "X", "csr" if sp.issparse(values) else "dense", dtype, values.shape, rows, None, folder)


def stack(parts: Sequence[StoredMatrix], columns: Sequence[np.ndarray] | None = None) -> da.Array:
    """The parts below each other, each with its `columns`, and zeros for -1. A chunk is a block of `as_rows`."""
    columns = [np.arange(part.shape[1]) for part in parts] if columns is None else columns
    parts = [
        part if np.array_equal(kept, np.arange(part.shape[1])) else part.take_columns(kept[kept >= 0])
        for part, kept in zip(parts, columns, strict=True)
    ]
    tops, width = [0, *accumulate(len(part.rows) for part in parts)], len(columns[0])
    sparse = any(part.sparse or part.shape[1] < width for part in parts)
    dtype, listed = np.result_type(*{part.dtype for part in parts}), [kept >= 0 for kept in columns]
    name, bounds = f"read-samples-{uuid.uuid4().hex}", block_bounds(tops[-1], width)
    graph: dict[Any, Any] = {f"source-{at}-{name}": part for at, part in enumerate(parts)}  # for sources_of
    for block, (first, last) in enumerate(pairwise(bounds)):
        reach = range(bisect_right(tops, first) - 1, bisect_left(tops, last))
        pieces = [parts[at].take(slice(max(first - tops[at], 0), last - tops[at])) for at in reach]
        graph[name, block, 0] = (partial(_read, pieces, [listed[at] for at in reach], sparse, dtype),)
    meta = sp.csr_matrix((0, 0), dtype=dtype) if sparse else np.empty((0, 0), dtype)
    return da.Array(graph, name, (tuple(np.diff(bounds).tolist()), (width,)), meta=meta)


def _read(pieces: list[StoredMatrix], listed: list[np.ndarray], sparse: bool, dtype: np.dtype) -> Any:
    blocks = [piece.read().astype(dtype, copy=False) for piece in pieces]
    if not sparse:
        return np.concatenate(blocks)
    for at, (block, mask) in enumerate(zip(map(sp.csr_matrix, blocks), listed, strict=True)):  # as scanpy wants them
        indices = block.indices if mask.all() else np.flatnonzero(mask)[block.indices]
        blocks[at] = sp.csr_matrix((block.data, indices, block.indptr), (block.shape[0], len(mask)))
    block = sp.vstack(blocks, format="csr")
    block.sort_indices()
    return block
