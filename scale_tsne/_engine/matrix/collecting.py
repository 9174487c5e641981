"""A result with a row for each cell: in memory, or in a scratch file if the budget is too small."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from scale_tsne._engine.runtime.memory import budget
from scale_tsne._engine.runtime.run import Run
from scale_tsne._engine.storage.scratch import filling, working_folder

from .containers import Matrix, as_dask, as_dense, load, take_rows, unwrap
from .stored import StoredMatrix

CELLS_AT_ONCE = 2**14
_PIECES_PER_READ = 8


def collect(parts: Iterable[np.ndarray], shape: tuple[int, ...], run: Run) -> Matrix:
    """The parts, one below the other, in float32.

    That is an array, or a Dask array whose file goes when nothing refers to it.
    """
    if _belongs_on_disk(shape, run):
        return _collect_in_file(parts, shape, run)
    values = np.empty(shape, np.float32)
    first = 0
    for part in parts:
        values[first : first + len(part)] = part
        first += len(part)
    return values


def _belongs_on_disk(shape: tuple[int, ...], run: Run) -> bool:
    if run.spill is not None:
        return True
    if run.client is not None and run.scratch is None:
        return False  # workers seldom see a folder that nobody chose for them
    n_bytes = np.dtype(np.float32).itemsize * shape[0] * shape[1]
    return n_bytes > budget(run) // 4


def _collect_in_file(parts: Iterable[np.ndarray], shape: tuple[int, ...], run: Run) -> Matrix:
    import h5py

    scratch = working_folder(run.scratch_parent)
    path = scratch.path / "rows.h5"
    with h5py.File(path, "w") as file:
        rows = file.create_dataset("rows", shape, np.float32)
        rows[0] = 0  # makes room for all the values, in the order that they have in memory
        start = rows.id.get_offset()
    with path.open("r+b", buffering=0) as plain:  # HDF5 does not survive a full disk
        plain.seek(start)
        for part in parts:
            with filling(scratch):
                np.asarray(part, np.float32).tofile(plain)
    with h5py.File(path) as file:
        stored = StoredMatrix.describe(path, file["rows"])
    return as_dask(replace(stored, keep_alive=scratch))


def pieces(matrix: Matrix) -> Iterator[tuple[slice, np.ndarray]]:
    """Runs of rows, dense and in float32.

    They are the same wherever the matrix lies, so sums over them are too.
    """
    matrix = unwrap(matrix)
    rows_per_read = _PIECES_PER_READ * CELLS_AT_ONCE
    for top in range(0, matrix.shape[0], rows_per_read):
        block = load(take_rows(matrix, slice(top, top + rows_per_read)))
        block = np.asarray(as_dense(block), np.float32)
        for first in range(0, len(block), CELLS_AT_ONCE):
            piece = block[first : first + CELLS_AT_ONCE]
            yield slice(top + first, top + first + len(piece)), piece
