"""Matrices of many files as one Dask array. Those that were loaded go to a scratch file first."""

import uuid
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import replace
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


def on_disk(matrix: object, folder: Scratch, check_stop: Callable[[], None]) -> StoredMatrix:
    """The matrix in a file, by rows: its own if that is one.

    All that is written lies inside the folder, which lasts as long as any matrix in it.
    """
    check_stop()
    source = unwrap(matrix)
    if isinstance(source, StoredMatrix) and source.form == "csc":
        source = by_rows(source, block_bounds(*source.shape), folder.path, check_stop)
        if isinstance(source, StoredMatrix):
            return replace(source, keep_alive=(source.keep_alive, folder))
    if isinstance(source, StoredMatrix):
        return source
    values = source.tocsr() if is_sparse(source) else np.asarray(load(source))
    check_stop()
    path = folder.path / f"{uuid.uuid4().hex}.h5"
    with filling(folder), writable_hdf5(path) as file:
        anndata.io.write_elem(file, "X", values)
    return StoredMatrix(
        path,
        "X",
        form="csr" if sp.issparse(values) else "dense",
        dtype=values.dtype.newbyteorder("="),
        stored_shape=values.shape,
        rows=range(values.shape[0]),
        keep_alive=folder,
    )


def stack(parts: Sequence[StoredMatrix], columns: Sequence[np.ndarray] | None = None) -> da.Array:
    """The parts below each other, each with its `columns`, and zeros for -1.

    A chunk is a block of `as_rows`.
    """
    if columns is None:
        columns = [np.arange(part.shape[1]) for part in parts]
    parts = [_with_columns(part, kept) for part, kept in zip(parts, columns, strict=True)]
    is_listed = [kept >= 0 for kept in columns]
    width = len(columns[0])
    sparse = any(part.sparse or part.shape[1] < width for part in parts)
    dtype = np.result_type(*{part.dtype for part in parts})
    tops = [0, *accumulate(len(part.rows) for part in parts)]
    bounds = block_bounds(tops[-1], width)

    name = f"read-samples-{uuid.uuid4().hex}"
    # No task needs these entries. They are for sources_of.
    graph: dict[Any, Any] = {f"source-{at}-{name}": part for at, part in enumerate(parts)}
    for block, (first, last) in enumerate(pairwise(bounds)):
        pieces = []
        masks = []
        for at in range(bisect_right(tops, first) - 1, bisect_left(tops, last)):
            rows = slice(max(first - tops[at], 0), last - tops[at])
            pieces.append(parts[at].take(rows))
            masks.append(is_listed[at])
        graph[name, block, 0] = (partial(_read, pieces, masks, sparse, dtype),)
    heights = tuple(np.diff(bounds).tolist())
    meta = sp.csr_matrix((0, 0), dtype=dtype) if sparse else np.empty((0, 0), dtype)
    return da.Array(graph, name, (heights, (width,)), meta=meta)


def _with_columns(part: StoredMatrix, columns: np.ndarray) -> StoredMatrix:
    if np.array_equal(columns, np.arange(part.shape[1])):
        return part
    return part.take_columns(columns[columns >= 0])


def _read(
    pieces: list[StoredMatrix], masks: list[np.ndarray], sparse: bool, dtype: np.dtype
) -> Any:
    """One block. Each piece's mask tells which of the study's columns it has."""
    blocks = [piece.read().astype(dtype, copy=False) for piece in pieces]
    if not sparse:
        return np.concatenate(blocks)
    for at, mask in enumerate(masks):
        blocks[at] = _widened(blocks[at], mask)
    block = sp.vstack(blocks, format="csr")
    block.sort_indices()
    return block


def _widened(piece: Any, mask: np.ndarray) -> sp.csr_matrix:
    """With empty columns where the mask is False. scanpy wants a csr_matrix, and no csr_array."""
    piece = sp.csr_matrix(piece)
    indices = piece.indices if mask.all() else np.flatnonzero(mask)[piece.indices]
    return sp.csr_matrix((piece.data, indices, piece.indptr), (piece.shape[0], len(mask)))
