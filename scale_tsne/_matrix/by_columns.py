"""Turns a sparse matrix that can only be read by columns into a CSR scratch file, in bounded memory."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import scipy.sparse as sp

from .._storage.scratch import filling, working_folder
from .stored import StoredMatrix, read_compressed

if TYPE_CHECKING:
    import dask.array as da

ENTRIES_PER_STRIP = 2**22

Tile = tuple[int, int, sp.sparray | sp.spmatrix]
"""The first row and the first column of a sparse piece, and the piece."""


def stored_by_rows(
    matrix: StoredMatrix, bounds: list[int], parent: Path, tick: Callable[[], None] = lambda: None
) -> StoredMatrix | sp.csr_array:
    """A CSC element as a StoredMatrix in CSR, or as a csr_array when it is no larger than one strip."""
    with matrix.opened() as element:
        offsets = np.asarray(element["indptr"][:], np.int64)
    if offsets[-1] <= ENTRIES_PER_STRIP:
        return matrix.read()
    cuts = np.searchsorted(offsets, np.arange(ENTRIES_PER_STRIP, offsets[-1], ENTRIES_PER_STRIP))
    everything = isinstance(matrix.rows, range) and matrix.rows == range(matrix.stored_shape[0])

    def strips() -> Iterator[Tile]:
        for first, last in pairwise(np.unique([0, *cuts, matrix.stored_shape[1]]).tolist()):
            with matrix.opened() as element:
                strip = read_compressed(element, first, last, matrix.stored_shape[0], matrix.dtype).T
            yield 0, first, strip if everything else strip[np.asarray(matrix.rows)]

    converted = _convert(strips(), bounds, matrix.stored_shape[1], matrix.dtype, tick, parent)
    return replace(converted, columns=matrix.columns)


def dask_by_rows(
    matrix: "da.Array", bounds: list[int], parent: Path, tick: Callable[[], None] = lambda: None
) -> StoredMatrix:
    """A sparse Dask array with tall column chunks, as a StoredMatrix in CSR. One chunk is held at a time."""
    tops, lefts = (np.cumsum([0, *sizes]).tolist() for sizes in matrix.chunks)
    tiles = ((tops[i], lefts[j], matrix.blocks[i, j].compute()) for i, j in np.ndindex(matrix.numblocks))
    return _convert(tiles, bounds, matrix.shape[1], matrix.dtype, tick, parent)


def _convert(
    tiles: Iterable[Tile], bounds: list[int], width: int, dtype: np.dtype, tick: Callable[[], None], parent: Path
) -> StoredMatrix:
    entry, n_entries = np.dtype([("row", np.int32), ("column", np.int32), ("value", dtype)]), 0
    with filling(scratch := working_folder(parent)):
        for tile in tiles:
            tick()
            n_entries += _deal_out(tile, bounds, entry, scratch.path)
        path = _join_bands(bounds, width, entry, n_entries, scratch.path, tick)
    return StoredMatrix(path, "X", "csr", dtype, (bounds[-1], width), range(bounds[-1]), keep_alive=scratch)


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
