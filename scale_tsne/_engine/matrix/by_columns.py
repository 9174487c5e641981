"""Turns a sparse matrix that can only be read by columns into a CSR scratch file, in bounded memory."""

from collections.abc import Callable
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from scale_tsne._engine.storage.scratch import filling, working_folder

from .containers import Matrix
from .scanning import Tile, column_strips, tiles
from .stored import StoredMatrix

ENTRIES_PER_STRIP = 2**22


def by_rows(matrix: Matrix, bounds: list[int], parent: Path, tick: Callable[[], None] = lambda: None) -> Matrix:
    """A CSC element, or a sparse Dask array with tall chunks, as a StoredMatrix in CSR. One piece is held at a time.

    An element that is no larger than one strip is simply loaded.
    """
    if not isinstance(matrix, StoredMatrix):
        pieces, width, columns = tiles(matrix), matrix.shape[1], None
    elif matrix.n_entries > ENTRIES_PER_STRIP:
        pieces, width, columns = column_strips(matrix, None, ENTRIES_PER_STRIP), matrix.stored_shape[1], matrix.columns
    else:
        return matrix.read()
    entry, n_entries = np.dtype([("row", np.int32), ("column", np.int32), ("value", matrix.dtype)]), 0
    with filling(scratch := working_folder(parent)), closing(pieces):  # a stopped run must not hold the file
        for tile in pieces:
            tick()
            n_entries += _deal_out(tile, bounds, entry, scratch.path)
        path = _join_bands(bounds, width, entry, n_entries, scratch.path, tick)
    return StoredMatrix(path, "X", "csr", matrix.dtype, (bounds[-1], width), range(bounds[-1]), columns, scratch)


def _deal_out(tile: Tile, bounds: list[int], entry: np.dtype, folder: Path) -> int:
    """Append a tile's entries to the files of the bands of rows that they lie in."""
    top, left, piece = tile
    piece = sp.coo_array(piece)
    order = np.argsort(piece.row, kind="stable")
    entries = np.empty(piece.nnz, entry)
    entries["row"], entries["column"] = piece.row[order] + top, piece.col[order] + left
    entries["value"] = piece.data[order]
    for band, (first, last) in enumerate(pairwise(np.searchsorted(entries["row"], bounds))):
        if last > first:
            with (folder / f"{band}.band").open("ab") as file:
                file.write(entries[first:last].tobytes())
    return len(entries)


def _join_bands(
    bounds: list[int], width: int, entry: np.dtype, n_entries: int, folder: Path, tick: Callable[[], None]
) -> Path:
    from .hdf5 import writable_hdf5

    path, written = folder / "rows.h5", 0
    with writable_hdf5(path) as file:
        data = file.create_dataset("X/data", (n_entries,), entry["value"])
        indices = file.create_dataset("X/indices", (n_entries,), np.int32)
        offsets = file.create_dataset("X/indptr", (bounds[-1] + 1,), np.int64)
        for band, (first, last) in enumerate(pairwise(bounds)):
            tick()
            spilled = folder / f"{band}.band"
            entries = np.fromfile(spilled, entry) if spilled.exists() else np.empty(0, entry)
            spilled.unlink(missing_ok=True)
            block = sp.csr_array((entries["value"], (entries["row"] - first, entries["column"])), (last - first, width))
            data[written : written + block.nnz], indices[written : written + block.nnz] = block.data, block.indices
            offsets[first : last + 1] = block.indptr.astype(np.int64) + written
            written += block.nnz
    return path
