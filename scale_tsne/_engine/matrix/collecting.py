"""A result with a row for each cell: in memory, or in a scratch file if the budget cannot hold it."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from scale_tsne._engine.runtime.memory import budget
from scale_tsne._engine.runtime.run import Run
from scale_tsne._engine.storage.scratch import filling, working_folder

from .containers import Matrix, as_dask, as_dense, load, take_rows, unwrap
from .stored import StoredMatrix

CELLS_AT_ONCE = 2**14


def collect(parts: Iterable[np.ndarray], shape: tuple[int, ...], run: Run) -> Matrix:
    """The parts, one below the other, as an array; or as a Dask array, whose file goes when nothing refers to it."""
    in_reach = run.client is None or run.scratch is not None  # workers seldom see a folder that nobody chose for them
    if run.spill is None and not (in_reach and 4 * shape[0] * shape[1] > budget(run) // 4):
        values, first = np.empty(shape, np.float32), 0
        for part in parts:
            values[first : first + len(part)] = part
            first += len(part)
        return values
    import h5py

    scratch = working_folder(run.scratch_parent)
    with h5py.File(path := scratch.path / "rows.h5", "w") as file:
        rows = file.create_dataset("rows", shape, np.float32)
        rows[0] = 0  # makes room for all the values, in the order that they have in memory
        start = rows.id.get_offset()
    with path.open("r+b", buffering=0) as plain:  # HDF5 does not survive a full disk
        plain.seek(start)
        for part in parts:
            with filling(scratch):
                np.asarray(part, np.float32).tofile(plain)
    with h5py.File(path) as file:
        return as_dask(replace(StoredMatrix.describe(path, file["rows"]), keep_alive=scratch))


def pieces(matrix: Matrix) -> Iterator[tuple[slice, np.ndarray]]:
    """Runs of rows, dense and in float32. They are the same wherever the matrix lies, so sums over them are too."""
    matrix, read = unwrap(matrix), 8 * CELLS_AT_ONCE
    for top in range(0, matrix.shape[0], read):
        block = load(take_rows(matrix, slice(top, top + read)))
        block = np.asarray(as_dense(block), np.float32)
        for first in range(0, len(block), CELLS_AT_ONCE):
            piece = block[first : first + CELLS_AT_ONCE]
            yield slice(top + first, top + first + len(piece)), piece
