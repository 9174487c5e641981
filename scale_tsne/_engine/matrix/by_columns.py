"""Turns a sparse matrix that is read by columns into a CSR scratch file, in bounded memory."""

import tempfile
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from scale_tsne._engine.runtime.run import Run
from scale_tsne._engine.storage.scratch import Scratch, filling, working_folder

from .blocks import block_bounds
from .containers import Matrix
from .scanning import Tile, Tiles, column_strips, tiles
from .stored import StoredMatrix

ENTRIES_PER_STRIP = 2**22


def turned(matrix: Matrix, run: Run, stage: str) -> Matrix:
    """`by_rows`, in the run's scratch folder and with its progress."""

    def tick() -> None:
        run.raise_if_stopped()
        run.report(stage, 0, 100, note="converting columns to rows")

    return by_rows(matrix, run.scratch_parent, tick)


def by_rows(matrix: Matrix, parent: Path, tick: Callable[[], None]) -> Matrix:
    """A CSC element, or a sparse Dask array with tall chunks, as a StoredMatrix in CSR.

    One piece is held at a time. An element that is no larger than one strip is simply loaded.
    """
    if isinstance(matrix, StoredMatrix):
        if matrix.n_entries <= ENTRIES_PER_STRIP:
            return matrix.read()
        pieces = column_strips(matrix, None, ENTRIES_PER_STRIP)
        width = matrix.stored_shape[1]
        columns = matrix.columns  # all are rewritten, and these are chosen again
    else:
        pieces = tiles(matrix)
        width = matrix.shape[1]
        columns = None

    shape = matrix.shape[0], width
    rows = file_of_rows(pieces, shape, matrix.dtype, working_folder(parent), tick)
    return replace(rows, columns=columns)


def file_of_rows(
    pieces: Tiles,
    shape: tuple[int, int],
    dtype: np.dtype,
    scratch: Scratch,
    tick: Callable[[], None],
) -> StoredMatrix:
    """The sum of sparse pieces that come in any order."""
    height, width = shape
    bounds = block_bounds(height, width)
    entry_type = np.dtype([("row", np.int32), ("column", np.int32), ("value", dtype)])
    n_entries = 0
    with filling(scratch), closing(pieces):  # a stopped run must not hold the file
        folder = Path(tempfile.mkdtemp(dir=scratch.path))
        for tile in pieces:
            tick()
            n_entries += _append_to_bands(tile, bounds, entry_type, folder)
        path = _join_bands(bounds, width, entry_type, n_entries, folder, tick)
    return StoredMatrix(
        path=path,
        element="X",
        form="csr",
        dtype=dtype,
        stored_shape=shape,
        rows=range(height),
        keep_alive=scratch,
        n_entries=n_entries,
    )


def _append_to_bands(tile: Tile, bounds: list[int], entry_type: np.dtype, folder: Path) -> int:
    """Append a tile's entries to the files of the bands of rows that they lie in; count them."""
    top, left, piece = tile
    piece = sp.csr_array(piece).tocoo(copy=False)  # in the order of the rows
    entries = np.empty(piece.nnz, entry_type)
    entries["row"] = piece.row + top
    entries["column"] = piece.col + left
    entries["value"] = piece.data
    cuts = np.searchsorted(piece.row, np.subtract(bounds, top))
    for band, (first, last) in enumerate(pairwise(cuts)):
        if last > first:
            with _band_file(folder, band).open("ab") as file:
                file.write(entries[first:last].data)
    return len(entries)


def _join_bands(
    bounds: list[int],
    width: int,
    entry_type: np.dtype,
    n_entries: int,
    folder: Path,
    tick: Callable[[], None],
) -> Path:
    from .hdf5 import writable_hdf5

    path = folder / "rows.h5"
    with writable_hdf5(path) as file:
        data = file.create_dataset("X/data", (n_entries,), entry_type["value"])
        indices = file.create_dataset("X/indices", (n_entries,), np.int32)
        offsets = file.create_dataset("X/indptr", (bounds[-1] + 1,), np.int64)
        written = 0
        for band, (first, last) in enumerate(pairwise(bounds)):
            tick()
            block = _take_band(_band_file(folder, band), entry_type, range(first, last), width)
            data[written : written + block.nnz] = block.data
            indices[written : written + block.nnz] = block.indices
            offsets[first : last + 1] = block.indptr.astype(np.int64) + written
            written += block.nnz
    return path


def _take_band(file: Path, entry_type: np.dtype, rows: range, width: int) -> sp.csr_array:
    """Read a band's file, and delete it. A band without entries has none."""
    entries = np.fromfile(file, entry_type) if file.exists() else np.empty(0, entry_type)
    file.unlink(missing_ok=True)
    coordinates = (entries["row"] - rows.start, entries["column"])
    return sp.csr_array((entries["value"], coordinates), (len(rows), width))


def _band_file(folder: Path, band: int) -> Path:
    return folder / f"{band}.band"
